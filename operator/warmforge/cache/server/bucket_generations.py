"""Works out each scope's generation, and each repository name's owner, from the purge markers in a bucket."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from warmforge.cache.generations import ALL_SCOPES

OWNERS = "owner"  # in place of a scope: the repositories that have had the name, in their order
_OWNER = re.compile(r"[0-9]{8}-([0-9]{1,20})")


class PurgeMarker(NamedTuple):
    repository: str
    scope: str | None
    name: str


class BucketGenerations:
    def __init__(self, purges: Iterable[PurgeMarker]) -> None:
        markers = list(purges)
        self._owners: dict[str, list[str]] = {}
        for purge in sorted(p for p in markers if p.scope == OWNERS and _OWNER.fullmatch(p.name)):
            self._owners.setdefault(purge.repository, []).append(purge.name)
        # Each owner after the first is a purge too, so no replica can see the one without the other.
        handovers = [
            PurgeMarker(repository, None, name) for repository, names in self._owners.items() for name in names[1:]
        ]
        self.purges = frozenset([*(purge for purge in markers if purge.scope != OWNERS), *handovers])
        self._names: dict[tuple[str, str | None], list[str]] = {}
        for purge in self.purges:
            self._names.setdefault((purge.repository, purge.scope), []).append(purge.name)

    def of(self, repository: str, scope: str) -> str:
        names = self._names.get((repository, None), []) + self._names.get((repository, scope), [])
        return _generation(names) if names else "0"

    def each(self, repository: str, scopes: Iterable[str]) -> dict[str, str]:
        """For clients: by those of `scopes` that have been purged themselves. One of them may be "all"."""
        found = ((scope, self._names.get((repository, None if scope == ALL_SCOPES else scope))) for scope in scopes)
        return {scope: _generation(names) for scope, names in found if names}

    def owner(self, repository: str) -> int | None:
        """GitHub's id of the repository whose entries are stored under this name."""
        names = self._owners.get(repository)
        return int(names[-1].partition("-")[2]) if names else None

    def owner_count(self, repository: str) -> int:
        return len(self._owners.get(repository, ()))


def _generation(names: list[str]) -> str:
    return hashlib.sha256(" ".join(sorted(names)).encode()).hexdigest()[:16]
