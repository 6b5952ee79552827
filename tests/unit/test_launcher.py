"""The launcher's pure parts. tests/equivalence runs it with real compilers."""

import subprocess

import pytest

from sandbox import tools
from warmforge.launcher.causes import for_record
from warmforge.launcher.has_include import add_probed_headers
from warmforge.launcher.lookups import HeaderLookups
from warmforge.launcher.random_folders import RandomFolders
from warmforge.launcher.record import ScanRecord
from warmforge.launcher.torch_nvcc import find_compiler

UNPACKED = "numpy_" + "0123456789abcdef" * 2


@pytest.mark.parametrize(
    ("word", "names"),
    [
        ("-I/tmp/pip-build-env-k3v9x_1q/overlay/include", ["pip-build-env-k3v9x_1q"]),
        (f"/tmp/pip-install-k3v9x_1q/{UNPACKED}/a.c", ["pip-install-k3v9x_1q", UNPACKED]),
        ("/tmp/tmpk3v9x_1q.build-temp/a.o", ["tmpk3v9x_1q"]),
        ("/home/.cache/uv/builds-v0/.tmpAb3dE9/include", [".tmpAb3dE9"]),
        (f"/src/{UNPACKED}/tmp/templates/pip-build-env-/tmpK3V9X_1Q", []),
    ],
)
def test_which_folders_count_as_random(word, names):
    assert RandomFolders.named_in([word, word]).names == names


def test_a_record_from_one_random_folder_names_another_builds_files():
    record = ScanRecord()
    record.key, record.files, record.absent_files = "key", {"/tmp/tmpaaaaaaaa/a.h": "digest"}, ["odd \n name"]
    stored = RandomFolders(["tmpaaaaaaaa"]).hide(record.to_text())
    read = ScanRecord.from_text(RandomFolders(["tmpbbbbbbbb"]).show(stored))
    assert vars(read) == vars(record) | {"files": {"/tmp/tmpbbbbbbbb/a.h": "digest"}}


@pytest.mark.parametrize("arguments", [["-DKEY={}"], ["-D", "KEY={}"], ["-Xcompiler=-DKEY={}"], ["-Wp,-DKEY=a={}"]])
def test_a_record_shows_that_a_macro_changed_but_not_its_value(arguments):
    first, second = (for_record(["-std=c11", *(word.format(key) for word in arguments)]) for key in ("hunter2", "xyz"))
    assert first != second
    assert (first[0], "DKEY=" in first[1], "hunter2" in str(first)) == ("-std=c11", True, False)


@pytest.mark.parametrize(
    ("source", "absent", "is_complete"),
    [
        ('#if __has_include("a.h") && \\\r\n  __has_include(</b.h>)', ["/b.h", "src/a.h"], True),
        ("#ifdef __has_include\n// #if __has_include(NAME)\n#if defined(__has_include) /* __has_include */", [], True),
        ("#define _LIB_HAS_INCLUDE(name) __has_include(name)\n#if _LIB_HAS_INCLUDE(</b.h>)", ["/b.h"], True),
        ("#if __has_include(NAME)", [], False),
        ("#define HAVE __has_include", [], False),
    ],
)
def test_what_a_source_asks_has_include_for(source, absent, is_complete):
    lookups = HeaderLookups()
    before = lookups.look("")[1]
    add_probed_headers("src/main.c", source.encode(), lookups)
    assert ([path for path in lookups.look("")[1] if path not in before], lookups.is_complete) == (absent, is_complete)


@pytest.mark.parametrize(
    ("flags", "environment", "expected"),
    [
        ("-I{top}/user/include", {"CUDA_HOME": "/home", "CUDA_PATH": "/path"}, "/home/bin/nvcc"),
        ("", {"PATH": "{top}/user/bin"}, "{top}/user/bin/nvcc"),
        ("", {"PATH": "/none"}, "/usr/local/cuda/bin/nvcc"),
        ("-isystem /torch/include/TH -isystem {top}/user/include", {"CUDA_HOME": "/home"}, "{top}/user/bin/nvcc"),
        ("-D__HIP_PLATFORM_AMD__=1", {"CUDA_HOME": "/home", "ROCM_PATH": "/rocm"}, "/rocm/bin/hipcc"),
    ],
)
def test_pytorchs_compiler_is_found_for_a_device_link_too(tmp_path, monkeypatch, flags, environment, expected):
    (tmp_path / "user/bin").mkdir(parents=True)
    (tmp_path / "user/bin/nvcc").touch(0o755)
    (tmp_path / "build.ninja").write_text(f"cuda_cflags = {flags.format(top=tmp_path)}\n")
    monkeypatch.chdir(tmp_path)
    environment = {name: value.format(top=tmp_path) for name, value in environment.items()}
    assert find_compiler(["-dlink", "a.o"], environment) == expected.format(top=tmp_path)


def test_a_hit_imports_nothing_slow():
    code = "import sys, warmforge.launcher.main, warmforge.launcher.ccache, warmforge.launcher.own_store\n"
    listed = subprocess.check_output([tools.agent_runtime() / "python", f"{code}print(*sys.modules)"], text=True)
    assert {"re", "enum", "typing", "collections", "functools"} & set(listed.split()) == set()
