"""A store's log of purges, and of which GitHub repository owns each repository name.

A purge hides every entry below a number at once, and the store deletes those entries afterwards. The log is a file
beside the index, so that it survives when a damaged index is emptied.
"""

from pathlib import Path

from pydantic import BaseModel, ConfigDict

from warmforge.cache.generations import ALL_SCOPES, Generations
from warmforge.cache.store.durable import write_durably
from warmforge.protocol.scopes import CacheAccess


class Purge(BaseModel):
    """The latest purge of one scope, or of all of a repository's scopes."""

    model_config = ConfigDict(frozen=True)

    generation: str = ""
    below: int = 0
    is_deleted: bool = True


class _Repository(BaseModel):
    id: int | None = None  # GitHub's id of the repository; None until a job has given one
    purges: dict[str, Purge] = {}


class _File(BaseModel):
    repositories: dict[str, _Repository] = {}


class PurgeLog:
    """The caller serializes changes. Reading needs no lock."""

    def __init__(self, path: Path) -> None:
        """Raises ValueError if the file is damaged."""
        self._path = path
        self._file = _File.model_validate_json(path.read_bytes()) if path.exists() else _File()
        self._repositories = self._file.repositories
        self.is_saved = True

    def latest(self, repository: str, scope: str) -> Purge | None:
        known = self._repositories.get(repository)
        return known.purges.get(scope) if known else None

    def first_visible(self, access: CacheAccess, scope: str) -> int | None:
        """The lowest entry number that no purge has hidden. None if another repository owns the name in `access`."""
        known = self._repositories.get(access.repository)
        if known is None:
            return 0
        if known.id != access.repository_id and known.id and access.repository_id:
            return None
        if not known.purges:
            return 0
        return max((purge.below for name in (ALL_SCOPES, scope) if (purge := known.purges.get(name))), default=0)

    def generations(self, repository: str, scopes: tuple[str, ...]) -> Generations:
        known = self._repositories.get(repository)
        if known is None or not known.purges:
            return {}
        return {name: purge.generation for name in scopes if (purge := known.purges.get(name)) and purge.generation}

    def owner(self, repository: str) -> int | None:
        known = self._repositories.get(repository)
        return known.id if known else None

    def all(self) -> list[tuple[str, str, Purge]]:
        return [(name, *item) for name, known in self._repositories.items() for item in known.purges.items()]

    def set_owner(self, repository: str, repository_id: int) -> None:
        self._repositories.setdefault(repository, _Repository()).id = repository_id
        self.is_saved = False

    def record(self, repository: str, scope: str, purge: Purge) -> None:
        self._repositories.setdefault(repository, _Repository()).purges[scope] = purge
        self.is_saved = False

    def snapshot(self) -> bytes:
        self.is_saved = True
        return self._file.model_dump_json().encode()

    def save(self, snapshot: bytes) -> None:
        """Separate from `snapshot`, so that the caller holds no lock while the disk syncs."""
        try:
            write_durably(self._path, snapshot)
        except OSError:
            self.is_saved = False
            raise
