"""Job code can call the agent's control routes as often as it likes."""

import contextlib
import resource
import socket

import pytest

from tests.integration import agent_harness
from tests.integration.agent_harness import wait_for
from warmforge.protocol.messages import HOLD_PATH

operator, new_pod = agent_harness.operator, agent_harness.new_pod
HOLD = b"POST /agent/hold HTTP/1.1\r\nHost: agent\r\nContent-Length: 0\r\n\r\n"


@pytest.mark.timeout(60)
@pytest.mark.fresh_interpreter
def test_few_calls_are_under_way_at_once_and_they_end_with_their_callers(new_pod, operator):
    operator.answers[HOLD_PATH] = (200, {"seconds": 0})
    pod = new_pod().begin_job()
    resource.prlimit(pod.agent.pid, resource.RLIMIT_DATA, (1 << 30, 1 << 30))
    operator.answers[HOLD_PATH] = (200, {"seconds": 3600})
    with contextlib.ExitStack() as callers:
        for _ in range(4):
            caller = callers.enter_context(socket.create_connection(("127.0.0.1", pod.port)))
            caller.sendall(HOLD)
        wait_for(lambda: len(operator.calls[HOLD_PATH]) >= 4)
        assert {pod.request("POST", "/agent/hold", b"")[0] for _ in range(50)} == {429}
        assert pod.request("POST", "/agent/job-completed", b"")[0] == 200

    def takes_another():
        with socket.create_connection(("127.0.0.1", pod.port), 1) as caller, contextlib.suppress(TimeoutError):
            caller.sendall(HOLD)
            return b" 429 " not in caller.recv(100)
        return True

    wait_for(takes_another)
