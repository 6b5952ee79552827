"""Whether a pod's GPUs are fit for a job, judged by the output of `nvidia-smi` in that pod."""

import re
from dataclasses import dataclass

from warmforge.api.pool import PoolSpec
from warmforge.api.reasons import Cause, Reason
from warmforge.protocol.messages import GpuProbe

NOT_FOUND = 127  # exit codes
TIMED_OUT = (124, 137)
_ROW = re.compile(r"([^,]+), *([0-9]+(?:\.[0-9]+)*), *([^,]+)")
_HAS_ERRORS = re.compile(r"^[1-9]|reset|lost|err", re.IGNORECASE)  # "[N/A]" is a GPU without ECC


@dataclass(frozen=True, slots=True)
class Healthy:
    description: str


def judge(probe: GpuProbe, spec: PoolSpec, node: str | None) -> Healthy | Cause:
    wanted, minimum = spec.resources.gpu, spec.gpu_check.min_driver_version
    lines = [line.strip() for line in probe.output.splitlines() if line.strip()]
    rows = [row for line in lines if (row := _ROW.fullmatch(line))]

    def unfit(reason: Reason, problem: str, fix: str = "Repair or replace the node.") -> Cause:
        return Cause(reason, f"The GPU check failed on node {node}: {problem}. {fix} New pods avoid that node.")

    if probe.exit_code == NOT_FOUND:
        fix = (
            "Check that the node's container runtime adds NVIDIA's driver to pods, with the capability `utility`, "
            "or set gpuCheck.enabled to false."
        )
        return unfit(Reason.GPU_UNHEALTHY, "nvidia-smi is missing, so the job might find no GPU", fix)
    if probe.exit_code in TIMED_OUT:
        return unfit(Reason.GPU_UNHEALTHY, "nvidia-smi hung")
    if probe.exit_code:
        return unfit(
            Reason.GPU_UNHEALTHY, f"nvidia-smi exited with {probe.exit_code}: {' '.join(lines)[:400].rstrip('.')}"
        )
    # Several MIG slices can lie on one GPU, which is listed once.
    if len(rows) < (wanted if spec.resources.has_whole_gpus else 1):
        return unfit(Reason.GPU_UNHEALTHY, f"nvidia-smi shows {len(rows)} of {wanted} GPUs")
    for name, driver, errors in (row.groups() for row in rows):
        if _HAS_ERRORS.search(errors):
            return unfit(Reason.GPU_UNHEALTHY, f"{name} reports uncorrected memory errors: {errors}")
        if minimum and _version(driver) < _version(minimum):
            fix = "Upgrade the driver, or lower gpuCheck.minDriverVersion."
            return unfit(Reason.DRIVER_TOO_OLD, f"its driver is {driver}, and the pool needs {minimum}", fix)
    return Healthy(f"{len(rows)} x {rows[0][1]}, driver {rows[0][2]}"[:200])


def _version(written: str) -> list[int]:
    return [int(part) for part in f"{written}.0.0".split(".")[:3]]
