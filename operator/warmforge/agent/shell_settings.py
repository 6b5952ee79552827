"""Renders settings and the table of cache tools as shell code, because a job's image may have no Python.

Scripts `source` the result, so reading it starts no process.
"""

import shlex
from collections.abc import Iterator, Mapping, Sequence

from warmforge.protocol.tools import CacheTool


def render_settings(values: Mapping[str, object]) -> str:
    """The text of settings.sh: a `name=value` line each, valid in plain sh."""
    return "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in values.items())


def tool_settings(tools: Sequence[CacheTool]) -> dict[str, object]:
    """The part of settings.sh that follows from the enabled tools.

    A tool with an rc file gets `NAME_rc_format`: its rc line as a printf format, with `%s` for the cache's URL.
    """
    values: dict[str, object] = {
        "tools_on_path": int(any(script.startswith("bin/") for tool in tools for script in tool.scripts)),
        "needs_no_proxy": int(any(tool.uses_http_proxy for tool in tools)),
    }
    for tool in tools:
        if tool.rc_file:
            values[f"{tool.name}_rc_format"] = tool.rc_file.line("%s")
    return values


def render_tool_variables(tools: Sequence[CacheTool], cache_url: str, tools_dir: str) -> str:
    """The text of tool-variables.sh. It calls functions of scripts/caches.sh, which sources it."""
    return "".join(f"{line}\n" for tool in tools for line in _variable_lines(tool, cache_url, tools_dir))


def _variable_lines(tool: CacheTool, cache_url: str, tools_dir: str) -> Iterator[str]:
    for group in tool.environment:
        yield f"if {shlex.join(['none_is_set', *group.unless_set])}; then"
        for variable in group.variables:
            value = tool.expand(variable.value, cache_url, tools_dir)
            yield f"  {shlex.join(['preset_and_share', variable.name, value])}"
        yield "fi"
