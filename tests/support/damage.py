"""For the property tests of parsers."""

from itertools import pairwise

from hypothesis import settings
from hypothesis import strategies as st

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=100)


@st.composite
def damaged(draw, wholes):
    """One of `wholes`, with a few short stretches replaced, removed or inserted."""
    content = draw(wholes)
    for _ in range(draw(st.integers(1, 3))):
        start = draw(st.integers(0, len(content)))
        content = content[:start] + draw(st.binary(max_size=3)) + content[start + draw(st.integers(0, 3)) :]
    return content


def in_parts(content, cuts):
    edges = [0, *sorted(cut % (len(content) + 1) for cut in cuts), len(content)]
    return [content[start:end] for start, end in pairwise(edges) if start < end]


def chunked(parts, extension=b"", trailer=b""):
    return b"".join(b"%x%s\r\n%s\r\n" % (len(part), extension, part) for part in parts) + b"0\r\n%s\r\n" % trailer


cuts = st.lists(st.integers(0, 1000), max_size=4)
