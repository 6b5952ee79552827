# Any image with Python 3.11 or later, pip and glibc will do, for amd64 or arm64.
ARG BASE_IMAGE=python:3.11-slim

FROM ${BASE_IMAGE} AS build
# Jobs borrow this sccache and ccache. They need only glibc 2.17 and libgcc, so they run wherever GitHub's runner does.
RUN python3 -m pip install --no-cache-dir --only-binary :all: 'hatchling>=1.27,<2' py-rattler==0.30.0 sccache==0.16.0
COPY operator/warmforge/agent/programs.py /
RUN python3 /programs.py /usr/local/lib/warmforge
COPY operator/warmforge/agent/git/program.py /git_program.py
RUN python3 /git_program.py /usr/local/lib/warmforge-git
WORKDIR /source
COPY pyproject.toml README.md ./
COPY operator operator
RUN python3 -m hatchling build --target wheel --directory /wheels

FROM ${BASE_IMAGE}
COPY requirements/runtime.lock /usr/share/warmforge/
# A read-only root cannot cache bytecode. pip compiles what it installs, but slim images ship none for the standard library.
RUN python3 -m pip install --no-cache-dir --no-deps --only-binary :all: -r /usr/share/warmforge/runtime.lock \
 && python3 -m compileall -q -x '/(tests?|site-packages)/' "$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')"
COPY --from=build /usr/local/bin/sccache /usr/local/bin/sccache
COPY --from=build /usr/local/lib/warmforge /usr/local/lib/warmforge
COPY --from=build /usr/local/lib/warmforge-git /usr/local/lib/warmforge-git
COPY --from=build /wheels /usr/share/warmforge/
# The user has a name because some libraries look theirs up.
RUN python3 -m pip install --no-cache-dir --no-deps --no-index /usr/share/warmforge/*.whl \
 && python3 -m warmforge.agent.runtime /usr/local/lib/warmforge-runtime \
 && echo 'warmforge:x:65532:65532::/nonexistent:/bin/false' >>/etc/passwd
ENV PYTHONUNBUFFERED=1
USER 65532:65532
ENTRYPOINT ["warmforge"]
