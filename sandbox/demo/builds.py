"""Installs the chart, and runs the example's workflow on it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from sandbox import REPOSITORY
from sandbox.commands import SandboxError, tail, wait_for
from sandbox.demo.namespace import RELEASE
from sandbox.demo.stage import NAMESPACE, Stage
from sandbox.github import Job, StandInGitHub

EXAMPLE = REPOSITORY / "examples/cuda-cmake"
POOL = "gpu-large"

_WORKFLOW = ".github/workflows/build.yml"
_BUILD_STEP = "cmake --build build"
_OWNER = "acme"
_REPOSITORY = f"{_OWNER}/{EXAMPLE.name}"


@dataclass(frozen=True)
class Build:
    pod: str
    waited_seconds: float  # from being queued until a runner took it
    ran_seconds: float
    build_seconds: float  # of the step that compiles
    hits: int
    misses: int
    hit_rate: str
    runner_version: str


def install(stage: Stage, github: StandInGitHub) -> None:
    github.add_repository(_REPOSITORY, private=True)
    app = github.add_app(_OWNER)
    credentials = {"github_app_id": str(app.id), "github_app_private_key": app.private_key}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "github"}, "stringData": credentials}
    stage.kubectl("create", "-n", NAMESPACE, "-f", "-", input=json.dumps(secret))
    pool = {
        "github": {
            "url": f"https://github.com/{_OWNER}",
            "apiUrl": f"http://{stage.reached_at}:{github.port}",
            "secretName": "github",
            "pollInterval": "2s",
        },
        "image": stage.images.toolchain,
        "resources": {"gpu": 1},
        "podTemplate": stage.pod_template,
        "trust": {"allowForks": True},  # the demo has no NetworkPolicy
    }
    # kind and k3d enforce NetworkPolicy, and the stand-in GitHub has a private address.
    values = json.dumps({**stage.images.chart_values, "networkPolicy": {"enabled": False}, "pools": {POOL: pool}})
    try:
        stage.helm("install", RELEASE, REPOSITORY / "charts/warmforge", "-n", NAMESPACE, "--values=-", input=values)
        wait_for("the pool to be ready", lambda: _pool_is_ready(stage), timeout=180, interval=0.5)
    except SandboxError as error:
        raise SandboxError(f"{error}\n\n{_diagnosis(stage)}") from error


def _pool_is_ready(stage: Stage) -> bool:
    waiting = "jsonpath={.items[*].status.containerStatuses[*].state.waiting.reason}"
    reasons = set(stage.kubectl("get", "pods", "-n", NAMESPACE, "-o", waiting).stdout.split())
    if hopeless := reasons & {"CrashLoopBackOff", "ErrImageNeverPull"}:
        raise SandboxError(f"The operator cannot start: {', '.join(hopeless)}.")
    ready = 'jsonpath={.status.conditions[?(@.type=="Ready")].status}'
    return stage.kubectl("get", "runnerpool", POOL, "-n", NAMESPACE, "-o", ready).stdout == "True"


def run_workflow(stage: Stage, github: StandInGitHub, say: Callable[[str], None]) -> Build:
    workflow = (EXAMPLE / _WORKFLOW).read_text()
    [job] = github.start_run(_REPOSITORY, workflow, EXAMPLE, path=_WORKFLOW).jobs

    def completed() -> bool:
        say(tail(job.log.rstrip(), 1))
        return job.status == "completed"

    try:
        say(f"queued with runs-on: {POOL}, waiting for a pod")
        wait_for("a runner to take the job", lambda: job.status != "queued", timeout=300)
        wait_for("the job to end", completed, timeout=1800)
        if job.conclusion != "success":
            raise SandboxError(f"The job ended in {job.conclusion}.")
        cache = wait_for("the job's record", lambda: _finished_record(stage, job), interval=0.5)["status"]["cache"]
        # A pod holds its cache volume until it is gone.
        stage.kubectl("wait", "-n", NAMESPACE, "--for=delete", f"pod/{job.runner_name}", "--timeout=2m")
        if "hitRate" not in cache:
            raise SandboxError("The job did not use the cache.")
    except SandboxError as error:
        raise SandboxError(f"{error}\n\nThe job's log ends:\n{tail(job.log)}\n\n{_diagnosis(stage)}") from error
    assert job.runner_name is not None
    assert job.completed_at is not None
    version = re.search(r"Current runner version: '(.+)'", job.log)
    assert version is not None
    waited, ran = job.started_at - job.created_at, job.completed_at - job.started_at
    built = job.output.seconds_of_step(_BUILD_STEP)
    return Build(job.runner_name, waited, ran, built, cache["hits"], cache["misses"], cache["hitRate"], version[1])


def _finished_record(stage: Stage, job: Job) -> dict[str, Any] | None:
    records = json.loads(stage.kubectl("get", "runnerjobs", "-n", NAMESPACE, "-o", "json").stdout)["items"]
    finished = (record for record in records if record.get("status", {}).get("phase") == "Completed")
    return next((record for record in finished if record["spec"]["pod"] == job.runner_name), None)


def _diagnosis(stage: Stage) -> str:
    """Collect the cluster's state for an error message, before the cluster is removed."""
    questions = (
        ("get", "pods,runnerpools", "-o", "wide"),
        ("get", "events", "--field-selector=type=Warning"),
        ("logs", f"deployment/{RELEASE}", "--tail=20"),
    )
    return "\n".join(stage.kubectl("-n", NAMESPACE, *question, check=False).stdout for question in questions)
