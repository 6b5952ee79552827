"""Which files of a download cache the jobs of one name have used. The next job of that name gets only those.

A use list is stored as a manifest under a name of its own. So it is merged, expired and purged like one, a job adds
only to its own scope's, and a fork is shown only the entries whose content it could have anyway. A list only chooses
among the files of the folder's manifests, and never supplies one.
"""

from collections.abc import Callable

from warmforge.agent.downloads.cache import DownloadCache
from warmforge.cache.downloads import forks
from warmforge.cache.downloads.manifest import KEEP_SECONDS, RENEW_SECONDS, File, Manifest, merge
from warmforge.cache.downloads.store import DownloadStore

UNUSED_SECONDS = 4 * 86400  # long enough that a job which fails early on a Monday does not empty its list

# In a use list: the name's last run, and the use of a folder that is restored whole.
_RAN, _WHOLE = "ran", "whole"
# In a scope's record: its jobs keep use lists, and it had files before they did.
_LISTED, _OLDER = "listed", "older"

Selection = Callable[[str], bool]


def everything(_path: str) -> bool:
    return True


class UseList:
    def __init__(self, cache: DownloadCache, store: DownloadStore, name_key: str, now: float) -> None:
        self._cache, self._store, self._now = cache, store, int(now)
        # No path in `cache.directories` has a space.
        self._name, self._record_name = f"{cache.name} used by {name_key}", f"{cache.name} use lists"
        self._mark = File(self._now, self._now, 0, False, b"")
        self.is_first_run = False  # known after `selection`

    async def selection(self) -> Selection | None:
        """Which paths to restore. None if there are none, so that the folder's manifests need not be read."""
        scopes = self._store.access.read
        lists = [await self._merged(self._name, scope) for scope in scopes]
        self.is_first_run = not any(lists)
        if self.is_first_run:
            return everything if any([await self._has_older_files(scope) for scope in scopes]) else None
        used = {path for listed in lists for path in _recent(listed)}
        if self._cache.is_restored_whole:
            return everything if _WHOLE in used else None
        downloads = set(map(self._cache.download_of, used))
        return (lambda path: self._cache.download_of(path) in downloads) if used else None

    async def record(self, used: Manifest, presumed: Manifest, *, used_folder: bool) -> None:
        """Lists what this job used. `presumed` are restored files whose use the disk cannot show.

        An entry's `saved` is when it last counted as used, and its `used` when that was last seen. So a presumed file
        keeps being restored until it expires, and the job that then downloads it again shows that it is still needed.
        """
        if self._cache.is_restored_whole:
            used, presumed = {_WHOLE: self._mark} if used_folder else {}, {_WHOLE: self._mark} if presumed else {}
        local: Manifest = {}
        shared: Manifest = {}
        for scope in self._store.access.read:
            for known, listed in zip((local, shared), await self._store.manifests(self._name, scope), strict=True):
                merge(known, listed)
        entries = {
            path: file._replace(saved=self._now, used=(shared.get(path) or local.get(path) or self._mark).used)
            for path, file in presumed.items()
        }
        entries |= {path: file._replace(saved=self._now, used=self._now) for path, file in used.items()}
        await self._renew(self._name, entries | {_RAN: self._mark}, local, shared)

    async def announce(self) -> None:
        """Call before adding files to the job's scope, to tell them from files that no use list accounts for."""
        scope = str(self._store.access.write)
        if scope not in self._store.access.read:
            return  # a write-only job cannot see what the scope has
        local, shared = await self._store.manifests(self._record_name, scope)
        entries = {_LISTED: self._mark}
        if _LISTED not in local | shared and any(await self._store.manifests(self._cache.name, scope)):
            entries[_OLDER] = self._mark
        elif older := (local | shared).get(_OLDER):
            entries[_OLDER] = older
        await self._renew(self._record_name, entries, local, shared)

    async def _has_older_files(self, scope: str) -> bool:
        """Whether the scope may have files from before its use lists. Any job may need those, until they expire."""
        if forks.is_screened(self._store.access, scope):
            return False
        record = await self._merged(self._record_name, scope)
        if _LISTED not in record:
            return any(await self._store.manifests(self._cache.name, scope))
        return _OLDER in record and self._now - record[_OLDER].used < KEEP_SECONDS

    async def _merged(self, name: str, scope: str) -> Manifest:
        listed, shared = await self._store.manifests(name, scope)
        merge(listed, shared)
        return listed

    async def _renew(self, name: str, entries: Manifest, local: Manifest, shared: Manifest) -> None:
        """Writes only to a tier that is out of date, so that the jobs of a large matrix mostly write nothing."""

        def for_tier(known: Manifest) -> Manifest:
            return {} if all(_is_current(known.get(path), file) for path, file in entries.items()) else entries

        await self._store.add_entries(name, for_tier(local), for_tier(shared))


def _recent(listed: Manifest) -> list[str]:
    """Counts from the last run, not from today, so that a weekly job keeps its list."""
    last_run = max((file.saved for file in listed.values()), default=0)
    return [path for path, file in listed.items() if path != _RAN and last_run - file.saved < UNUSED_SECONDS]


def _is_current(known: File | None, file: File) -> bool:
    if known is None or known.digests != file.digests:
        return False
    return file.saved - known.saved < RENEW_SECONDS and file.used - known.used < RENEW_SECONDS
