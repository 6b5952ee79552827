"""Finds workflow files, and applies the rules to each job of each matrix."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from warmforge.diagnosis.lint.cache import cache_problems
from warmforge.diagnosis.lint.containers import container_problems
from warmforge.diagnosis.lint.docker import docker_problems
from warmforge.diagnosis.lint.expressions import UNKNOWN, holds, resolve
from warmforge.diagnosis.lint.findings import LintFinding, LintReport, Location, Rule, Violation
from warmforge.diagnosis.lint.labels import PoolMatcher, read_runs_on
from warmforge.diagnosis.lint.matrix import WorkLimit, combinations
from warmforge.diagnosis.lint.steps import running_steps
from warmforge.diagnosis.lint.yaml_reader import InvalidFile, YamlMap, read_documents

_RUNNER = {"os": "Linux", "environment": "self-hosted"}
_RUNNER |= dict.fromkeys(("arch", "name", "debug", "temp", "tool_cache", "workspace"), UNKNOWN)


def workflow_files(paths: Sequence[Path]) -> list[Path]:
    files: list[Path] = []
    for path in paths:
        if not path.exists():
            raise InvalidFile(f"{path} does not exist.", "Name a workflow file, their folder, or a repository's root.")
        if not path.is_dir():
            files.append(path)
            continue
        inside = path / ("workflows" if path.resolve().name == ".github" else ".github/workflows")
        folder = inside if inside.is_dir() else path
        found = sorted(file for file in folder.iterdir() if file.suffix in (".yml", ".yaml") and file.is_file())
        if not found:
            raise InvalidFile(f"{folder} has no .yml or .yaml file.", "Name a repository's root, or its workflows.")
        files += found
    return list(dict.fromkeys(files))


def check(files: Sequence[Path], matcher: PoolMatcher) -> LintReport:
    places = [place for file in files for place in sorted(_check_file(file, matcher), key=lambda place: place.line)]
    findings = [place for place in places if isinstance(place, LintFinding)]
    return LintReport(
        files=len(files), findings=findings, unchecked=[p for p in places if not isinstance(p, LintFinding)]
    )


def _check_file(path: Path, matcher: PoolMatcher) -> Iterator[Location]:
    """Yields findings, and a plain `Location` for each job that could not be checked."""
    name = None
    try:
        workflow, limit = _read_workflow(path), WorkLimit()
        jobs = workflow.part("jobs")
        for name in jobs:
            job = jobs.part(name)
            for problem in dict.fromkeys(_check_job(workflow, job, jobs.lines[name], matcher, limit)):
                if problem:
                    yield LintFinding(file=str(path), job=name, **problem._asdict())
                else:
                    yield Location(file=str(path), job=name, line=job.lines.get("runs-on", jobs.lines[name]))
    except InvalidFile as error:
        problem = Violation(error.line, Rule.INVALID_WORKFLOW, "error", error.message, error.fix)
        yield LintFinding(file=str(path), job=name, **problem._asdict())


def _read_workflow(path: Path) -> YamlMap:
    documents = read_documents(path)
    if len(documents) > 1:
        raise InvalidFile("The file holds several YAML documents.", "Give each workflow a file of its own.")
    if not (documents and isinstance(documents[0], YamlMap) and documents[0].part("jobs")):
        raise InvalidFile("The file has no `jobs`, so it is not a workflow.", "Add jobs, or move the file away.")
    return documents[0]


def _check_job(
    workflow: YamlMap, job: YamlMap, line: int, matcher: PoolMatcher, limit: WorkLimit
) -> Iterator[Violation | None]:
    """Yields None where the job's runner is chosen at run time or by another workflow."""
    if holds(job.get("if"), {}) is False:
        return
    if "runs-on" not in job:
        if "uses" in job:
            yield None
        else:
            yield Violation(
                line, Rule.INVALID_WORKFLOW, "error", "The job has no `runs-on`.", "Add it, or check indentation."
            )
        return
    size = 10 + len(str([job, workflow.get("env")])) // 40
    for matrix in combinations(job, limit):
        limit.spend(size, line)
        contexts = {"matrix": matrix, "runner": _RUNNER}
        if not (runs_on := read_runs_on(resolve(job["runs-on"], contexts))):
            yield None
        elif pools := matcher.serving(runs_on):
            steps = running_steps(job, contexts)
            yield from docker_problems(workflow, job, steps, pools, contexts)
            yield from container_problems(job, pools, contexts)
            yield from cache_problems(workflow, job, steps, contexts)
            if job.get("timeout-minutes") is None:
                message = (
                    "The job has no timeout-minutes, so if it hangs, it holds its pod for 6 hours, GitHub's default."
                )
                yield Violation(line, Rule.MISSING_TIMEOUT, "warning", message, "Set timeout-minutes on the job.")
        elif problem := matcher.unserved(runs_on, job.lines["runs-on"]):
            yield problem
