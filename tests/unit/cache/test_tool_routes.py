import contextlib
import hashlib
import random
from types import SimpleNamespace

import pytest

from warmforge.cache.backend import SMALL_BYTES, chunks_of
from warmforge.cache.client.scratch import ScratchFiles
from warmforge.cache.client.tiered import TieredCache
from warmforge.cache.counts import HitCounts
from warmforge.cache.store.disk import DiskStore
from warmforge.cache.store.limits import StoreLimits
from warmforge.cache.store.local import LocalBackend
from warmforge.cache.tools import bundles
from warmforge.cache.tools.registry import result_kind
from warmforge.cache.tools.routes import ToolRoutes
from warmforge.protocol.scopes import CacheAccess

MAIN = CacheAccess(repository="acme/app", read=("trusted",), write="trusted", toolchain="aa")
PULL_REQUEST = MAIN.model_copy(update={"read": ("pr-1", "trusted"), "write": "pr-1"})
ACTION = f"bazel/ac/{'1' * 64}"
ACTION_RESULT = result_kind(ACTION)
BUNDLED = {"accept": bundles.MEDIA_TYPE}
OBJECT = f"sccache/2/2/2/{'2' * 64}"


class Exchange:
    """Granian's side of one request."""

    def __init__(self, body):
        self.chunks = [body[start : start + 3] for start in range(0, len(body), 3)]

    async def __aiter__(self):
        while self.chunks:
            yield self.chunks.pop(0)

    def respond(self, status, _headers, content=b""):
        self.status, self.content = status, content

    response_empty = response_bytes = response_str = respond


async def ask(routes, method, path, body=b"", access=MAIN, headers=None):
    exchange = Exchange(body)
    headers = {"content-length": str(len(body))} if headers is None else headers
    await routes.handle(SimpleNamespace(method=method, headers=headers), exchange, path, access)
    return exchange


async def status(*arguments, **options):
    return (await ask(*arguments, **options)).status


@pytest.fixture
def counts():
    return HitCounts()


@pytest.fixture
def routes(tmp_path, counts):
    with contextlib.closing(DiskStore(tmp_path, StoreLimits(8 << 20))) as store:
        yield ToolRoutes(LocalBackend(store), counts, max_entry_bytes=1000, bundles=True)


def blob_path(content):
    return f"bazel/cas/{hashlib.sha256(content).hexdigest()}"


def field(number, content):
    length = len(content)
    return bytes([number << 3 | 2, *([length] if length < 128 else [length & 127 | 128, length >> 7])]) + content


def digest(content):
    return field(1, hashlib.sha256(content).hexdigest().encode()) + b"\x10\x01"


TREE = field(1, field(1, field(2, digest(b"top")))) + field(2, field(1, field(2, digest(b"nested"))))
BLOBS = [b"file", b"stdout", b"stderr", TREE, b"top", b"nested"]
RESULT = b"".join(
    [
        field(2, field(1, b"out.o") + field(2, digest(b"file"))),
        field(2, field(2, digest(b""))),
        field(3, field(3, digest(TREE))),
        field(6, digest(b"stdout")),
        field(8, digest(b"stderr")),
    ]
)


@pytest.mark.parametrize("elsewhere", BLOBS, ids=range(len(BLOBS)))
async def test_an_action_result_needs_every_blob_in_the_readers_scopes(routes, counts, elsewhere):
    await ask(routes, "PUT", ACTION, RESULT)
    for blob in BLOBS:
        await ask(routes, "PUT", blob_path(blob), blob, PULL_REQUEST if blob == elsewhere else MAIN)
    assert (await status(routes, "GET", ACTION), await status(routes, "HEAD", ACTION)) == (404, 404)
    assert (await ask(routes, "GET", ACTION, access=PULL_REQUEST)).content == RESULT
    assert await status(routes, "GET", ACTION, headers=BUNDLED) == 404
    result, blobs = bundles.unpack((await ask(routes, "GET", ACTION, access=PULL_REQUEST, headers=BUNDLED)).content)
    assert (result, set(blobs)) == (RESULT, set(BLOBS) - {TREE})
    assert (counts.hits, counts.misses) == ({"bazel": 2}, {"bazel": 2})


@pytest.mark.parametrize("size", [bundles.MAX_BYTES, SMALL_BYTES + 1])
async def test_a_bundle_ends_before_a_large_blob_and_still_needs_the_rest(routes, counts, size):
    roomy, blobs = ToolRoutes(routes.backend, counts, bundles=True), [b"first", bytes(size), b"last"]
    await ask(roomy, "PUT", ACTION, b"".join(field(2, field(2, digest(blob))) for blob in blobs))
    for blob in blobs:
        assert await status(roomy, "GET", ACTION, headers=BUNDLED) == 404
        await routes.backend.put(MAIN, blob_path(blob), len(blob), chunks_of(blob))
    _, bundled = bundles.unpack((await ask(roomy, "GET", ACTION, headers=BUNDLED)).content)
    assert bundled == [b"first"]


async def test_a_malformed_action_result_is_a_plain_miss(routes):
    chance = random.Random(1)
    for _ in range(200):
        mangled = bytearray(RESULT[: chance.randrange(80, len(RESULT))])
        mangled[chance.randrange(len(mangled))] = chance.randrange(256)
        await ask(routes, "PUT", ACTION, bytes(mangled) + b"\xff")
        assert await status(routes, "GET", ACTION) == 404
    assert routes.faults.count == 0


async def test_the_toolchain_separates_action_results_but_not_blobs(routes):
    other = MAIN.model_copy(update={"toolchain": "bb"})
    await ask(routes, "PUT", blob_path(b"log"), b"log")
    await ask(routes, "PUT", ACTION, field(6, digest(b"log")))
    assert [await status(routes, "GET", ACTION, access=access) for access in (MAIN, other)] == [200, 404]
    assert await status(routes, "GET", blob_path(b"log"), access=other) == 200


@pytest.mark.parametrize(
    ("path", "headers", "expected"),
    [
        (blob_path(b"something else"), None, 400),
        (OBJECT, {"content-length": "8"}, 400),
        (OBJECT, {"transfer-encoding": "chunked"}, 411),
        (OBJECT, {"content-length": "1001"}, 413),
    ],
)
async def test_a_bad_upload_is_refused_and_not_stored(routes, path, headers, expected):
    exchange = await ask(routes, "PUT", path, b"content", headers=headers)
    assert (exchange.status, bool(exchange.chunks)) == (expected, expected > 400)
    assert await status(routes, "GET", path) == 404


@pytest.mark.parametrize(
    "path",
    ["", "format", "bazel/cas/abc", f"{ACTION}/aa", f"{OBJECT}\n", f"sccache/../{'2' * 64}", "ccache/" + "a/" * 9999],
    ids=range(7),
)
async def test_odd_paths_are_refused(routes, path):
    assert [await status(routes, method, path, b"x") for method in ("PUT", "GET")] == [404, 404]


CCACHE_KEY = "ab/" + "c" * 38
MANIFEST, COMPILED = b"\xcc\xac\1\1 headers", b"\xcc\xac\1\0 object"


@pytest.mark.parametrize("manifest", [MANIFEST, b"cCmF of ccache 4.4"])
async def test_a_projects_own_ccache_gets_no_manifest(routes, manifest):
    path = f"ccache/{CCACHE_KEY}"
    assert (await status(routes, "PUT", path, manifest), await status(routes, "HEAD", path)) == (201, 404)
    await routes.backend.put(MAIN, path, len(manifest), chunks_of(manifest))  # as an earlier release did
    assert await status(routes, "GET", path) == 404


@pytest.mark.parametrize(
    ("folder", "content", "counted"),
    [
        ("", COMPILED, 1),
        ("checked/", COMPILED, 1),
        ("checked/", MANIFEST, 0),
        ("inputs/1/", MANIFEST, 0),
        ("inputs/1/", COMPILED, 0),
        ("inputs/1/", b"x", 0),
    ],
)
async def test_other_ccache_entries_are_served_and_only_results_count(routes, counts, folder, content, counted):
    path = f"ccache/{folder}{CCACHE_KEY}"
    assert await status(routes, "GET", path) == 404
    await ask(routes, "PUT", path, content)
    assert (await ask(routes, "GET", path)).content == content
    assert (counts.hits["ccache"], counts.misses["ccache"]) == (counted, counted)


class BrokenBackend:
    async def fail(self, *_):
        raise OSError(5, "Input/output error")

    get = get_result = has = put = fail


@pytest.mark.parametrize(("backend", "access"), [(None, MAIN), (BrokenBackend(), None), (BrokenBackend(), MAIN)])
async def test_without_a_working_cache_probes_pass_and_writes_are_dropped(tmp_path, counts, backend, access):
    without_tiers = TieredCache(ScratchFiles(tmp_path / "scratch"))
    routes = ToolRoutes(backend or without_tiers, counts)
    assert await status(routes, "PROPFIND", "sccache/", access=access) == 207
    for path in ("sccache/.sccache_check", OBJECT, ACTION, blob_path(b"content")):
        written = await ask(routes, "PUT", path, b"content", access)
        assert (written.status, written.chunks) == (201, [])
        assert [await status(routes, method, path, access=access) for method in ("GET", "HEAD")] == [404, 404]
    assert (counts.hits, counts.misses) == ({}, {"sccache": 1, "bazel": 1})
    assert bool(routes.faults.count) == bool(backend and access)


@pytest.mark.parametrize(("client", "expected"), [("", 503), ("bazel/7.7.1", 202)])
async def test_the_shared_cache_never_says_that_a_dropped_write_is_stored(counts, client, expected):
    routes, headers = (
        ToolRoutes(BrokenBackend(), counts, reports_drops=True),
        {"content-length": "7", "user-agent": client},
    )
    written = await ask(routes, "PUT", blob_path(b"content"), b"content", headers=headers)
    assert (written.status, written.chunks, routes.faults.count) == (expected, [], 1)
