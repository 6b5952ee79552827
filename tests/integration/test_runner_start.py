"""GitHub's runner behind the entrypoint: in images that lack something, and with no way to GitHub."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from sandbox import actions_runner
from sandbox.github import tls
from tests.integration import agent_harness
from tests.integration.agent_harness import wait_for
from tests.support import real_runner
from tests.support.ports import free_port
from tests.unit.operator.builders import spec
from tests.unit.standin.harness import Client, job, workflow
from warmforge.controller.state.pod_causes import OUTDATED_EXIT_CODE
from warmforge.manifests import runner_copy
from warmforge.policy.connection import explain
from warmforge.protocol.messages import HEARTBEAT_PATH, HOLD_PATH, REGISTER_PATH

operator, new_pod = agent_harness.operator, agent_harness.new_pod


@pytest.fixture
def pod(new_pod, operator, github):
    operator.answers[REGISTER_PATH] = (200, {"jit_config": Client(github, github.add_token()).register()})
    operator.answers[HEARTBEAT_PATH] = (200, {"next_seconds": 0.1})
    operator.answers[HOLD_PATH] = (200, {"seconds": 0})
    pod = new_pod()
    actions_runner.install(pod.runner_dir)
    return pod.start()


def without(*paths):
    """A command prefix under which each of these files or folders is empty."""
    script = 'for path; do shift; [ "$path" = -- ] && exec "$@"; mount -t tmpfs none "$path" 2>/dev/null'
    script += ' || mount --bind /dev/null "$path" || exit; done'
    return ("unshare", "--mount", "sh", "-c", script, "sh", *paths, "--")


@contextlib.contextmanager
def running(pod, **image):
    with pod.entrypoint(**image) as entrypoint:
        try:
            yield entrypoint
        finally:
            entrypoint.terminate()


def copy_runner(pool, source, target, **variables):
    target.mkdir(exist_ok=True)
    script = runner_copy.script(runner_copy.may_run_containers(pool), str(source), str(target))
    subprocess.run(["/bin/sh", "-c", script], env={"PATH": "/usr/bin:/bin", **variables}, check=True, umask=0o077)


def last_connection(operator):
    beats = operator.calls[HEARTBEAT_PATH]
    return (beats and beats[-1]["connection"]) or {}


def test_an_image_without_libstdcxx_does_not_register(pod, operator):
    pod.container_prefix = without(*Path("/usr/lib").glob("*/libstdc++.so.6"))
    assert pod.entrypoint().wait(60) == 78
    assert "Install the package libstdc++6" in (pod.folder / "runner.message").read_text()
    assert not operator.calls


def test_nor_does_one_in_which_a_node_cannot_start(pod, operator):
    for name, library in {"node20_alpine": "libc.musl", "node24": "libatomic.so.1"}.items():
        node = pod.runner_dir / "externals" / name / "bin/node"
        node.parent.mkdir(parents=True, exist_ok=True)
        node.unlink(missing_ok=True)
        node.write_text(f"#!/bin/sh\necho '{library}: cannot open shared object file' >&2; exit 127")
        node.chmod(0o755)
    assert pod.entrypoint().wait(60) == 78
    message = (pod.folder / "runner.message").read_text()
    assert message.startswith("externals/node24/bin/node of GitHub's runner does not start")
    assert "libatomic.so.1" in message
    assert not operator.calls


def test_a_job_runs_in_an_image_without_roots_or_git_and_is_told_so(pod, operator, github, tmp_path):
    (tmp_path / "empty").mkdir()
    copy_runner(spec(), tmp_path / "empty", pod.runner_dir, SSL_CERT_FILE=str(tls.authority_file()))
    pod.container_prefix = without("/etc/ssl/certs", shutil.which("git", path="/usr/bin"))
    with running(pod) as entrypoint:
        wait_for(lambda: last_connection(operator).get("connected"), 60)
        steps = [{"run": 'echo "seen: ${SSL_CERT_DIR-nothing} ${SSL_CERT_FILE-nothing}"'}]
        [built] = github.start_run("acme/app", workflow(build=job(steps=steps))).jobs
        assert entrypoint.wait(120) == 0
    assert built.conclusion == "success"
    for text in ("seen: nothing nothing", "image has no git", "image has no CA roots"):
        assert text in built.log
    assert pod.stop().connection is None


@pytest.mark.parametrize(("fault", "fix"), [("certificate", "Add its CA"), ("proxy", "allowedCidrs")])
def test_the_operator_hears_why_the_runner_cannot_connect(pod, operator, fault, fix):
    dead_proxy = {"https_proxy": f"http://user:hunter2@127.0.0.1:{free_port()}"}
    with running(pod, **(real_runner.environment() | dead_proxy if fault == "proxy" else {})):
        error = wait_for(lambda: last_connection(operator).get("error"), 60)
    assert fix in explain(error).message
    assert "hunter2" not in error


def test_a_refused_session_is_in_the_final_report(pod, github):
    [runner] = github.runners()
    Client(github, github.add_token()).delete(f"/orgs/acme/actions/runners/{runner.id}")
    assert pod.entrypoint(**real_runner.environment()).wait(60) == 0
    assert "GitHub answered 403" in explain(pod.stop().connection.error).message


def test_a_runner_too_old_to_exit_with_7_is_still_known_as_outdated(pod, github):
    github.faults.refuse_versions_below("99.0.0")
    assert pod.entrypoint(**real_runner.environment()).wait(60) == OUTDATED_EXIT_CODE


@pytest.mark.parametrize(
    ("fields", "has_alpine"),
    [
        ({}, False),
        ({"podTemplate": {"spec": {"priorityClassName": "ci"}}}, False),
        ({"podTemplate": {"spec": {"initContainers": [{"name": "dind", "image": "docker:dind"}]}}}, True),
        ({"docker": {"enabled": True}}, True),
        ({"containerJobs": {"images": ["alpine:*"]}}, True),
    ],
)
def test_the_copy_has_all_that_the_pool_can_use(fields, has_alpine, tmp_path):
    kept = {"run.sh", ".env", "a b/include/c", "bin/share/d", "externals/node24/bin/node", "externals/tool/include/e"}
    kept |= {"externals/node24/lib/node_modules/npm/include/f"}
    alpine = {"externals/node24_alpine/bin/node"}
    home, target = tmp_path / "home", tmp_path / "target"
    for name in kept | alpine | {"externals/node24/include/node/v8.h", "externals/node24/share/man/node.1"}:
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(name)
    (home / "externals/node16").symlink_to("node24")
    copy_runner(spec(**fields), home, target)

    copied = {str(Path(folder, name).relative_to(target)) for folder, _, names in os.walk(target) for name in names}
    assert copied - {"_roots/roots.crt", "_copied"} == (kept | alpine if has_alpine else kept)
    assert (target / "externals/node16").readlink() == Path("node24")
    assert (target / "externals/node24/bin").stat().st_mode & 0o777 == 0o777


def test_a_copy_that_fails_in_part_fails(tmp_path):
    (tmp_path / "home/bin").mkdir(parents=True)
    (tmp_path / "home/run.sh").touch()
    (tmp_path / "target").mkdir()
    (tmp_path / "target/bin").touch()
    with pytest.raises(subprocess.CalledProcessError):
        copy_runner(spec(), tmp_path / "home", tmp_path / "target")
    assert not (tmp_path / "target/_copied").exists()
