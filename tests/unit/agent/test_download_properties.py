"""A job can write any bytes into a manifest or one of pip's records."""

import contextlib
import os
import zlib

import msgpack
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tests.support.damage import damaged, seeded
from warmforge.agent.downloads import pip_cache
from warmforge.agent.downloads.pip_cache import START_BYTES, UncacheableResponse
from warmforge.cache.downloads import manifest
from warmforge.cache.downloads.manifest import HEADER, PACKED_BYTES, PIECE_BYTES, BadManifest, File

paths = st.binary(min_size=1, max_size=12).map(os.fsdecode).filter(manifest.is_plain_path)
times = st.integers(0, 10**10 - 1)


@st.composite
def files(draw):
    size = draw(st.sampled_from([0, 1, PACKED_BYTES, PACKED_BYTES + 1, PIECE_BYTES, PIECE_BYTES + 1]))
    digests = draw(st.binary(min_size=1, max_size=1)) * 32 * -(-size // PIECE_BYTES)
    offset = draw(st.integers(0, PIECE_BYTES - size)) if size <= PACKED_BYTES else 0
    return File(draw(times), draw(times), size, draw(st.booleans()), digests, offset)


manifests = st.dictionaries(paths, files(), max_size=3)
texts = manifests.map(lambda listed: zlib.decompress(manifest.encode(listed)[len(HEADER) :]))


def packed(text):
    return HEADER + zlib.compress(text)


@seeded
@given(manifests, st.data())
def test_a_manifest_reads_back_whole_and_never_cut_or_lengthened(listed, data):
    content = manifest.encode(listed)
    assert manifest.decode(content) == listed
    for wrong in (content[: data.draw(st.integers(0, len(content) - 1))], content + data.draw(st.binary(min_size=1))):
        with pytest.raises(BadManifest):
            manifest.decode(wrong)


@seeded
@given(damaged(texts).map(packed) | damaged(manifests.map(manifest.encode)))
@example(packed(b"1 1 9 - 9999999 %s a\n" % (b"0" * 64)))
@example(packed(b"1 1 70000 - 1 %s a\n" % (b"0" * 64)))
def test_a_damaged_manifest_is_refused_or_names_only_files_inside_their_folder_and_pieces(content):
    with contextlib.suppress(BadManifest):
        for path, file in manifest.decode(content).items():
            assert os.path.normpath(f"/folder/{path}") == f"/folder/{path}"
            assert file.offset + file.size <= max(len(list(file.pieces())), 1) * PIECE_BYTES
            assert file.offset == 0 or file.size <= PACKED_BYTES


SECRET = "made-up-secret"
values = st.recursive(
    st.none() | st.integers(0, 300) | st.text(max_size=4) | st.binary(max_size=4), st.lists, max_leaves=3
)
headers = st.fixed_dictionaries(
    {"Set-Cookie": st.just(SECRET)},
    optional={
        "Cache-Control": st.sampled_from(["max-age=365000000, immutable", "max-age=600", "private"]) | values,
        "ETag": st.just('"1"') | values,
        "Content-Type": values,
    },
)


def record(body, headers, vary, status=200):
    return b"cc=4," + msgpack.packb({"response": {"body": body, "headers": headers, "status": status}, "vary": vary})


def judged(content):
    first, end = pip_cache.body_span(content[:START_BYTES])
    body = content[first:end]
    return pip_cache.check_response(content[:START_BYTES], content[end:], body[:START_BYTES], end - first), body


wheels = st.tuples(st.binary(max_size=8), st.sampled_from([0, 300, 70_000])).map(
    lambda parts: b"PK\x03\x04" + parts[0] + bytes(parts[1])
)
varies = st.dictionaries(
    st.sampled_from(["Accept-Encoding", "Authorization", "Origin"]), st.sampled_from([None, SECRET])
)


@seeded
@given(wheels, headers, varies)
@example(b"PK\x03\x04", {"ETag": '"1"', "Set-Cookie": SECRET}, {"Accept-Encoding": SECRET})
def test_what_is_stored_of_an_answer_has_its_body_no_secret_and_is_judged_the_same_again(wheel, headers, vary):
    try:
        answer, body = judged(record(wheel, headers, vary))
    except UncacheableResponse:
        assert headers != {"ETag": '"1"', "Set-Cookie": SECRET} or vary.get("Authorization") or vary.get("Origin")
        return
    before, after = answer.around(answer.size)
    stored = before + body + after
    assert msgpack.unpackb(stored[5:])["response"]["body"] == wheel
    assert SECRET.encode() not in stored
    assert vary.get("Authorization") is None
    assert judged(stored) == (answer, wheel)


@seeded
@given(damaged(st.builds(record, st.just(b"PK\x03\x04"), headers | values, varies | values, st.just(200) | values)))
def test_a_damaged_record_is_unfit_or_a_whole_package(content):
    with contextlib.suppress(UncacheableResponse):
        answer, body = judged(content)
        assert (body[:4], len(body)) == (b"PK\x03\x04", answer.size)


def test_a_header_nested_deeper_than_pythons_stack_is_unfit():
    with pytest.raises(UncacheableResponse):
        judged(record(b"PK\x03\x04", {"ETag": "deep"}, {}).replace(b"\xa4deep", b"\x91" * 1015 + b"\x00"))
