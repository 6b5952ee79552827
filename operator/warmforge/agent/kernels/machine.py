"""Describes the CPU, the GPUs and their driver. Kernels are compiled and tuned for these."""

import contextlib
import functools
import glob
import re
import shutil
import subprocess

from warmforge.agent.kernels.fingerprint import NotKept

_CPU_FACTS = re.compile(
    r"^(?:vendor_id|cpu family|model|flags|cache size|Features|CPU (?:implementer|part|variant)).*", re.M
)
_AMD_GPU_FACTS = re.compile(r"^(?:gfx_target_version|device_id).*", re.M)
_SMI_SECONDS = 60


def has_nvidia_driver() -> bool:
    return shutil.which("nvidia-smi") is not None


def has_gpu() -> bool:
    return bool(glob.glob("/dev/nvidia[0-9]*") or glob.glob("/dev/kfd"))


def has_avx512() -> bool:
    return "avx512" in _text("/proc/cpuinfo")


@functools.cache
def describe_machine() -> str:
    facts = _CPU_FACTS.findall(_text("/proc/cpuinfo")) + _AMD_GPU_FACTS.findall(
        _text("/sys/class/kfd/kfd/topology/nodes/*/properties")
    )
    facts += [_text("/sys/module/nvidia/version"), _text("/sys/module/amdgpu/version")]
    if has_nvidia_driver():
        facts += _ask_smi("--query-gpu=name,driver_version", "--format=csv,noheader").splitlines()
        facts += re.findall(r"MIG +\S+", _ask_smi("-L"))
    elif glob.glob("/dev/nvidia[0-9]*"):
        raise NotKept("nvidia-smi is not on PATH, so the GPU's model is unknown")
    return "\n".join(sorted(set(facts)))


def _ask_smi(*options: str) -> str:
    """Without a GPU the program fails, and its complaint describes the machine as well as anything."""
    process = subprocess.Popen(
        ["nvidia-smi", *options], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    try:
        output = process.communicate(timeout=_SMI_SECONDS)[0].decode(errors="replace")
    except subprocess.TimeoutExpired:
        process.kill()  # with no wait, because a program that is stuck in the driver outlives the signal
        raise NotKept("nvidia-smi did not answer") from None
    if process.returncode and glob.glob("/dev/nvidia[0-9]*"):
        raise NotKept("nvidia-smi failed, so the GPU's model is unknown")
    return output


def _text(pattern: str) -> str:
    texts = []
    for path in glob.glob(pattern):
        with contextlib.suppress(OSError), open(path, errors="replace") as file:
            texts.append(file.read())
    return "\n".join(texts)
