"""The table of cache tools, as the job's scripts get it: rendered, and then run by bash."""

import subprocess
from pathlib import Path

import pytest

from warmforge import agent
from warmforge.agent import shell_settings
from warmforge.protocol.tools import CCACHE, SCCACHE, TOOLS, CacheTool, ToolVariable, VariableGroup, enabled_tools

SCRIPTS = Path(agent.__file__).with_name("scripts")
URL = "http://127.0.0.1:17380"
LAUNCHERS = {f"CMAKE_{language}_COMPILER_LAUNCHER" for language in ("C", "CXX", "CUDA")}
LAUNCHERS |= {"COMPILER_PATH", "MAKEFILES", "PYTORCH_NVCC"}


@pytest.fixture
def configure(tmp_path):
    def run(tools, **image):
        """Returns the variables that the entrypoint adds or changes, and the names that it shares with containers."""
        settings = shell_settings.tool_settings(tools) | {"tools_dir": tmp_path, "cache_url": URL}
        (tmp_path / "tool-variables.sh").write_text(shell_settings.render_tool_variables(tools, URL, "/tools"))
        script = f"""{shell_settings.render_settings(settings)}
            source {SCRIPTS}/caches.sh; configure_bazel() {{ :; }}
            env -0; echo; configure_caches; env -0; echo; echo "${{container_variables[*]}}"
        """
        environment = {"PATH": "/usr/bin:/bin", **image}
        done = subprocess.run(["bash", "-c", script], env=environment, capture_output=True, text=True, check=True)
        before, after, shared = done.stdout.splitlines()
        added = set(after.split("\0")) - set(before.split("\0"))
        return dict(pair.split("=", 1) for pair in added), set(shared.split())

    return run


def test_a_row_of_the_table_is_all_that_a_job_needs(configure):
    group = VariableGroup((ToolVariable("NEW_URL", "{url}"), ToolVariable("NEW_HELPER", "{tools_dir}/a 'b' $c")))
    added, shared = configure([CacheTool("new", "New", environment=(group,), uses_http_proxy=True)])
    no_proxy = {"no_proxy": "127.0.0.1", "NO_PROXY": "127.0.0.1"}
    assert added == {"NEW_URL": f"{URL}/new", "NEW_HELPER": "/tools/a 'b' $c", **no_proxy}
    assert shared == {"NEW_URL", "NEW_HELPER"}


def test_a_pool_without_a_compiler_cache_gets_none_of_its_variables(configure):
    added, shared = configure(enabled_tools("none"))
    assert not (added.keys() | shared) & {"PATH", *(v.name for v in CCACHE.variables + SCCACHE.variables)}


def test_an_own_ccache_setup_keeps_out_all_of_ours_but_not_the_launcher(configure):
    added, shared = configure([CCACHE], CCACHE_SECONDARY_STORAGE="")
    assert (added.keys(), shared) == (LAUNCHERS | {"PATH"}, LAUNCHERS)


def test_a_variable_that_is_set_keeps_its_value_and_is_shared(configure):
    added, shared = configure(enabled_tools("sccache"), SCCACHE_IDLE_TIMEOUT="")
    assert "SCCACHE_IDLE_TIMEOUT" in shared - added.keys()
    assert added["SCCACHE_WEBDAV_ENDPOINT"] == f"{URL}/sccache"


@pytest.mark.parametrize("script", [script for tool in TOOLS for script in tool.scripts])
def test_each_script_in_the_table_exists(script):
    assert (SCRIPTS / script).exists()


@pytest.mark.parametrize("name", sorted(set(SCCACHE.lint.bypass_variables) - {"SCCACHE_RECACHE"}))
def test_the_sccache_script_steps_aside_for_each_storage_that_lint_knows(name, tmp_path):
    for file, text in {"own/sccache": "#!/bin/sh\necho own\n", "settings.sh": ""}.items():
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text)
        (tmp_path / file).chmod(0o755)
    (tmp_path / "compile").symlink_to(SCRIPTS / "compile")
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/sccache").write_bytes((SCRIPTS / "bin/sccache").read_bytes())
    environment = {"PATH": f"{tmp_path}/own:/usr/bin:/bin", "HOME": str(tmp_path), name: "1"}
    done = subprocess.run(["sh", tmp_path / "bin/sccache", "true"], env=environment, capture_output=True, text=True)
    assert done.stdout == "own\n"
