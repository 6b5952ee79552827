"""Real PyTorch and JAX on the CPU, and real Triton, which compiles for a GPU without having one."""

from sandbox import tools
from tests.equivalence.comparison import Case, each, exactly

KERNELS_ON = {"WARMFORGE_AGENT_KERNELS": "1"}

MODEL = """
import torch
import lowerings
print(torch.compile(lambda x: x.sin() * 2)(torch.arange(3.0)))
"""
SINE_AS_COSINE = """
import torch
from torch._inductor.lowering import lowerings
lowerings[torch.ops.aten.sin.default] = lowerings[torch.ops.aten.cos.default]
"""
FUNCTION = """
import re, jax, numpy
compiled = jax.jit(lambda x: jax.numpy.sin(x) * 2).lower(numpy.arange(3.0)).compile()
print(compiled(numpy.arange(3.0)), re.findall(r"\\bline=\\d+", compiled.as_text()))
"""
TRITON_KERNELS = """
import re, triton, triton.language as tl
from triton.backends.compiler import GPUTarget
import tuning

SEVEN = tl.constexpr(7007)

@triton.jit
def seven():
    return SEVEN

@triton.jit
def plain(out):
    tl.store(out, seven())

@triton.jit
def tuned(out):
    tl.store(out, tuning.VALUE)

for kernel in (tuned, plain):
    compiled = triton.compile(triton.compiler.ASTSource(kernel, {"out": "*i32"}), GPUTarget("cuda", 89, 32))
    print(re.findall(r"mov.b32\\s+%r\\d+, (\\d+)", compiled.asm["ptx"]), len(compiled.asm["cubin"]))
"""
TUNING = "import triton.language as tl\nVALUE = tl.constexpr({})\n"


def with_framework(name, source, files=None, env=None, **settings):
    path = f"$SYSTEM/bin:{tools.python_env(name)}/bin:/usr/bin:/bin"
    variables = {"PATH": path, "TMPDIR": "$SYSTEM", "PYTHONDONTWRITEBYTECODE": "1", **(env or {})}
    return Case("python main.py", {"main.py": source, **(files or {})}, env=variables, pool=KERNELS_ON, **settings)


test_case = each(
    {
        # A graph's key names its operators, and omits the code that lowers them. pytorch/pytorch#144344 is akin.
        "torch.compile, and a commit that replaces a lowering": lambda: with_framework(
            "torch",
            MODEL,
            {"lowerings.py": ""},
            # These save most of the time of a first compile, on trial compiles and on a header.
            {"ATEN_CPU_CAPABILITY": "default", "TORCHINDUCTOR_VEC_ISA_OK": "0"}
            | {"TORCHINDUCTOR_CPP_CACHE_PRECOMPILE_HEADERS": "0", "TORCHINDUCTOR_COMPILE_THREADS": "1"},
            change={"lowerings.py": SINE_AS_COSINE},
        ),
        # By default JAX's key omits source lines, which the compiled program keeps for errors and profiles.
        "a JAX function, and a commit that moves it": lambda: with_framework(
            "jax",
            FUNCTION,
            env={"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"},
            change={"main.py": "\n" + FUNCTION},
        ),
        # Triton's key omits a value that a kernel reads from another module.
        "two Triton kernels, of which one reads an edited constant": lambda: with_framework(
            "triton",
            TRITON_KERNELS,
            {"tuning.py": TUNING.format(1001)},
            change={"tuning.py": TUNING.format(2002)},
            warm=exactly(1, 1),
            changed=exactly(1, 1),
        ),
    }
)
