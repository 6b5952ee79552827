"""The agent's waits and deadlines, on a clock that the test moves."""

import asyncio
from types import SimpleNamespace

import pytest

from tests.support.manual_clock import ManualClock
from warmforge.agent.downloads.progress import TransferProgress
from warmforge.agent.heartbeat import send_heartbeats
from warmforge.agent.hold import wait_out_hold
from warmforge.agent.job import PodJob
from warmforge.agent.settings import AgentSettings
from warmforge.agent.state import StateFolder
from warmforge.protocol import pod
from warmforge.protocol.messages import Hold, Instruction


class Operator:
    """Gives `answer` to each call, or hangs while that is None."""

    def __init__(self):
        self.answer, self.messages = None, []

    async def call(self, path, message, model):
        self.messages.append(message())
        return self.answer or await asyncio.Future()


@pytest.fixture
def agent(tmp_path):
    clock, operator = ManualClock(), Operator()
    variables = {pod.ENV_OPERATOR_URL: "https://operator", pod.ENV_OPERATOR_CA: ""}
    settings = AgentSettings(variables | {"WARMFORGE_AGENT_RUNNER_DIR": str(tmp_path)})
    job = PodJob(settings, StateFolder(tmp_path), operator, None, clock)
    return SimpleNamespace(clock=clock, operator=operator, job=job)


async def test_an_unreachable_operator_means_no_hold(agent):
    agent.job.taken.set()
    hold = asyncio.create_task(wait_out_hold(agent.job, agent.clock))
    await agent.clock.advance(9)
    assert not hold.done()
    await agent.clock.advance(1)
    assert hold.done()


async def test_a_hold_lasts_as_granted_when_the_operator_goes_down(agent):
    agent.job.taken.set()
    agent.operator.answer = Hold(seconds=600)
    hold = asyncio.create_task(wait_out_hold(agent.job, agent.clock))
    await agent.clock.advance(1)
    agent.operator.answer = None
    await agent.clock.advance(598)
    assert not hold.done()
    await agent.clock.advance(11)
    assert hold.done()


@pytest.mark.parametrize("late_job", [False, True])
async def test_a_deregistered_runner_confirms_being_idle_only_after_waiting_for_a_late_job(agent, late_job):
    agent.job.registered.set()
    agent.operator.answer = Instruction(next_seconds=3600, deregistered=True)
    beating = asyncio.create_task(send_heartbeats(agent.job, agent.operator, 2, agent.clock))
    await agent.clock.advance(1.9)
    assert len(agent.operator.messages) == 1
    if late_job:
        agent.job.taken.set()
    await agent.clock.advance(0.2)
    beating.cancel()
    sent = [(beat.has_job, beat.confirms_idle) for beat in agent.operator.messages]
    assert sent == [(False, False), (late_job, not late_job)]


async def test_downloads_that_miss_the_deadline_are_left_out_and_counted():
    clock = ManualClock()
    progress = TransferProgress(300, clock)

    async def move(group):
        await clock.sleep(300)
        progress.moved(len(group), 1 << 20)

    moving = asyncio.create_task(progress.each([[number] for number in range(6)], move))
    await clock.advance(300)
    await moving
    expected = "Download caches: saved 4 files (4.0 MiB) in 300.0s; 2 files not saved (out of time)."
    assert progress.sentence("saved", None) == expected
