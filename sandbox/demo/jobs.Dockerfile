# The job images for `make demo CONTEXT=name`, where nothing can be mounted from this machine.
ARG BASE_IMAGE=python:3.11-slim
ARG RUNNER_IMAGE

# Both images trust the stand-in GitHub's certificate.
FROM ${RUNNER_IMAGE} AS runner
USER root
COPY ca.pem /usr/local/share/ca-certificates/stand-in.crt
RUN update-ca-certificates
USER runner

# NVIDIA's wheels hold the compiler alone, without the gigabytes of libraries in its images.
FROM ${BASE_IMAGE} AS toolchain
RUN apt-get update \
 && apt-get install --yes --no-install-recommends ca-certificates g++ git googletest make ninja-build \
 && rm -r /var/lib/apt/lists/*
RUN python3 -m pip install --no-cache-dir cmake==3.31.6 \
 && python3 -m pip install --no-cache-dir --target /opt/wheels 'cuda-toolkit[cccl,crt,cudart,nvcc,nvvm]==13.0.2' \
 && mv /opt/wheels/nvidia/cu13 /opt/cuda \
 && ln -s lib /opt/cuda/lib64
COPY ca.pem /usr/local/share/ca-certificates/stand-in.crt
RUN update-ca-certificates
# A stand-in for the GPU check. On a GPU node, the container runtime adds the real one.
COPY nvidia-smi /usr/bin/nvidia-smi
ENV PATH=/opt/cuda/bin:$PATH
