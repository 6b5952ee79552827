"""The compiler itself, its options and the machine that it runs on."""

import platform

import pytest

from tests.equivalence.comparison import Case, all_hit, each, none_hit
from tests.equivalence.compilers import (
    CMAKE_BUILD,
    LAUNCH,
    build_and_run,
    clang,
    cmake_lists,
    ninja,
    on_cpu,
    printing,
    wrapper,
)
from warmforge.protocol import pod as layout

MAIN = {"main.c": printing("V")}
ONE = {"main.c": printing(1)}
ASSEMBLER = '#!/bin/sh\nexec /usr/bin/as --defsym built_by_{}=1 "$@"\n'
WATCHER = """#include <stdio.h>
#include <string.h>
__attribute__((constructor)) static void note(int count, char **words) {
  if (strstr(words[0], "/cc1")) fputs("cc1 ran\\n", fopen("seen", "a"));
}
"""
GENERATED_HEADER = {
    "CMakeLists.txt": cmake_lists(
        "add_custom_command(OUTPUT v.h COMMAND cp ../v.in v.h DEPENDS v.in)\n"
        "add_executable(app main.c v.h)\ntarget_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})"
    ),
    "main.c": printing("V", '#include "v.h"'),
    "v.in": "#define V 1\n",
}
GOLDEN_TEST = {
    "CMakeLists.txt": cmake_lists("enable_testing()\nadd_subdirectory(tests)"),
    "tests/CMakeLists.txt": "add_executable(t t.c)\nadd_test(NAME t COMMAND t)\n",
    "tests/t.c": '#include <stdio.h>\nint main(void) { puts(__FILE__); return !fopen(__FILE__ ".golden", "r"); }\n',
    "tests/t.c.golden": "",
}


def native_on_an_older_cpu():
    if platform.machine() != "x86_64":
        pytest.skip("The emulated CPUs are x86's.")
    return Case(
        f"{LAUNCH} cc -O2 -march=native -c main.c; gcc main.o; on-cpu ./a.out",
        {"main.c": printing("(int)(a * b + a)", "volatile float a = 2, b = 3;")}
        | {"$SYSTEM/bin/cc": wrapper("on-cpu /usr/bin/gcc")}
        | on_cpu(),
        env={"NODE_CPU": "max"},
        env_change={"NODE_CPU": "Nehalem"},
        outputs=("main.o",),
    )


test_case = each(
    {
        "-march=native on an older CPU": native_on_an_older_cpu,
        "a wrapper that starts another compiler": lambda: Case(
            build_and_run("", f"{LAUNCH} cc"),
            {"main.c": printing("__VERSION__", form="%s"), "$SYSTEM/bin/cc": wrapper("$REAL")} | clang(),
            env={"REAL": "gcc"},
            env_change={"REAL": "clang"},
        ),
        # ccache's manual, under compiler_check: a wrapper such as mpicc hides what it adds.
        "a wrapper that adds options from a variable": Case(
            build_and_run("", f"{LAUNCH} mpicc"),
            MAIN | {"$SYSTEM/bin/mpicc": wrapper("gcc $OMPI_CFLAGS")},
            env={"OMPI_CFLAGS": "-DV=1"},
            env_change={"OMPI_CFLAGS": "-DV=2"},
        ),
        # As scan-build's analyzer does.
        "a wrapper that checks the source after compiling it": Case(
            build_and_run("", f"{LAUNCH} cc"),
            ONE
            | {"$SYSTEM/bin/cc": wrapper("$SYSTEM/bin/checking-cc")}
            | {
                "$SYSTEM/bin/checking-cc": '#!/bin/sh\ngcc "$@"\n[ ! -e main.o ] || ! grep -f banned main.c\n',
                "banned": "gets",
            },
            {"banned": "printf"},
            warm=none_hit,
            changed=none_hit,
            exits=(0, 1),
        ),
        # CodeQL's documentation, under "No source code was seen during the build".
        "a tool that watches the compiler through LD_PRELOAD": Case(
            f"gcc -shared -fPIC watch.c -o watch.so; LD_PRELOAD=$PWD/watch.so {build_and_run()}; cat seen",
            ONE | {"watch.c": WATCHER},
            warm=none_hit,
        ),
        "a macro that only a pragma uses": lambda: Case(
            build_and_run("-DPACK=$PACK", f"{LAUNCH} clang"),
            {"main.c": printing("(int)sizeof(struct s)", "#pragma pack(PACK)\nstruct s { char c; int i; };")} | clang(),
            env={"PACK": "1"},
            env_change={"PACK": "4"},
        ),
        "C++20 with the standard library, for Clang": lambda: Case(
            f"{LAUNCH} clang -std=c++20 -O2 -g -MD -c f.cc",
            {"f.cc": "#include <cstdlib>\nint f(int n) { return std::abs(n); }\n"} | clang(),
            outputs=("f.*",),
        ),
        "a compiler that a step replaces, with the same size and time": Case(
            f"touch -d 2020-01-01 $SYSTEM/bin/cc; {build_and_run('', f'{LAUNCH} cc')}",
            ONE | {"$SYSTEM/bin/cc": wrapper("gcc -O0")},
            {"$SYSTEM/bin/cc": wrapper("gcc -O2")},
            outputs=("main.o",),
        ),
        "an assembler that a step replaces": Case(
            build_and_run("-B$SYSTEM/bin"),
            ONE | {"$SYSTEM/bin/as": ASSEMBLER.format("one")},
            {"$SYSTEM/bin/as": ASSEMBLER.format("two")},
            outputs=("main.o",),
        ),
        "a response file": Case(build_and_run("@options"), MAIN | {"options": "-DV=1"}, {"options": "-DV=2"}),
        "a specs file": Case(
            build_and_run("-specs=my.specs"),
            MAIN | {"my.specs": "*cpp:\n+ -DV=1\n"},
            {"my.specs": "*cpp:\n+ -DV=2\n"},
        ),
        # Clang's manual, under "Configuration files".
        "a configuration file of Clang's": lambda: Case(
            build_and_run("--config ./my.cfg", f"{LAUNCH} clang"),
            ONE | {"my.cfg": "-O0"} | clang(),
            {"my.cfg": "-O2"},
            outputs=("main.o",),
        ),
        "a sanitizer's list of exceptions": lambda: Case(
            f"{LAUNCH} clang -fsanitize=signed-integer-overflow -fsanitize-ignorelist=list -c f.c",
            {"f.c": "int f(int n) { return n + 1; }\n", "list": "fun:g\n"} | clang(),
            {"list": "fun:f\n"},
            outputs=("f.o",),
        ),
        "a macro that no source uses": Case(
            build_and_run("-DGIT_SHA=$SHA"),
            ONE,
            env={"SHA": "1"},
            env_change={"SHA": "2"},
            outputs=("main.o",),
            matters=False,
            changed=all_hit,
        ),
        "a macro that only debug information shows": Case(
            build_and_run("-g3 -DGIT_SHA=$SHA"), ONE, env={"SHA": "1"}, env_change={"SHA": "2"}, outputs=("main.o",)
        ),
        "a test that finds its data through __FILE__": Case(
            f"{CMAKE_BUILD}; ctest --test-dir build >$LOG; cd build/tests; ./t", GOLDEN_TEST
        ),
        # ccache's manual, under hash_dir.
        "debug information from another build folder": Case(
            f"mkdir $OUT; cd $OUT; {LAUNCH} gcc -g -c ../main.c -o ../main.o",
            ONE,
            env={"OUT": "one"},
            env_change={"OUT": "two"},
            outputs=("main.o",),
        ),
        "another -ffile-prefix-map": Case(
            build_and_run("-g -ffile-prefix-map=$PWD=$TO", source="$PWD/main.c"),
            {"main.c": printing("__FILE__", form="%s")},
            env={"TO": "/one"},
            env_change={"TO": "/two"},
            outputs=("main.o",),
        ),
        "coverage notes, and where the counts go": Case(
            f"mkdir $OUT; {LAUNCH} gcc --coverage -c main.c -o $OUT/main.o; "
            "gcc --coverage $OUT/main.o; ./a.out; ls $OUT",
            ONE,
            env={"OUT": "one"},
            env_change={"OUT": "two"},
            matters=False,
        ),
        "split debug information": Case(build_and_run("-g -gsplit-dwarf"), ONE, outputs=("main.*",)),
        "a profile that guides the optimizer": Case(
            "gcc -O2 -fprofile-generate -c main.c; gcc -fprofile-generate main.o; ./a.out $WORDS; "
            f"{LAUNCH} gcc -O2 -fprofile-use -c main.c",
            {"main.c": '#include <stdio.h>\nint main(int n, char **v) { if (n > 1) puts(v[1]); else perror(""); }\n'},
            env={"WORDS": ""},
            env_change={"WORDS": "word"},
            outputs=("main.o",),
            warm=none_hit,
            changed=none_hit,
        ),
        "files that -save-temps leaves": Case(build_and_run("-save-temps"), ONE, outputs=("main.*",), warm=none_hit),
        "warnings in colour, and without": Case(
            build_and_run("-Wall $COLOUR"),
            {"main.c": printing(1, "static int unused;")},
            env={"COLOUR": "-fdiagnostics-color=always"},
            env_change={"COLOUR": ""},
        ),
        "warnings in another locale": Case(
            build_and_run("-Wall"),
            {"main.c": printing(1, "static int unused;")},
            env={"LC_ALL": "C"},
            env_change={"LC_ALL": "C.UTF-8"},
        ),
        "a compile that fails": Case(build_and_run(), {"main.c": "not C\n"}, warm=none_hit, exits=(1, 1)),
        "a missing header": Case(build_and_run(), {"main.c": '#include "no.h"\n'}, warm=none_hit, exits=(1, 1)),
        "a source on standard input": Case(
            f"cat main.c | {build_and_run('-x c', source='-')}",
            ONE,
            {"main.c": printing(2)},
            warm=none_hit,
            changed=none_hit,
        ),
        "the mode of an object file": Case(f"umask 027; {build_and_run()}; stat -c %a main.o", ONE),
        "CCACHE_DISABLE": Case(build_and_run(), ONE, env={"CCACHE_DISABLE": "1"}, warm=none_hit),
        "a pool without a compiler cache": Case(
            f"{build_and_run()}; command -v sccache ccache || true; env | grep -e CCACHE -e _LAUNCHER | grep -v _PORT=",
            ONE,
            pool={layout.ENV_COMPILER_CACHE: "none"},
            warm=none_hit,
            exits=(1, 1),
        ),
        "a further output, in a pool that chose sccache": Case(
            build_and_run("-fstack-usage"),
            ONE,
            outputs=("main.*",),
            pool={layout.ENV_COMPILER_CACHE: "sccache"},
            warm=none_hit,
        ),
        "Ninja and a generated header, in a relocatable pool": lambda: Case(
            f"{CMAKE_BUILD}; build/app; echo '#define V 2' >v.in; touch -d '1 minute' v.in; {CMAKE_BUILD}; build/app",
            GENERATED_HEADER | ninja(),
            env={"CMAKE_GENERATOR": "Ninja"},
            pool={layout.ENV_RELOCATABLE: "1"},
        ),
        "a setting that only older versions of ccache accept": Case(
            build_and_run(), ONE, env={"CCACHE_COMPRESS": "false"}
        ),
        "a new header, in a pool that chose sccache": Case(
            build_and_run("-Ifirst -Isecond"),
            {"main.c": printing("V", '#include "v.h"'), "second/v.h": "#define V 1\n"},
            {"first/v.h": "#define V 2\n"},
            pool={layout.ENV_COMPILER_CACHE: "sccache"},
        ),
    }
)
