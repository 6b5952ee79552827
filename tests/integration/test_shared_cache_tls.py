"""An agent's grant goes only over TLS, and only to the server that has the key."""

import socket

import pytest

from tests.integration import agent_harness
from tests.integration.agent_harness import MAIN, entry_path
from tests.support.shared_cache import Server, entry, free_ports, request
from warmforge.cache.server.certificate import certificate
from warmforge.protocol.pod import ENV_CACHE_BYTES

operator, new_pod = agent_harness.operator, agent_harness.new_pod
KEY = b"k" * 64


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, (tls_port, metrics_port) = tmp_path_factory.mktemp("tls"), free_ports(2)
    (folder / "key").write_bytes(KEY + b"\n")
    flags = (f"--key-file={folder}/key", f"--tls-port={tls_port}", f"--metrics-port={metrics_port}")
    started = Server(folder / "cache", *flags).start()
    started.tls_port, started.metrics_port = tls_port, metrics_port
    try:
        yield started.ready()
    finally:
        started.kill()


@pytest.mark.parametrize("key", [KEY, b"another" * 9], ids=["ours", "another"])
def test_an_agent_uses_only_the_server_whose_certificate_its_grant_names(server, operator, new_pod, key):
    token, url, number = server.token("--write"), f"https://127.0.0.1:{server.tls_port}", len(key)
    server.put(f"/v1/acme/app{entry_path(1)}", token, b"shared")
    operator.grant(MAIN, grant={"url": url, "token": token, "certificate": certificate(key)})
    pod = new_pod(**{ENV_CACHE_BYTES: ""}).begin_job()
    answer = pod.request("GET", entry_path(1))
    assert pod.request("PUT", entry_path(number), b"new")[0] == 201
    log = pod.hook("COMPLETED")
    stored = server.get(f"/v1/acme/app{entry_path(number)}", token)
    if key == KEY:
        assert (answer, stored) == ((200, b"shared"), b"new")
    else:
        assert (answer[0], stored, "its certificate is not trusted" in log) == (404, None, True)


def test_the_tls_port_takes_nothing_in_clear_and_the_key_is_private(server):
    with socket.create_connection(("127.0.0.1", server.tls_port)) as client:
        client.sendall(b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n")
        assert b"HTTP" not in client.recv(100)
    assert (server.directory / "tls.pem").stat().st_mode & 0o777 == 0o600


def test_the_metrics_port_serves_nothing_else(server):
    assert b"warmforge_shared_cache_entries" in request(server.metrics_port, "GET", "/metrics")[1]
    headers = {"Authorization": f"Bearer {server.token('--write')}"}
    assert request(server.metrics_port, "PUT", entry(2), b"", headers)[0] == 404
