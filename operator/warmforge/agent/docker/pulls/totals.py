"""Counts where the daemon's downloads came from, in a file that the agent reads for the job's log."""

import asyncio
import contextlib
import json
from collections import Counter
from pathlib import Path
from typing import Literal

_MOST_HOSTS = 20
_SAVE_SECONDS = 0.1


class PullTotals:
    def __init__(self, file: Path) -> None:
        self._file = file
        self._bytes: Counter[str] = Counter()
        self._direct: Counter[str] = Counter()
        self._is_due = False
        with contextlib.suppress(OSError, ValueError, KeyError):  # from before a restart
            saved = json.loads(file.read_text())
            self._direct.update(saved.pop("direct"))
            self._bytes.update(saved)

    def add(self, kind: Literal["cache", "registries", "unkept"], size: int) -> None:
        self._bytes[kind] += size
        self._save_soon()

    def add_direct(self, host: str, size: int) -> None:
        self._direct[host] += size
        self._save_soon()

    def _save_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            asyncio.get_running_loop().call_later(_SAVE_SECONDS, self.save)

    def save(self) -> None:
        self._is_due = False
        draft = self._file.with_suffix(".new")
        with contextlib.suppress(OSError):
            draft.write_text(json.dumps({**self._bytes, "direct": dict(self._direct.most_common(_MOST_HOSTS))}))
            draft.replace(self._file)
