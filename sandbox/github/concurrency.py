"""A workflow's `concurrency`: in each group of a repository, one run is active and at most one is pending."""

from typing import Any

from sandbox.github.expressions import render, to_text
from sandbox.github.model import Attempt, Repository


class ConcurrencyGroups:
    def __init__(self) -> None:
        self._groups: dict[tuple[Repository, str], list[Attempt]] = {}
        self._joined: dict[Attempt, list[Attempt]] = {}

    def join(self, attempt: Attempt, contexts: dict[str, Any]) -> list[Attempt]:
        """Mark `attempt` as pending if its group is busy, and return the attempts that it replaces, newest first."""
        setting = render(attempt.run.workflow.source["concurrency"], contexts)
        setting = setting if isinstance(setting, dict) else {"group": setting}
        members = self._groups.setdefault((attempt.run.repository, to_text(setting["group"]).lower()), [])
        displaced = members[0 if setting.get("cancel-in-progress") else 1 :]
        attempt.pending = bool(members)
        members.append(attempt)
        self._joined[attempt] = members
        return displaced[::-1]

    def leave(self, attempt: Attempt) -> Attempt | None:
        """Remove the attempt from its group, and return the pending attempt that may start now."""
        members = self._joined.pop(attempt, None)
        if members is None:
            return None
        members.remove(attempt)
        if not (members and members[0].pending):
            return None
        members[0].pending = False
        return members[0]
