"""Python packages with compiled code, and the folders with random names in which pip builds them."""

import sys

from sandbox import tools
from tests.equivalence.comparison import Case, all_hit, each, exactly
from tests.equivalence.compilers import LAUNCH, printing
from tests.equivalence.test_cuda import KERNEL
from tests.support import python_packages

HEADER = "#warning from the header\nstatic inline {} value(void) {{ return {}; }}\n"


def in_build_environment(compile_command, header, form="%d", before="", **case):
    """The folder's name is fixed for each run, so that the outputs can be compared byte for byte."""
    script = f"""include=$SYSTEM/pip-build-env-$NAME/overlay; mkdir -p $include; cp lib.h.in $include/lib.h; {before}
        export CFLAGS="-g -O2 -MD -MF main.d -I$include"; {compile_command}; gcc main.o; ./a.out"""
    files = {"lib.h.in": header, "main.c": printing("value()", "#include <lib.h>", form)}
    settings = {"env": {"NAME": "k3v9x_1q", "V": "1"}, "env_change": {"NAME": "0a_bcdef"}, "outputs": ("main.*",)}
    return Case(script, files, **settings | case)


def pybind11_with_isolation():
    wheels = tools.wheel_folder(*python_packages.PYBIND11_NEEDS)
    script = f"""CXXFLAGS='-O0 -g' {sys.executable} -m pip wheel --no-index --find-links {wheels} . >$LOG
        {sys.executable} -m zipfile -e *.whl out; strip -R .note.gnu.build-id out/*.so
        LC_ALL=C sed -i 's/pip-build-env-......../pip-build-env-anywhere/g' out/*.so  # differs between plain builds too
        cd out; {sys.executable} -c 'import adder; print(adder.add(1, 2))'"""
    return Case(script, python_packages.PYBIND11, outputs=("out/*.so",))


def pytorch_extension():
    """As under a release that looks for no cache, and with a toolkit that setup.py chooses in its code."""
    setup = f"""import setuptools
from torch.utils import cpp_extension as torch
torch.CUDA_HOME = "{tools.conda_env("cuda")}"
extension = torch.CUDAExtension("ops", ["ops.cpp", "k.cu"])
extension.libraries = []
setuptools.setup(name="ops", ext_modules=[extension], cmdclass={{"build_ext": torch.BuildExtension}})
"""
    script = "python setup.py build_ext -i >$LOG 2>&1; objcopy -O binary -j .nv_fatbin ops*.so fatbin; nm -D ops*.so"
    return Case(
        script,
        {"setup.py": setup, "ops.cpp": "int answer() { return 42; }\n", "k.cu": f"#define V 1\n{KERNEL}"}
        | {"$SYSTEM/bin/nvcc": "#!/bin/sh\necho the wrong toolkit; exit 1\n"},
        env={"PATH": f"{tools.python_env('torch')}/bin:$SYSTEM/bin:/usr/bin:/bin"}
        | {"TORCH_CUDA_ARCH_LIST": "8.0", "TORCH_NO_COMPILER_WRAPPER": "1"},
        outputs=("fatbin",),
        warm=exactly(2, 0),
    )


test_case = each(
    {
        "pip wheel of a pybind11 project": pybind11_with_isolation,
        "a PyTorch extension with CUDA": pytorch_extension,
        "headers in another random folder, for GCC's stage": in_build_environment(
            "make -s main.o", HEADER.format("int", 1), changed=all_hit
        ),
        "headers in another random folder, as CMake compiles": in_build_environment(
            f"{LAUNCH} gcc $CFLAGS -c main.c -o main.o", HEADER.format("int", 1), changed=all_hit
        ),
        "another header in another random folder": in_build_environment(
            "make -s main.o",
            HEADER.format("int", "V"),
            before='sed -i "s/V;/$V;/" $include/lib.h',
            env_change={"NAME": "0a_bcdef", "V": "2"},
        ),
        "code that computes with the random folder's name": in_build_environment(
            "make -s main.o", HEADER.format("int", "__FILE__[sizeof __FILE__ - 16]")
        ),
        "an assertion that names the random folder": in_build_environment(
            "make -s main.o",
            "#include <assert.h>\nint one = 1;\nstatic inline int value(void) { assert(one == (1)); return 1; }\n",
            changed=all_hit,
        ),
        "code that computes with __builtin_FILE": in_build_environment(
            "make -s main.o", HEADER.format("int", "__builtin_FILE()[__builtin_strlen(__builtin_FILE()) - 15]")
        ),
        # As scikit-build-core's build folder is.
        "another random working folder": Case(
            f"mkdir $SYSTEM/tmp$NAME; cd $SYSTEM/tmp$NAME; "
            f"{LAUNCH} gcc -O2 -c $OLDPWD/main.c -o main.o; cp main.o $OLDPWD",
            {"main.c": printing(1)},
            env={"NAME": "k3v9x_1q"},
            env_change={"NAME": "0a_bcdef"},
            outputs=("main.o",),
            matters=False,
            changed=all_hit,
        ),
    }
)
