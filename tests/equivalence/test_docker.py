"""Each script runs on a real daemon's own socket and then through the proxy, and must give the same result.

The images are `small` (BusyBox) and `build` (gcc, make, CMake and ccache). All that a script prints is compared.
"""

import os
import subprocess

import pytest

from sandbox import oci, tools
from sandbox.images import docker
from tests.support import docker_pod
from warmforge.protocol import pod as layout

PRELUDE = """
find . -mindepth 1 -delete
trap 'docker ps --all --quiet | xargs --no-run-if-empty docker rm --force --volumes >/dev/null' EXIT
quiet() { "$@" >/dev/null; }
status() { "$@" && echo "status 0" || echo "status $?"; }
start() { quiet docker run --detach --name one "${@:-small}" sleep 600; }
outside() { DOCKER_HOST=unix://$DAEMON_SOCKET "$@"; }
"""

# Each has what it must print without the proxy, so that a broken script cannot pass.
CASES = {
    "a long exec that fails, beside other clients": (
        """start
        (until [ -e done ]; do quiet docker ps; done) &
        status docker exec --tty one sh -c 'for n in $(seq 30); do echo $n; sleep 0.1; done; exit 7'
        touch done; wait""",
        "30\nstatus 7",
    ),
    "limits that are set later": (
        """start
        docker update --cpu-period 50000 --cpu-quota 25000 one
        docker update --cpu-quota 50000 one; docker update --cpu-quota 300000 one
        docker update --memory 1g --memory-swap 1g one""",
        "one\none\none",
    ),
    # greenplum-db/gpdb#15699: under cgroup v1 a quota may not exceed the parent's.
    "limits above the pool's": ("docker run --rm --cpu-quota 400000 --memory 2g small echo ran", "ran"),
    # docker/cli#169: a commit cannot remove a variable. moby/moby#30466: it keeps mount points.
    "a commit after a compile, of a running and a stopped container": (
        """start build
        docker exec one sh -ec 'echo "int a;" >/a.c; $CMAKE_C_COMPILER_LAUNCHER cc -c /a.c -o /a.o'
        quiet docker commit one running; quiet docker kill one; quiet docker commit one stopped
        for image in running stopped; do
          docker inspect --format '{{.Config.Env}}' $image
          docker run --rm $image true
          outside docker run --rm $image sh -c 'ls -A / /root /tmp; cat /etc/bazel.bazelrc'
        done""",
        "a.o",
    ),
    "a commit after adding to Bazel's settings": (
        """docker run --name one build sh -c 'echo "build -s" >>/etc/bazel.bazelrc'
        quiet docker commit one added; outside docker run --rm added cat /etc/bazel.bazelrc""",
        "build -s",
    ),
    "the owner and mode of Bazel's settings": (
        """docker run --name one build sh -c 'chown 1234:5 /etc/bazel.bazelrc; chmod 640 /etc/bazel.bazelrc'
        quiet docker commit one owned
        docker run --rm --user 1234 owned sh -c 'stat -c "%u:%g %a" /etc/bazel.bazelrc; echo >>/etc/bazel.bazelrc'""",
        "1234:5 640",
    ),
    "compiles that pauses interrupt": (
        """echo 'int a = A;' >a.c
        quiet docker run --detach --name one --volume "$PWD:/w" --workdir /w build sh -c '
          for n in 1 2 3 4; do $CMAKE_C_COMPILER_LAUNCHER cc -DA=$n -c a.c; md5sum a.o; done; touch done; sleep 600'
        until [ -e done ]; do quiet docker pause one; quiet docker unpause one; sleep 0.1; done
        docker logs one""",
        "a.o",
    ),
    "an image with no shell": (
        """start; mkdir bin; docker cp one:/usr/bin/busybox bin/env; tar -c bin | quiet docker import - bare
        docker run --rm --hostname bare bare env""",
        "HOSTNAME=bare",
    ),
    "inspect": (
        """start --env A=b --network host small
        docker inspect --format '{{json .Config.Env}} {{json .HostConfig}} {{json .Mounts}} {{.Path}} {{.Args}}' one""",
        '"A=b"',
    ),
    # moby/moby#30466: a mount point that the image lacks becomes a part of the container.
    "diff, export and cp": (
        """start; docker exec one touch /made; docker diff one; quiet docker kill one; docker diff one
        docker export one | tar -t | sort | md5sum; status docker cp one:/etc/bazel.bazelrc .""",
        "A /made",
    ),
    # Docker's reference for `run --env`: a name without a value unsets the image's variable.
    "the image's variables, and the command's": (
        """show='echo "${FROM_IMAGE-unset} ${CMAKE_C_COMPILER_LAUNCHER-unset}. $ODD"'
        start --env FROM_IMAGE --env CMAKE_C_COMPILER_LAUNCHER= --env 'ODD=\\"],"mounts":[ &é\\' small
        docker exec one sh -c "$show"; docker exec --env CMAKE_C_COMPILER_LAUNCHER=own one sh -c "$show"
        docker run --rm --env CCACHE_REMOTE_STORAGE=own small env | grep -i -e ^CCACHE -e ^FROM -e proxy""",
        "unset own.",
    ),
    "a PATH of the command's own": (
        """printf '#!/bin/sh\\necho own\\n' >ls; chmod +x ls
        start --volume "$PWD:/own" --env PATH=/own:/bin small; docker exec one ls
        docker exec --env PATH=/bin one ls /own""",
        "own\nls",
    ),
    # Docker's reference for `run`, on exit codes 125, 126 and 127. The client's own log lines come and go.
    "commands that cannot start": (
        """for command in missing /etc/passwd; do status docker run --rm small $command 2>&1 | grep -v ^time=; done
        status docker run --rm --memory 1k small true; status docker exec nobody true; status docker start nobody""",
        "status 127",
    ),
    # rancher-sandbox/rancher-desktop#7896: a proxy must pass on the end of the input, and the output that follows.
    "input that ends early, and input that is never read": (
        """seq 200000 | docker run --rm --interactive small sh -c 'sleep 0.3; md5sum; echo late >&2; exit 3' 2>&1 | sort
        start; yes | { docker exec --interactive one sh -c 'seq 100000; exit 5' || echo "status $?"; } | tail -n 2""",
        "100000\nstatus 5",
    ),
    # Docker's reference for `run --read-only` and `--user`.
    "a read-only root, another user and no network": (
        """echo 'int main(void) { return 4; }' >a.c; chmod 777 .
        for network in bridge none; do
          status docker run --rm --read-only --tmpfs /tmp --user 4321 --network $network -v "$PWD:/w" -w /w \\
            build sh -ec '$CMAKE_C_COMPILER_LAUNCHER cc -c a.c; cc a.o; md5sum a.o; ./a.out'
        done""",
        "status 4",
    ),
    # Docker's reference for `run --volumes-from`: it takes every mount of the other container.
    "volumes from another container": (
        """start --volume /data small; docker exec one touch /data/a
        docker run --name two --volumes-from one:ro small ls /data; docker inspect --format '{{len .Mounts}}' two""",
        "a\n1",
    ),
    # Docker's page on resource constraints: `--memory-swap` needs `--memory`, and a reservation must lie below a limit.
    "memory options that depend on each other": (
        """status docker create --memory-swap 1g small; start; docker update --memory-reservation 4g one""",
        "status 1",
    ),
    # Docker's reference for `run --restart`: the daemon starts the container again by itself.
    "a restart": (
        """quiet docker run --detach --name one --restart on-failure:1 small sh -c 'echo run; exit 9'
        until [ "$(docker inspect --format '{{.RestartCount}}{{.State.Status}}' one)" = 1exited ]; do sleep 0.1; done
        docker logs one; docker wait one; docker diff one""",
        "run\nrun\n9",
    ),
    # Docker's reference for `network create --config-from`. The daemon allows such a network no options of its own.
    "a network made from a template": (
        """quiet docker network create --config-only --subnet 10.77.0.0/24 template
        status quiet docker network create --config-from template made; docker network prune --force | sort
        docker network rm template 2>/dev/null >&2 || true""",
        "status 0",
    ),
    "builds with each builder, and one that fails": (
        """printf 'FROM small\\nRUN env | grep -v ^HOSTNAME | sort >/env; ls / >>/env\\n' >Dockerfile
        for kit in 0 1; do
          quiet env DOCKER_BUILDKIT=$kit docker build --quiet --no-cache --tag built .; docker run --rm built cat /env
        done
        echo 'RUN exit 6' >>Dockerfile; status quiet env DOCKER_BUILDKIT=0 docker build .""",
        "non-zero code: 6",
    ),
    # The values of `--build-arg` travel in the request's first line.
    "a request with a very long first line": (
        """printf 'FROM small\\nARG LONG\\nRUN echo ${#LONG}\\n' >Dockerfile
        export LONG=$(printf '%0100000d' 0) DOCKER_BUILDKIT=0
        docker build --no-cache --build-arg LONG . | grep -x '[0-9]*'""",
        "100000",
    ),
    # A second `up` must find its container as it made it.
    "compose": (
        """echo 'services: {a: {image: small, command: sleep 600, stop_signal: KILL, environment: [A=b]}}' >compose.yml
        docker-compose up --detach 2>/dev/null; docker-compose up --detach
        status docker-compose exec -T a sh -c 'echo $A; exit 3'; docker-compose down 2>/dev/null""",
        "b\nstatus 3",
    ),
}


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    """Runs a script as a job's step, and returns what it printed."""
    if os.geteuid():
        pytest.skip("a Docker daemon needs root")
    images = {"small": docker.small_image("FROM_IMAGE=yes"), "build": docker.build_image()}
    compose = tools.conda_env("compose") / "bin"
    with docker_pod.running(tmp_path_factory.mktemp("docker"), variables={layout.ENV_JOB_GPUS: "1"}) as pod:
        environment = pod.environment | {"DAEMON_SOCKET": layout.DAEMON_SOCKET}
        environment["PATH"] = f"{layout.DOCKER_DIR}/bin:{environment['PATH']}:{compose}"

        def run(script, **variables):
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            command = pod.command(PRELUDE + script)
            done = subprocess.run(command, env=environment | variables, text=True, timeout=90, **streams)
            assert done.returncode == 0, done.stdout
            return done.stdout

        named = [oci.Image(f"{name}:latest", image.layers, image.config) for name, image in images.items()]
        oci.pipe_archive(named, pod.command(f"{layout.DOCKER_DIR}/bin/docker -H unix://{layout.DAEMON_SOCKET} load"))
        yield run


@pytest.mark.parametrize("name", CASES)
def test_the_proxy_changes_no_result(name, step):
    script, part = CASES[name]
    expected = step(script, DOCKER_HOST=f"unix://{layout.DAEMON_SOCKET}")
    assert part in expected, f"The case is broken without the proxy:\n{expected}"
    assert step(script) == expected


def test_a_container_and_its_commands_get_the_cache_and_the_pools_size(step):
    probe = "echo ${PATH%%:*} $(nproc) $CMAKE_C_COMPILER_LAUNCHER $(grep -c Warmforge /etc/bazel.bazelrc)"
    script = f"""
        docker run --name two --env "LONG=$(printf '%0120000d' 0)" build sh -c '{probe}'
        docker start --attach two
        start build; docker exec --env PATH=/usr/bin one sh -c '{probe}'
    """
    expected = f"{layout.TOOLS_DIR}/bin {docker_pod.CPUS} {layout.TOOLS_DIR}/compiler-launcher 1"
    assert step(script).splitlines() == [expected] * 3


def test_a_second_container_hits(step):
    script = """
        echo 'int second;' >a.c
        for round in 1 2; do
          docker run --rm --volume "$PWD:/w" --workdir /w build sh -ec 'ccache cc -c a.c; ccache --print-stats' |
            grep '^remote_storage_hit'
        done
    """
    assert step(script).split()[1::2] == ["0", "1"]


def test_a_job_container_asks_for_the_gpus_and_other_containers_do_not(step):
    script = """
        quiet docker create --name job --volume "$PWD:/__w" --volume /tmp:/__e:ro --entrypoint tail small -f /dev/null
        quiet docker create --name typed --gpus all small
        quiet docker create --name service --volume "$PWD:/data" small
        docker inspect --format '{{range .HostConfig.DeviceRequests}}{{.Count}} {{.Capabilities}}{{end}}' \\
          job typed service
    """
    assert step(script).splitlines() == ["-1 [[gpu]]", "-1 [[gpu]]", ""]


def test_networks_get_the_pods_mtu_and_containers_its_shared_memory(step):
    script = """
        quiet docker network create own
        docker run --rm --network own small sh -c 'cat /sys/class/net/eth0/mtu; stat -f -c "%b %S" /dev/shm'
    """
    mtu, blocks, block_bytes = map(int, step(script).split())
    assert (mtu, blocks * block_bytes) == (docker_pod.MTU, docker_pod.MEMORY_BYTES)


def test_a_containers_cgroup_shows_its_own_limits_or_else_the_pools(step):
    script = """
        show='cd /sys/fs/cgroup; cat cpu.max memory.max cpu/*cfs_[qp]*_us memory/memory.limit_* | sort -n | xargs'
        docker run --rm small sh -c "$show" 2>/dev/null
        start --cpus 0.5 --memory 64m small; docker exec one sh -c "$show" 2>/dev/null
        quiet docker update --cpus 0.25 one; docker exec one sh -c "$show" 2>/dev/null
    """
    pools = f"{docker_pod.CPUS * 100000} 100000 {docker_pod.MEMORY_BYTES}"
    assert step(script).splitlines() == [pools, f"50000 100000 {64 << 20}", f"25000 100000 {64 << 20}"]


def test_the_pools_memory_holds_for_containers_together_and_for_builds(step):
    script = f"""
        take='dd if=/dev/zero of=/dev/null bs=300M count=1'
        docker run --rm small $take 2>/dev/null
        start; docker exec one dd if=/dev/zero of=/dev/shm/taken bs=1M count=300 2>/dev/null
        status docker run --rm small $take
        printf 'FROM small\\nRUN %s\\n' "$take" >Dockerfile
        for kit in 0 1; do DOCKER_BUILDKIT=$kit docker build . 2>&1 | grep -oE 'code: 137' | head -n 1; done
        cat {layout.DOCKER_DIR}/{layout.OUT_OF_MEMORY}
    """
    assert step(script).splitlines() == ["status 137", "code: 137", "code: 137", layout.OUT_OF_MEMORY]
