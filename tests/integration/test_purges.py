"""A purge, and a name that passes to another repository, as volumes and `cache connect` meet them."""

import contextlib
import http.client
import os
import time

import pytest

from tests.integration import agent_harness
from tests.integration.agent_harness import MAIN, PULL_REQUEST, entry_path, wait_for
from tests.integration.tier_harness import KEY, Proxy
from tests.support import loads
from tests.support.shared_cache import S3, Server
from warmforge.cache.downloads import manifest
from warmforge.protocol import grants
from warmforge.protocol import pod as layout
from warmforge.protocol.scopes import CacheAccess

operator, new_pod = agent_harness.operator, agent_harness.new_pod
DOWNLOADS = {layout.ENV_CACHE_DIRECTORIES: '["~/downloads"]'}


class Cache:
    """One repository in a shared cache. Purges go to the last server, and everything else to the first."""

    def __init__(self, servers, repository):
        self.servers, self.repository = servers, repository
        self.url = f"http://127.0.0.1:{servers[0].port}"

    def access(self, like=MAIN, **changes):
        return {**like, "repository": self.repository, **changes}

    def token(self, access):
        return grants.issue(KEY, CacheAccess(**access), time.time() + 3600)

    def get(self, number, access=None):
        return self.servers[0].get(f"/v1/{self.repository}{entry_path(number)}", self.token(access or self.access()))

    def put(self, number, content, access=None):
        path = f"/v1/{self.repository}{entry_path(number)}"
        assert self.servers[0].put(path, self.token(access or self.access()), content) == 201

    def purge(self, *flags):
        def announced():
            return self.servers[0].get(f"/v1/{self.repository}/purges", self.token(self.access(PULL_REQUEST)))

        before = announced()
        self.servers[-1].command("purge", f"--repository={self.repository}", *flags)
        wait_for(lambda: announced() != before)


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("servers")
    (folder / "key").write_bytes(KEY)
    key = f"--key-file={folder}/key"
    with contextlib.ExitStack() as running:
        s3 = running.enter_context(contextlib.closing(S3(folder))).ready()
        started = [Server(folder / name, key, "--bucket=s3://cache/ci", env=s3.env).start() for name in "ab"]
        started.append(Server(folder / "volume", key).start())
        for server in started:
            running.callback(server.kill)
        *replicas, alone = (server.ready() for server in started)
        yield {"bucket": replicas, "volume": [alone]}


@pytest.fixture
def cache(request, servers):
    return Cache(servers[getattr(request, "param", "volume")], f"acme/{os.urandom(4).hex()}")


@pytest.fixture
def job(new_pod, operator, cache):
    def begin(access, is_linked=True, **environment):
        operator.grant(access, grant={"url": cache.url, "token": cache.token(access)} if is_linked else None)
        return new_pod(**DOWNLOADS, **environment).begin_job()

    return begin


def finish(pod):
    closing = pod.hook("COMPLETED")
    pod.stop()
    return closing


def fill(pod):
    pod.request("PUT", entry_path(1), b"bad")
    (pod.home / "downloads/private").write_bytes(b"secret")
    finish(pod)


def has(pod):
    return pod.request("GET", entry_path(1))[0] == 200, (pod.home / "downloads/private").exists()


behind_both = pytest.mark.parametrize("cache", ["volume", "bucket"], indirect=True)


@behind_both
def test_a_purge_reaches_an_old_volume_and_a_job_that_is_running(cache, job):
    fill(job(cache.access()))
    cache.purge()
    pod = job(cache.access())
    assert has(pod) == (False, False)

    pod.request("PUT", entry_path(1), b"bad again")
    (pod.home / "downloads/private").write_bytes(b"secret")
    wait_for(lambda: cache.get(1))
    cache.purge("--scope=trusted")
    wait_for(lambda: pod.request("GET", entry_path(1))[0] == 404)
    pod.request("PUT", entry_path(2), b"good")
    assert "nothing saved, because the cache has been purged" in finish(pod)
    assert (cache.get(1), cache.get(2)) == (None, b"good")

    pod = job(cache.access(), is_linked=False)
    assert has(pod) == (False, False)
    assert pod.request("GET", entry_path(2)) == (200, b"good")


@behind_both
def test_a_new_repository_under_an_old_name_inherits_nothing(cache, job):
    old, new = cache.access(repository_id=8), cache.access(repository_id=7)
    cache.put(3, b"stored without an id")
    assert cache.get(3, old) == b"stored without an id"
    fill(job(old))
    pod = job(new, is_linked=False)
    assert has(pod) == (False, False)
    pod.stop()

    path = f"/v1/{cache.repository}{entry_path(1)}"
    for server in reversed(cache.servers):
        wait_for(lambda server=server: (status := server.ask("GET", path, cache.token(new))[0]) != 503 and status)
        assert server.get(path, cache.token(new)) is None
    assert cache.get(3) is None
    cache.put(1, b"new", new)
    assert cache.get(1) == b"new"


def test_a_client_that_has_missed_a_purge_can_neither_write_nor_read(cache):
    cache.purge()
    headers = {"Authorization": f"Bearer {cache.token(cache.access())}", "Warmforge-Purges": "0"}
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", cache.servers[0].port)) as client:
        for method, body in (("PUT", b"bad"), ("GET", None)):
            client.request(method, f"/v1/{cache.repository}{entry_path(1)}", body, headers)
            with client.getresponse() as response:
                assert (response.status, b"purge" in response.read()) == (409, True)
    assert cache.get(1) is None


@behind_both
def test_a_list_of_downloads_that_is_on_its_way_does_not_outlive_a_purge(cache):
    path, token = (
        f"/v1/{cache.repository}/{manifest.manifest_key('~/downloads', 'trusted')}",
        cache.token(cache.access()),
    )
    body = manifest.encode({"private": manifest.File(2**33, 2**33, 0, False, b"")})
    with loads.connect(cache.servers[0].port) as client:
        head = loads.head("PUT", path, token, len(body))
        client.sendall(head.removesuffix(b"\r\n") + b"Expect: 100-continue\r\n\r\n")
        assert client.recv(100).startswith(b"HTTP/1.1 100")
        cache.purge()
        client.sendall(body)
        assert client.recv(100).startswith(b"HTTP/1.1 503")
    assert cache.servers[0].get(path, token) is None


def test_a_purge_reaches_cache_connect(cache, tmp_path):
    arguments = (tmp_path, f"{cache.url}/v1/{cache.repository}", "--token", cache.token(cache.access(PULL_REQUEST)))
    cache.put(1, b"bad")
    cache.put(2, b"bad", cache.access(PULL_REQUEST))
    with contextlib.closing(Proxy(*arguments)) as proxy:
        assert [proxy.request("GET", entry_path(number))[0] for number in (1, 2)] == [200, 200]
        cache.purge("--scope=pr-7")
        wait_for(lambda: proxy.request("GET", entry_path(2))[0] == 404)
        assert proxy.request("GET", entry_path(1))[0] == 200
    cache.purge()
    with contextlib.closing(Proxy(*arguments)) as proxy:
        assert proxy.request("GET", entry_path(1))[0] == 404


@behind_both
def test_a_pull_request_leaves_each_hit_on_the_volume_in_the_scope_that_it_came_from(cache, job):
    pool = cache.access(read=["pool-docker", "trusted"], write="pool-docker")
    first = cache.access(read=["pr-7", "pool-docker", "trusted"], write="pr-7")
    large = os.urandom(600_000)
    fill(job(cache.access(), **{layout.ENV_CACHE_BYTES: ""}))
    for number, content, access in ((2, large, None), (3, b"pool", pool), (4, b"main", None), (4, b"poison", first)):
        cache.put(number, content, access)
    pod = job(first)
    assert [pod.request("GET", entry_path(n))[1] for n in (1, 2, 3, 4)] == [b"bad", large, b"pool", b"poison"]
    finish(pod)

    pod = job(cache.access(), is_linked=False)
    assert [pod.request("GET", entry_path(n))[1] for n in (1, 2, 3, 4)] == [b"bad", large, b"", b""]
    pod.stop()
    volume = Server(pod.folder.parent / "volume").stats()["scopes"]
    # The pull request's second entry is its list of used downloads, which themselves are not copied.
    assert {row["scope"]: row["entries"] for row in volume} == {"trusted": 2, "pool-docker": 1, "pr-7": 2}
