"""Seeded property tests of the parsers of Bazel's results and commands, and of bundles."""

import asyncio
import contextlib
import hashlib
import re

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from tests.support.loads import blobs, digest, field, result_of_tree, tree_of, varint
from tests.unit.cache.test_tool_routes import ACTION_RESULT
from warmforge.cache.tools import bundles
from warmforge.cache.tools.bazel import commands
from warmforge.cache.tools.bazel import results as bazel
from warmforge.cache.tools.bazel.commands import Reuse
from warmforge.cache.tools.bazel.protobuf import MalformedMessage

pytestmark = pytest.mark.timeout(60)


def holds_for(*strategies):
    return lambda test: seed(11)(settings(database=None, deadline=None)(given(*strategies)(test)))


CONTENTS = st.lists(st.binary(max_size=6), max_size=5)
# A field of each wire type, with a number that none of these messages uses.
UNKNOWN = st.lists(
    st.one_of(
        st.integers(0, 2**64 - 1).map(lambda value: varint(40 << 3) + varint(value)),
        st.just(varint(41 << 3 | 1) + bytes(8)),
        st.just(varint(42 << 3 | 5) + bytes(4)),
        st.binary(max_size=200).map(lambda value: field(43, value)),
    ),
    max_size=3,
).map(b"".join)


def key(content):
    return bazel.BLOB_PREFIX + hashlib.sha256(content).hexdigest()


@st.composite
def results(draw):
    """A result, and every blob that it needs."""

    def named(content):
        needed[key(content)] = content
        return draw(UNKNOWN) + digest(content) + b"\x10\x01"

    def folder():
        return b"".join(field(1, field(2, named(content)) + draw(UNKNOWN)) for content in draw(CONTENTS))

    needed = {}
    parts = [field(2, field(1, b"path") + field(2, named(content))) for content in draw(CONTENTS)]
    parts += [field(number, named(draw(st.binary(max_size=6)))) for number in draw(st.sets(st.sampled_from([6, 8])))]
    for _ in range(draw(st.integers(0, 2))):
        parts += [field(3, field(3, named(field(1, folder()) + field(2, folder()))))] * draw(st.integers(1, 3))
    needed.pop(key(b""), None)
    return b"".join(draw(st.permutations([*parts, draw(UNKNOWN)]))), needed


@st.composite
def damaged(draw, messages):
    message = draw(messages)
    start = draw(st.integers(0, len(message)))
    return message[:start] + draw(st.binary(max_size=12)) + message[start + draw(st.integers(0, 100)) :]


class Blobs:
    def __init__(self, stored):
        self.stored, self.asked = stored, []

    async def get(self, _, name):
        self.asked.append(name)
        return self.stored.get(name)

    async def has(self, access, name):
        return await self.get(access, name) is not None

    def make_whole(self, result, at_once=1):
        walk = bazel.visit_blobs(result, lambda name: self.has(None, name), lambda name: self.get(None, name), at_once)
        return asyncio.run(walk)


@holds_for(results(), st.integers(1, 4), st.randoms())
def test_a_result_is_whole_with_all_of_its_blobs_and_with_no_fewer(example, at_once, chance):
    result, needed = example
    store = Blobs(needed)
    assert store.make_whole(result, at_once)
    assert sorted(store.asked) == sorted(needed)
    if needed:
        lost = chance.choice(sorted(needed))
        assert not Blobs({name: blob for name, blob in needed.items() if name != lost}).make_whole(result, at_once)


@holds_for(st.binary() | damaged(results().map(lambda example: example[0])))
def test_any_bytes_are_judged_and_lead_only_to_the_keys_of_blobs(message):
    store = Blobs({key(message): message})
    for result in (message, result_of_tree(message)):
        assert store.make_whole(result) in (True, False)
    assert all(re.fullmatch(r"bazel/cas/[0-9a-f]{64}", name) for name in store.asked)


def test_a_result_that_names_too_much_is_a_miss(monkeypatch):
    trees = [tree_of([b"x"]) + field(9, bytes([number])) for number in range(3)]
    store = Blobs({path[1:]: blob for path, blob in blobs(b"x", *trees).items()})
    result = b"".join(map(result_of_tree, trees))
    assert store.make_whole(result)
    for limit, value in (("_MAX_TREES", 2), ("_MAX_WALKED_BYTES", len(result) + 100)):
        with monkeypatch.context() as patch:
            patch.setattr(bazel, limit, value)
            assert not store.make_whole(result)


@holds_for(results())
def test_a_bundle_gives_back_its_result_and_files(example):
    result, needed = example
    unpacked, files = bundles.unpack(asyncio.run(bundles.pack(Blobs(needed), None, ACTION_RESULT, result)))
    files = {key(blob): blob for blob in files}
    assert unpacked == result
    assert files == {name: blob for name, blob in needed.items() if name in files}
    assert set(needed) - set(files) == set(map(bazel.BLOB_PREFIX.__add__, commands.tree_hashes(result)))


@holds_for(st.binary() | damaged(CONTENTS.map(lambda parts: b"".join(len(p).to_bytes(4) + p for p in parts))))
def test_any_bytes_are_a_bundle_or_an_error(packed):
    try:
        result, files = bundles.unpack(packed)
    except ValueError:
        return
    assert packed.startswith(len(result).to_bytes(4) + result)
    assert all(blob in packed for blob in files)


WORDS = st.lists(st.sampled_from([b"gcc", b"-c", b"a.c", b"-O2", b"/usr/bin/cc", b"ln", b"native.c"]), min_size=1)


def command(arguments, rest=b""):
    return b"".join(field(1, argument) for argument in arguments) + rest


@holds_for(WORDS, UNKNOWN, st.randoms())
def test_one_argument_anywhere_narrows_a_commands_reach(arguments, unknown, chance):
    assert commands.allowed_reuse(command(arguments, unknown), False) is Reuse.ANY_MACHINE
    for added, allowed_reuse in ((b"-march=native", Reuse.THIS_MACHINE), (b"ln -f -sn /opt/a b", Reuse.NOWHERE)):
        arguments.insert(chance.randrange(len(arguments) + 1), added)
        assert commands.allowed_reuse(unknown + command(arguments), False) is allowed_reuse


@holds_for(st.binary() | damaged(WORDS.map(command)), st.booleans())
def test_any_bytes_are_a_command_or_malformed(message, may_hide_native):
    with contextlib.suppress(MalformedMessage):
        assert commands.allowed_reuse(message, may_hide_native) in Reuse
    with contextlib.suppress(MalformedMessage):
        assert all(len(name) == 64 for name in commands.tree_hashes(message))
    with contextlib.suppress(MalformedMessage):
        assert commands.command_hash(message).encode() in message


@pytest.mark.parametrize("piece", [b" -s", b" -ln", b"s", b" "])
def test_a_long_command_does_not_stall_the_search_for_links(piece):
    assert commands.allowed_reuse(command([b"ln -s" + piece * 300_000 + b" a b"]), False) is Reuse.ANY_MACHINE
