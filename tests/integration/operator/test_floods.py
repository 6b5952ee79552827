"""The real operator process, under a cap on its memory, while strangers hold its ports."""

import contextlib
import re
import resource
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.benchmarks.operator_site import SECRET, Site
from tests.support.ports import free_port
from tests.support.workflows import workflow
from warmforge.server.webhook import MAX_BODY

ROOM = 256 << 20
UNFINISHED_BODY = (
    f"POST /webhook HTTP/1.1\r\nHost: a\r\nX-Hub-Signature-256: x\r\nContent-Length: {MAX_BODY}\r\n\r\n".encode()
    + bytes(MAX_BODY - 1)
)
UNFINISHED_HEAD = b"GET /metrics HTTP/1.1\r\n" + b"".join(b"X%d: %s\r\n" % (n, b"a" * 8000) for n in range(120))
UNFINISHED_HANDSHAKE = b"\x16\x03\x01"


@pytest.mark.timeout(120)
@pytest.mark.usefixtures("crds")
def test_floods_of_every_port_leave_it_healthy_and_taking_deliveries(cluster, tmp_path):
    metrics_port = free_port()
    flags = ["--agent-url=https://127.0.0.1", f"--metrics-port={metrics_port}"]
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Site(SimpleNamespace(folder=tmp_path), cluster, flags) as site:
        site.add_pool()
        site.github.add_webhook(site.operator.webhook_url, SECRET)
        site.github.faults.fail_requests("/actions/runs", 503)  # so that polling finds nothing
        operator, status = site.operator, Path(f"/proc/{site.operator.process.pid}/status")
        cap = int(re.search(r"VmData:\s*(\d+)", status.read_text())[1]) * 1024 + ROOM
        resource.prlimit(operator.process.pid, resource.RLIMIT_DATA, (cap, cap))
        before = operator.peak_megabytes()

        floods = [(operator.agent_port, UNFINISHED_HANDSHAKE, 1200), (metrics_port, UNFINISHED_HEAD, 300)]
        for port, data, count in [*floods, (operator.port, UNFINISHED_BODY, 200)]:
            for _ in range(count):
                connection = site.enter_context(socket.create_connection(("127.0.0.1", port), 30))
                with contextlib.suppress(ConnectionError):
                    connection.sendall(data)

        for url in (f"http://127.0.0.1:{operator.port}/healthz", f"http://127.0.0.1:{metrics_port}/metrics"):
            assert site.namespace.http.get(url, headers={"Authorization": None}).status_code == 200
        site.github.start_run("acme/app", workflow())
        site.namespace.await_pods(1)
        assert (operator.peak_megabytes() - before) * 1e6 < ROOM * 0.8
    assert "MemoryError" not in (tmp_path / "operator.log").read_text()
