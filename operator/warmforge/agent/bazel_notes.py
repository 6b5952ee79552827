"""What the job's log says about the job's Bazel builds. scripts/bazel/answer.sh sends a note as each build starts."""

import re

from warmforge.cache.tools.bazel.keys import IMAGE

_MAX_SENTENCES = 10
_WITHOUT = "A Bazel build ran without Warmforge's cache"
_CAUSES = {
    "hidden": "it ran as another user or in a sandbox, where its options and tools cannot be seen",
    "together": "another Bazel started at the same instant. Start them a second apart",
    "no-tools": "the image lacks GNU find or xargs. Install the package findutils in it",
    "failed": "the installed tools or the GPUs could not be listed",
}


class BazelNotes:
    def __init__(self) -> None:
        self.sentences: list[str] = []

    def add(self, outcome: str, detail: str) -> None:
        """Job code can send any text, so `detail` is quoted only if it looks like an option's name or a hash."""
        sentence = None
        if outcome in _CAUSES:
            sentence = f"{_WITHOUT}: {_CAUSES[outcome]}."
        elif outcome == "own" and re.fullmatch(r"--[a-z_]{1,60}", detail):
            sentence = f"{_WITHOUT}: it sets {detail}, so the project's own remote settings stand."
        elif outcome == "used" and detail == IMAGE:
            sentence = "Bazel used Warmforge's cache."
        elif outcome == "used" and re.fullmatch(r"[0-9a-f]{32}", detail):
            sentence = f"Bazel used Warmforge's cache, with tools beyond the pool's image. Their key is {detail}."
        if sentence and sentence not in self.sentences and len(self.sentences) < _MAX_SENTENCES:
            self.sentences.append(sentence)
