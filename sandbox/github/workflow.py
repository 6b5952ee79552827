"""Reads a workflow file, and refuses whatever the stand-in would otherwise get silently wrong."""

import itertools
import re
from dataclasses import dataclass
from functools import lru_cache
from graphlib import CycleError, TopologicalSorter
from typing import Any

import yaml

from sandbox.github import expressions

_MATRIX_LIMIT = 256
_WORKFLOW_KEYS = {"name", "run-name", "on", "env", "defaults", "permissions", "concurrency", "jobs"}
_JOB_KEYS = {"name", "runs-on", "needs", "if", "env", "defaults", "strategy", "environment", "steps", "outputs"}
_JOB_KEYS |= {"timeout-minutes", "permissions", "container", "services"}
_CONTAINER_KEYS = {"image", "env", "options", "volumes", "ports", "credentials"}
_STEP_KEYS = {"id", "name", "if", "env", "run", "shell", "working-directory", "uses", "with"}
_STEP_KEYS |= {"continue-on-error", "timeout-minutes"}
_EVALUATED_HERE = ("name", "runs-on", "strategy", "environment", "timeout-minutes")  # the runner evaluates the rest
_USES = re.compile(r"\./.*|docker://.+|[^/@]+/[^@]+@.+")


class _Loader(yaml.SafeLoader):
    """GitHub reads YAML 1.2, in which `on`, `OFF`, `12:30` and dates are plain strings."""


_Loader.yaml_implicit_resolvers = {}
for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "[-+]?(0|[1-9][0-9]*)",
    "float": r"[-+]?[0-9]*\.[0-9]+",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(f"({_pattern})$"), None)


class UnsupportedWorkflow(ValueError):
    pass


@dataclass(frozen=True, eq=False)
class JobDefinition:
    key: str
    needs: tuple[str, ...]
    ancestors: frozenset[str]
    fail_fast: bool
    source: dict[str, Any]


@dataclass(frozen=True, eq=False)
class Workflow:
    name: str | None
    jobs: dict[str, JobDefinition]  # each after those it needs
    source: dict[str, Any]


@lru_cache(maxsize=256)
def parse(text: str) -> Workflow:
    try:
        document = yaml.load(text, _Loader)
        _check_keys(document, "the workflow", _WORKFLOW_KEYS, ("on", "jobs"))
        expressions.check(document.get("concurrency"))
        if isinstance(document.get("concurrency"), dict):
            _check_keys(document["concurrency"], "`concurrency`", {"group", "cancel-in-progress"}, ("group",))
        return Workflow(document.get("name"), _definitions(document["jobs"]), document)
    except (yaml.YAMLError, expressions.ExpressionError) as error:
        raise UnsupportedWorkflow(str(error)) from error


def expand_matrix(matrix: Any) -> list[dict[str, Any]]:
    if matrix is None:
        return [{}]
    if not isinstance(matrix, dict) or not all(isinstance(values, list) for values in matrix.values()):
        raise UnsupportedWorkflow("A matrix must map names to lists")
    axes = {name: values for name, values in matrix.items() if name not in ("include", "exclude")}
    product = [dict(zip(axes, values, strict=True)) for values in itertools.product(*axes.values())] if axes else []
    combinations = [
        combination
        for combination in product
        if not any(excluded.items() <= combination.items() for excluded in matrix.get("exclude", []))
    ]
    added = []
    for extra in matrix.get("include", []):
        fitting = [one for one in combinations if all(one[name] == extra[name] for name in extra if name in axes)]
        for combination in fitting:
            combination.update(extra)
        if not fitting:
            added.append(dict(extra))
    if not 0 < len(combinations) + len(added) <= _MATRIX_LIMIT:
        raise UnsupportedWorkflow(f"A matrix must make between 1 and {_MATRIX_LIMIT} jobs")
    return combinations + added


def read_runs_on(runs_on: Any) -> tuple[list[str], str | None]:
    """Return the labels and the runner group."""
    labels, group = (runs_on.get("labels"), runs_on.get("group")) if isinstance(runs_on, dict) else (runs_on, None)
    labels = [expressions.to_text(label) for label in _as_list(labels)]
    if not (labels or group) or "" in labels:
        raise UnsupportedWorkflow("runs-on names no label and no group")
    return labels, group


def _definitions(jobs: Any) -> dict[str, JobDefinition]:
    if not isinstance(jobs, dict):
        raise UnsupportedWorkflow("`jobs` must be a mapping")
    for key, job in jobs.items():
        _check_job(key, job)
    needs = {key: tuple(_as_list(job.get("needs"))) for key, job in jobs.items()}
    if unknown := sorted(set().union(*needs.values()) - set(jobs)):
        raise UnsupportedWorkflow(f"`needs` names an unknown job: {', '.join(unknown)}")
    definitions: dict[str, JobDefinition] = {}
    try:
        for key in TopologicalSorter(needs).static_order():
            ancestors = frozenset(needs[key]).union(*(definitions[need].ancestors for need in needs[key]))
            fail_fast = jobs[key].get("strategy", {}).get("fail-fast", True)
            definitions[key] = JobDefinition(key, needs[key], ancestors, bool(fail_fast), jobs[key])
    except CycleError as error:
        raise UnsupportedWorkflow(f"`needs` forms a cycle: {' -> '.join(error.args[1])}") from error
    return definitions


def _check_job(key: str, job: Any) -> None:
    _check_keys(job, f"job {key}", _JOB_KEYS, ("runs-on", "steps"))
    _check_keys(job.get("strategy", {}), f"the strategy of job {key}", {"matrix", "fail-fast"}, ())
    matrix = job.get("strategy", {}).get("matrix")
    if "${{" not in str(matrix):
        expand_matrix(matrix)
    if not isinstance(services := job.get("services", {}), dict):
        raise UnsupportedWorkflow(f"Expected a mapping for the services of job {key}")
    for container in (job.get("container", ""), *services.values()):
        if not isinstance(container, str):
            _check_keys(container, f"a container of job {key}", _CONTAINER_KEYS, ())
    expressions.check([job.get(setting) for setting in _EVALUATED_HERE])
    expressions.check(job.get("if"), is_condition=True)
    for step in job["steps"]:
        _check_keys(step, f"a step of job {key}", _STEP_KEYS, ())
        if ("run" in step) == ("uses" in step):
            raise UnsupportedWorkflow(f"Each step of job {key} needs either `run` or `uses`")
        if not _USES.fullmatch(step.get("uses", "./")):
            raise UnsupportedWorkflow(f"`uses: {step['uses']}` is none of OWNER/REPOSITORY@REF, ./PATH, docker://IMAGE")


def _check_keys(mapping: Any, place: str, known: set[str], required: tuple[str, ...]) -> None:
    if not isinstance(mapping, dict):
        raise UnsupportedWorkflow(f"Expected a mapping for {place}")
    if unknown := sorted(map(str, mapping.keys() - known)):
        raise UnsupportedWorkflow(f"The stand-in GitHub does not support `{'`, `'.join(unknown)}` in {place}")
    if missing := [key for key in required if not mapping.get(key)]:
        raise UnsupportedWorkflow(f"`{'`, `'.join(missing)}` is missing from {place}")


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
