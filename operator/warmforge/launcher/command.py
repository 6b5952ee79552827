"""Reads a command line: whether it is a compile, and which files it writes."""

import os
import stat

from warmforge.launcher.errors import NotACompile, Uncacheable
from warmforge.launcher.invocation import GCC_STAGE, Invocation, with_previous

# A build system's trial compiles run in folders with random names, and take less time than a lookup.
_TRIAL_FOLDERS = ("/CMakeFiles/CMakeScratch/", "/CMakeFiles/CMakeTmp/", "/CompilerIdCUDA/", "/meson-private/")
_COMPILES = frozenset(("-c", "--compile", "-dc", "--device-c"))
_NO_OBJECT = frozenset(("-E", "-M", "-MM", "-P", "-###", "-dryrun", "--dryrun", "--version", "-fsyntax-only"))
_NO_OBJECT_PREFIXES = ("--help", "-print-", "conftest.")
_UNTRACKED = frozenset(("-S", "-v", "-", "-time", "-dumpdir", "-Xassembler"))
_UNTRACKED_PREFIXES = ("--output", "-o=", "-odir", "-keep", "--keep", "--time", "-dumpbase")
_FOR_ANOTHER_PROGRAM = frozenset(("-Xptxas", "--ptxas-options", "-Xfatbin", "-Xcudafe"))
_NAME_A_STAGE = frozenset(("-dumpdir", "-dumpbase", "-auxbase", "-auxbase-strip"))


class CompileCommand:
    def __init__(self, output: str, dependencies: str, name: str) -> None:
        self.output = output  # empty if the command does not name it; `-` for standard output
        self.dependencies = dependencies  # likewise, the list of headers for Make or Ninja
        self.name = name  # tells this compile from the others in its folder, whatever its options


def read_command(call: Invocation) -> CompileCommand:
    if any(folder in f"{call.folder}/" for folder in _TRIAL_FOLDERS):
        raise NotACompile
    arguments = call.typed[1:]
    pairs = with_previous(arguments)
    command = _read_stage(pairs) if call.role == GCC_STAGE else _read_driver(pairs)
    _check_environment(call)
    return command


def precompiles_header(call: Invocation) -> bool:
    return any(word.endswith((".gch", "-header")) for word in call.typed)


def _read_driver(pairs: list[tuple[str, str]]) -> CompileCommand:
    """`pairs` has each argument after the one before it."""
    words = [word for previous, word in pairs if previous not in _FOR_ANOTHER_PROGRAM]
    if _COMPILES.isdisjoint(words) or any(word in _NO_OBJECT or word.startswith(_NO_OBJECT_PREFIXES) for word in words):
        raise NotACompile
    if "/dev/null" in words:
        raise NotACompile
    for word in words:
        is_listing = word.startswith("-Wa,") and ("--MD" in word or "=" in word.partition("-a")[2])
        if word in _UNTRACKED or word.startswith(_UNTRACKED_PREFIXES) or _is_stream(word) or is_listing:
            raise Uncacheable("option", word)
    output = _last_value(pairs, "-o")
    name = output or " ".join(word for word in words if not word.startswith("-"))
    return CompileCommand(output, _last_value(pairs, "-MF"), name)


def _read_stage(pairs: list[tuple[str, str]]) -> CompileCommand:
    words = [word for previous, word in pairs if (previous, word) != ("-o", "-")]
    output = _last_value(pairs, "-o")
    if any(word.endswith(".cudafe1.cpp") for word in words):
        raise Uncacheable("direct-nvcc")
    # Without -quiet, the stage prints its timings. With -fpreprocessed, the compile is another tool's last step.
    if "-quiet" not in words or not output or any("tmpxft_" in word for word in words):
        raise NotACompile
    if any(word in _NO_OBJECT or word in ("-v", "-", "-fpreprocessed") or _is_stream(word) for word in words):
        raise NotACompile
    for word in words:
        if word.startswith(("--output-pch", "--help", "@", "-o", "-MF")) and word not in ("-o", "-MF"):
            raise Uncacheable("option", word)
    dependencies = _last_value(pairs, "-MF", "-MD", "-MMD")
    if dependencies and not _last_value(pairs, "-MD", "-MMD"):
        raise NotACompile  # which GCC is about to say
    return CompileCommand(output, dependencies, " ".join(word for option, word in pairs if option in _NAME_A_STAGE))


def _check_environment(call: Invocation) -> None:
    environment = call.environment
    if call.is_set("CCACHE_DISABLE"):
        raise Uncacheable("disabled")
    for variable in ("DEPENDENCIES_OUTPUT", "SUNPRO_DEPENDENCIES"):
        if environment.get(variable):
            raise Uncacheable("option", variable)
    # CodeQL and Bear observe compiles through LD_PRELOAD, and would miss a cached one. An allocator is harmless.
    libraries = environment.get("LD_PRELOAD", "").replace(":", " ").split()
    if any("malloc" not in library.rpartition("/")[2] for library in libraries):
        raise Uncacheable("observed")


def _last_value(pairs: list[tuple[str, str]], *options: str) -> str:
    return next((word for previous, word in reversed(pairs) if previous in options), "")


def _is_stream(word: str) -> bool:
    """Whether this names a file that cannot be read twice."""
    if word.startswith(("/dev/", "/proc/self/fd/")):
        return not word.startswith("/dev/shm/")
    return not word.startswith("-") and os.access(word, os.F_OK) and stat.S_ISFIFO(os.stat(word).st_mode)
