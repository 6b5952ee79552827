"""The digest of a compiler's program together with its libraries.

These are 40 to 200 MB, so a job hashes each once. It keeps the digest in the scratch folder, with the signatures of the
files, and a program that a step replaces is hashed again.
"""

import os

from warmforge.launcher.hashing import InputFiles, hash_of
from warmforge.launcher.invocation import SCRATCH, Invocation
from warmforge.launcher.processes import capture


class Toolchain:
    def __init__(self, call: Invocation, inputs: InputFiles, programs: list[str]) -> None:
        self._call, self._inputs = call, inputs
        self._folder = _own_folder()
        self.files: list[str] = []
        self.digests = {program: self._digest(program) for program in programs}

    def _digest(self, program: str) -> str:
        libraries = self._call.environment.get("LD_LIBRARY_PATH", "")
        memo = f"{self._folder}/{hash_of(program, self._inputs.signature(program), libraries)}"
        try:
            with open(memo, "rb") as file:
                digest, *pairs = os.fsdecode(file.read()).split("\0")
            if pairs and list(map(self._inputs.signature, pairs[::2])) == pairs[1::2]:
                self.files += pairs[::2]
                return digest
        except OSError:
            pass
        files = [program, *self._libraries(program)]
        signatures = list(map(self._inputs.signature, files))
        digest = hash_of(*map(self._inputs.digest, files))
        self.files += files
        if self._inputs.are_unchanged(files):
            pairs = [text for pair in zip(files, signatures, strict=True) for text in pair]
            with open(f"{memo}.{os.getpid()}", "wb") as new:
                new.write(os.fsencode("\0".join([digest, *pairs])))
            os.rename(new.name, memo)
        return digest

    def _libraries(self, program: str) -> list[str]:
        _, listing, _ = capture(["ldd", program], self._call.for_compiler(LC_ALL="C"))
        found = (line.partition(" => ")[2].rpartition(" (0x")[0] for line in os.fsdecode(listing).split("\n"))
        return [path for path in found if path]


def _own_folder() -> str:
    folder = f"{SCRATCH}/programs-{os.geteuid()}"
    if not os.path.lexists(folder):
        os.makedirs(folder, 0o700, exist_ok=True)
    if os.lstat(folder).st_uid != os.geteuid():  # on a contributor's machine, another user could plant digests
        raise PermissionError(folder)
    return folder
