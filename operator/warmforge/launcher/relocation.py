"""For `cache.relocatable`: makes paths inside the checkout relative, so that a checkout elsewhere hits."""

import os

from warmforge.launcher.invocation import Invocation

_PATH_OPTIONS = ("", "-I", "-isystem", "-isystem=", "-iquote", "-idirafter", "-include", "--sysroot=")


class Relocation:
    def __init__(self, call: Invocation) -> None:
        """Changes the call's command, if it runs inside the checkout."""
        self._dependencies = ""
        self._root = call.environment.get("WARMFORGE_CHECKOUT") or call.environment.get("GITHUB_WORKSPACE", "")
        root = self._root = self._root.removesuffix("/")
        if not root.startswith("/") or not f"{call.folder}/".startswith(f"{root}/"):
            return
        up = self._up = "/".join([".."] * call.folder.removeprefix(root).count("/")) or "."
        if not os.path.samefile(up, root):
            return
        given, call.checkout = call.typed, root
        call.typed = list(map(self._relative, given))
        had_relative_paths = any(word.startswith("../") or "I../" in word or "=../" in word for word in given)
        if up != "." and not had_relative_paths and "-MF" in given[:-1]:
            self._dependencies = given[given.index("-MF") + 1]

    def restore_dependencies(self) -> None:
        """Ninja matches a generated header by its exact path, so the dependency file gets the absolute paths back."""
        if not os.path.isfile(self._dependencies):
            return
        up, root = os.fsencode(f"{self._up}/"), os.fsencode(f"{self._root}/".replace(" ", "\\ "))
        with open(self._dependencies, "rb") as file:
            text = file.read()
        with open(self._dependencies, "wb") as file:
            file.write(text.replace(b" " + up, b" " + root).replace(b"\n" + up, b"\n" + root))

    def _relative(self, word: str) -> str:
        for option in _PATH_OPTIONS:
            if f"{word}/".startswith(f"{option}{self._root}/"):
                return option + self._up + word.removeprefix(option + self._root)
        return word
