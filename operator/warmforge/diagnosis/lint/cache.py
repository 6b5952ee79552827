"""Settings that lead a build tool past Warmforge's cache, and steps that repeat its work."""

import re
from collections.abc import Iterator, Sequence

from warmforge.diagnosis.lint.expressions import Contexts, as_text, resolve
from warmforge.diagnosis.lint.findings import Rule, Violation
from warmforge.diagnosis.lint.steps import WorkflowStep
from warmforge.diagnosis.lint.yaml_reader import YamlMap

# sccache uses one storage, and prefers each of these to WebDAV, which is Warmforge's.
_OTHER_STORAGE = (
    r"SCCACHE_(?:BUCKET|GCS_BUCKET|GHA_ENABLED|GHA_VERSION|AZURE_CONNECTION_STRING|MEMCACHED(?:_ENDPOINT)?"
    r"|REDIS(?:_ENDPOINT|_CLUSTER_ENDPOINTS)?)"
)
_OURS = r"SCCACHE_WEBDAV_ENDPOINT|CCACHE_(?:REMOTE|SECONDARY)_STORAGE"
_VARIABLE = rf"{_OTHER_STORAGE}|{_OURS}|CCACHE_DISABLE|S?CCACHE_RECACHE"
_ASSIGNMENT = re.compile(rf"""(?<![\w{{])({_VARIABLE})=["']?([^\s"']*)""")
_BAZEL_FLAG = re.compile(r"(?<![\w-])--(remote_cache|nohome_rc|ignore_all_rc_files|noremote_accept_cached)\b")
_CACHE_ACTIONS = {"actions/cache", "actions/cache/restore", "actions/cache/save"}
_CACHED_PATH = re.compile(r"(?<![a-z])s?ccache|bazel[-_](disk|cache|repo)|\.cache/(bazel|pip)\b", re.IGNORECASE)


def cache_problems(
    workflow: YamlMap, job: YamlMap, steps: Sequence[WorkflowStep], contexts: Contexts
) -> Iterator[Violation]:
    uses_bazel = any("bazel" in str(step.written.get("run")) for step in steps)
    levels = [workflow, job, job.part("container")]
    shared = {name: level.part("env") for level in levels for name in level.part("env")}  # the innermost wins
    own = [(name, step.written.part("env")) for step in steps for name in step.written.part("env")]
    for name, env in [*shared.items(), *own]:
        if re.fullmatch(_VARIABLE, name) and _diverts(name, as_text(resolve(env[name], contexts))):
            yield _bypass(env.lines[name], f"`{name}`")
        elif name == "HOME" and uses_bazel and not job.get("container"):
            message = "With another `HOME`, Bazel does not read the ~/.bazelrc that names Warmforge's cache."
            yield Violation(env.lines[name], Rule.CACHE_BYPASSED, "warning", message, "Leave HOME as it is.")
    for step in steps:
        for line, text in step.script():
            yield from (
                _bypass(line, f"`{name}`") for name, value in _ASSIGNMENT.findall(text) if _diverts(name, value)
            )
            yield from (_bypass(line, f"Bazel's `--{flag}`") for flag in _BAZEL_FLAG.findall(text))
        if _repeats_our_work(step):
            message = f"`{step.action}` moves files that Warmforge caches anyway, which costs time."
            fix = "Remove the step, or that path from it. If it installs a tool, put that in the pool's image."
            yield Violation(step.written.lines["uses"], Rule.REDUNDANT_CACHE, "warning", message, fix)


def _diverts(name: str, value: str | None) -> bool:
    if value is None:
        return True
    if re.fullmatch(_OURS, name):
        return not re.search(_OURS, value)  # it may hand Warmforge's own address on
    return value.lower() not in ("", "0", "false", "off")


def _bypass(line: int, what: str) -> Violation:
    fix = "Remove it. A pod's build tools are set up already."
    return Violation(line, Rule.CACHE_BYPASSED, "warning", f"{what} leads the build past Warmforge's cache.", fix)


def _repeats_our_work(step: WorkflowStep) -> bool:
    if step.action in _CACHE_ACTIONS:
        return bool(_CACHED_PATH.search(str(step.written.part("with").get("path"))))
    return step.action == "hendrikmuhs/ccache-action"
