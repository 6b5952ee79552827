"""Whatever a server sends, the agent's HTTP client gives the whole body or an OSError, which is a miss."""

import asyncio
import contextlib

from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.damage import chunked, cuts, damaged, in_parts, seeded
from warmforge.cache.client.connections import ConnectionPool

OK = b"HTTP/1.1 200 OK\r\n"
CHUNKS = OK + b"Transfer-Encoding: chunked\r\n\r\n"


@st.composite
def answers(draw):
    """A body, and a right way to send it."""
    body = draw(st.binary(max_size=40))
    early = draw(st.sampled_from([b"", b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n"]))
    if draw(st.booleans()):
        return body, early + OK + b"content-LENGTH:  %d \r\n\r\n%s" % (len(body), body)
    extras = draw(st.sampled_from([(b"", b""), (b";a=b", b"Trailer: 1\r\n")]))
    return body, early + CHUNKS + chunked(in_parts(body, draw(cuts)), *extras)


async def fetch(*sent, cuts=()):
    """The outcome of one GET for each of `sent`. The server takes one connection, and closes it after the last."""
    served = asyncio.Event()

    async def serve(reader, writer):
        server.close()
        with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
            for answer in sent:
                await reader.readuntil(b"\r\n\r\n")
                for part in in_parts(answer, cuts):
                    writer.write(part)
                    await asyncio.sleep(0)  # so that the parts arrive one by one
        served.set()

    async def get():
        try:
            with contextlib.closing(await client.request("GET", "entry", {})) as response:
                return response.status, b"".join([chunk async for chunk in response.chunks()])
        except OSError:
            return None

    server = await asyncio.start_server(serve, "127.0.0.1", 0)
    with contextlib.closing(ConnectionPool(f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}")) as client:
        outcomes = [await get() for _ in sent]
    await served.wait()
    return outcomes


@seeded
@given(st.lists(answers(), min_size=1, max_size=3), cuts)
def test_answers_on_one_connection_arrive_whole_however_they_are_split(pairs, cuts):
    assert asyncio.run(fetch(*(sent for _, sent in pairs), cuts=cuts)) == [(200, body) for body, _ in pairs]


@seeded
@given(answers(), st.integers(0, 1000))
def test_an_answer_that_is_cut_short_is_a_miss(pair, cut):
    assert asyncio.run(fetch(pair[1][: cut % len(pair[1])])) == [None]


@seeded
@given(damaged(answers().map(lambda pair: pair[1])))
@example(OK + b"Content-Length: %s\r\n\r\n" % (b"9" * 5000))
@example(b"HTTP/1.1 2\r\nContent-Length: 0\r\n\r\n")
def test_a_damaged_answer_raises_nothing_else(sent):
    (outcome,) = asyncio.run(fetch(sent))
    assert outcome is None or 200 <= outcome[0] <= 999


@seeded
@given(
    st.sampled_from([b"+%x", b"0x%x", b"0_%x", b" %x", b"-%x"]).map(
        lambda size: CHUNKS + size % 2 + b"\r\nab\r\n0\r\n\r\n"
    )
    | st.binary(min_size=2, max_size=2)
    .filter(lambda end: end != b"\r\n")
    .map(lambda end: CHUNKS + b"1\r\na%s0\r\n\r\n" % end)
    | st.sampled_from([b"Content-Length: 3", b"Transfer-Encoding: gzip, chunked"]).map(
        lambda other: OK + other + b"\r\nContent-Length: 2\r\n\r\nabc"
    )
)
def test_an_answer_whose_length_is_in_doubt_is_a_miss(sent):
    assert asyncio.run(fetch(sent)) == [None]
