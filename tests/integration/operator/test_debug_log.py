"""What an admin reads with `logLevel: debug`."""

import json
import logging

import pytest
import structlog

from tests.support.workflows import workflow
from warmforge.telemetry import logs


@pytest.fixture
def start_debug_log():
    """The log's configuration is global, so it is put back afterwards."""
    ours, root = logging.getLogger("warmforge"), logging.getLogger()
    configuration, levels = dict(structlog.get_config()), (ours.level, root.level)

    def start():
        handlers = list(root.handlers)
        root.handlers.clear()  # or `configure` would close them
        logs.configure("debug")
        added.extend(root.handlers)
        root.handlers.extend(handlers)

    added = []
    yield start
    for handler in added:
        root.removeHandler(handler)
    structlog.configure(**configuration)
    ours.setLevel(levels[0])
    root.setLevel(levels[1])


def test_a_jobs_way_is_logged_once_with_its_pool_pod_and_job(rig, github, start_debug_log, capsys):
    start_debug_log()
    rig.add_node()
    rig.add_pool()
    github.start_run("acme/app", workflow())
    pod = rig.busy_pod()
    rig.advance(5)  # more rounds, in which nothing changes
    pod.finish()
    rig.namespace.until("the job's record", lambda: rig.namespace.get("runnerjobs", pod.name)["status"].get("result"))
    rig.stop()

    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines() if line.startswith("{")]
    about_pod = [line for line in lines if line.get("pod") == pod.name]
    assert {line["pool"] for line in about_pod} == {"gpu-large"}
    assert [line["state"] for line in about_pod if line["event"] == "pod changed state"] == ["starting", "idle", "busy"]
    (verdict,) = (line for line in about_pod if line["event"] == "job got its verdict")
    assert (verdict["job"], verdict["scope"]) == (pod.job.id, "trusted")
    (removal,) = (line for line in about_pod if line["event"] == "planned to remove a pod")
    assert (removal["job"], removal["reason"]) == (pod.job.id, "JobEnded")
    assert [line["pool"] for line in lines if line["event"] == "planned to create a pod"] == ["gpu-large"]
    # These lines come from code that is not told the pod, so the fields are those of its task.
    assert any(line.get("reason") == "PodCreated" for line in about_pod)
    assert any("generate-jitconfig" in json.dumps(line) for line in about_pod)
