"""Bazel's repository cache, and which of its downloads a later job may get."""

import itertools
import os
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def with_canonical_id(files: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    """Keeps the downloads that have an `id-` file beside them, which Bazel derives from the download's URLs.

    Bazel finds other downloads by checksum alone, so a rule whose URL was changed would get the old file instead of
    failing. They also include files that were fetched with no checksum, such as a registry's token.

    In `files`, the entries of one folder must be adjacent.
    """
    for _, group in itertools.groupby(files, key=lambda item: os.path.dirname(item[0])):
        named = [(os.path.basename(item[0]), item) for item in group]
        if any(name.startswith("id-") for name, _ in named):
            yield from (item for name, item in named if name == "file" or name.startswith("id-"))
