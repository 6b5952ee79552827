"""The cache's ports under clients that misuse them. Each server runs under a memory cap, and each test has a limit."""

import contextlib
import http.client
import re
import resource
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.integration import agent_harness
from tests.integration.agent_harness import entry_path
from tests.support import loads
from tests.support.shared_cache import Server, entry, wait_for

operator, new_pod = agent_harness.operator, agent_harness.new_pod
pytestmark = [pytest.mark.timeout(60), pytest.mark.fresh_interpreter]

CAP_BYTES = 1 << 30  # of address space that can be written, which includes each thread's whole stack
PEAK_MEGABYTES = 450  # an agent's limit is 512
OTHER = "/v1/acme/other"


def cap_memory(pid):
    resource.prlimit(pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))


def peak_megabytes(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) >> 10


def descriptors(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def cpu_ticks(pid):
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = Server(tmp_path_factory.mktemp("bounds") / "cache", "--public=acme/app").start()
    try:
        cap_memory(started.process.pid)
        started.ready().put(entry(1), started.token("--write"), b"hit")
        yield started
    finally:
        started.kill()


@pytest.fixture(scope="module")
def stranger(server):
    return server.token("--pull-request=7", repository="acme/other")


def assert_serves(server, port=None):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port or server.port, timeout=10)) as client:
        for path, content in (("/healthz", b"ok\n"), (entry(1), b"hit")):
            client.request("GET", path)
            assert client.getresponse().read() == content
    assert peak_megabytes(server.process.pid) < PEAK_MEGABYTES


def test_idle_connections_lock_nobody_out_of_the_public_port(server):
    with loads.held_open(server.public_port, 4200):
        assert_serves(server, server.public_port)


@pytest.mark.parametrize("has_token", [False, True])
def test_unfinished_uploads_block_no_hit_and_no_other_callers_upload(server, stranger, has_token):
    sender, size = (stranger, 2 << 30) if has_token else (None, 1000)
    start = loads.head("PUT", OTHER + entry_path(1), sender, size) + b"x"
    token = server.token("--pull-request=8")
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port, timeout=10)) as earlier:
        for load in (contextlib.nullcontext(), loads.held_open(server.port, 4200, start)):
            with load:
                assert_serves(server)
                earlier.request("PUT", entry(2), bytes(1 << 20), {"Authorization": f"Bearer {token}"})
                answer = earlier.getresponse()
                assert (answer.status, answer.read()) == (201, b"")


def test_clients_that_do_not_read_their_answers_are_dropped(server, stranger):
    server.put(OTHER + entry_path(3), stranger, bytes(500_000))
    with loads.held_open(server.port, 1000, loads.head("GET", OTHER + entry_path(3), stranger)):
        assert_serves(server)
        wait_for(lambda: descriptors(server.process.pid) < 300, 20)
        assert_serves(server)


def test_a_folder_that_a_result_names_many_times_is_checked_once(server, stranger):
    entries = loads.nested_result()
    for path, content in entries.items():
        server.put(OTHER + path, stranger, content)
    assert server.get(OTHER + loads.RESULT, stranger) == entries[loads.RESULT]


def test_work_on_a_result_ends_with_its_request(server, stranger):
    def is_idle():
        before = cpu_ticks(pid)
        with contextlib.suppress(AssertionError):
            wait_for(lambda: cpu_ticks(pid) > before + 2, 0.5)
            return False
        return True

    for path, content in loads.padded_result().items():
        server.put(OTHER + path, stranger, content)
    pid = server.process.pid
    with loads.held_open(server.port, 32, loads.head("GET", OTHER + loads.RESULT, stranger)):
        wait_for(lambda: not is_idle())
        assert_serves(server)
    wait_for(is_idle, 10)


def test_the_agent_serves_its_job_amid_unfinished_uploads(new_pod):
    pod = new_pod().begin_job()
    cap_memory(pod.agent.pid)
    pod.request("PUT", entry_path(1), b"hit")
    with loads.held_open(pod.port, 4200, loads.head("PUT", loads.RESULT, None, 16 << 20) + bytes(1000)):
        assert pod.request("GET", entry_path(1)) == (200, b"hit")
        assert peak_megabytes(pod.agent.pid) < PEAK_MEGABYTES


def test_a_build_that_is_slow_to_read_hundreds_of_answers_gets_them_all(new_pod):
    def receive(client):
        with client.getresponse() as answer:
            return answer.read() == content

    pod, content = new_pod().begin_job(), bytes(50_000)
    cap_memory(pod.agent.pid)
    pod.request("PUT", entry_path(1), content)
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(contextlib.closing(http.client.HTTPConnection("a"))) for _ in range(300)]
        for client in clients:
            client.sock = loads.connect(pod.port)
            client.request("GET", entry_path(1))
        time.sleep(1)  # the pause is what is tested
        with ThreadPoolExecutor(len(clients)) as threads:
            assert all(threads.map(receive, clients))
    assert peak_megabytes(pod.agent.pid) < PEAK_MEGABYTES


def test_hundreds_of_a_builds_large_uploads_can_be_under_way_at_once(new_pod):
    pod = new_pod().begin_job()
    cap_memory(pod.agent.pid)
    with loads.held_open(pod.port, 400, loads.head("PUT", entry_path(1), None, 1 << 20) + bytes(1000)):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", pod.port, timeout=10)) as client:
            client.request("PUT", entry_path(2), bytes(1 << 20))
            assert client.getresponse().status == 201
        assert peak_megabytes(pod.agent.pid) < PEAK_MEGABYTES
