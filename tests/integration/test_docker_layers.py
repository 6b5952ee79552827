"""The Docker proxy's layer cache with a real store and a real shared cache, and registries that a job could run."""

import contextlib
import hashlib
import json
import random
import socket
from typing import NamedTuple

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer
from yarl import URL

from tests.integration.agent_harness import MAIN, PULL_REQUEST
from tests.integration.tier_harness import shared  # noqa: F401
from warmforge.agent.docker.pulls import hosts
from warmforge.agent.docker.pulls.blobs import KeptBlobs
from warmforge.agent.docker.pulls.listener import PullProxy
from warmforge.agent.layers import LayerService, PullReport
from warmforge.agent.shared_cache import SharedCacheLink
from warmforge.cache.client.scratch import ScratchFiles
from warmforge.cache.client.tiered import TieredCache
from warmforge.cache.store.disk import DiskStore
from warmforge.cache.store.limits import StoreLimits
from warmforge.cache.store.local import LocalBackend
from warmforge.protocol import layers
from warmforge.protocol.messages import Grant
from warmforge.protocol.scopes import CacheAccess
from warmforge.tasks import start_task

LAYER = random.Random(1).randbytes(2 * layers.PIECE_BYTES + 1000)
DIGEST = f"sha256:{hashlib.sha256(LAYER).hexdigest()}"
FORK = PULL_REQUEST | {"fork": True}
NO_PROXIES = "0a0a"


class NamingRegistry:
    """Every manifest names the layer. It gives out `content` for that, in whole, or nothing."""

    def __init__(self, content=None):
        self.content, self.blob_requests = content, 0

    async def handle(self, request):
        if "/manifests/" in request.path:
            blob = {"digest": DIGEST, "size": len(LAYER)}
            return web.Response(
                status=401 if "denied" in request.path else 200, text=json.dumps({"config": blob, "layers": []})
            )
        self.blob_requests += 1
        return web.Response(status=200 if self.content else 404, body=self.content)


class LayerJob(NamedTuple):
    client: aiohttp.ClientSession
    folder: object
    link: SharedCacheLink
    builds: str  # the registry for BuildKit's cache

    async def pull(self, registry, repository="app", tag="latest"):
        """The layer, or None."""
        if tag:
            await (await self.client.get(f"{registry.url}/v2/{repository}/manifests/{tag}")).read()
        answer = await self.client.get(f"{registry.url}/v2/{repository}/blobs/{DIGEST}")
        return await answer.read() if answer.status == 200 else None


@pytest.fixture
async def cleanup(tmp_path):  # so that the folder outlives the store in it
    async with contextlib.AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def new_registry(cleanup, monkeypatch):
    monkeypatch.setattr(hosts, "_is_in_pod", lambda address: str(address) == "127.0.0.2")

    async def start(content=None, host="127.0.0.1"):
        registry, application = NamingRegistry(content), web.Application()
        application.router.add_get("/{path:.*}", registry.handle)
        server = await cleanup.enter_async_context(TestServer(application, host=host))
        registry.url = f"http://{host}:{server.port}"
        return registry

    return start


@pytest.fixture
def new_job(cleanup, tmp_path_factory, tmp_path):
    volume = LocalBackend(cleanup.enter_context(contextlib.closing(DiskStore(tmp_path / "v", StoreLimits(1 << 30)))))

    async def start(access=MAIN, shared_cache=None, has_agent=True):
        """With a shared cache, the job has no volume."""
        folder, allowed = tmp_path_factory.mktemp("job"), CacheAccess(**access)
        tiers = TieredCache(ScratchFiles(folder / "spool"))
        link = SharedCacheLink(tiers, 30)
        if shared_cache:
            link.use(allowed, Grant(**shared_cache.grant(access)), name_key="")
            cleanup.callback(tiers.remote.close)
        else:
            tiers.local = volume
        if has_agent:
            cleanup.callback(start_task(LayerService(tiers, lambda: allowed).serve(folder)).cancel)
        proxy = PullProxy(folder, folder, dict, keeps_builds=True)
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        cleanup.push_async_callback(proxy.session.close)
        cleanup.callback(start_task(proxy.serve(listener)).cancel)
        client = aiohttp.ClientSession(proxy=f"http://warmforge:{NO_PROXIES}@{address}")
        return LayerJob(await cleanup.enter_async_context(client), folder, link, f"http://{address}/v2/builds")

    return start


@pytest.fixture
async def emptied(new_registry, new_job):
    """A registry from which a trusted job has pulled the layer, and that now refuses it."""
    registry = await new_registry(LAYER)
    assert await (await new_job()).pull(registry) == LAYER
    registry.content = None
    return registry


async def test_a_layer_needs_a_manifest_that_the_registry_gave_this_job(emptied, new_job):
    job = await new_job(PULL_REQUEST)
    assert await job.pull(emptied, tag=None) is None
    assert await job.pull(emptied, tag="denied") is None
    assert await job.pull(emptied) == LAYER


async def test_a_manifest_from_another_registry_or_image_repository_unlocks_nothing(emptied, new_job, new_registry):
    job = await new_job(PULL_REQUEST)
    assert await job.pull(await new_registry()) is None
    assert await job.pull(emptied, "own") is None
    assert await job.pull(emptied, tag=None) is None


@pytest.mark.parametrize(
    ("tag", "headers"), [("..%2F..%2Fown%2Fmanifests%2Flatest", {}), ("latest", {"Host": "own.registry.test"})]
)
async def test_a_manifest_that_only_seems_to_be_the_images_unlocks_nothing(emptied, new_job, tag, headers):
    job = await new_job(PULL_REQUEST)
    answer = await job.client.get(URL(f"{emptied.url}/v2/app/manifests/{tag}", encoded=True), headers=headers)
    assert DIGEST in await answer.text()
    assert await job.pull(emptied, tag=None) is None


@pytest.mark.parametrize("access", [MAIN | {"repository": "acme/other"}, FORK], ids=["another repository", "a fork"])
async def test_others_get_nothing(emptied, new_job, access):
    assert await (await new_job(access)).pull(emptied) is None


async def test_what_a_pull_request_pulled_stays_in_its_scope(new_registry, new_job):
    registry = await new_registry(LAYER)
    for access, requests in ((PULL_REQUEST, 1), (PULL_REQUEST, 1), (MAIN, 2)):
        assert await (await new_job(access)).pull(registry) == LAYER
        assert registry.blob_requests == requests


@pytest.mark.parametrize(
    ("content", "host", "has_agent"),
    [(LAYER[::-1], "127.0.0.1", True), (LAYER, "127.0.0.2", True), (LAYER, "127.0.0.1", False)],
    ids=["a blob that does not match its digest", "a registry inside the pod", "an agent that is down"],
)
async def test_these_are_passed_on_and_not_kept(new_registry, new_job, content, host, has_agent):
    registry = await new_registry(content, host)
    assert await (await new_job(has_agent=has_agent)).pull(registry) == content
    registry.content = None
    assert await (await new_job()).pull(registry) is None


async def test_the_log_says_what_could_not_be_kept(new_registry, new_job):
    job = await new_job(has_agent=False)
    await job.pull(await new_registry(LAYER))
    report = PullReport.read(job.folder)
    assert report.summary() == "Docker pulled 0.0 MiB from the cache and 4.0 MiB from the network"
    assert report.sentences() == ["4.0 MiB of image layers could not be kept for later jobs."]


async def test_a_lost_piece_is_replaced_from_a_registry_that_ignores_ranges(emptied, new_job, tmp_path):
    for file in tmp_path.glob("v/objects/*/*"):
        if file.read_bytes() == LAYER[layers.PIECE_BYTES : 2 * layers.PIECE_BYTES]:
            file.unlink()
    emptied.content = LAYER
    for _ in range(2):
        assert await (await new_job()).pull(emptied) == LAYER
        assert emptied.blob_requests == 2


async def test_pieces_that_do_not_add_up_to_the_digest_are_never_served_whole(emptied, new_job):
    job, source = await new_job(), f"{emptied.url} unverified  /v2/app"
    await job.pull(emptied)
    blobs, key = KeptBlobs(job.folder / layers.SOCKET), layers.outline_key(source, DIGEST)
    outline = await blobs.get(key)
    assert await blobs.put(key, outline[:8] + outline[40:72] + outline[8:40] + outline[72:])
    with pytest.raises(aiohttp.ClientPayloadError):
        await job.pull(emptied)
    emptied.content = LAYER
    assert await job.pull(emptied) == LAYER


async def test_the_shared_cache_serves_a_pod_without_a_volume_but_no_fork_or_contributor(new_registry, new_job, shared):  # noqa: F811
    registry, first = await new_registry(LAYER), await new_job(MAIN, shared)
    await first.pull(registry)
    await first.link.flush(30)
    registry.content = None
    assert await (await new_job(PULL_REQUEST, shared)).pull(registry) == LAYER
    key = layers.piece_key(hashlib.sha256(LAYER[: layers.PIECE_BYTES]).digest())
    readers = (PULL_REQUEST, FORK, MAIN | {"write": None})
    assert [shared.request(access, "GET", f"/{key}")[0] for access in readers] == [200, 404, 403]
    assert shared.request(MAIN, "PUT", f"/{key}", b"other bytes")[0] == 400
    assert shared.request(MAIN, "POST", "/missing", key) == (200, b"")


async def test_buildkits_cache_is_served_only_whole_and_keeps_its_base_behind_the_registry(emptied, new_job):
    config = b'{"layers": ["its own"]}'
    own = {"digest": f"sha256:{hashlib.sha256(config).hexdigest()}", "size": len(config)}
    manifest = {"config": own, "layers": [{"digest": DIGEST, "size": len(LAYER)}]}

    async def call(job, method, path, **options):
        async with aiohttp.request(method, f"{job.builds}/{path}", **options) as answer:
            return answer.status, await answer.read()

    async def imported(job, tag):
        return json.loads((await call(job, "GET", f"manifests/{tag}"))[1]) == manifest

    first = await new_job()
    await first.pull(emptied)
    assert [(await call(first, "HEAD", f"blobs/{each}"))[0] for each in (DIGEST, own["digest"])] == [200, 404]
    await call(first, "PUT", "manifests/exact-loose", json=manifest)
    assert not await imported(first, "exact-loose")
    await call(first, "PUT", f"blobs/uploads/?digest={own['digest']}", data=config)

    second = await new_job(PULL_REQUEST)
    assert not await imported(second, "exact-loose")
    assert (await call(second, "GET", f"blobs/{DIGEST}"))[0] == 404
    assert (second.folder / "build-faults").read_text() == f"{DIGEST}\n"
    await second.pull(emptied)
    assert [await imported(second, tag) for tag in ("exact-loose", "other-loose", "other")] == [True, True, False]
    assert await call(second, "GET", f"blobs/{DIGEST}") == (200, LAYER)
