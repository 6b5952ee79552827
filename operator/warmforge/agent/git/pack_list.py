"""The stored list of a remote repository's packs: those of one whole fetch, then what each later fetch added."""

from collections.abc import Sequence
from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

MAX_BYTES = 4 << 30
MAX_TIPS = 20_000
_MAX_PACKS = 64
_FEW_PACKS = 8
_KEPT_TIPS = 16

ObjectName = Annotated[str, Field(pattern=r"^[0-9a-f]{40}$")]


class PiecedFile(BaseModel):
    size: int = Field(ge=0)
    pieces: tuple[Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")], ...]


class StoredPack(BaseModel):
    pack: PiecedFile
    index: PiecedFile

    @property
    def size(self) -> int:
        return self.pack.size + self.index.size


class PackList(BaseModel):
    model_config = ConfigDict(frozen=True)

    saved: float = 0
    packs: tuple[StoredPack, ...] = ()
    first_bytes: int = 0  # of the packs with which the list began
    tips: tuple[ObjectName, ...] = ()  # what git may tell the server that it has, the last used first
    shallow: tuple[ObjectName, ...] = ()  # commits whose parents may be missing

    @property
    def size(self) -> int:
        return sum(pack.size for pack in self.packs)

    @property
    def should_start_again(self) -> bool:
        """Whether the next trusted job replaces the list with just what it needs, so that old objects go."""
        has_grown = self.size > min(1.5 * self.first_bytes, MAX_BYTES * 0.9)
        return len(self.packs) >= (_FEW_PACKS if has_grown else _MAX_PACKS)

    def has_fresh_tips(self, tips: Sequence[str]) -> bool:
        """Whether all are listed, and none is about to be pushed out."""
        return set(tips) <= set(self.tips[: max(_KEPT_TIPS // 2, len(tips))])

    def extended(
        self, packs: Sequence[StoredPack], tips: Sequence[str], shallow: Sequence[str], *, is_first: bool, now: float
    ) -> "PackList":
        return PackList(
            saved=now,
            packs=(*self.packs, *packs),
            first_bytes=self.first_bytes + (sum(pack.size for pack in packs) if is_first else 0),
            tips=tuple(dict.fromkeys((*tips, *self.tips)))[: max(_KEPT_TIPS, len(tips))],
            shallow=tuple(sorted({*self.shallow, *shallow})),
        )
