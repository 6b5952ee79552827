"""Whatever a client sends, the daemon gets the same bytes, apart from edits to well-formed requests."""

import asyncio
import contextlib
import socket
import tempfile
from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from tests.support.damage import chunked, cuts, damaged, in_parts, seeded
from tests.unit.agent.test_docker_relay import ATTACH, EDITED, Capitals
from warmforge.agent.docker.relay import relay
from warmforge.tasks import serve_unix

TO_EDIT = EDITED.replace(b"ABC", b"abc")
CHUNKS = b"Transfer-Encoding: chunked\r\n\r\n"


class Nothing(Capitals):
    def edit(self, target, body):
        return body


@st.composite
def requests(draw):
    """What is sent, and what must arrive. A body may itself look like a request."""
    head = b"POST %s HTTP/1.1\r\nHost: a\r\n" % draw(st.sampled_from([b"/edit", b"/build"]))
    body = draw(st.binary(max_size=20) | st.just(TO_EDIT))
    if draw(st.booleans()):
        sent = head + b"content-length: %d\r\n\r\n%s" % (len(body), body)
    else:
        extras = draw(st.sampled_from([(b"", b""), (b";a=b", b"Trailer: 1\r\n")]))
        sent = head + CHUNKS + chunked(in_parts(body, draw(cuts)), *extras)
    if b"/edit" in head and body.upper() != body:
        return sent, head + b"Content-Length: %d\r\n\r\n%s" % (len(body), body.upper())
    return sent, sent


async def arriving(sent, edits, cuts=()):
    received = asyncio.get_running_loop().create_future()

    async def daemon(reader, writer):
        received.set_result(await reader.read())
        writer.close()

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as servers:
        for name, handler in (("daemon", daemon), ("proxy", partial(relay, f"{folder}/daemon", edits))):
            listener = socket.socket(socket.AF_UNIX)
            listener.bind(f"{folder}/{name}")
            servers.callback((await serve_unix(handler, listener)).close)
        reader, writer = await asyncio.open_unix_connection(f"{folder}/proxy")
        with contextlib.closing(writer):
            for part in in_parts(sent, cuts):
                writer.write(part)
                await asyncio.sleep(0)  # so that the parts arrive one by one
            writer.write_eof()
            await reader.read()
    return await received


@seeded
@given(st.lists(requests(), max_size=3), st.sampled_from([b"", ATTACH + TO_EDIT]), cuts)
def test_only_the_bodies_to_edit_change_however_the_bytes_are_split(pairs, terminal, cuts):
    sent, expected = (b"".join(pair[side] for pair in pairs) + terminal for side in (0, 1))
    assert asyncio.run(arriving(sent, Capitals(), cuts)) == expected


@seeded
@given(damaged(st.lists(requests(), min_size=1, max_size=2).map(lambda pairs: b"".join(s for s, _ in pairs))), cuts)
def test_no_byte_of_a_damaged_stream_is_lost(sent, cuts):
    assert asyncio.run(arriving(sent, Nothing(), cuts)) == sent


@seeded
@given(
    st.sampled_from([b"+3", b"0_3", b"3\r\nContent-Length: 0", b"4\r\nContent-Length: 3"]).map(
        lambda length: b"Content-Length: %s\r\n\r\nabc" % length
    )
    | st.sampled_from([b"+3", b"0x3", b"0_3", b" 3"]).map(lambda size: CHUNKS + size + b"\r\nabc\r\n0\r\n\r\n")
    | st.from_regex(rb"[a-z]{1,3}", fullmatch=True).map(lambda more: CHUNKS + b"3\r\nabc%s\r\n0\r\n\r\n" % more)
    | st.just(b"Transfer-Encoding: gzip\r\nContent-Length: 3\r\n\r\nabc")
)
def test_a_request_whose_length_is_in_doubt_is_left_for_the_daemon_to_judge(rest):
    sent = b"POST /edit HTTP/1.1\r\n" + rest + TO_EDIT
    assert asyncio.run(arriving(sent, Capitals())) == sent
