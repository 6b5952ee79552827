"""The cache over real connections, in the agent's process."""

import contextlib
import hashlib
import http.client
import itertools
import random
import re
import socket
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.integration import agent_harness
from tests.integration.agent_harness import entry_path, wait_for
from warmforge.protocol.pod import ENV_CACHE_BYTES

operator, new_pod = agent_harness.operator, agent_harness.new_pod


def connect(pod):
    return contextlib.closing(http.client.HTTPConnection("127.0.0.1", pod.port, timeout=60))


def test_an_aborted_upload_is_not_stored_and_an_oversize_one_is_refused_unread(new_pod, tmp_path):
    pod = new_pod().begin_job()
    incoming = tmp_path / "volume/incoming"
    with socket.create_connection(("127.0.0.1", pod.port)) as client:
        client.sendall(f"PUT {entry_path(1)} HTTP/1.1\r\nHost: a\r\nContent-Length: 2000000\r\n\r\n".encode())
        client.sendall(bytes(1_000_000))
        wait_for(lambda: any(incoming.iterdir()))
    wait_for(lambda: not any(incoming.iterdir()))
    assert pod.request("GET", entry_path(1))[0] == 404

    with connect(pod) as connection:
        connection.request("PUT", entry_path(1), headers={"Content-Length": str(1 << 40)})
        assert connection.getresponse().status == 413
    assert pod.stop().stored_bytes == 0


@pytest.mark.fresh_interpreter
def test_an_entry_larger_than_the_agents_memory_passes_both_ways(new_pod):
    pod = new_pod().begin_job()
    megabyte, count = random.Random(1).randbytes(1 << 20), 200
    sent = hashlib.sha256()
    for _ in range(count):
        sent.update(megabyte)
    path = f"/bazel/cas/{sent.hexdigest()}"
    with connect(pod) as connection:
        connection.request("PUT", path, itertools.repeat(megabyte, count), {"Content-Length": str(count << 20)})
        stored = connection.getresponse()
        assert (stored.status, stored.read()) == (201, b"")
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.length == count << 20
        assert hashlib.file_digest(response, "sha256").digest() == sent.digest()
    peak_kilobytes = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pod.agent.pid}/status").read_text())[1])
    assert peak_kilobytes < 100_000


def test_idle_connections_hold_up_neither_a_request_nor_the_exit(new_pod):
    pod = new_pod().begin_job()
    pod.request("PUT", entry_path(1), b"object")
    with contextlib.ExitStack() as connections:
        for _ in range(300):
            connection = connections.enter_context(connect(pod))
            connection.request("GET", entry_path(1))
            connection.getresponse().read()
        assert pod.stop().tools["sccache"].hits == 300


def test_the_store_is_consistent_after_a_kill_amid_uploads_and_eviction(new_pod, tmp_path):
    def content(number):
        chance = random.Random(number)
        return chance.randbytes(chance.choice([10, 5_000, 70_000, 600_000]))

    def upload():
        with contextlib.suppress(OSError, http.client.HTTPException):
            while True:
                pod.request("PUT", entry_path(number := next(numbers)), content(number))

    numbers, objects = itertools.count(), tmp_path / "volume/objects"
    pod = new_pod(**{ENV_CACHE_BYTES: str(16 << 20)}).begin_job()
    with ThreadPoolExecutor(4) as clients:
        uploads = [clients.submit(upload) for _ in range(4)]
        try:
            wait_for(lambda: min((int(path.name, 16) for path in objects.glob("*/*")), default=0) >= 200)
        finally:
            pod.kill()
    assert [done.exception() for done in uploads] == [None] * 4

    pod.start().hook("STARTED")
    answers = {number: pod.request("GET", entry_path(number)) for number in range(next(numbers))}
    served = {number: body for number, (status, body) in answers.items() if status == 200}
    assert served
    assert all(body == content(number) for number, body in served.items())
    pod.stop()
    tiny = sum(len(body) == 10 for body in served.values())
    assert len(list(objects.glob("*/*"))) == len(served) - tiny
    with contextlib.closing(sqlite3.connect(tmp_path / "volume/index.sqlite")) as index:
        assert index.execute("SELECT sum(files) FROM scopes").fetchone() == (len(served),)
        assert index.execute("SELECT count(*) FROM contents").fetchone() == (tiny,)
