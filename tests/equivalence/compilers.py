"""Parts that cases about compilers are made of. Each function gives the files that install a tool in the image."""

import sys

from sandbox import tools
from tests.equivalence.comparison import Link

# A compile as CMake starts it, without the time that CMake takes to configure.
LAUNCH = "${CMAKE_C_COMPILER_LAUNCHER-}"
CMAKE_BUILD = "cmake -S . -B build >$LOG; cmake --build build >$LOG"


def build_and_run(options="", compiler=f"{LAUNCH} gcc", source="main.c"):
    return f"{compiler} {options} -c {source} -o main.o; gcc main.o -o app; ./app"


def printing(value, before="", form="%d"):
    """A C program that prints an expression."""
    return f'{before}\nint printf(const char *, ...);\nint main(void) {{ printf("{form}\\n", {value}); }}\n'


def cmake_lists(body, language="C"):
    skip_probes = f"set(CMAKE_{language}_COMPILER_WORKS ON)\nset(CMAKE_{language}_ABI_COMPILED ON)\n"
    return (
        f"cmake_minimum_required(VERSION 3.18)\n{skip_probes * (language != 'CUDA')}project(app {language})\n{body}\n"
    )


def wrapper(command):
    return f'#!/bin/sh\nexec {command} "$@"\n'


def ccache():
    return {"$SYSTEM/bin/ccache": Link(str(tools.conda_env("toolchain") / "bin/ccache"))}


def sccache():
    return {"$SYSTEM/bin/sccache": Link(str(tools.sccache()))}


def clang():
    return {"$SYSTEM/bin/clang": Link(str(tools.conda_env("clang") / "bin/clang-23"))}


def ninja():
    return {"$SYSTEM/bin/ninja": Link(str(tools.debian_root("bench") / "usr/bin/ninja"))}


def meson():
    command = f"env PYTHONPATH={tools.unpacked_wheel(tools.MESON)} {sys.executable} -m mesonbuild.mesonmain"
    return ninja() | {"$SYSTEM/bin/meson": wrapper(command)}


def nvcc():
    return {"$SYSTEM/bin/nvcc": wrapper(tools.conda_env("cuda") / "bin/nvcc")}


def cuda_13_3():
    """NVIDIA's own wheels, laid out as a toolkit."""
    versions = {"cuda-nvcc": "13.3.73", "cuda-crt": "13.3.73", "nvvm": "13.3.73", "cuda-runtime": "13.3.29"}
    wheels = [f"nvidia-{name}=={version}" for name, version in (versions | {"cuda-cccl": "13.3.5.0.6"}).items()]
    toolkit = tools.unpacked_wheel(*wheels) / "nvidia/cu13"
    return {"$SYSTEM/bin/nvcc": wrapper(f"env LIBRARY_PATH={toolkit}/lib {toolkit}/bin/nvcc")}


def on_cpu():
    """`on-cpu COMMAND` runs a program on an emulated CPU, of the model that `$NODE_CPU` names."""
    return {"$SYSTEM/bin/on-cpu": wrapper(f"{tools.debian_root('emulator')}/usr/bin/qemu-x86_64-static -cpu $NODE_CPU")}
