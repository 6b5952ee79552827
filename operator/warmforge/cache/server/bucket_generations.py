"""Works out each scope's generation, and each repository name's owner, from the purge markers in a bucket."""

import hashlib
import re
from collections.abc import Iterable
from typing import NamedTuple

from warmforge.cache.generations import ALL_SCOPES

OWNERS = "owner"  # in place of a scope, for markers that list the repositories that have had a name, in order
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
        # A change of owner also counts as a purge, so no replica can see a new owner with the old owner's entries.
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
        """The generations to report to a client: one for each of `scopes`, or ALL_SCOPES, that has its own markers."""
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
