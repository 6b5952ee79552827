import importlib.metadata
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox import REPOSITORY, privileges, store, tools
from sandbox.commands import SandboxError, run


@pytest.fixture
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("WARMFORGE_CACHE_HOME", str(tmp_path))


def test_concurrent_callers_fill_a_folder_once(empty_cache):
    fills, together = [], threading.Barrier(8)

    def fill(folder):
        fills.append(folder)
        run("cp", sys.executable, folder / "file")

    def fetch(_):
        together.wait()
        return (store.cached("tool", "1.0", fill) / "file").exists()

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(fetch, range(8)))
    assert len(fills) == 1


def test_a_fill_that_was_killed_starts_again_from_nothing(empty_cache):
    killed = """
import os
from sandbox import store
store.cached("tool", "1.0", lambda folder: ((folder / "half").touch(), os.kill(os.getpid(), 9)))
"""
    assert subprocess.run([sys.executable, "-c", killed], cwd=REPOSITORY).returncode == -9
    folder = store.cached("tool", "1.0", lambda folder: (folder / "whole").touch())
    assert os.listdir(folder) == ["whole"]


def test_each_key_has_its_own_folder_and_pruning_keeps_the_last_used(empty_cache):
    folders = [store.cached("tool", version, lambda _: None) for version in range(3)]
    for age, folder in enumerate(folders):
        os.utime(f"{folder}.done", (age, age))
    store.cached("tool", 0, lambda _: pytest.fail("filled twice"))
    store.prune("tool", keep=2)
    assert [folder.exists() for folder in folders] == [True, False, True]


def test_an_unknown_tool_set_lists_the_known_ones():
    with pytest.raises(SandboxError, match="Choose one of: kubernetes"):
        tools.conda_env("kubernets")


def test_the_programs_that_jobs_borrow_need_only_what_githubs_runner_needs():
    folder = tools.compiler_programs()
    programs = [tools.sccache(), *folder.glob("*/*")]
    lines = [
        line for program in programs for line in run("ldd", program).stdout.splitlines() if str(folder) not in line
    ]
    needed = {line.split()[0].rpartition("/")[2].split(".")[0] for line in lines}
    loader = {name for name in needed if name.startswith(("ld-linux", "linux-vdso"))}
    assert needed - loader <= {"libc", "libdl", "libgcc_s", "libm", "libpthread", "librt"}
    versions = re.findall(r"Name: GLIBC_2\.(\d+).*Version:", run("readelf", "--version-info", *programs).stdout)
    assert max(map(int, versions)) <= 17
    assert f"py-rattler=={importlib.metadata.version('py-rattler')}" in (REPOSITORY / "Dockerfile").read_text()
    assert tools.SCCACHE in (REPOSITORY / "Dockerfile").read_text()


@pytest.fixture
def not_root(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path), "HTTPS_PROXY": "proxy", "GITHUB_TOKEN": "secret"})


def test_it_says_why_it_needs_root_before_it_calls_sudo(not_root, monkeypatch, tmp_path, capsys):
    (tmp_path / "sudo").touch(mode=0o755)
    calls = []
    monkeypatch.setattr(os, "execvp", lambda _, command: calls.append((capsys.readouterr().err, command)))
    privileges.become_root()
    [(said, command)] = calls
    assert "need root" in said
    assert command[0] == "sudo"
    assert command[-len(sys.orig_argv) :] == [sys.executable, *sys.orig_argv[1:]]
    kept = next(word for word in command if word.startswith("--preserve-env="))
    assert "HTTPS_PROXY" in kept
    assert "GITHUB_TOKEN" not in kept


def test_without_sudo_it_says_what_to_do(not_root):
    with pytest.raises(SandboxError, match="Run this command as root"):
        privileges.become_root()
