"""The list of one cache's entries that recent jobs of one name have used, in version 1 of its format."""

import re
from collections.abc import Iterable
from typing import NamedTuple

MAX_ENTRIES = 20_000
MAX_BYTES = 4 << 30
_RECENT_JOBS = 5
_LINE = re.compile(r"(\d{1,20}) (\d{1,12}) ([0-9a-f]{64}|-) ([^\0]{0,400})")


class ListedEntry(NamedTuple):
    used: int  # when the job that last used it ended, which tells jobs apart
    size: int = 0  # unpacked
    digest: str = "-"
    name: str = ""  # none on the line that only records a job


def is_plain_name(name: str) -> bool:
    return name.isprintable() and len(name) <= 400 and {"", ".", ".."}.isdisjoint(name.split("/"))


def encode(entries: Iterable[ListedEntry]) -> bytes:
    return "".join(f"{entry.used} {entry.size} {entry.digest} {entry.name}\n" for entry in entries).encode()


def decode(text: str) -> list[ListedEntry]:
    """Skips damaged lines."""
    matches = filter(None, map(_LINE.fullmatch, text.split("\n")[:-1]))
    entries = (ListedEntry(int(match[1]), int(match[2]), match[3], match[4]) for match in matches)
    return [entry for entry in entries if not entry.name or is_plain_name(entry.name)]


def recent(entries: Iterable[ListedEntry]) -> list[ListedEntry]:
    """The newest version of each entry that one of the last few jobs used: the last job's first, in its order."""
    newest_first = sorted(entries, key=lambda entry: -entry.used)
    jobs = sorted({entry.used for entry in newest_first}, reverse=True)[:_RECENT_JOBS]
    kept: dict[str, ListedEntry] = {}
    room = MAX_BYTES
    for entry in newest_first:
        if entry.name and entry.name not in kept and entry.used in jobs and entry.size <= room:
            kept[entry.name] = entry
            room -= entry.size
    return [*map(ListedEntry, jobs), *list(kept.values())[:MAX_ENTRIES]]
