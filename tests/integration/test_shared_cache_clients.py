"""Real sccache and ccache, pointed straight at the shared cache."""

import contextlib
import json
import os
import subprocess

import pytest

from sandbox import tools
from tests.support.shared_cache import Server, free_ports, wait_for


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    started = Server(tmp_path_factory.mktemp("shared") / "cache", "--public=acme/app").start()
    try:
        yield started.ready()
    finally:
        started.kill()


def run(folder, env, *command):
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_sccache_hits_with_any_right_to_read_and_compiles_with_none(server, tmp_path):
    sccache = tools.sccache()

    def hits(port, token, *names, writes=0):
        def stats():
            return json.loads(run(tmp_path, env, sccache, "--show-stats", "--stats-format=json"))["stats"]

        env = {
            "PATH": os.defpath,
            "HOME": str(tmp_path),
            "SCCACHE_SERVER_PORT": str(free_ports(1)[0]),
            "SCCACHE_WEBDAV_ENDPOINT": f"http://127.0.0.1:{port}/v1/acme/app/sccache",
            **({"SCCACHE_WEBDAV_TOKEN": token} if token else {}),
        }
        try:
            for name in names:
                (tmp_path / f"{name}.c").write_text(f"int {name};")
                run(tmp_path, env, sccache, "gcc", "-c", f"{name}.c")
            wait_for(lambda: stats()["cache_writes"] == writes)
            return sum(stats()["cache_hits"]["counts"].values())
        finally:
            subprocess.run([sccache, "--stop-server"], env=env, capture_output=True)

    assert hits(server.port, server.token("--write"), "built", writes=1) == 0
    assert hits(server.public_port, None, "built", "edited") == 1
    assert hits(server.port, server.token(), "built", "edited") == 1
    assert hits(server.port, "not-a-token", "built") == 0


def test_ccache_hits_anonymously_and_its_writes_never_arrive(server, tmp_path):
    ccache = tools.conda_env("toolchain") / "bin/ccache"

    def hits(folder, options, *names):
        env = {
            "PATH": os.defpath,
            "CCACHE_DIR": str(tmp_path / folder),
            "CCACHE_REMOTE_STORAGE": f"http://127.0.0.1:{server.port}/v1/acme/app/ccache{options}",
        }
        for name in names:
            (tmp_path / f"{name}.c").write_text(f"int {name};")
            run(tmp_path, env, ccache, "gcc", "-c", f"{name}.c")
        stats = json.loads(run(tmp_path, env, ccache, "--print-stats", "--format=json"))
        return stats["direct_cache_hit"] + stats["preprocessed_cache_hit"]

    assert hits("ci", f"|bearer-token={server.token('--write')}", "built") == 0
    assert hits("laptop", "", "built", "edited") == 1
    assert hits("another", "", "edited") == 0


@pytest.mark.parametrize("tool", ["sccache", "ccache"])
def test_a_compile_succeeds_when_its_write_is_dropped(tmp_path, tool):
    with contextlib.ExitStack() as cleanup:
        server = Server(tmp_path / "cache", "--max-size=1Mi").start()
        cleanup.callback(server.kill)
        url, token = f"http://127.0.0.1:{server.port}/v1/acme/app", server.ready().token("--pull-request=1")
        env = {
            "PATH": os.defpath,
            "HOME": str(tmp_path),
            "SCCACHE_SERVER_PORT": str(free_ports(1)[0]),
            "SCCACHE_WEBDAV_ENDPOINT": f"{url}/sccache",
            "SCCACHE_WEBDAV_TOKEN": token,
            "CCACHE_REMOTE_STORAGE": f"{url}/ccache|bearer-token={token}",
        }
        cleanup.callback(subprocess.run, [tools.sccache(), "--stop-server"], env=env, capture_output=True)
        (tmp_path / "large.c").write_text(f'char large[] = "{os.urandom(400_000).hex()}";')
        program = tools.sccache() if tool == "sccache" else tools.conda_env("toolchain") / "bin/ccache"
        run(tmp_path, env, program, "gcc", "-c", "large.c")
        assert (tmp_path / "large.o").stat().st_size > 800_000
        wait_for(lambda: server.stats()["server"]["dropped_writes"])
