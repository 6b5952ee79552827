"""Finds the compiler that PyTorch's `cpp_extension` would have put in its Ninja file, had PYTORCH_NVCC not been set."""

import os
import shlex

from warmforge.launcher.invocation import with_previous
from warmforge.launcher.processes import Environment, find_program

# The variables that name the toolkit's folder, and the folder that PyTorch tries last.
_TOOLKITS = {
    "nvcc": (("CUDA_HOME", "CUDA_PATH"), "/usr/local/cuda"),
    "hipcc": (("ROCM_HOME", "ROCM_PATH"), "/opt/rocm"),
}


def find_compiler(arguments: list[str], environment: Environment) -> str:
    flags = _flags_in_ninja_file() or arguments
    name = "hipcc" if any(flag.startswith("-D__HIP_PLATFORM") for flag in flags) else "nvcc"
    # A setup.py can choose a toolkit in its code. The toolkit's headers then still come right after PyTorch's own.
    pairs = with_previous(flags)
    folders = [flag.removeprefix("-I") for previous, flag in pairs if flag.startswith("-I") or previous == "-isystem"]
    for folder, following in zip(folders, folders[1:], strict=False):
        compiler = os.path.join(following.removesuffix("include"), "bin", name)
        is_after_torch = "/torch/include/" in folder and "/torch/include/" not in following
        if is_after_torch and following.endswith("/include") and os.path.isfile(compiler):
            return compiler
    variables, usual = _TOOLKITS[name]
    on_path = find_program(name, environment.get("PATH"))
    homes = [*map(environment.get, variables), on_path and os.path.dirname(os.path.dirname(on_path))]
    return os.path.join(next(filter(None, homes), usual), "bin", name)


def _flags_in_ninja_file() -> list[str]:
    """Ninja runs each command in that file's folder. The device link's own command has no include folders."""
    try:
        with open("build.ninja", errors="surrogateescape") as file:
            lines = [
                line.partition("=")[2] for line in file if line.startswith(("cuda_cflags =", "cuda_post_cflags ="))
            ]
        return shlex.split(" ".join(lines))
    except (OSError, ValueError):
        return []
