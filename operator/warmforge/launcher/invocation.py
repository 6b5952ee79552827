"""One call of the launcher: what front.sh passes, and the environment that the compiler would have had."""

import os
import time

from warmforge.launcher.processes import Environment

SCRATCH = "/tmp/warmforge-compile"

# Who called the launcher.
DEFAULT = "default"  # a build system, with a compiler's command line
OWN_CCACHE = "ccache"  # the same, but the project meant to run a ccache of its own, whose settings then apply
PREPROCESS = "preprocess"  # a project's ccache that was called by its path, with its preprocessor's command line
GCC_STAGE = "gcc-stage"  # GCC's driver, with the command line of cc1 or cc1plus, which turn a source into assembly
TORCH_NVCC = "torch-nvcc"  # PyTorch's cpp_extension, with nvcc's arguments


class Invocation:
    def __init__(self, arguments: list[str]) -> None:
        self.began = time.monotonic()
        self.tools_dir, self.cache_url, self.compiler_cache, relocatable, preload, self.role, *self.typed = arguments
        self.is_relocatable = relocatable == "1"
        self.checkout = ""  # set once paths inside it have been made relative
        self.environment = _own_environment()
        if preload:  # front.sh keeps it from our own Python
            self.environment["LD_PRELOAD"] = preload
        self._leave_gcc_stages_alone()
        self.folder = self.environment.get("PWD") or os.getcwd()  # as compilers do, prefer the name with its links

    @property
    def uses_agent(self) -> bool:
        """False if the project sends its results to a storage of its own."""
        return self.environment.get("CCACHE_REMOTE_STORAGE") == f"{self.cache_url}/ccache"

    def is_set(self, variable: str) -> bool:
        """For ccache's switches, such as CCACHE_DISABLE."""
        return self.environment.get(variable, "") not in ("", "0", "false", "no")

    def for_compiler(self, **variables: str) -> Environment:
        """A compiler that is a wrapper may call a cache too, which has to stay out."""
        return self.environment | {"CCACHE_DISABLE": "1"} | variables

    def program(self, name: str) -> str:
        return f"{self.tools_dir}/programs/bin/{name}"

    def _leave_gcc_stages_alone(self) -> None:
        """Or a GCC that we start would call the launcher a second time."""
        folders = self.environment.get("COMPILER_PATH", "").split(":")
        others = [folder for folder in folders if not os.access(f"{folder}/../compile/gcc-stage.sh", os.F_OK)]
        if not others:
            del self.environment["COMPILER_PATH"]
        elif others != folders:
            self.environment["COMPILER_PATH"] = ":".join(others)


def with_previous(words: list[str]) -> list[tuple[str, str]]:
    """Each word after the one before it, which may be the option that it is the value of."""
    return list(zip(["", *words], words, strict=False))


def make_scratch() -> None:
    """Raises OSError if the scratch folder cannot be written."""
    if not os.access(SCRATCH, os.W_OK):
        os.makedirs(SCRATCH, exist_ok=True)
        os.chmod(SCRATCH, 0o1777)


def _own_environment() -> Environment:
    """Not `os.environ`, to which Python adds LC_CTYPE."""
    with open("/proc/self/environ", "rb") as file:
        pairs = [pair.partition("=") for pair in os.fsdecode(file.read()).split("\0")]
    return {name: value for name, equals, value in pairs if name and equals}
