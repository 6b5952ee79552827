"""Hits and misses, counted the way each tool's own statistics count them."""

from collections import Counter


class HitCounts:
    def __init__(self) -> None:
        self.hits: Counter[str] = Counter()
        self.misses: Counter[str] = Counter()

    def add(self, tool: str, hit: bool) -> None:
        (self.hits if hit else self.misses)[tool] += 1

    def tools(self) -> list[str]:
        return sorted(self.hits.keys() | self.misses.keys())
