"""Finds workflow files, and applies the rules to each job of each matrix."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from warmforge.diagnosis.lint.cache import cache_problems
from warmforge.diagnosis.lint.docker import docker_problems
from warmforge.diagnosis.lint.documents import Map, Unreadable, read_documents
from warmforge.diagnosis.lint.expressions import UNKNOWN, holds, resolve
from warmforge.diagnosis.lint.findings import Finding, Place, Problem, Report, Rule
from warmforge.diagnosis.lint.labels import Fleet, read_runs_on
from warmforge.diagnosis.lint.matrix import Effort, combinations
from warmforge.diagnosis.lint.steps import running_steps

_RUNNER = {"os": "Linux", "environment": "self-hosted"}
_RUNNER |= dict.fromkeys(("arch", "name", "debug", "temp", "tool_cache", "workspace"), UNKNOWN)


def workflow_files(paths: Sequence[Path]) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise Unreadable(f"{path} does not exist.", "Name a workflow file, their folder, or a repository's root.")
        if not path.is_dir():
            files.append(path)
            continue
        inside = path / ("workflows" if path.resolve().name == ".github" else ".github/workflows")
        folder = inside if inside.is_dir() else path
        found = sorted(file for file in folder.iterdir() if file.suffix in (".yml", ".yaml") and file.is_file())
        if not found:
            raise Unreadable(f"{folder} has no .yml or .yaml file.", "Name a repository's root, or its workflows.")
        files += found
    return list(dict.fromkeys(files))


def check(files: Sequence[Path], fleet: Fleet) -> Report:
    places = [place for file in files for place in sorted(_check_file(file, fleet), key=lambda place: place.line)]
    findings = [place for place in places if isinstance(place, Finding)]
    return Report(files=len(files), findings=findings, unchecked=[p for p in places if not isinstance(p, Finding)])


def _check_file(path: Path, fleet: Fleet) -> Iterator[Place]:
    """Yields findings, and the bare place of each job that could not be checked."""
    name = None
    try:
        workflow, effort = _read_workflow(path), Effort()
        jobs = workflow.part("jobs")
        for name in jobs:
            job = jobs.part(name)
            for problem in dict.fromkeys(_check_job(workflow, job, jobs.lines[name], fleet, effort)):
                if problem:
                    yield Finding(file=str(path), job=name, **problem._asdict())
                else:
                    yield Place(file=str(path), job=name, line=job.lines.get("runs-on", jobs.lines[name]))
    except Unreadable as error:
        problem = Problem(error.line, Rule.INVALID_WORKFLOW, "error", error.message, error.fix)
        yield Finding(file=str(path), job=name, **problem._asdict())


def _read_workflow(path: Path) -> Map:
    documents = read_documents(path)
    if len(documents) > 1:
        raise Unreadable("It holds several YAML documents.", "Give each workflow a file of its own.")
    if not (documents and isinstance(documents[0], Map) and documents[0].part("jobs")):
        raise Unreadable("It has no `jobs`, so it is no workflow.", "Add them, or move the file away.")
    return documents[0]


def _check_job(workflow: Map, job: Map, line: int, fleet: Fleet, effort: Effort) -> Iterator[Problem | None]:
    """None stands for a runner that cannot be known."""
    if holds(job.get("if"), {}) is False:
        return
    if "runs-on" not in job:
        if "uses" in job:
            yield None
        else:
            yield Problem(line, Rule.INVALID_WORKFLOW, "error", "It has no `runs-on`.", "Add it, or check indentation.")
        return
    size = 10 + len(str([job, workflow.get("env")])) // 40
    for matrix in combinations(job, effort):
        effort.spend(size, line)
        contexts = {"matrix": matrix, "runner": _RUNNER}
        if not (wish := read_runs_on(resolve(job["runs-on"], contexts))):
            yield None
        elif pools := fleet.serving(wish):
            steps = running_steps(job, contexts)
            yield from docker_problems(workflow, job, steps, pools, contexts)
            yield from cache_problems(workflow, job, steps, contexts)
            if job.get("timeout-minutes") is None:
                message = (
                    "It has no timeout-minutes, so GitHub ends it after 360, and a hung job holds its pod that long."
                )
                yield Problem(line, Rule.MISSING_TIMEOUT, "warning", message, "Set timeout-minutes on the job.")
        elif problem := fleet.unserved(wish, job.lines["runs-on"]):
            yield problem
