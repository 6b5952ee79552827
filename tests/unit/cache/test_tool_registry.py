"""The boundary between each tool's module and the rest of the cache."""

import re
from pathlib import Path

import pytest

import warmforge.cache
from warmforge.cache.tools import registry
from warmforge.protocol.tools import TOOL_NAMES

CACHE = Path(warmforge.cache.__file__).parent


def test_only_the_tools_own_modules_name_a_tool():
    own = [CACHE / "tools" / name for name in TOOL_NAMES]
    others = [path for path in CACHE.rglob("*.py") if path.with_suffix("") not in own and path.parent not in own]
    assert CACHE / "tools/routes.py" in others
    mentions = [
        f"{path.relative_to(CACHE)}:{number}: {line.strip()}"
        for path in others
        for number, line in enumerate(path.read_text().splitlines(), 1)
        if re.search("|".join(TOOL_NAMES), line, re.IGNORECASE)
    ]
    assert not mentions, "Move what is special about a tool behind cache/tools/interface.py."


@pytest.mark.parametrize("name", TOOL_NAMES)
def test_a_tool_has_entries_only_under_its_own_name(name):
    assert {kind.path_pattern.partition("/")[0] for kind in registry.PROTOCOLS[name].kinds} == {name}
