"""For each kind of cache: where it is, what its entries depend on, and which of them may be kept.

An entry is one file or one folder, so that it can appear in one step.
"""

import contextlib
import glob
import json
import os
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from warmforge.agent.kernels import machine, packages, triton_globals, whole_files
from warmforge.agent.kernels.fingerprint import FileVersion, Fingerprint, NotKept
from warmforge.agent.kernels.processes import FrameworkUse
from warmforge.agent.kernels.sources import INDUCTOR_FOLDER_PREFIX, check_sources

JAX_FOLDER_VARIABLE = "JAX_COMPILATION_CACHE_DIR"
_NOISY_JAXLIB = ("0.[89].*", "0.10.[01]")
_COMPILERS = ("gcc", "g++", "cc", "c++", "clang", "clang++", "as", "ld")
_SEARCH_PATHS = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX")
_COMPILER_FOLDERS = ("include", "lib/gcc", "lib/clang", "libexec/gcc", "*-linux-gnu*/include", "*-linux-gnu*/sysroot")


class JobPlaces(NamedTuple):
    tools: str  # Warmforge's scripts, whose wrappers only pass a compile on
    state: str  # the watcher's files
    workspace: str = ""
    scripts: str = ""  # the runner writes each step's script here

    @property
    def jax_cache(self) -> str:
        return f"{self.state}/jax"

    def step_scripts(self) -> list[str]:
        return [path for path in glob.glob(f"{glob.escape(self.scripts)}/*") if self.scripts and _is_script(path)]


class KernelCache(ABC):
    title: str
    framework: str  # the one whose processes use this cache
    entry_patterns: tuple[str, ...]  # globs below the folder

    @abstractmethod
    def folder(self, environment: Mapping[str, str], places: JobPlaces) -> str | None:
        """None if the project has chosen a folder itself."""

    @abstractmethod
    def describe(self, fingerprint: Fingerprint, use: FrameworkUse, places: JobPlaces) -> None:
        """Adds what the framework's own keys omit. Raises NotKept if there is no telling."""

    def may_keep(self, path: str, folder: str, package: str) -> bool:
        return True

    def shows_no_use(self, name: str) -> bool:
        """Whether a hit needs the entry without reading it."""
        return False


class TritonCache(KernelCache):
    title = "Triton"
    framework = "triton"
    entry_patterns = ("*",)

    def folder(self, environment: Mapping[str, str], places: JobPlaces) -> str | None:
        if environment.keys() & {"TRITON_CACHE_DIR", "TRITON_HOME", "TRITON_CACHE_MANAGER"}:
            return None
        return f"{_home(environment)}/.triton/cache"

    def describe(self, fingerprint: Fingerprint, use: FrameworkUse, places: JobPlaces) -> None:
        packages.add_framework(fingerprint, use.package)
        _check_project("triton", use, places)
        _add_compilers(fingerprint, use, places)  # for the launchers, which are keyed by their source alone

    def may_keep(self, path: str, folder: str, package: str) -> bool:
        return _may_keep_from_triton(path, package, (f"{package}/",))


class InductorKernels(KernelCache):
    """Compiled code and tuning results, which Inductor keys by the source that it generated."""

    title = "TorchInductor's kernels"
    framework = "torch"
    entry_patterns: tuple[str, ...] = (
        "??/*.so",
        "??/*.best_config",
        "cache/" + "?" * 64,
        "precompiled_headers/*.[gp]ch",
        "triton/*/*",
    )
    _described: tuple[FrameworkUse, Fingerprint] | None = None  # the graphs need the same, and it takes a moment

    def folder(self, environment: Mapping[str, str], places: JobPlaces) -> str | None:
        temporary = (environment.get(name, "") for name in ("TMPDIR", "TEMP", "TMP"))
        parent = next((path for path in temporary if path.startswith("/") and os.access(path, os.W_OK)), "/tmp")
        names = (environment.get(name) for name in ("LOGNAME", "USER", "LNAME", "USERNAME"))
        user = next(filter(None, names), None) or _account()[0]
        default = os.path.normpath(f"{parent}/{INDUCTOR_FOLDER_PREFIX}" + re.sub(r'[\\/:*?"<>|]', "_", user))
        # PyTorch itself sets the variable to the default, and its children inherit that.
        return default if environment.get("TORCHINDUCTOR_CACHE_DIR", default) == default else None

    def describe(self, fingerprint: Fingerprint, use: FrameworkUse, places: JobPlaces) -> None:
        if InductorKernels._described is None or InductorKernels._described[0] is not use:
            own = Fingerprint(fingerprint.pod_start)
            _add_with_siblings(own, use.package, ("torch", "triton", "pytorch_triton"), ("triton",))
            _check_project("inductor", use, places)
            _check_project("triton", use, places)
            _add_compilers(own, use, places)
            InductorKernels._described = use, own
        fingerprint.add_all(InductorKernels._described[1])

    def may_keep(self, path: str, folder: str, package: str) -> bool:
        if path.startswith(f"{folder}/triton/"):
            triton = f"{os.path.dirname(package)}/triton"
            return _may_keep_from_triton(path, triton, (f"{triton}/", f"{package}/", f"{folder}/"))
        if path.endswith(".so"):
            return whole_files.is_whole_library(path)
        return whole_files.is_whole_precompiled_header(path) if path.endswith("ch") else _is_json(path)

    def shows_no_use(self, name: str) -> bool:
        return name.startswith("precompiled_headers/")


class InductorGraphs(InductorKernels):
    """Whole compiled graphs. Their keys name the operators, and omit the code that defines or lowers one."""

    title = "TorchInductor's graphs"
    entry_patterns = ("fxgraph/*/*/*", "aotautograd/*/*")

    def describe(self, fingerprint: Fingerprint, use: FrameworkUse, places: JobPlaces) -> None:
        _check_project("graphs", use, places)
        super().describe(fingerprint, use, places)
        fingerprint.add(use.environment.get("ATEN_CPU_CAPABILITY"))
        elsewhere = [path for site in _sites(use) for path in packages.add_site(fingerprint, site, places.workspace)]
        check_sources("graphs", elsewhere, (), "")

    def may_keep(self, path: str, folder: str, package: str) -> bool:
        return True


class JaxCache(KernelCache):
    title = "JAX"
    framework = "jax"
    entry_patterns = ("*-cache", "xla_gpu_per_fusion_autotune_cache_dir/*.textproto")

    def folder(self, environment: Mapping[str, str], places: JobPlaces) -> str | None:
        return places.jax_cache if environment.get(JAX_FOLDER_VARIABLE) == places.jax_cache else None

    def describe(self, fingerprint: Fingerprint, use: FrameworkUse, places: JobPlaces) -> None:
        site = os.path.dirname(use.package)
        if not os.path.isdir(f"{site}/jax"):
            raise NotKept("jax is not installed beside jaxlib, so it may be built from source")
        # On an AVX-512 CPU, these print an error for each hit: jax-ml/jax#38445.
        is_noisy = any(glob.glob(f"{glob.escape(site)}/jaxlib-{version}.dist-info") for version in _NOISY_JAXLIB)
        on_cpu = use.environment.get("JAX_PLATFORMS") == "cpu" or not machine.has_gpu()
        if is_noisy and on_cpu and machine.has_avx512():
            raise NotKept("on this CPU, jaxlib prints an error for each hit. Use 0.10.2 or later")
        plugins = ("jax", "jax_plugins", "jax_cuda*_plugin", "jax_rocm*_plugin", "libtpu")
        _add_with_siblings(fingerprint, use.package, ("jax", "jaxlib"), plugins)
        self.check_project(use, places)
        for name in ("ptxas", "nvlink"):
            fingerprint.add_program(name, use.environment, places.tools)

    def check_project(self, use: FrameworkUse, places: JobPlaces) -> None:
        theirs = {name: value for name, value in use.environment.items() if name not in jax_variables(places)}
        _check_project("jax", use._replace(environment=theirs), places)

    def may_keep(self, path: str, folder: str, package: str) -> bool:
        return path.endswith(".textproto") or whole_files.is_whole_compressed(path)


class DriverCache(KernelCache):
    """The driver keys an entry by its PTX. An index lists the entries, so the whole folder is one entry here."""

    title = "the CUDA driver"
    framework = ""
    entry_patterns = ("ComputeCache",)

    def folder(self, environment: Mapping[str, str], places: JobPlaces) -> str | None:
        return None if environment.keys() & {"CUDA_CACHE_PATH", "CUDA_CACHE_DISABLE"} else f"{_home(environment)}/.nv"

    def describe(self, fingerprint: Fingerprint, use: FrameworkUse, places: JobPlaces) -> None:
        if use.framework:
            packages.add_framework(Fingerprint(fingerprint.pod_start), use.package)

    def may_keep(self, path: str, folder: str, package: str) -> bool:
        return os.listdir(path) != ["index"]


def jax_variables(places: JobPlaces) -> dict[str, str]:
    """Without the second, a hit would show the file names and lines of an earlier commit in errors and profiles."""
    return {JAX_FOLDER_VARIABLE: places.jax_cache, "JAX_COMPILATION_CACHE_INCLUDE_METADATA_IN_KEY": "true"}


def _add_with_siblings(fingerprint: Fingerprint, package: str, names: tuple[str, ...], siblings: Iterable[str]) -> None:
    site = os.path.dirname(package)
    for distribution in packages.installed_by_steps(site, fingerprint.pod_start):
        if distribution.is_local and distribution.name in names:
            raise NotKept(f"this job installed {distribution.name} from source or from a local wheel")
    for folder in [package, *(path for name in siblings for path in glob.glob(f"{glob.escape(site)}/{name}"))]:
        packages.add_framework(fingerprint, folder)
    packages.add_releases(fingerprint, site, "nvidia_")


def _add_compilers(fingerprint: Fingerprint, use: FrameworkUse, places: JobPlaces) -> None:
    environment = use.environment
    chosen = [word for name in ("CC", "CXX") for word in environment.get(name, "").split()]
    fingerprint.add(*chosen)
    programs = [use.program, *(word for word in chosen if not word.startswith("-")), *_COMPILERS]
    found = [fingerprint.add_program(name, environment, places.tools) for name in programs]
    prefixes = {"/usr", "/usr/local", *(os.path.dirname(os.path.dirname(path)) for path in found[1:] if path)}
    for prefix in prefixes:
        for name in _COMPILER_FOLDERS:
            for folder in glob.glob(f"{glob.escape(prefix)}/{name}"):
                fingerprint.add_tree(folder)
    for name in _SEARCH_PATHS:
        folders = [path for path in environment.get(name, "").split(":") if path and not path.startswith(places.tools)]
        fingerprint.add(name, *folders)
        for folder in folders:
            fingerprint.add_tree(os.path.join(use.folder, folder))


def _check_project(cache: str, use: FrameworkUse, places: JobPlaces) -> None:
    """Checks the checkout, and wherever else the process may import from."""
    named = [os.path.join(use.folder, word) for word in use.arguments[1:]]
    scripts = [path for path in named if path.endswith(".py") and os.path.isfile(path)]
    programs = [path for path in named if _is_script(path)]  # such as bin/train, which a search by endings omits
    imported = (os.path.join(use.folder, path) for path in use.environment.get("PYTHONPATH", "").split(":"))
    folders = [places.workspace, use.folder, *imported, *map(os.path.dirname, scripts)]
    settings = (f"{name}={value}" for name, value in use.environment.items() if not name.startswith("GITHUB_"))
    # PyTorch itself names its folder to its children.
    text = " ".join([*use.arguments, *settings]).replace(INDUCTOR_FOLDER_PREFIX, "")
    check_sources(cache, folders, [*places.step_scripts(), *programs], text)


def _sites(use: FrameworkUse) -> set[str]:
    """The package's folder, those of a virtual environment on top of it, and the user's."""
    first = use.arguments[0] if use.arguments else ""
    prefixes = [os.path.dirname(os.path.dirname(os.path.join(use.folder, first))) if "/" in first else ""]
    prefixes += [use.environment.get("VIRTUAL_ENV", ""), f"{_home(use.environment)}/.local"]
    listed = [path for path in use.environment.get("PYTHONPATH", "").split(":") if "-packages" in path]
    found = [os.path.dirname(use.package), *sites_under(prefixes), *listed]
    return {os.path.realpath(site) for site in found if os.path.isdir(site)}


def sites_under(prefixes: Iterable[str]) -> list[str]:
    return [
        site for prefix in prefixes if prefix for site in glob.glob(f"{glob.escape(prefix)}/lib/python3*/*-packages")
    ]


def _may_keep_from_triton(path: str, package: str, covered: tuple[str, ...]) -> bool:
    names = sorted(os.listdir(path))
    if not any(name.startswith("__grp__") for name in names):  # Triton writes that file last
        return all(
            whole_files.is_whole_library(f"{path}/{name}") if name.endswith(".so") else name.endswith(".autotune.json")
            for name in names
        )
    for name in names:
        if name.endswith((".source", ".ttir")):
            with open(f"{path}/{name}", errors="replace") as file:
                compiled = FileVersion.of(name, os.fstat(file.fileno())).changed
                constants = triton_globals.hashes_constants(package)
                return triton_globals.key_covers_kernel(file.read(), compiled, covered, hashes_constants=constants)
    return False


def _is_json(path: str) -> bool:
    with open(path, "rb") as file, contextlib.suppress(ValueError):
        json.load(file)
        return True
    return False


def _is_script(path: str) -> bool:
    return os.path.splitext(path)[1] in ("", ".sh", ".py", ".ps1") and os.path.isfile(path)


def _home(environment: Mapping[str, str]) -> str:
    return (environment.get("HOME") or _account()[1]).rstrip("/")


def _account() -> tuple[str, str]:
    """This user's name and home. Read by hand, because the image's name service does not fit our C library."""
    with contextlib.suppress(OSError), open("/etc/passwd", errors="replace") as file:
        for fields in (line.split(":") for line in file):
            if len(fields) == 7 and fields[2] == str(os.getuid()):
                return fields[0], fields[5]
    return f"uid_{os.getuid()}", "/nonexistent"
