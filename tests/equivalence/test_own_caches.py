"""Projects that call ccache or sccache themselves, or use whichever they find.

Where the image has a cache, "without Warmforge" means with that cache, empty.
"""

from tests.equivalence.comparison import Case, Link, each, none_hit
from tests.equivalence.compilers import (
    CMAKE_BUILD,
    build_and_run,
    ccache,
    cmake_lists,
    meson,
    nvcc,
    printing,
    sccache,
)

SHADOWED = {"main.c": printing("V", '#include "v.h"'), "first/keep": "", "second/v.h": "#define V 1\n"}
SHADOW = {"first/v.h": "#define V 2\n"}
EMBEDDING = printing(
    "data", 'extern const char data[];\n__asm__(".data\\ndata: .incbin \\"../data\\"\\n.byte 0\\n.text");', "%s"
)
APP = "add_executable(app main.c)\ntarget_include_directories(app PRIVATE first second)"
MESON = "project('app', 'c')\nexecutable('app', 'main.c', include_directories: ['first', 'second'])\n"
MESON_BUILD = "meson setup build >$LOG; ninja -C build >$LOG; build/app"


def new_header(compiler, image, **case):
    return lambda: Case(build_and_run("-Ifirst -Isecond", compiler), SHADOWED | image(), SHADOW, **case)


def using_if_found(name, setting, image=dict):
    lists = cmake_lists(f"find_program(FOUND {name})\nif(FOUND)\n{setting}\nendif()\n{APP}")
    return lambda: Case(f"{CMAKE_BUILD}; build/app", SHADOWED | {"CMakeLists.txt": lists} | image(), SHADOW)


def links_named_like_compilers():
    """As Debian's /usr/lib/ccache has."""
    return ccache() | {"$SYSTEM/bin/gcc": Link("$SYSTEM/bin/ccache")}


def host_pass_edit(compiler):
    def source(value):
        return f"#ifndef __CUDA_ARCH__\nint f() {{ return {value}; }}\n#endif\n"

    script = f"CCACHE_COMPILERCHECK=content {compiler} -c k.cu; objcopy -O binary -j .text k.o k.text"
    return lambda: Case(script, ccache() | nvcc() | {"k.cu": source(1)}, {"k.cu": source(2)}, outputs=("k.text",))


RULE = 'set_property(GLOBAL PROPERTY RULE_LAUNCH_COMPILE "${FOUND}")'

test_case = each(
    {
        "ccache by name": new_header("ccache gcc", ccache),
        "ccache by its path": new_header("$SYSTEM/bin/ccache gcc", ccache),
        "ccache through links named like compilers": new_header("gcc", links_named_like_compilers),
        "ccache in depend mode": new_header("ccache gcc -MD", ccache, env={"CCACHE_DEPEND": "1"}),
        "ccache by name, for CUDA": host_pass_edit("ccache nvcc"),
        "ccache by its path, for CUDA": host_pass_edit("$SYSTEM/bin/ccache nvcc"),
        "ccache with the project's own base folder": lambda: Case(
            f"export CCACHE_BASEDIR=$PWD; {build_and_run('', 'ccache gcc', '$PWD/main.c')}",
            ccache() | {"main.c": printing("__FILE__", form="%s")},
        ),
        "ccache with a prefix command in its configuration": lambda: Case(
            f"ccache --set-config prefix_command=$PWD/define; {build_and_run('', 'ccache gcc')}",
            ccache() | {"main.c": printing("V"), "define": '#!/bin/sh\nexec "$@" -DV=2\n'},
        ),
        # Cargo names such a variable after each program of a package.
        "a variable with a hyphen, for rustc through sccache": Case(
            "env CARGO_BIN_EXE_my-app=here $(command -v sccache) rustc CARGO_BIN_EXE_my-app",
            {"$SYSTEM/bin/rustc": Link("/usr/bin/printenv")},
            warm=none_hit,
        ),
        "ccache's own commands": lambda: Case(
            f"ccache -M 1G >$LOG; ccache -z >$LOG; {build_and_run('', 'ccache gcc')}; "
            "ccache -s >$LOG; ccache -k max_size",
            ccache() | {"main.c": printing(1)},
        ),
        "sccache by name, with its own commands": lambda: Case(
            "sccache --start-server 2>$LOG >$LOG; sccache --zero-stats >$LOG; "
            f"{build_and_run('-Ifirst -Isecond', 'sccache gcc')}; "
            "sccache --show-stats >$LOG; sccache --stop-server >$LOG",
            SHADOWED | sccache(),
            SHADOW,
        ),
        "RULE_LAUNCH_COMPILE with an sccache that the image lacks": using_if_found("sccache", RULE),
        "RULE_LAUNCH_COMPILE with the image's sccache, by its path": using_if_found(
            "sccache PATHS $ENV{SYSTEM}/bin NO_DEFAULT_PATH", RULE, sccache
        ),
        "RULE_LAUNCH_COMPILE with the image's ccache, by its path": using_if_found(
            "ccache PATHS $ENV{SYSTEM}/bin NO_DEFAULT_PATH", RULE, ccache
        ),
        "CMake's launcher, set to a ccache that the image lacks": using_if_found(
            "ccache", "set(CMAKE_C_COMPILER_LAUNCHER ${FOUND})"
        ),
        "Meson finds a cache on PATH": lambda: Case(
            MESON_BUILD, SHADOWED | meson() | {"meson.build": MESON}, SHADOW, outputs=("build/app",)
        ),
        "Meson finds a cache on PATH, and a source uses .incbin": lambda: Case(
            MESON_BUILD,
            SHADOWED | meson() | {"meson.build": MESON, "main.c": EMBEDDING, "data": "old"},
            {"data": "new"},
            warm=none_hit,
            changed=none_hit,
        ),
    }
)
