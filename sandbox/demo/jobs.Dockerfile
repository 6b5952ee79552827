# The job images for `make demo CONTEXT=name`, where nothing can be mounted from this machine.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS runner
RUN useradd --uid 1001 runner
COPY --chown=1001:1001 home /home/runner
RUN chmod 777 /home/runner
ENV RUNNER_MANUALLY_TRAP_SIG=1 ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT=1 ImageOS=ubuntu24
WORKDIR /home/runner
USER runner

# NVIDIA's wheels hold the compiler alone, without the gigabytes of libraries in its images.
FROM ${BASE_IMAGE} AS toolchain
RUN apt-get update \
 && apt-get install --yes --no-install-recommends g++ googletest make ninja-build \
 && rm -r /var/lib/apt/lists/*
RUN python3 -m pip install --no-cache-dir cmake==3.31.6 \
 && python3 -m pip install --no-cache-dir --target /opt/wheels 'cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.2' \
 && mv /opt/wheels/nvidia/cu13 /opt/cuda \
 && ln -s lib /opt/cuda/lib64
# A stand-in for the GPU check. On a GPU node, the container runtime adds the real one.
COPY nvidia-smi /usr/bin/nvidia-smi
ENV PATH=/opt/cuda/bin:$PATH
