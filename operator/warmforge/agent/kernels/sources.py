"""Searches the project's code for signs that a cache hit could change its result.

A framework's key covers what it compiles, not the Python that steers the compiler or watches it. Within one job that
code stays the same, so only a cache that outlives a commit shows the gap.
"""

import contextlib
import functools
import os
import re
from collections.abc import Iterable

from warmforge.agent.kernels.fingerprint import FileVersion, NotKept, walk

INDUCTOR_FOLDER_PREFIX = "torchinductor_"
# A hit skips the warnings that compiling gives, and JAX warns if it reads an entry that is still being written.
_FAILS_ON_WARNINGS = (
    r"-W\W{0,20}error",
    r"filterwarnings\W{1,40}error",
    r"filterwarnings ?=[\s\S]{0,4000}?[\n\"'][ \t]{0,20}error\b",  # any line of pytest's list
    r"action ?= ?.error",
    r"pythonwarnings\W{1,9}error",
    r"simplefilter\W{1,40}error",
    r"PYTHONWARNINGS\W{1,9}(?:\S{1,400},)?error",
)
# One expression each, starting with plain text, because those are searched many times faster than alternatives.
_SIGNS = {
    "inductor": (
        r"cpp\.cxx",
        r"environ\W{1,3}(?:setdefault\W+)?(?:CXX|CPATH|CPLUS_INCLUDE_PATH)\b",
        # A project that names a cache's folder empties or archives it, and a restore may be filling it just then.
        INDUCTOR_FOLDER_PREFIX,
    ),
    "graphs": (
        # Custom operators, lowerings, decompositions and tensor subclasses are in a graph's key only by their names.
        r"torch\.(?:library|ops\b|_(?!_version__|dynamo\.(?:reset|config|disable|mark_)))",
        r"from torch import[\s(]+(?:\w+(?: as \w+)?,\s*)*(?:library|ops|_\w+)\b",
        r"\.library\.(?:custom_op|triton_op|Library|register_|define|impl)",  # after `import torch as th`
        r"\.ops\.load_library",
        r"register_sharding",
        r"__torch_dispatch__",
        r"allow_in_graph",
        r"substitute_in_graph",
        r"cpp_extension",
        # These run code that lies where we do not search.
        r"torch\.hub",
        r"trust_remote_code",
        r"sys\.path(?:\.(?:insert|append|extend)| ?\+?= |\[\d*:)",
        r"addsitedir",
        r"spec_from_file_location",
        r"doctest[-_]glob",
        r"import triton",
        r"from triton",
        r"TORCH_(?:LOGS|TRACE|COMPILE_DEBUG)",
        r"warns\(",
        r"recwarn",
        r"deprecated_call",
        r"catch_warnings\(\s*record",
        r"assertWarns",
        *_FAILS_ON_WARNINGS,
    ),
    "triton": (
        r"TRITON_\w*(?:DUMP|OVERRIDE)",
        r"_ENABLE_DUMP",
        r"ir_override",
        r"knobs\.(?:compilation|runtime)\.",
        r"\.triton(?<=[/\"']\.triton)\b(?!/(?!cache)\w)",  # its folder
    ),
    "jax": (
        r"compilation_cache",
        r"COMPILATION_CACHE",
        r"xla_\w{0,40}dump",
        r"xla_\w{1,80}_(?:from|file|path|file_or_directory)=",  # the key has such a file's name, not its content
        r"distributed\.initialize",  # the processes tune together, so one that misses would wait for one that hit
        r"log_compiles",
        r"explain_cache_misses",
        r"JAX_(?:LOG|DEBUG_LOG|EXPLAIN|ENABLE_PGLE)",
        r"enable_pgle",
        r"jax\.(?:monitoring|_src\.monitoring)",
        *_FAILS_ON_WARNINGS,
    ),
}
_ENDINGS = (".py", ".ipynb", ".sh", ".toml", ".ini", ".cfg", "Makefile")
_NOT_SOURCES = frozenset((".git", "node_modules", "site-packages", "dist-packages"))
_MAX_FILES = 50_000
_MAX_FILE_BYTES = 16 << 20


def check_sources(cache: str, folders: Iterable[str], files: Iterable[str], text: str) -> None:
    """Raises NotKept if the folders, the files, or `text` (a command and its variables) show a sign for this cache."""
    if sign := _find(cache, text.encode(errors="replace")):
        raise NotKept(f"the command or its environment has `{sign}`")
    versions = []
    for path in files:
        with contextlib.suppress(OSError):
            versions.append(FileVersion.of(path, os.stat(path)))
    for folder in _outermost(folders):
        versions += walk(folder, _ENDINGS, lambda name: name in _NOT_SOURCES or _is_standard_library(name))
        if len(versions) > _MAX_FILES:
            raise NotKept(f"{folder} has too many scripts to check")
    for version in versions:
        if sign := _find_in_file(cache, version):
            raise NotKept(f"{version.path} has `{sign}`")


def _is_standard_library(name: str) -> bool:
    """For a Python that was installed into the checkout, whose packages are below this folder too."""
    return re.fullmatch(r"python3\.\d+t?", name) is not None


def _outermost(folders: Iterable[str]) -> list[str]:
    kept: list[str] = []
    for folder in sorted({os.path.realpath(folder) for folder in folders if folder}):
        if _NOT_SOURCES.isdisjoint(folder.split("/")) and not any(folder.startswith(f"{other}/") for other in kept):
            kept.append(folder)
    return kept


@functools.lru_cache(maxsize=4 * _MAX_FILES)
def _find_in_file(cache: str, file: FileVersion) -> str | None:
    try:
        with open(file.path, "rb") as content:
            return _find(cache, content.read(_MAX_FILE_BYTES))
    except OSError:
        return None  # then the job cannot read it either


def _find(cache: str, text: bytes) -> str | None:
    for pattern in _patterns(cache):
        if match := pattern.search(text):
            return " ".join(match[0].decode(errors="replace").split())[:60]
    return None


@functools.cache
def _patterns(cache: str) -> list[re.Pattern[bytes]]:
    return [re.compile(sign.encode()) for sign in _SIGNS[cache]]
