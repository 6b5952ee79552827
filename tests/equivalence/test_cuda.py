"""nvcc, which compiles a source once for the host and once for each architecture. No case needs a GPU."""

from tests.equivalence.comparison import Case, each, exactly
from tests.equivalence.compilers import CMAKE_BUILD, LAUNCH, cmake_lists, cuda_13_3, nvcc, wrapper

KERNEL = "__global__ void set(int *x) { *x = V; }\n"
# nvcc puts the names of its temporary files into an object, so no two are equal. Their sections of code are.
SHOW = "for s in .text .nv_fatbin; do objcopy -O binary -j $s k.o k$s; done"
SECTIONS = ("k.text", "k.nv_fatbin")
TWO_ARCHITECTURES = "-gencode arch=compute_80,code=sm_80 -gencode arch=compute_90,code=sm_90"

# nvcc asks this program, which asks the driver, what `native` means.
DEVICE_QUERY = "#!/bin/sh\nprintf $NODE_GPU\n"


def compile_with(options, source, change=None, files=None, **case):
    return lambda: Case(
        f"{LAUNCH} nvcc {options} -c k.cu -o k.o; {SHOW}",
        nvcc() | {"k.cu": source} | (files or {}),
        change or {},
        outputs=SECTIONS,
        **case,
    )


def edit_under(condition, code, options=""):
    def source(value):
        return f"#if {condition}\n#define V {value}\n#else\n#define V 0\n#endif\n{code}"

    return compile_with(f"{TWO_ARCHITECTURES} {options}", source(1), {"k.cu": source(2)})


def cmake_project(toolkit, line=""):
    lists = cmake_lists(f"add_library(k k.cu)\n{line}", "CUDA")
    files = {"CMakeLists.txt": lists, "k.cu": f"#define V 1\n{KERNEL}"}
    show = "nm -C build/libk.a | grep -c 'T set'; grep -ac debug_line build/libk.a || true"
    return lambda: Case(f"{CMAKE_BUILD}; {show}", files | toolkit(), env={"CUDAARCHS": "80"}, warm=exactly(1, 0))


def native_on_another_gpu():
    """A toolkit of links, but for nvcc itself, which finds the rest by its own real path."""
    real = nvcc()["$SYSTEM/bin/nvcc"].split()[2]
    script = (
        f"real=$(dirname $(readlink -f {real})); mkdir $SYSTEM/cuda; cp -as $real/../* $SYSTEM/cuda; "
        "cd $SYSTEM/cuda/bin; rm nvcc __nvcc_device_query; "
        "cp $real/nvcc $SYSTEM/__nvcc_device_query .; cd - >$LOG; "
        f"{LAUNCH} nvcc -DV=1 -arch=native -c k.cu -o k.o; {SHOW}"
    )
    files = {
        "k.cu": KERNEL,
        "$SYSTEM/__nvcc_device_query": DEVICE_QUERY,
        "$SYSTEM/bin/nvcc": wrapper("$SYSTEM/cuda/bin/nvcc"),
    }
    return Case(script, files, env={"NODE_GPU": "90"}, env_change={"NODE_GPU": "80"}, outputs=SECTIONS)


test_case = each(
    {
        "an edit that only the host's pass sees": edit_under("!defined __CUDA_ARCH__", "int f() { return V; }\n"),
        "an edit that only one architecture's pass sees": edit_under("__CUDA_ARCH__ == 800", KERNEL, "--threads 2"),
        "a new header that only the device's pass includes": compile_with(
            "-Ifirst -Isecond",
            f'#ifdef __CUDA_ARCH__\n#include "v.h"\n#else\n#define V 0\n#endif\n{KERNEL}',
            {"first/v.h": "#define V 2\n"},
            {"second/v.h": "#define V 1\n"},
        ),
        # nvcc's manual, under "NVCC Environment Variables".
        "NVCC_APPEND_FLAGS": compile_with(
            "-DV=1", KERNEL, env={"NVCC_APPEND_FLAGS": "-arch=sm_80"}, env_change={"NVCC_APPEND_FLAGS": "-arch=sm_90"}
        ),
        "a file of options": compile_with("--options-file options", KERNEL, {"options": "-DV=2"}, {"options": "-DV=1"}),
        "a host compiler that a step replaces": compile_with(
            "-ccbin $SYSTEM/bin/g++",
            "int f(int n) { return n * 2; }\n",
            {"$SYSTEM/bin/g++": wrapper("/usr/bin/g++ -O2")},
            {"$SYSTEM/bin/g++": wrapper("/usr/bin/g++ -O0")},
        ),
        "-arch=native on another GPU": native_on_another_gpu,
        "CMake with nvcc 13.3": cmake_project(cuda_13_3),
        "CMake with -g -G": cmake_project(nvcc, "target_compile_options(k PRIVATE -g -G)"),
    }
)
