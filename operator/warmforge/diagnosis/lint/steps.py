"""A job's steps, and the lines of their scripts."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from warmforge.diagnosis.lint.expressions import Contexts, holds
from warmforge.diagnosis.lint.yaml_reader import BlockScalar, YamlMap

_COMMENT = re.compile(r"(^|\s)#.*")


class WorkflowStep(NamedTuple):
    written: YamlMap
    is_certain: bool  # the step surely runs, and its failure fails the job

    @property
    def action(self) -> str:
        return str(self.written.get("uses", "")).lower().partition("@")[0]

    def script(self) -> Iterator[tuple[int, str]]:
        """The numbered lines of `run`, without comments. Outside a `|` block, all lines get the number of the key."""
        script = self.written.get("run")
        for offset, text in enumerate(script.split("\n") if isinstance(script, str) else []):
            line = script.first_line + offset if isinstance(script, BlockScalar) else self.written.lines["run"]
            yield line, _COMMENT.sub("", text)


def all_steps(job: YamlMap) -> list[YamlMap]:
    steps = job.get("steps")
    return [step for step in steps if isinstance(step, YamlMap)] if isinstance(steps, list) else []


def running_steps(job: YamlMap, contexts: Contexts) -> list[WorkflowStep]:
    conditions = [(step, holds(step.get("if"), contexts)) for step in all_steps(job)]
    return [
        WorkflowStep(step, bool(runs) and not step.get("continue-on-error"))
        for step, runs in conditions
        if runs is not False
    ]
