"""A job in the form in which the runner takes it. The runner itself evaluates the expressions in it."""

import re
import uuid
from collections import Counter
from typing import Any

from sandbox.github import expressions, triggers
from sandbox.github.assignments import Assignment
from sandbox.github.views import Json, Views

RUN_SERVICE_PATH, FEED_PATH = "/_run/", "/_feed"

_SEQUENCE, _MAPPING, _EXPRESSION = 1, 2, 3
_SCRIPT_INPUTS = {"run": "script", "shell": "shell", "working-directory": "workingDirectory"}
_STEP_SETTINGS = {
    "name": "displayNameToken",
    "env": "environment",
    "continue-on-error": "continueOnError",
    "timeout-minutes": "timeoutInMinutes",
}


def build(assignment: Assignment, views: Views, service_url: str) -> Json:
    job = assignment.job
    source, levels = job.definition.source, (job.run.workflow.source, job.definition.source)
    siblings = job.attempt.released[job.definition.key]
    contexts = {
        "github": triggers.github_context(job.attempt, views),
        "inputs": {},
        "matrix": job.matrix or None,
        "needs": triggers.needs_context(job.attempt, job.definition.needs),
        "strategy": {
            "fail-fast": job.definition.fail_fast,
            "job-index": siblings.index(job),
            "job-total": len(siblings),
            "max-parallel": len(siblings),
        },
        "vars": job.run.repository.variables,
    }
    connection = {
        "name": "SystemVssConnection",
        "url": service_url + RUN_SERVICE_PATH,
        "authorization": {"scheme": "OAuth", "parameters": {"AccessToken": assignment.runtime_token}},
        "data": {
            "ResultsServiceUrl": f"{service_url}/",
            "FeedStreamUrl": service_url.replace("https:", "wss:") + FEED_PATH,
        },
    }
    return {
        "messageType": "RunnerJobRequest",
        "plan": {"planId": assignment.plan_id, "planType": "actions"},
        "timeline": {"id": assignment.plan_id},
        "jobId": assignment.job_id,
        "jobName": "__default",
        "jobDisplayName": job.name,
        "resources": {"endpoints": [connection]},
        "variables": _variables(assignment, service_url),
        "contextData": {name: _context_data(value) for name, value in contexts.items()},
        "environmentVariables": [_template(level["env"]) for level in levels if level.get("env")],
        "defaults": [_template(level["defaults"]) for level in levels if level.get("defaults")],
        "jobContainer": _template(source.get("container")),
        "jobServiceContainers": _template(source.get("services")),
        "jobOutputs": _template(source.get("outputs")),
        "fileTable": [job.run.path],
        "steps": _steps(source["steps"]),
    }


def _variables(assignment: Assignment, service_url: str) -> Json:
    job = assignment.job
    plain = {
        "DistributedTask.AllowRunnerContainerHooks": "true",
        "DistributedTask.NewActionMetadata": "true",
        "DistributedTask.UploadStepSummary": "true",
        "system.github.job": job.definition.key,
        "system.github.launch_endpoint": service_url,
        "system.github.results_endpoint": service_url,
    }
    secret = {
        **triggers.secrets_of(job.run),
        "github_token": assignment.github_token,
        "system.github.token": assignment.github_token,
    }
    return {name: {"value": value, "isSecret": name in secret} for name, value in (plain | secret).items()}


def _steps(steps: list[Json]) -> list[Json]:
    made, seen = [], Counter[str]()
    for step in steps:
        name = step.get("id") or "__" + re.sub(r"[^\w-]", "_", step.get("uses", "run").partition("@")[0])
        seen[name] += 1
        name += f"_{seen[name]}" if seen[name] > 1 else ""
        script = {new: step[old] for old, new in _SCRIPT_INPUTS.items() if old in step}
        made.append(
            {
                "type": "action",
                "id": str(uuid.uuid4()),
                "name": name,
                "contextName": name,
                "condition": expressions.full_condition(step.get("if")),
                "reference": _reference(step.get("uses")),
                "inputs": _template(step.get("with") if "uses" in step else script),
                **{new: _template(step[old]) for old, new in _STEP_SETTINGS.items() if old in step},
            }
        )
    return made


def _reference(uses: str | None) -> Json:
    if uses is None:
        return {"type": "script"}
    if uses.startswith("docker://"):
        return {"type": "containerRegistry", "image": uses.removeprefix("docker://")}
    if uses.startswith("./"):
        return {"type": "repository", "repositoryType": "self", "path": uses}
    location, _, ref = uses.partition("@")
    owner, name, *path = location.split("/")
    return {
        "type": "repository",
        "repositoryType": "GitHub",
        "name": f"{owner}/{name}",
        "ref": ref,
        "path": "/".join(path),
    }


def _template(value: Any) -> Any:
    if isinstance(value, dict):
        pairs = [{"Key": _template(str(key)), "Value": _template(item)} for key, item in value.items()]
        return {"type": _MAPPING, "map": pairs}
    if isinstance(value, list):
        return {"type": _SEQUENCE, "seq": [_template(item) for item in value]}
    if isinstance(value, str) and (expression := expressions.as_one_expression(value)):
        return {"type": _EXPRESSION, "expr": expression}
    return value


def _context_data(value: Any) -> Any:
    if isinstance(value, dict):
        return {"t": _MAPPING, "d": [{"k": key, "v": _context_data(item)} for key, item in value.items()]}
    if isinstance(value, list):
        return {"t": _SEQUENCE, "a": [_context_data(item) for item in value]}
    return value
