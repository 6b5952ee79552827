"""What the entrypoint tells a job of its machine, the GPU probe, and holding the container after the job."""

import shutil

import pytest

from sandbox.images.gpu import nvidia_smi
from tests.integration import agent_harness
from tests.integration.agent_harness import entry_path, wait_for
from warmforge.protocol.messages import HOLD_PATH, REGISTER_PATH

operator, new_pod = agent_harness.operator, agent_harness.new_pod


@pytest.mark.parametrize(
    ("given", "cores", "jobs"),
    [
        ({}, None, []),
        ({"WARMFORGE_CPUS": "30", "WARMFORGE_MOST_COMPILERS": "110"}, "30", ["-j30"]),
        ({"WARMFORGE_CPUS": "30", "WARMFORGE_MOST_COMPILERS": "7"}, "30", ["-j7"]),
        ({"WARMFORGE_MOST_COMPILERS": "7"}, None, ["-j7"]),
        ({"WARMFORGE_MOST_COMPILERS": "110"}, None, []),
        ({"WARMFORGE_CPUS": "30", "MAKEFLAGS": "--jobserver-auth=fifo:/tmp/make"}, "30", []),
    ],
)
def test_nproc_and_ninja_follow_the_pods_size(new_pod, tmp_path, given, cores, jobs):
    on_a_large_node = (
        'case $1 in --help) echo "[default=98 on this system]";; --version) echo 1.13.0;; *) echo $@;; esac'
    )
    (tmp_path / "ninja").write_text(f"#!/bin/sh\n{on_a_large_node}\n")
    (tmp_path / "ninja").chmod(0o755)
    pod = new_pod().start()
    pod.register(PATH=f"{tmp_path}:/usr/bin:/bin", **given)
    assert pod.step("nproc").strip() == (cores or pod.step("/usr/bin/nproc").strip())
    assert pod.step("ninja", "all").split() == [*jobs, "all"]


def test_gkes_driver_is_found_and_probed_before_registering(new_pod, operator, tmp_path):
    driver = tmp_path / "nvidia"
    (driver / "lib64").mkdir(parents=True)
    (driver / "bin").mkdir()
    shutil.copy(nvidia_smi(gpus=2), driver / "bin")
    given = {"WARMFORGE_DRIVER_DIR": str(driver), "WARMFORGE_GPU_CHECK": "1", "LD_LIBRARY_PATH": "/opt/lib"}
    assert new_pod().start().register(**given)["LD_LIBRARY_PATH"] == f"/opt/lib:{driver}/lib64"
    output = "\n".join(["NVIDIA L4, 570.133.20, 0"] * 2)
    assert operator.calls[REGISTER_PATH] == [{"gpus": {"exit_code": 0, "output": output}}]


def test_a_probe_that_hangs_is_given_up_on_even_if_it_cannot_be_killed(new_pod, operator, tmp_path):
    survivor = f"setsid timeout 60 sh -c 'until [ -e {tmp_path}/pod-0/runner.env ]; do sleep 0.1; done' &"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{survivor}\nexec {nvidia_smi(hangs=True)}\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    path = f"{tmp_path}:/usr/bin:/bin"
    new_pod().start().register(PATH=path, WARMFORGE_GPU_CHECK="1", WARMFORGE_GPU_CHECK_SECONDS="0.1")
    assert operator.calls[REGISTER_PATH][0]["gpus"]["exit_code"] == 137


def test_a_held_pod_reads_the_cache_but_cannot_write_it_and_keeps_the_exit_code(new_pod, operator):
    operator.answers[HOLD_PATH] = (200, {"seconds": 600})
    pod = new_pod().start()
    pod.set_runner(
        f"env -0 >{pod.folder}/env; mv {pod.folder}/{{,runner.}}env; until [ -e done ]; do sleep 0.01; done; exit 7"
    )
    container = pod.entrypoint()
    wait_for((pod.folder / "runner.env").exists)
    pod.runner_environment()
    pod.hook("STARTED")
    pod.request("PUT", entry_path(1), b"by the job")
    (pod.runner_dir / "done").touch()
    wait_for(lambda: len(operator.calls[HOLD_PATH]) > 1)

    pod.request("PUT", entry_path(2), b"by a person")
    assert [pod.request("GET", entry_path(n))[0] for n in (1, 2)] == [200, 404]
    assert container.poll() is None
    operator.answers[HOLD_PATH] = (200, {"seconds": 0})
    assert container.wait(30) == 7


def test_new_folders_in_the_workspace_do_not_inherit_the_volumes_setgid_bit(new_pod):
    pod = new_pod()
    for folder in (pod.workspace.parent, pod.workspace):
        folder.chmod(0o2755)
    pod.begin_job()
    for made in (pod.workspace.parent / "beside", pod.workspace / "inside"):
        made.mkdir()
        assert not made.stat().st_mode & 0o2000
