"""Small C projects that know nothing of any cache."""

UNITS = 6


def sources(edited=0):
    """A program of `UNITS` files that prints the sum of their numbers, plus `edited` from a change to one of them."""
    files = {
        f"unit{n}.c": f"int unit{n}(void) {{ return {n + (edited if n == 1 else 0)}; }}\n" for n in range(1, UNITS)
    }
    names = [name.removesuffix(".c") for name in files]
    files["main.c"] = (
        "#include <stdio.h>\n"
        + "".join(f"int {name}(void);\n" for name in names)
        + f'int main(void) {{ printf("sum=%d\\n", {" + ".join(f"{name}()" for name in names)}); }}\n'
    )
    listed = " ".join(files)
    return files | {
        "CMakeLists.txt": f"cmake_minimum_required(VERSION 3.17)\nproject(sum C)\nadd_executable(sum {listed})\n",
        "WORKSPACE": "",
        "BUILD": 'cc_binary(name = "sum", srcs = glob(["*.c"]))\n',
        "Makefile": "sum: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -o $@ $^\n",
    }


def output(edited=0):
    return f"sum={sum(range(UNITS)) + edited}\n"


BUILDS = {
    "cmake": "cmake -S . -B build -G Ninja && cmake --build build && build/sum",
    "make": "make -j2 CC='ccache gcc' && ./sum",
    "bazel": "bazel --batch build //:sum && bazel-bin/sum",
}
CACHED_BY = {"cmake": "ccache", "make": "ccache", "bazel": "bazel"}
