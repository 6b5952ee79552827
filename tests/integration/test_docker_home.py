"""The home folder of a job in a Docker pool, which is not the image's."""

import subprocess
from pathlib import Path

from warmforge import agent

SCRIPT = Path(agent.__file__).with_name("scripts") / "docker.sh"


def run(folder, script):
    (folder / "home").mkdir()
    variables = {"HOME": f"{folder}/home", "PATH": f"{folder}/home/.local/bin:/usr/bin:/bin"}
    settings = f"source {SCRIPT}; docker_bridge=172.17.0.1 runner_dir=$PWD/runner docker_dir=$PWD/docker\n"
    done = subprocess.run(["bash", "-c", settings + script], cwd=folder, env=variables, capture_output=True, text=True)
    assert not done.stderr
    return done.stdout


def test_the_images_files_are_there_and_an_empty_folder_can_be_mounted(tmp_path):
    script = "mkdir ~/venv ~/out; echo active >~/venv/activate; share_home; cat ~/venv/activate; stat -c %F ~/out"
    assert run(tmp_path, script) == "active\ndirectory\n"


def test_a_program_that_a_step_installs_for_its_user_is_found(tmp_path):
    assert run(tmp_path, "share_home; install -D /bin/echo ~/.local/bin/tool; tool found") == "found\n"


# Docker's page on installing the Compose plugin by hand. The lent files are root's.
def test_a_step_can_download_its_own_compose(tmp_path):
    script = """
        mkdir -p docker/bin/cli-plugins ~/.docker/cli-plugins; echo lent >docker/bin/cli-plugins/docker-compose
        copy_docker_plugins; cat ~/.docker/cli-plugins/*; echo own >~/.docker/cli-plugins/docker-compose
        cat docker/bin/cli-plugins/*"""
    assert run(tmp_path, script) == "lent\nlent\n"
