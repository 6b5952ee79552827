import os
import subprocess
import time

import pytest

from warmforge.agent.uncached import BuildOutputs, find_outputs

HASH = "0123456789abcdef"


def create(folder, *names):
    """Each file gets a size of its own, unless its name ends in `=SIZE`."""
    for number, written in enumerate(names, 100):
        name, _, size = written.partition("=")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(bytes(int(size or number)))


@pytest.mark.parametrize(
    ("files", "objects"),
    [
        pytest.param("a.c a.o c.cu c.o README.md", 2, id="make"),
        pytest.param("src/a.cc build/CMakeFiles/app.dir/src/a.cc.o", 1, id="cmake"),
        pytest.param("src/my_a.c build/app.p/src_my_a.c.o", 1, id="meson"),
        pytest.param("a.c libx_la-a.o .libs/libx_la-a.o", 2, id="libtool compiles twice"),
        pytest.param("a.c a.o=7 dist/a.o=7 dist/renamed.o=7", 1, id="copies"),
        pytest.param("a.c crt1.o cmake_device_link.o b.S b.o c.f90 c.f90.o", 0, id="no source"),
        pytest.param("a.c a.o=0", 0, id="a stamp"),
        pytest.param("a.c node_modules/x/a.o build/CMakeFiles/3.28/CompilerIdCUDA/tmp/a.o", 0, id="not the build's"),
        pytest.param("a.c out/execroot/_main/bazel-out/k8/bin/_objs/a.o", 0, id="bazel's"),
        pytest.param("a.c a.o _actions/actions/download-artifact/v4/action.yml", 0, id="an artifact"),
    ],
)
def test_which_objects_count_as_compiled(tmp_path, files, objects):
    create(tmp_path, *files.split())
    assert find_outputs(tmp_path, time.time() - 60) == BuildOutputs(objects=objects)


def test_unpacked_files_are_older_than_the_job(tmp_path):
    names = ("a.o", f"target/debug/deps/liba-{HASH}.rlib")
    create(tmp_path, "a.c", *names)
    assert find_outputs(tmp_path, 2000) == BuildOutputs(objects=1, crates=1, library_crates=1)
    for name in names:
        os.utime(tmp_path / name, (1000, 1000))
    assert find_outputs(tmp_path, 2000) == BuildOutputs()


@pytest.mark.parametrize("index_version", ["2", "4"])
def test_checked_in_objects_do_not_count_even_in_a_submodule(tmp_path, index_version):
    app = tmp_path / "app"
    create(app, "a.c", "a.o", "b.c", "lib/c.c", "lib/c.o")
    script = "git init -q; git add a.*; mkdir .git/modules; cd lib; git init -q --separate-git-dir ../.git/modules/lib"
    environment = {"PATH": os.environ["PATH"], "GIT_INDEX_VERSION": index_version}
    subprocess.run(["sh", "-ec", f"{script}; git add ."], cwd=app, env=environment, check=True, capture_output=True)
    assert find_outputs(tmp_path, 0).objects == 0
    create(app, "b.o")
    assert find_outputs(tmp_path, 0).objects == 1


def test_bazel_is_noticed_by_its_link(tmp_path):
    (tmp_path / "app/app").mkdir(parents=True)
    (tmp_path / "app/app/bazel-out").symlink_to("elsewhere")
    assert find_outputs(tmp_path, 0).has_bazel_link


def test_the_search_is_bounded_follows_no_link_and_waits_for_no_pipe(tmp_path):
    create(tmp_path, "private/a.c", "private/1/2/a.o", "work/a.c")
    (tmp_path / "work/link").symlink_to(tmp_path / "private")
    assert find_outputs(tmp_path / "work", 0).objects == find_outputs(tmp_path / "work/link", 0).objects == 0
    assert [find_outputs(tmp_path / "private", 0, max_entries=most).objects for most in (3, 4)] == [0, 1]
    (tmp_path / "private/.git").mkdir()
    os.mkfifo(tmp_path / "private/.git/index")
    assert find_outputs(tmp_path / "private", 0).objects == 1
