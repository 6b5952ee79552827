"""A job's log, as the runner sends it: a lossy feed while the job runs, and the whole of it at the end."""

import re
from dataclasses import dataclass, field
from datetime import datetime

_TIMESTAMP = re.compile(r"^\ufeff?\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)
_STEP_START = re.compile(r"^\ufeff?(\S+Z) ##\[group\]Run (.*)", re.MULTILINE)
_STEP_HEADER = re.compile(r"^##\[group\]Run .*?(^##\[endgroup\]\n|\Z)", re.MULTILINE | re.DOTALL)


@dataclass
class JobLog:
    feed: list[str] = field(default_factory=list)
    upload: bytes | bytearray | None = None
    notes: list[str] = field(default_factory=list)  # what GitHub itself adds

    def raw(self) -> str:
        return self._from_runner() + "".join(self.notes)

    def printed(self) -> str:
        """Without timestamps, and without the header in which the runner repeats a step's script and variables."""
        return _STEP_HEADER.sub("", _TIMESTAMP.sub("", self._from_runner())) + "".join(self.notes)

    def seconds_of_step(self, command: str) -> float:
        """From the step that runs `command` to the one after it, by the runner's timestamps."""
        starts = _STEP_START.findall(self._from_runner())
        index = [script for _, script in starts].index(command)
        began, ended = (datetime.fromisoformat(time) for time, _ in starts[index : index + 2])
        return (ended - began).total_seconds()

    def _from_runner(self) -> str:
        return "".join(self.feed) if self.upload is None else self.upload.decode(errors="replace")
