import pytest

from tests.unit.operator.builders import NOW, jobs, pending, planned, spec, summary
from warmforge.agent.script_messages import parse_registration
from warmforge.api.reasons import Reason
from warmforge.planning.actions import Remove
from warmforge.planning.history import NODE_SUSPICION, History
from warmforge.policy.gpus import Healthy, judge
from warmforge.protocol.messages import GpuProbe

L4 = "NVIDIA L4, 570.86.15, 0\n"
MIG = {"gpuResourceName": "nvidia.com/mig-1g.10gb"}


def judged(output, code=0, minimum=None, **resources):
    pool = spec(resources={"gpu": 1} | resources, gpuCheck={"minDriverVersion": minimum})
    return judge(GpuProbe(exit_code=code, output=output), pool, "node-7")


@pytest.mark.parametrize(
    ("output", "settings", "description"),
    [
        (L4, {}, "1 x NVIDIA L4, driver 570.86.15"),
        (L4 * 2, {"gpu": 2, "minimum": "570.86.15"}, "2 x NVIDIA L4, driver 570.86.15"),
        (L4, {"minimum": "570.9"}, "1 x NVIDIA L4, driver 570.86.15"),
        (L4, {"minimum": "99"}, "1 x NVIDIA L4, driver 570.86.15"),
        (L4, {"gpu": 3, **MIG}, "1 x NVIDIA L4, driver 570.86.15"),
        ("GeForce RTX 4090, 550.120, [N/A]\r\n", {"minimum": "550.120.0"}, "1 x GeForce RTX 4090, driver 550.120"),
        (f"WARNING: infoROM is corrupted at gpu 0000:00:04.0\n{L4}", {}, "1 x NVIDIA L4, driver 570.86.15"),
    ],
)
def test_these_pass(output, settings, description):
    assert judged(output, **settings) == Healthy(description)


@pytest.mark.parametrize(
    ("output", "settings", "reason", "words"),
    [
        ("Failed to initialize NVML", {"code": 18}, "GpuUnhealthy", "exited with 18: Failed to initialize NVML"),
        ("", {"code": 137}, "GpuUnhealthy", "hung"),
        ("", {}, "GpuUnhealthy", "0 of 1 GPUs"),
        (L4, {"gpu": 2}, "GpuUnhealthy", "1 of 2 GPUs"),
        (L4 + "NVIDIA L4, 570.86.15, 12", {"gpu": 2}, "GpuUnhealthy", "memory errors: 12"),
        ("NVIDIA L4, 570.86.15, [GPU requires reset]", {}, "GpuUnhealthy", "requires reset"),
        (L4, {"minimum": "570.100"}, "DriverTooOld", "its driver is 570.86.15, and the pool needs 570.100"),
        ("not found", {"code": 127}, "GpuUnhealthy", "nvidia-smi is missing"),
        ("not found", {"code": 127}, "GpuUnhealthy", "set gpuCheck.enabled to false"),
    ],
)
def test_these_fail_and_name_the_node(output, settings, reason, words):
    cause = judged(output, **settings)
    assert cause.reason == reason
    assert words in cause.message
    assert "node-7" in cause.message


@pytest.mark.parametrize(
    ("body", "probe"),
    [
        (b"", None),
        (b"gpu_probe=\0", None),
        (b"gpu_probe=9\nno\xffdriver\0", GpuProbe(exit_code=9, output="no\ufffddriver")),
    ],
)
def test_the_agent_reads_the_entrypoints_probe(body, probe):
    assert parse_registration(body).gpus == probe


def test_a_bad_node_gets_another_check_if_no_other_comes():
    history = History()
    history.note_bad_node("node-7", NOW)
    assert (history.bad_nodes(NOW + NODE_SUSPICION - 1), history.bad_nodes(NOW + NODE_SUSPICION)) == (["node-7"], [])
    waiting, overdue = (
        pending(name, NODE_SUSPICION + extra, avoids_nodes=True) for name, extra in (("a", 0), ("b", 1))
    )
    assert summary(planned(queued=jobs(2), runners=[waiting, overdue])) == [(Remove, "b", Reason.GPU_UNHEALTHY)]
