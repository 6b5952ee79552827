"""One remote repository during one of the job's git commands: the objects lent to the job, and those it adds."""

import asyncio
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from warmforge.agent.git.offer import PackOffer
from warmforge.agent.git.pack_list import MAX_BYTES, PackList, PiecedFile, StoredPack
from warmforge.agent.git.store import MissingPiece, PackStore
from warmforge.agent.git.verification import UnfitPack, count_objects, verify
from warmforge.agent.settings import AgentSettings
from warmforge.clock import Clock


class LentRepository:
    def __init__(self, settings: AgentSettings, clock: Clock, stores: Sequence[PackStore], *, may_save: bool) -> None:
        """A job that may save has exactly one store."""
        self._settings, self._clock, self._stores = settings, clock, stores
        self.may_save = may_save
        self.folder: Path | None = None  # a bare repository, which the job can only read
        self._found = PackList()
        self._listed = PackList()  # what this job adds to
        self._starts_again = True

    @property
    def wanted(self) -> str:
        """What the job should offer after its fetch."""
        return "nothing" if not self.may_save else "everything" if self._starts_again else "changes"

    async def find(self) -> list[tuple[PackList, PackStore]]:
        """The lists to try, the newest first."""
        lists = await asyncio.gather(*(store.lists() for store in self._stores))
        found = [(listed, store) for store, each in zip(self._stores, lists, strict=True) for listed in each]
        found.sort(key=lambda pair: -pair[0].saved)
        self._found = found[0][0] if found else PackList()
        return found if self._found.packs else []

    async def restore(self, listed: PackList, store: PackStore, folder: Path, *, is_filtered: bool) -> bool:
        """All of the list, or nothing."""
        packs = folder / "objects/pack"
        files: dict[Path, PiecedFile] = {}
        for number, pack in enumerate(listed.packs):
            files |= {packs / f"pack-{number}.pack": pack.pack, packs / f"pack-{number}.idx": pack.index}
        try:
            await asyncio.to_thread(_lay_out, folder, listed, is_filtered)
            await store.restore(files)
            self.folder = folder
        except MissingPiece:
            return False
        finally:
            if self.folder is None:
                await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)
        if not listed.should_start_again:
            self._listed, self._starts_again = listed, False
        return True

    async def save(self, offer: PackOffer) -> int:
        """Returns the bytes added. After a failure nothing more is saved, because later offers build on this one."""
        if not self.may_save:
            return 0
        self.may_save = False
        store, packs = self._stores[0], [pack for pack in offer.packs if count_objects(pack)]
        added: list[StoredPack] = []
        if (packs or not self._listed.has_fresh_tips(offer.tips)) and not await self._follow_other_job(offer):
            for pack in packs:
                with tempfile.TemporaryDirectory(dir=self._settings.state_dir) as scratch:
                    copy = Path(scratch, "offered.pack")
                    index = await verify(self._settings.git, pack, copy)
                    added.append(StoredPack(pack=await store.add_file(copy), index=await store.add_file(index)))
            now = self._now()
            listed = self._listed.extended(added, offer.tips, offer.shallow, is_first=self._starts_again, now=now)
            if listed.size > MAX_BYTES:
                raise UnfitPack(f"it has over {MAX_BYTES >> 30} GiB. Use a `fetch-depth` or a `filter`")
            await store.put_list(listed)
            self._found = self._listed = listed
        self.may_save = True
        return sum(pack.size for pack in added)

    async def forget(self) -> None:
        """The stored objects did not work, so the next trusted job starts again."""
        if self.may_save:
            self.may_save = False
            await self._stores[0].put_list(PackList(saved=self._now()))

    def _now(self) -> float:
        """Later than the list that this job found, even if another node's clock is ahead."""
        return max(self._clock(), self._found.saved + 0.001)

    async def _follow_other_job(self, offer: PackOffer) -> bool:
        """The jobs of a matrix all fetch the same commit, and only the first need store it."""
        newest = next(iter(await self._stores[0].lists()), None)
        if newest is None or newest.saved <= self._found.saved or not offer.tips:
            return False
        if not set(offer.tips) <= set(newest.tips):
            return False
        self._listed = newest
        return True


def _lay_out(folder: Path, listed: PackList, is_filtered: bool) -> None:
    for part in (folder.parent, folder, folder / "refs", folder / "objects", folder / "objects/pack"):
        part.mkdir(exist_ok=True)
        part.chmod(0o755)
    files = {
        "HEAD": "ref: refs/heads/none\n",
        "packed-refs": "".join(f"{tip} refs/tips/{number}\n" for number, tip in enumerate(listed.tips)),
        "shallow": "".join(f"{commit}\n" for commit in listed.shallow),
    }
    if is_filtered:  # tells git that these packs may lack what their objects refer to
        files |= {f"objects/pack/pack-{number}.promisor": "" for number in range(len(listed.packs))}
    for name, text in files.items():
        (folder / name).write_text(text)
        (folder / name).chmod(0o644)
