"""The actions that `uses:` can name: our own versions of three of GitHub's, and those that a test publishes."""

from functools import cache
from pathlib import Path

from sandbox.github import tls
from sandbox.github.commits import Commit, Tree, make_commit

_FOLDER = Path(__file__).parent
_OWN = ("actions/checkout", "actions/upload-artifact", "actions/download-artifact")


class PublishedActions:
    def __init__(self) -> None:
        self._commits: dict[tuple[str, str], Commit] = {}

    def publish(self, uses: str, files: Tree) -> None:
        name, _, ref = uses.partition("@")
        if name.count("/") != 1 or not ref:
            raise ValueError(f"Name an action as OWNER/REPOSITORY@REF, not as {uses}")
        self._commits[name.lower(), ref] = make_commit(files, 0)

    def find(self, name: str, ref: str) -> Commit | None:
        name = name.lower()
        return self._commits.get((name, ref)) or (_own(name) if name in _OWN else None)


@cache
def _own(name: str) -> Commit:
    # Node.js trusts only its built-in roots, so the actions bring the stand-in's.
    paths = [*(_FOLDER / name.partition("/")[2]).iterdir(), _FOLDER / "toolkit.js", tls.authority_file()]
    return make_commit({path.name: (path.read_bytes(), False) for path in paths}, 0)
