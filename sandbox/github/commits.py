"""A run's files as git objects and as an archive. Making them starts no process."""

import hashlib
import io
import secrets
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass, field

Tree = Mapping[str, tuple[bytes, bool]]  # by path: the content, and whether it is executable


@dataclass(frozen=True)
class Commit:
    sha: str
    files: Tree = field(repr=False)
    objects: dict[str, bytes] = field(repr=False)  # all that it reaches, by name, uncompressed


def make_commit(files: Tree, time: float, parent: Commit | None = None) -> Commit:
    objects = dict(parent.objects) if parent else {}
    lines = [f"tree {_add_tree(files, objects)}", *([f"parent {parent.sha}"] if parent else [])]
    lines += [f"{role} Octocat <octocat@example.com> {int(time)} +0000" for role in ("author", "committer")]
    text = "\n".join([*lines, "", f"Change {secrets.token_hex(8)}", ""])
    return Commit(_add("commit", text.encode(), objects), files, objects)


def archive(files: Tree, top: str) -> bytes:
    """Like GitHub's tarballs, it has one folder at the top."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz", compresslevel=1) as tar:
        for path, (content, executable) in files.items():
            member = tarfile.TarInfo(f"{top}/{path}")
            member.size, member.mode, member.mtime = len(content), 0o755 if executable else 0o644, 1_700_000_000
            tar.addfile(member, io.BytesIO(content))
    return packed.getvalue()


def _add_tree(files: Tree, objects: dict[str, bytes]) -> str:
    entries: dict[str, tuple[str, str]] = {}  # git sorts a folder as if its name ended in a slash
    folders: dict[str, dict[str, tuple[bytes, bool]]] = {}
    for path, (content, executable) in files.items():
        name, _, rest = path.partition("/")
        if rest:
            folders.setdefault(name, {})[rest] = content, executable
        else:
            entries[name] = "100755" if executable else "100644", _add("blob", content, objects)
    entries |= {f"{name}/": ("40000", _add_tree(inner, objects)) for name, inner in folders.items()}
    rows = (
        f"{mode} {name.rstrip('/')}\0".encode() + bytes.fromhex(sha) for name, (mode, sha) in sorted(entries.items())
    )
    return _add("tree", b"".join(rows), objects)


def _add(kind: str, content: bytes, objects: dict[str, bytes]) -> str:
    stored = f"{kind} {len(content)}\0".encode() + content
    name = hashlib.sha1(stored).hexdigest()
    objects[name] = stored
    return name
