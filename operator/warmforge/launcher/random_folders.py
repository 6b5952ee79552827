"""The folders with random names in which Python's packaging tools build, such as /tmp/pip-build-env-k3v9x_1q.

A command that names one would never hit. So keys and records hold a placeholder in its place, and a hit puts this
build's name into the outputs, where debug information and the list of dependencies have it. That is done only for a
compile whose code does nothing with the name but print it in an error; scan.py checks that.
"""

_NAME_CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789_"  # those of Python's `tempfile`, which draws eight
# pip's, those of `python -m build`, and any other program's, such as scikit-build-core's build folder.
_PREFIXES = (
    *("pip-build-env-", "pip-req-build-", "pip-install-", "pip-wheel-"),
    *("build-env-", "build-via-sdist-", "tmp"),
)
_UNPACKED_IN = ("pip-install-", "pip-wheel-")  # which hold a folder such as `numpy_` and 32 hexadecimal digits


class RandomFolders:
    def __init__(self, names: list[str]) -> None:
        self.names = names
        self._placeholders = [(name, f"\2{index}:{len(name)}\2") for index, name in enumerate(names)]

    @classmethod
    def named_in(cls, words: list[str]) -> "RandomFolders":
        names: list[str] = []
        for word in words:
            parts = word.split("/")
            for parent, part in zip(parts, parts[1:], strict=False):
                name = part.removesuffix(".build-temp")  # setuptools', for an editable install
                if _is_random(parent, name) and name not in names:
                    names.append(name)
        return cls(names)

    def hide(self, text: str) -> str:
        for name, placeholder in self._placeholders:
            text = text.replace(name, placeholder)
        return text

    def hide_in(self, data: bytes) -> bytes:
        for name, placeholder in self._placeholders:
            data = data.replace(name.encode(), placeholder.encode())
        return data

    def show(self, text: str) -> str:
        for name, placeholder in self._placeholders:
            text = text.replace(placeholder, name)
        return text

    def rename(self, data: bytes, earlier: list[str]) -> bytes:
        """Replaces another build's names with ours. The placeholders hold the lengths, so no offset in a file moves."""
        changes = [(old, new) for old, new in zip(earlier, self.names, strict=True) if old != new]
        if any(old in self.names for old, _ in changes):
            raise ValueError("two folders swapped their names")
        for old, new in changes:
            data = data.replace(old.encode(), new.encode())
        return data


def _is_random(parent: str, name: str) -> bool:
    if parent.startswith("builds-v"):  # uv's
        return len(name) == 10 and name.startswith(".tmp") and name.isascii()
    if parent.startswith(_UNPACKED_IN):
        return name[-33:-32] == "_" and not name[-32:].strip("0123456789abcdef") and name.isascii()
    return name[:-8] in _PREFIXES and not name[-8:].strip(_NAME_CHARACTERS)
