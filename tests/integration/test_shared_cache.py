"""The shared cache's rights, integrity and commands, through its real process."""

import base64
import os
import random
import socket
import subprocess
import time
from pathlib import Path

import pytest

from tests.support.shared_cache import WARMFORGE, Server, action_result, blob, entry, request, wait_for
from warmforge.protocol import grants
from warmforge.protocol.scopes import CacheAccess

SALT, OTHER_SALT = "5" * 64, "6" * 64


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    # The folder's name is too long for a socket's address.
    started = Server(tmp_path_factory.mktemp("shared") / ("d" * 110), "--public=Acme/App").start()
    try:
        yield started.ready()
    finally:
        started.kill()


@pytest.fixture(scope="module")
def writer(server):
    return server.token("--write")


@pytest.fixture
def own_server(tmp_path):
    servers = []

    def start(*flags, **options):
        servers.append(Server(tmp_path / "cache", *flags, **options).start())
        return servers[-1].ready()

    yield start
    for started in servers:
        started.kill()


def grant(server, lifetime=600, **access):
    access = CacheAccess(**{"repository": "acme/app", "read": ("trusted",), "write": "trusted", **access})
    return grants.issue((server.directory / "key").read_bytes().strip(), access, time.time() + lifetime)


def test_a_pull_request_reads_the_trusted_scope_and_changes_nothing_in_it(server, writer):
    seven, eight = server.token("--pull-request=7"), server.token("--pull-request=8")
    assert server.put(entry(1), writer, b"good") == 201
    assert server.get(entry(1, "ACME/App"), seven) == b"good"
    assert server.put(entry(1), seven, b"changed") == 201
    assert [server.get(entry(1), token) for token in (seven, eight, writer, None)] == [b"changed"] + [b"good"] * 3


def test_a_write_without_the_right_is_refused_and_never_stored(server, writer):
    large = bytes(8 << 20)  # still being sent when the server knows its answer
    assert [server.put(entry(2), token, large) for token in (server.token(), None)] == [403, 403]
    assert request(server.public_port, "PUT", entry(2), b"x", {"Authorization": f"Bearer {writer}"})[0] == 403
    assert server.get(entry(2), writer) is None


def test_only_a_valid_token_for_the_repository_reads_a_private_one(server, writer):
    path, token = entry(3, "acme/private"), server.token("--write", repository="acme/private")
    server.put(path, token, b"secret")
    basic = {"Authorization": "Basic " + base64.b64encode(f"anyone:{token}".encode()).decode()}
    assert request(server.port, "GET", path, headers=basic) == (200, b"secret")
    refused = {None: 401, token[:-2]: 401, grant(server, -1, repository="acme/private"): 401, writer: 403}
    for method in ("GET", "HEAD", "PUT", "PROPFIND"):
        assert {wrong: server.ask(method, path, wrong)[0] for wrong in refused} == refused
    assert request(server.public_port, "GET", path, headers=basic)[0] == 403
    assert server.get(entry(3), writer) is None


def test_the_public_port_serves_the_trusted_scope_whatever_the_token(server, writer):
    seven = server.token("--pull-request=7")
    server.put(entry(4), writer, b"trusted")
    server.put(entry(4), seven, b"own")
    assert request(server.public_port, "GET", entry(4), None, {"Authorization": f"Bearer {seven}"}) == (200, b"trusted")


def test_a_salt_in_the_path_selects_the_image_unless_the_grant_names_one(server, writer):
    def action(salt):
        return f"/v1/acme/app/bazel/{salt}ac/{'a' * 64}"

    job, result = grant(server, toolchain=SALT), action_result(b"salted")
    server.put(blob(b"salted"), job, b"salted")
    server.put(action(f"{OTHER_SALT}/"), job, result)
    assert server.get(action(""), job) == result
    for token in (None, writer):
        assert [server.get(action(salt), token) for salt in (f"{SALT}/", f"{OTHER_SALT}/", "")] == [result, None, None]
    assert server.get(blob(b"salted").replace("/cas/", f"/{OTHER_SALT}/cas/")) == b"salted"


def test_a_blob_must_match_its_hash_and_a_result_needs_its_blobs(server, writer):
    needed = b"needed" * 1000
    action, result = f"/v1/acme/app/bazel/ac/{'b' * 64}", action_result(needed)
    server.put(action, writer, result)
    assert server.put(blob(needed), writer, b"forged") == 400
    assert (server.get(blob(needed)), server.get(action)) == (None, None)
    server.put(blob(needed), writer, needed)
    assert server.get(action) == result
    next(path for path in server.files() if path.read_bytes() == needed).unlink()
    assert server.get(action) is None


def test_a_writer_asks_which_of_many_entries_are_missing(server, writer):
    paths = [entry(number).removeprefix("/v1/acme/app/") for number in range(200, 240)]
    for number in range(200, 240, 2):
        server.put(entry(number), writer, b"there")

    def missing(asked, token=writer, repository="acme/app"):
        status, text = server.ask("POST", f"/v1/{repository}/missing", token, "\n".join(asked).encode())
        return text.decode().split() if status == 200 else status

    assert missing([*paths, "../key"]) == [*paths[1::2], "../key"]
    assert missing(paths, server.token("--write", repository="a/b"), "a/b") == paths
    assert [missing(paths, None), missing(paths, server.token()), missing(paths * 100)] == [403, 403, 413]


@pytest.mark.parametrize(("size", "damage"), [(5000, "cut"), (5000, "changed"), (1_000_000, "cut")])
def test_a_damaged_file_is_a_miss(server, writer, size, damage):
    content = os.urandom(size)
    server.put(entry(5), writer, content)
    assert server.get(entry(5)) == content
    file = max(server.files(), key=lambda path: int(path.name, 16))
    file.write_bytes(content[:-1] if damage == "cut" else bytes(size))
    assert server.get(entry(5)) is None


def test_an_upload_cut_midway_leaves_the_earlier_entry(server, writer):
    server.put(entry(6), writer, b"earlier")
    with server.half_an_upload(entry(6), writer):
        assert server.get(entry(6)) == b"earlier"
    wait_for(lambda: not server.drafts())
    assert server.get(entry(6)) == b"earlier"


def test_oversize_objects_and_odd_paths_are_refused_unread(server, writer):
    def announce(path, size):
        headers = {"Authorization": f"Bearer {writer}", "Content-Length": str(size)}
        return request(server.port, "PUT", path, headers=headers)[0]

    assert announce(entry(7), 1 << 40) == 413
    odd = ["sccache/../../key", "sccache/%2e%2e/" + "0" * 64, "bazel/cas/short", "npm/a", "ccache/" + "a" * 9000, ""]
    assert {announce(f"/v1/acme/app/{path}", 1 << 20) for path in odd} == {404}
    assert {server.ask("GET", path, writer)[0] for path in ("/", "/key", "/v1/acme", "/v2/acme/app/sccache/")} == {404}


def test_bytes_are_bounded_and_pull_requests_push_no_trusted_entry_out(own_server):
    server = own_server("--max-size=4Mi")
    writer, seven = server.token("--write"), server.token("--pull-request=7")
    for number in range(60):
        server.put(entry(number), writer, bytes(100_000))
    for number in range(100, 160):
        server.put(entry(number), seven, bytes(100_000))
    wait_for(lambda: sum(path.stat().st_size for path in server.files() if path.exists()) <= 4 << 20)
    assert server.get(entry(0), writer) is None
    assert all(server.get(entry(number), writer) for number in range(40, 60))


def test_a_full_disk_drops_writes_and_few_inodes_bound_the_count(own_server, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "key").write_text("k" * 64 + "\n")
    mount = f'mount -t tmpfs -o size=16m,nr_inodes=200 tmpfs {tmp_path}/cache && exec "$@"'
    prefix = ("unshare", "--mount", *(() if os.geteuid() == 0 else ("--map-root-user",)), "sh", "-c", mount, "sh")
    if subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("mounting a small disk needs root or user namespaces")
    server = own_server(f"--key-file={tmp_path}/key", prefix=prefix, env={"PATH": os.defpath + ":/sbin"})
    server.directory = Path(f"/proc/{server.process.pid}/root{server.directory}")
    writer = server.token("--write")
    for number in range(300):
        server.put(entry(number), writer, bytes(5000))
        if number % 20 == 0:
            wait_for(lambda: len(server.files()) < 150)
    wait_for(lambda: server.get(entry(0), writer) is None)
    wait_for(lambda: server.stats()["entries"] == len(server.files()))  # a full disk drops what is not yet indexed

    with pytest.raises(OSError, match="No space left"):
        (server.directory / "filler").write_bytes(bytes(17 << 20))
    for size in (10, 2_000_000):
        assert server.put(entry(1000), writer, bytes(size)) in (503, 507)
        assert server.get(entry(1000), writer) is None
    assert server.get(entry(299), writer) == bytes(5000)
    assert server.stats()["server"]["faults"] >= 2
    assert "Writes dropped since it started" in server.command("stats")
    assert not server.drafts()

    (server.directory / "filler").unlink()
    server.put(entry(1000), writer, b"room again")
    assert server.get(entry(1000), writer) == b"room again"


def test_entries_and_tokens_outlive_a_stop_and_a_kill_and_purge_works_either_way(own_server):
    server = own_server()
    writer, seven, other = (
        server.token("--write"),
        server.token("--pull-request=7"),
        server.token("--write", repository="a/b"),
    )
    content = random.Random(1).randbytes(700_000)
    server.put(entry(1), writer, content)
    server.put(entry(2), seven, b"seven")
    server.put(entry(1, "a/b"), other, b"other")
    assert "Removed 1 entry" in server.command("purge", "--repository=Acme/app", "--scope=pr-7")
    assert (server.get(entry(1), seven), server.get(entry(2), seven)) == (content, None)
    assert server.stats()["server"]["tools"]["sccache"] == {"hits": 1, "misses": 3}
    server.put(entry(3), writer, b"just before the stop")
    with socket.create_connection(("127.0.0.1", server.port)):
        server.stop()

    server.start().ready()
    with server.half_an_upload(entry(4), writer):
        server.kill()
    stats = server.stats()
    assert stats["server"] is None
    assert [(row["repository"], row["entries"]) for row in stats["scopes"]] == [("a/b", 1), ("acme/app", 2)]
    assert "acme/app    trusted" in server.command("stats")
    assert "Removed 1 entry" in server.command("purge", "--repository=a/b")

    server.start().ready()
    assert [server.get(entry(n), writer) for n in (1, 3, 4)] == [content, b"just before the stop", None]
    assert server.get(entry(1, "a/b"), other) is None
    assert (len(server.files()), server.drafts()) == (1, [])


def test_a_server_that_cannot_start_says_why(server, tmp_path):
    def error(directory, port):
        command = [WARMFORGE, "cache", "serve", "--dir", directory, "--host=127.0.0.1", f"--port={port}"]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr.count("\n")) == (1, 1), done.stderr
        return done.stderr

    spare = Server(tmp_path / "spare").port
    assert "Address already in use" in error(tmp_path / "spare", server.port)
    assert "in use by another process" in error(server.directory, spare)
    (tmp_path / "format").write_text("warmforge-cache 2\n")
    assert "'warmforge-cache 2', which this version does not know" in error(tmp_path, spare)
