"""What the daemon's script writes under cgroup v2. tests/equivalence/test_docker.py runs it on the machine's kind."""

import subprocess

import pytest

from sandbox import REPOSITORY
from warmforge.protocol import pod

SCRIPT = REPOSITORY / "operator/warmforge/agent/scripts/docker-limits.sh"


@pytest.mark.parametrize(
    ("pool", "cpu", "memory"),
    [
        ({pod.ENV_NANO_CPUS: "7500000000", pod.ENV_MEMORY_BYTES: "30064771072"}, "750000 100000", "30064771072"),
        ({pod.ENV_NANO_CPUS: "1000000"}, "1000 100000", "max"),
        ({}, "max 100000", "max"),
    ],
)
def test_the_parent_cgroup_gets_the_pools_size(pool, cpu, memory, tmp_path):
    (tmp_path / "cgroup.controllers").touch()
    command = ["sh", "-c", '. "$0"; limit_containers "$1" "$1/note"', SCRIPT, tmp_path]
    subprocess.run(command, env=pool | {"PATH": "/usr/bin:/bin"}, check=True)
    written = {file.name: file.read_text().strip() for file in (tmp_path / "warmforge-docker").iterdir()}
    assert written == {"cpu.max": cpu, "memory.max": memory}
    assert (tmp_path / "cgroup.subtree_control").read_text() == "+cpu +memory\n"
    assert (tmp_path / "note").read_text().split() == [limit.replace("max", "0") for limit in (cpu.split()[0], memory)]
