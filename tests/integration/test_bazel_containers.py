"""What a Bazel in a container is told, on a real daemon. A script reads the pipe in its place."""

from tests.equivalence import test_docker
from tests.support import docker_pod

step = test_docker.step


def test_bazel_in_a_container_is_keyed_by_its_tools_and_keeps_its_own_remote_settings(step):
    script = """
        touch WORKSPACE; echo 'read -r line <"$(sed -n "s/^try-import //p" /etc/bazel.bazelrc)"; echo "$line."' >client
        for version in 1 1 2; do
          start --volume "$PWD:/w" --workdir /w build
          docker exec one sh -c "echo $version >/usr/local/bin/tool"
          docker exec --user jenkins one bash client build
          [ $version = 1 ] || docker exec one bash client build --remote_executor=grpc://own
          quiet docker rm --force one
        done
    """
    first, same, other, own = step(script).splitlines()
    assert first.startswith(f"build --remote_cache=http://{docker_pod.BRIDGE}:")
    assert (first == same != other, own) == (True, ".")
