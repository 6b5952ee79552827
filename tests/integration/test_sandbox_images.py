import copy
import json
import uuid

import pytest

from sandbox import actions_runner, tools
from sandbox.commands import wait_for


@pytest.fixture
def start(cluster):
    """Runs a bash script in an image. Returns a function that waits for its output."""
    names = []

    def start(image, script, template=None, **container):
        name = f"image-{uuid.uuid4().hex[:8]}"
        spec = copy.deepcopy(template["spec"]) if template else {"containers": [{"name": "runner"}]}
        spec["containers"][0] |= {"image": image, "command": ["bash", "-ec", script], **container}
        spec["restartPolicy"] = "Never"
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
        cluster.kubectl("create", "-f", "-", input=json.dumps(pod))
        names.append(name)

        def finished():
            phase = cluster.kubectl("get", "pod", name, "-o", "jsonpath={.status.phase}").stdout
            return phase if phase in ("Succeeded", "Failed") else None

        def output():
            phase = wait_for(f"pod {name} to finish", finished, timeout=240, interval=0.5)
            log = cluster.kubectl("logs", name).stdout
            assert phase == "Succeeded", log
            return log

        return output

    yield start
    cluster.kubectl("delete", "pods", *names, "--wait=false")


def test_the_product_image_runs_unprivileged_on_a_read_only_root(images, start):
    script = """
        id -u
        sccache --version
        /usr/local/lib/warmforge/bin/ccache --print-version
        /usr/local/lib/warmforge-git/bin/git version
        command -v warmforge-agent
        warmforge crds | grep -c '^kind: CustomResourceDefinition'
        python3 -c 'import os, kopf, warmforge; print(all(os.path.exists(m.__cached__) for m in (kopf, warmforge)))'
        python3 -c 'import importlib.util; print(importlib.util.find_spec("sandbox"))'
    """
    hardened = {"runAsNonRoot": True, "readOnlyRootFilesystem": True, "capabilities": {"drop": ["ALL"]}}
    lines = start(images.warmforge, script, securityContext=hardened)().splitlines()
    assert lines == [
        "65532",
        tools.SCCACHE.replace("==", " "),
        "4.14",
        "git version 2.51.0",
        "/usr/local/bin/warmforge-agent",
        "2",
        "True",
        "None",
    ]


def test_the_runner_image_has_the_official_user_layout_and_presets(images, start):
    script = """
        echo "$(id -un) $(id -u) $PWD $(stat -c '%a' .) $(stat -c %U run.sh)"
        echo "$RUNNER_MANUALLY_TRAP_SIG $ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT $ImageOS"
        test -x run.sh -a -x safe_sleep.sh && git --version >/dev/null
        ACTIONS_RUNNER_PRINT_LOG_TO_STDOUT= bin/Runner.Listener --version
        externals/node20/bin/node --print 'process.versions.node.split(".")[0]'
    """
    assert start(images.runner, script)().splitlines() == [
        "runner 1001 /home/runner 777 runner",
        "1 1 ubuntu22",
        actions_runner.VERSION,
        "20",
    ]


def test_the_toolchain_image_compiles_cuda_as_root_and_lacks_sccache_and_icu(images, start):
    script = """
        echo "uid $(id -u), sccache: '$(command -v sccache)', ICU: '$(find /usr -name 'libicu*')'"
        mkdir /project && cd /project
        echo '__global__ void kernel() {} int main() { return 0; }' > main.cu
        echo 'cmake_minimum_required(VERSION 3.25)
              project(probe CXX CUDA)
              add_executable(probe main.cu)' > CMakeLists.txt
        cmake -G Ninja -B build >&2 && ninja -C build >&2 && build/probe
        make --version; ccache --version
    """
    log = start(images.toolchain, script, images.toolchain_pod_template)()
    assert "uid 0, sccache: '', ICU: ''" in log
    assert "ccache version 4.14" in log
