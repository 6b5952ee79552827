"""Two replicas in front of a real S3 server."""

import os
import signal
import threading

import pytest
from obstore.store import S3Store

from tests.integration import agent_harness
from tests.integration.agent_harness import MAIN
from tests.support import loads
from tests.support.shared_cache import S3, Server, action_result, blob, entry, wait_for
from warmforge.cache import read_lists
from warmforge.cache.tools import batches

operator, new_pod = agent_harness.operator, agent_harness.new_pod


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = S3(tmp_path_factory.mktemp("s3"))
    try:
        yield server.ready()
    finally:
        server.close()


@pytest.fixture(scope="module")
def objects(s3):
    settings = {name.lower(): value for name, value in s3.env.items()}
    return S3Store("cache", prefix="ci/v1", client_options={"allow_http": True}, **settings)


@pytest.fixture(scope="module")
def replicas(s3, tmp_path_factory):
    folder = tmp_path_factory.mktemp("replicas")
    (folder / "key").write_text("k" * 64)
    flags = ("--bucket=s3://cache/ci", f"--key-file={folder}/key")
    servers = [Server(folder / name, *flags, env=s3.env).start() for name in "ab"]
    try:
        yield [server.ready() for server in servers]
    finally:
        for server in servers:
            server.kill()


def paths(objects, prefix):
    return [found["path"] for found in objects.list(prefix).collect()]


@pytest.mark.parametrize("size", [0, 2000, 600_000, 20 << 20])
def test_one_replica_serves_what_the_other_was_sent(replicas, size):
    first, second = replicas
    writer, content = first.token("--write"), os.urandom(size)
    assert first.put(entry(size), writer, content) == 201
    wait_for(lambda: second.get(entry(size), writer) == content)


def test_scopes_and_the_need_for_blobs_hold_across_replicas(replicas):
    first, second = replicas
    writer, seven = first.token("--write"), first.token("--pull-request=7")
    action, result = f"/v1/acme/app/bazel/ac/{'a' * 64}", action_result(b"one", b"two")
    first.put(action, writer, result)
    first.put(blob(b"one"), writer, b"one")
    first.put(blob(b"two"), seven, b"two")
    wait_for(lambda: second.get(action, seven) == result)
    assert second.get(action, writer) is None


def test_a_cut_or_wrong_upload_never_reaches_the_bucket(replicas, objects):
    first = replicas[0]
    token = first.token("--pull-request=1")
    with first.half_an_upload(entry(1), token):
        pass
    wait_for(lambda: not first.drafts())
    assert [first.put(blob(b"right"), token, wrong) for wrong in (b"wrong", bytes(600_000))] == [400, 400]
    assert paths(objects, "untrusted/acme/app/pr-1") == []


@pytest.mark.parametrize("size", [100, 600_000])
def test_a_damaged_object_is_a_miss(replicas, objects, size):
    first, second = replicas
    token = first.token(f"--pull-request={size}")
    first.put(entry(2), token, os.urandom(size))
    [path] = wait_for(lambda: paths(objects, f"untrusted/acme/app/pr-{size}"))
    whole = bytes(objects.get(path).bytes())
    for damaged in (whole[:-1], whole[:3], whole[::-1]):
        objects.put(path, damaged)
        assert second.get(entry(2), token) is None
    objects.put(path, whole)
    assert second.get(entry(2), token) == whole[:size]


def test_a_purge_reaches_the_bucket_and_every_local_tier(replicas, objects):
    first, second = replicas
    writer, seven = (first.token(flag, repository="acme/purged") for flag in ("--write", "--pull-request=7"))
    trusted, own = entry(1, "acme/purged"), entry(2, "acme/purged")
    first.put(trusted, writer, b"trusted")
    first.put(own, seven, b"own")
    wait_for(lambda: second.get(trusted, seven) and second.get(own, seven))

    assert "Removed 1 entry" in first.command("purge", "--repository=acme/purged", "--scope=pr-7")
    assert first.get(own, seven) is None
    wait_for(lambda: second.get(own, seven) is None)
    assert second.get(trusted, seven) == b"trusted"

    first.stop()
    assert "Removed 1 entry" in first.command("purge", "--repository=acme/purged")
    first.start()
    wait_for(lambda: all(row["repository"] != "acme/purged" for row in second.stats()["scopes"]))
    assert [server.ready().get(trusted, writer) for server in replicas] == [None, None]
    assert paths(objects, "trusted/acme/purged") + paths(objects, "untrusted/acme/purged") == []
    first.put(trusted, writer, b"rebuilt")
    wait_for(lambda: second.get(trusted, writer) == b"rebuilt")


def test_wrong_credentials_stop_the_start_with_advice(s3, tmp_path):
    server = Server(tmp_path / "cache", "--bucket=s3://cache/ci", env=s3.env | {"AWS_SECRET_ACCESS_KEY": "wrong"})
    try:
        assert server.start().process.wait(60) == 1
    finally:
        server.kill()
    assert server.log.read_text().startswith("error: Cannot use the bucket s3://cache/ci")
    assert "Traceback" not in server.log.read_text()


def test_a_bucket_that_hangs_costs_only_misses(s3, replicas):
    first = replicas[0]
    writer = first.token("--write")
    first.put(entry(3), writer, b"local")
    s3.process.send_signal(signal.SIGSTOP)
    try:
        assert first.get(entry(4), writer) is None
        assert first.get(entry(3), writer) == b"local"
        assert first.stats()["server"]["faults"]
        assert first.get(entry(6), writer) is None  # by its end, the replica's own poll has failed too
        assert first.put(entry(6), writer, b"during the blip") == 503
        assert first.stats()["server"]["unsent_writes"] == 1
    finally:
        s3.process.send_signal(signal.SIGCONT)
    wait_for(lambda: replicas[1].get(entry(6), writer) == b"during the blip")


def test_an_agent_waits_for_a_result_that_the_bucket_is_slow_to_confirm(s3, replicas, operator, new_pod):
    """The bucket is silent for longer than the agent's deadline, as it is in effect for a result of many files."""
    first, second = replicas
    token, contents = first.token("--write"), [b"file %d" % number for number in range(3)]
    tree, action = loads.tree_of(contents), f"ac/{'c' * 64}"
    for path, content in (loads.blobs(tree, *contents) | {f"/bazel/{action}": loads.result_of_tree(tree)}).items():
        wait_for(lambda path=path, content=content: first.put(f"/v1/acme/app{path}", token, content) == 201)
    operator.grant(MAIN, grant={"url": f"http://127.0.0.1:{second.port}", "token": token})
    pod = new_pod().begin_job()
    wait_for(lambda: second.put(entry(5), token, b"the bucket answers again") == 201)
    s3.process.send_signal(signal.SIGSTOP)
    resume = threading.Timer(3.3, s3.process.send_signal, [signal.SIGCONT])
    resume.start()
    try:
        assert pod.request("GET", f"/bazel/image/{action}") == (200, loads.result_of_tree(tree))
    finally:
        resume.join()
    assert "trouble" not in pod.hook("COMPLETED")


def test_a_batch_and_the_newest_read_list_come_from_the_bucket(replicas):
    first, second = replicas
    writer, reads = first.token("--write"), f"/v1/acme/app/{read_lists.key('ab', 'trusted')}"
    for content in (b"older", b"newer"):
        first.put(reads, writer, content)
        assert second.get(reads, writer) == content
    first.put(blob(b"batched"), writer, b"batched")
    first.put(f"/v1/acme/app/{(action := 'bazel/ac/' + 'b' * 64)}", writer, result := action_result(b"batched"))
    _, batch = second.ask("POST", "/v1/acme/app/batch", writer, f"sccache/{'b' * 64}\n{action}")
    assert batches.unpack(batch) == [None, (action, "trusted", result, (b"batched",))]
