"""The HTTP client of `cache connect`, against a scripted server on loopback."""

import asyncio
import contextlib

import pytest

from warmforge.cache.client.aiohttp_transport import AiohttpTransport, proxy_from_environment
from warmforge.cache.client.errors import Unavailable
from warmforge.cache.client.remote import SharedCacheClient

KEY = f"sccache/{'2' * 64}"
HIT = b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\nWarmforge-Scope: trusted\r\n\r\nentry"


@contextlib.asynccontextmanager
async def serving(answer):
    """Gives the server's address, and the heads of the requests that it has got. With no answer, it stays silent."""
    heads = []

    async def serve(reader, writer):
        with contextlib.closing(writer):
            heads.append((await reader.readuntil(b"\r\n\r\n")).decode().lower())
            if answer is None:
                await reader.read()
            else:
                writer.write(answer)

    with contextlib.closing(await asyncio.start_server(serve, "127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", heads


async def fetch(address, token="secret", seconds=30):
    async def receive(_size, chunks, origin):
        return b"".join([chunk async for chunk in chunks]), origin.scope

    url = f"{address}/v1/acme/app"
    transport = AiohttpTransport(url, None, proxy_from_environment(url))
    try:
        return await SharedCacheClient(url, token, answer_seconds=seconds, transport=transport).get(KEY, receive)
    finally:
        transport.close()
        await asyncio.sleep(0)  # lets the session close


@pytest.mark.parametrize(
    "answer",
    [HIT, b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\nwarmforge-scope: trusted\r\n\r\n5\r\nentry\r\n0\r\n\r\n"],
    ids=["length", "chunked"],
)
async def test_a_hit_arrives_with_its_scope(answer):
    async with serving(answer) as (address, heads):
        assert await fetch(address) == (b"entry", "trusted")
    assert heads[0].startswith(f"get /v1/acme/app/{KEY} ")
    assert "authorization: bearer secret" in heads[0]
    assert "accept-encoding" not in heads[0]


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        (b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\ncut", "cut short"),
        (b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n3\r\ncut\r\n", "cut short"),
        (b"HTTP/1.1 200 OK\r\n\r\nno length", "has no length"),
        (b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 2\r\n\r\nno", "status 502"),
        (b"SSH-2.0\r\n\r\n", "not HTTP"),
        (b"", "the connection was closed"),
    ],
)
async def test_a_bad_answer_is_a_failure_with_a_cause(answer, cause):
    async with serving(answer) as (address, _):
        with pytest.raises(Unavailable, match=cause):
            await fetch(address)


async def test_a_long_header_does_not_hide_a_hit():
    answer = HIT.replace(b"OK\r\n", b"OK\r\nContent-Security-Policy: " + b"a" * 12_000 + b"\r\n")
    async with serving(answer) as (address, _):
        assert await fetch(address) == (b"entry", "trusted")


async def test_a_silent_server_meets_the_deadline():
    async with serving(None) as (address, _):
        with pytest.raises(Unavailable, match="did not answer in time"):
            await fetch(address, seconds=0.05)


async def test_a_redirect_is_explained_and_not_followed():
    async with serving(HIT) as (elsewhere, heads_elsewhere):
        redirect = f"HTTP/1.1 307 Moved\r\nLocation: {elsewhere}/v1/acme/app/{KEY}\r\nContent-Length: 0\r\n\r\n"
        async with serving(redirect.encode()) as (address, _):
            with pytest.raises(Unavailable, match="connect to the final URL"):
                await fetch(address)
    assert heads_elsewhere == []


async def test_plain_http_uses_neither_a_proxy_nor_a_netrc_password(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password hunter2\n")
    async with serving(HIT) as (proxy, heads_at_proxy), serving(HIT) as (address, heads):
        variables = {"NETRC": f"{tmp_path}/netrc", "http_proxy": proxy, "https_proxy": proxy, "no_proxy": ""}
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        assert await fetch(address, token="") == (b"entry", "trusted")
    assert (heads_at_proxy, "authorization" in heads[0]) == ([], False)
