"""The files of small Python packages with compiled code."""

PYBIND11_NEEDS = ("setuptools==80.9.0", "pybind11==3.0.1")
PYBIND11 = {
    "pyproject.toml": f'[build-system]\nrequires = {list(PYBIND11_NEEDS)}\nbuild-backend = "setuptools.build_meta"\n',
    "setup.py": """import setuptools
from pybind11.setup_helpers import Pybind11Extension, build_ext
extension = Pybind11Extension("adder", ["adder.cpp"], extra_compile_args=["-g"])
setuptools.setup(name="adder", ext_modules=[extension], cmdclass={"build_ext": build_ext})
""",
    "adder.cpp": """#include <pybind11/pybind11.h>
PYBIND11_MODULE(adder, module) { module.def("add", [](int a, int b) { return a + b; }); }
""",
}

PYTORCH = {
    "setup.py": """import os, setuptools
from torch.utils import cpp_extension as torch
torch.CUDA_HOME = os.environ["CUDA_HOME"]  # which PyTorch's CPU build ignores
extension = torch.CppExtension("ops", ["ops.cpp", "scale.cu"])
setuptools.setup(name="ops", ext_modules=[extension], cmdclass={"build_ext": torch.BuildExtension})
""",
    "ops.cpp": """#include <torch/extension.h>
PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) { module.def("twice", [](torch::Tensor x) { return x * 2; }); }
""",
    "scale.cu": """#include <c10/util/Half.h>
__global__ void scale(c10::Half *x, float by) { x[threadIdx.x] = x[threadIdx.x] * by; }
""",
}
