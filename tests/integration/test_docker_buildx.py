"""The wrapper around Buildx, with programs that note their arguments. The sandbox's daemon cannot export a cache."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from sandbox.images.layers import write
from warmforge.agent import install

BUILDX = """#!/bin/sh
[ "$2" != inspect ] || exec printf 'Name: default\\nDriver:   %s\\nNodes:\\n' "${DRIVER:-docker}"
echo "$*"
[ -z "$LOSE" ] || [ "$3" != --cache-from ] || { echo lost >>"$LOSE"; exit 1; }
exit "${STATUS:-0}"
"""


@pytest.fixture
def buildx(tmp_path):
    shutil.copy(Path(install.__file__).with_name("scripts") / "docker-buildx.sh", tmp_path)
    install.write_settings(tmp_path, {"docker_dir": tmp_path})
    write(tmp_path / "pull-port", "17381\n")
    write(tmp_path / "bin/docker", '#!/bin/sh\necho "${STORE:-io.containerd.snapshotter.v1}"\n', 0o755)
    write(tmp_path / "bin/cli-plugins/docker-buildx", BUILDX, 0o755)

    def run(arguments, **variables):
        environment = {"PATH": "/usr/bin:/bin", "DOCKER_HOST": f"unix://{tmp_path}/docker.sock", **variables}
        command = ["bash", tmp_path / "docker-buildx.sh", "buildx", *arguments.split()]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout.splitlines()

    return run


@pytest.mark.parametrize(
    ("arguments", "variables"),
    [
        ("ls", {}),
        ("build -", {}),
        ("build --file=- .", {}),
        ("build --cache-from=type=gha .", {}),
        ("build --builder own .", {}),
        ("build .", {"DRIVER": "docker-container"}),
        ("build .", {"STORE": "overlay2"}),
        ("build .", {"DOCKER_HOST": "tcp://elsewhere"}),
    ],
)
def test_these_run_as_typed(buildx, arguments, variables):
    assert buildx(arguments, **variables) == (0, [f"buildx {arguments}"])


def test_a_builds_keys_ignore_its_tag_and_only_the_first_covers_its_arguments(buildx):
    def keys(arguments):
        return re.search(r"builds:(\w+)-(\w+),", buildx(f"build {arguments} .")[1][0]).groups()

    exact, loose = keys("-t a:1")
    assert keys("--tag=a:2") == (exact, loose)
    assert [key in (exact, loose) for key in keys("--build-arg A=b")] == [False, True]
    assert [key in (exact, loose) for key in keys("--target test")] == [False, False]


def test_a_build_runs_again_only_if_a_kept_layer_was_lost(buildx, tmp_path):
    status, calls = buildx("build .", STATUS="3")
    assert (status, len(calls)) == (3, 1)
    status, calls = buildx("build .", LOSE=str(tmp_path / "build-faults"))
    assert (status, calls[1:]) == (0, ["buildx build ."])
