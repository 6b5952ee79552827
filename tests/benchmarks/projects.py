"""The checkouts that the build benchmarks build."""

import shutil
from pathlib import Path

from sandbox import REPOSITORY, tools
from tests.benchmarks.debian_source import upstream_source

ACTIONS_PER_PACKAGE = 100

# A minimal Skylib. Abseil's only config_setting_group is for MinGW, so on Linux any one member can replace it.
_SELECTS = """
def _group(name, match_any, **kwargs):
    native.alias(name = name, actual = match_any[0], **kwargs)

selects = struct(config_setting_group = _group)
"""

_CUDA = """cmake_minimum_required(VERSION 3.25)
project(algorithms LANGUAGES CUDA)
set(CMAKE_CUDA_STANDARD 17)
add_library(algorithms {sources})
"""

_FILES_RULE = """
def _files(ctx):
    outputs = [ctx.actions.declare_file(str(100 + number)) for number in range(ctx.attr.count)]
    for output in outputs:
        ctx.actions.run_shell(outputs = [output], arguments = [output.path], command = 'printf %2000s "$1" >"$1"')
    return [DefaultInfo(files = depset(outputs))]

files = rule(_files, attrs = {"count": attr.int()})
"""


def _bazel_workspace(checkout: Path) -> None:
    (checkout / "WORKSPACE").write_text("")
    shutil.copy(tools.write_bazel_stubs(checkout.parent), checkout / ".bazelrc")
    (skylib := checkout.parent / "stubs/bazel_skylib/lib").mkdir()
    (skylib / "BUILD").touch()
    (skylib / "selects.bzl").write_text(_SELECTS)


def abseil(checkout: Path) -> None:
    shutil.copytree(upstream_source("abseil"), checkout)
    _bazel_workspace(checkout)


def cuda(checkout: Path, sources: str) -> None:
    """The library of the CUDA example, without its tests."""
    shutil.copytree(REPOSITORY / "examples/cuda-cmake/src", checkout)
    (checkout / "CMakeLists.txt").write_text(_CUDA.format(sources=sources))


def action_package(number: int) -> str:
    return f"p{1000 + number}"


def action_output(index: int) -> str:
    return f"{action_package(index // ACTIONS_PER_PACKAGE)}/{100 + index % ACTIONS_PER_PACKAGE}"


def small_actions(checkout: Path, count: int) -> None:
    """Each action writes 2 kB of unique content."""
    for number in range(count // ACTIONS_PER_PACKAGE):
        (package := checkout / action_package(number)).mkdir(parents=True)
        rule = f'files(name = "files", count = {ACTIONS_PER_PACKAGE})'
        (package / "BUILD").write_text(f'load("//:files.bzl", "files")\n{rule}\n')
    (checkout / "BUILD").touch()
    (checkout / "files.bzl").write_text(_FILES_RULE)
    _bazel_workspace(checkout)
