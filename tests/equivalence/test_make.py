"""Builds that name no cache: GCC is reached through its stages, and Clang and nvcc through Make's recipes."""

import sys

from tests.equivalence.comparison import Case, all_hit, each, exactly, none_hit
from tests.equivalence.compilers import clang, ninja, nvcc, printing, wrapper
from tests.equivalence.test_cuda import KERNEL, SECTIONS, SHOW
from tests.equivalence.test_headers import ASSEMBLY, SECOND, TWO

MAKEFILE = "CPPFLAGS += -Ifirst -Isecond\napp: main.o\n\t$(CC) -o $@ $^\n"
PROJECT = SECOND | {"Makefile": MAKEFILE}
SHADOW = {"first/v.h": TWO}
# As Automake writes the rule, without libtool and with it.
AUTOMAKE = """SHELL = /bin/bash
main.o: main.c
\t@echo "  CC      " $@;depbase=`echo $@ | sed 's|[^/]*$$|&|;s|\\.o$$||'`;\\
\t$(CC) -Ifirst -Isecond -MT $@ -MD -MP -MF $$depbase.Tpo -c -o $@ $< &&\\
\tmv -f $$depbase.Tpo $$depbase.Po
main.lo: main.c
\t./libtool --mode=compile $(CC) -Ifirst -Isecond -c -o $@ $<
"""
LIBTOOL = '#!/bin/sh\nshift; echo "libtool: compile: $*"; "$@"\n'


def make(arguments="", files=None, change=SHADOW, **case):
    return Case(f"make {arguments}; ./app", PROJECT | (files or {}), change, **{"outputs": ("main.*",)} | case)


def uncached(script, makefile, files=dict, **case):
    return lambda: Case(script, {"Makefile": makefile} | files(), warm=none_hit, **case)


test_case = each(
    {
        "Make's own rule, and a new header": make("CFLAGS='-g -O2 -MMD -Wall'"),
        "GCC by its path, through a pipe, with a warning": make(
            "CC=/usr/bin/gcc CFLAGS='-pipe -Wall -MD -MF main.deps'",
            {"main.c": printing("V", '#include "v.h"\nstatic int unused;')},
        ),
        "C++, compiled and linked by one command": Case(
            "make main; ./main",
            {"main.cc": '#include <cstdio>\n#include <v.h>\nint main() { printf("%d", V); }', "v.h": "#define V 1\n"},
            {"v.h": TWO},
            env={"CPLUS_INCLUDE_PATH": "."},
            outputs=("main",),
        ),
        "a file that .incbin names, which the assembler reads after the hit": make(
            files={"main.c": printing("data", ASSEMBLY.format('.incbin \\"data\\"'), "%s"), "data": "old"},
            change={"data": "new"},
            changed=all_hit,
        ),
        "a macro that only debug information shows": make(
            '-s CFLAGS="-g3 -DSHA=$SHA"', change={}, env={"SHA": "1"}, env_change={"SHA": "2"}
        ),
        "a macro that no source uses": make(
            '-s CFLAGS="-g -DSHA=$SHA"',
            change={},
            env={"SHA": "1"},
            env_change={"SHA": "2"},
            matters=False,
            changed=all_hit,
        ),
        "link-time optimization": make("CC='gcc -O2 -flto'", outputs=("app",)),
        "coverage notes": make(
            "CC='gcc --coverage -frandom-seed=1'", outputs=("*.gcno",), warm=none_hit, changed=none_hit
        ),
        "a compile that fails": make(change={"main.c": "not C\n"}, changed=none_hit, exits=(0, 2)),
        # A second GCC, laid out as one that is unpacked anywhere, which ignores COMPILER_PATH. Its stage defines V.
        "a GCC that a step unpacks": Case(
            """stage=$(env -i /usr/bin/gcc -print-prog-name=cc1); own=$SYSTEM/gcc${stage#/usr}
            mkdir -p ${own%/*} $SYSTEM/gcc/bin; cp -L /usr/bin/gcc $SYSTEM/gcc/bin
            printf '#!/bin/sh\\nexec %s -DV=%s "$@"\\n' $stage $V >$own; chmod +x $own
            PATH=$SYSTEM/gcc/bin:$PATH make CC=gcc main.o; gcc main.o; ./a.out""",
            {"main.c": printing("V")},
            env={"V": "1"},
            env_change={"V": "2"},
        ),
        "the compiler's path, kept in an installed file": Case(
            "make; cat app-config; which gcc cc g++ make; command -v clang nvcc || true",
            PROJECT | {"Makefile": f'{MAKEFILE}\techo "$(shell which $(CC)) `which gcc`" >app-config\n'},
        ),
        "a configure script's trial compiles": Case(
            "./configure; make",
            {
                "configure": "#!/bin/sh\nfor name in conftest try; do cp main.c $name.c; gcc -c $name.c; done\n",
                "Makefile": "main.o:\n",
                "main.c": printing(1),
            },
            warm=exactly(1, 0),
        ),
        "Ninja and a Python script that call GCC": lambda: Case(
            f"ninja; {sys.executable} -c 'import subprocess as s; s.run(\"gcc -Ifirst -Isecond -c main.c\".split())'",
            SECOND
            | ninja()
            | {"build.ninja": "rule cc\n  command = gcc -Isecond -c $in -o $out\nbuild a.o: cc main.c\n"},
            SHADOW,
            outputs=("*.o",),
            warm=exactly(2, 0),
            changed=exactly(1, 1),
        ),
        "Clang by name": lambda: make("CC=clang LINK.o=gcc main.o; gcc main.o -o app", clang()),
        "Clang in Automake's rules": lambda: Case(
            "make CC=$SYSTEM/bin/clang main.o; make CC=clang main.lo",
            SECOND | clang() | {"Makefile": AUTOMAKE, "libtool": LIBTOOL},
            SHADOW,
            outputs=("main.*",),
            warm=exactly(2, 0),
        ),
        "a Clang that a step installs": lambda: Case(
            "mv $SYSTEM/bin/clang $SYSTEM/bin/clang-99; make CC=clang-99 main.o", PROJECT | clang(), outputs=("main.o",)
        ),
        "nvcc by its path": lambda: Case(
            f"make; {SHOW}",
            nvcc()
            | {"Makefile": "NVCC := $(SYSTEM)/bin/nvcc -ccbin g++\nk.o: k.cu\n\t$(EXEC) $(NVCC) -o $@ -c $<\n"}
            | {"k.cu": f"#define V 1\n{KERNEL}"},
            {"k.cu": f"#define V 2\n{KERNEL}"},
            outputs=SECTIONS,
            warm=exactly(1, 0),
        ),
        "recipes that only mention Clang": uncached(
            "make -k a.o b.o c.o; echo $?",
            "a.o:\n\techo -e 'clang\\tis next'\n\t@echo 'a; clang -c b' \"$$0\"\n"
            "b.o:\n\tclang-1 -c b.c\nc.o: SHELL = /bin/echo\nc.o:\n\tclang -c c.c\n",
            clang,
            exits=(2, 2),
        ),
        "a strict shell for the whole recipe": lambda: Case(
            "make",
            clang()
            | {"main.c": printing(1)}
            | {
                "Makefile": "SHELL = bash\n.SHELLFLAGS = -euo pipefail -c\n.ONESHELL:\n"
                "main.o:\n\tclang -c main.c\n\tfalse | true\n\techo not reached\n"
            },
            exits=(2, 2),
        ),
        # The Makefiles of raylib's projects have `COMPILER_PATH ?=`.
        "a Makefile's own variables of our names": uncached(
            "make; make -C sub",
            "COMPILER_PATH ?= /opt\nMAKEFILES += mine.mk\nall:\n\t@echo $(COMPILER_PATH) $(MAKEFILES)\n"
            "\t@$(MAKE) -C sub\n",
            lambda: {
                "sub/Makefile": "all:\n\t@echo $(COMPILER_PATH)gcc $(MAKEFILES)\n",
                "sub/mine.mk": "$(info read)",
            },
        ),
        # Sphinx's Makefile has such a rule.
        "a catch-all rule, and the list of makefiles": uncached(
            "make html; make -B html; make -n html; make -q Makefile; make --warn-undefined-variables html; "
            "rm Makefile; make",
            ".PHONY: Makefile\n%: Makefile\n\t@echo $@ $(MAKEFILE_LIST) $(MAKEFLAGS)\n",
            exits=(2, 2),
        ),
        "a folder of stages of the project's own": Case(
            "COMPILER_PATH=$PWD/stages${COMPILER_PATH:+:$COMPILER_PATH} make main.o; nm main.o",
            {"main.c": printing(1), "stages/as": wrapper("/usr/bin/as --defsym own=1")},
        ),
    }
)
