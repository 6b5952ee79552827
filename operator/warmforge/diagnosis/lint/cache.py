"""Finds settings that make a build tool bypass Warmforge's cache, and steps that cache what Warmforge already does.

What to look for comes from the table in protocol/tools.py.
"""

import re
from collections.abc import Iterator, Sequence

from warmforge.diagnosis.lint.expressions import Contexts, as_text, resolve
from warmforge.diagnosis.lint.findings import Rule, Violation
from warmforge.diagnosis.lint.steps import WorkflowStep
from warmforge.diagnosis.lint.yaml_reader import YamlMap
from warmforge.protocol.tools import TOOLS

# The variables in which Warmforge gives a tool the cache's address.
_ADDRESS_VARIABLES = [variable.name for tool in TOOLS for variable in tool.variables if "{url}" in variable.value]
_VARIABLES = [*_ADDRESS_VARIABLES, *(name for tool in TOOLS for name in tool.lint.bypass_variables)]
_ASSIGNMENT = re.compile(rf"""(?<![\w{{])({"|".join(_VARIABLES)})=["']?([^\s"']*)""")
_TOOL_OF_FLAG = {flag: tool for tool in TOOLS for flag in tool.lint.bypass_flags}
_FLAG = re.compile(rf"(?<![\w-])({'|'.join(map(re.escape, _TOOL_OF_FLAG))})\b")
_CACHE_ACTIONS = {"actions/cache", "actions/cache/restore", "actions/cache/save"}
_PIP_DOWNLOADS = r"\.cache/pip\b"
_CACHED_PATHS = [_PIP_DOWNLOADS, *(tool.lint.cached_paths for tool in TOOLS if tool.lint.cached_paths)]
_CACHED_PATH = re.compile("|".join(_CACHED_PATHS), re.IGNORECASE)


def cache_problems(
    workflow: YamlMap, job: YamlMap, steps: Sequence[WorkflowStep], contexts: Contexts
) -> Iterator[Violation]:
    levels = [workflow, job, job.part("container")]
    shared = {name: level.part("env") for level in levels for name in level.part("env")}  # the innermost wins
    own = [(name, step.written.part("env")) for step in steps for name in step.written.part("env")]
    for name, env in [*shared.items(), *own]:
        if name in _VARIABLES and _bypasses_cache(name, as_text(resolve(env[name], contexts))):
            yield _bypass(env.lines[name], f"`{name}`")
        elif name == "HOME" and not job.get("container"):
            yield from _hidden_rc_files(env.lines[name], steps)
    for step in steps:
        for line, text in step.script():
            yield from (
                _bypass(line, f"`{name}`") for name, value in _ASSIGNMENT.findall(text) if _bypasses_cache(name, value)
            )
            yield from (_bypass(line, f"{_TOOL_OF_FLAG[flag].title}'s `{flag}`") for flag in _FLAG.findall(text))
        if _is_redundant(step):
            message = f"`{step.action}` uploads or downloads files that Warmforge already caches, which costs time."
            fix = "Remove the step, or that path from it. If it installs a tool, put that in the pool's image."
            yield Violation(step.written.lines["uses"], Rule.REDUNDANT_CACHE, "warning", message, fix)


def _bypasses_cache(name: str, value: str | None) -> bool:
    """`value` is None if it is only known at run time, as a secret is."""
    if value is None:
        return True
    if name in _ADDRESS_VARIABLES:
        return not any(ours in value for ours in _ADDRESS_VARIABLES)  # `X="$X"` passes Warmforge's address on
    return value.lower() not in ("", "0", "false", "off")


def _hidden_rc_files(line: int, steps: Sequence[WorkflowStep]) -> Iterator[Violation]:
    """For a job that sets HOME: a violation for each tool that the job runs, and whose rc file lies in the home."""
    for tool in TOOLS:
        path = tool.rc_file.path if tool.rc_file else ""
        if path.startswith("~") and any(tool.name in str(step.written.get("run")) for step in steps):
            message = f"With another `HOME`, {tool.title} does not read the {path} that names Warmforge's cache."
            yield Violation(line, Rule.CACHE_BYPASSED, "warning", message, "Leave HOME as it is.")


def _bypass(line: int, setting: str) -> Violation:
    fix = "Remove it. Warmforge already points a pod's build tools at its cache."
    return Violation(line, Rule.CACHE_BYPASSED, "warning", f"{setting} makes the build bypass Warmforge's cache.", fix)


def _is_redundant(step: WorkflowStep) -> bool:
    if step.action in _CACHE_ACTIONS:
        return bool(_CACHED_PATH.search(str(step.written.part("with").get("path"))))
    return any(step.action in tool.lint.redundant_actions for tool in TOOLS)
