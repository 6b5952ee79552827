"""What the kernel caches add to the frameworks' own keys, and what they refuse to keep."""

import os
import shutil
import time
import zlib
from pathlib import Path

import pytest

from tests.support.installed_packages import install
from warmforge.agent.kernels import fingerprint as fingerprints
from warmforge.agent.kernels import lists, machine, whole_files
from warmforge.agent.kernels.fingerprint import Fingerprint, NotKept
from warmforge.agent.kernels.frameworks import InductorGraphs, InductorKernels, JaxCache, JobPlaces, TritonCache
from warmforge.agent.kernels.lists import ListedEntry
from warmforge.agent.kernels.processes import FrameworkUse
from warmforge.agent.kernels.triton_globals import key_covers_kernel
from warmforge.cache.tools import kernels, registry
from warmforge.protocol.scopes import CacheAccess

KERNELS, GRAPHS, TRITON, JAX = InductorKernels(), InductorGraphs(), TritonCache(), JaxCache()
PACKAGES = {"torch": "torch", "triton": "triton", "jax": "jaxlib"}


def next_tick(folder):
    """A file time that is later than that of every file so far."""
    marker = folder / "tick"
    marker.touch()
    before = marker.stat().st_ctime_ns
    while marker.stat().st_ctime_ns == before:
        marker.touch()
    return marker.stat().st_ctime_ns


class InstalledJob:
    """A job whose steps have installed the frameworks and a compiler."""

    def __init__(self, folder):
        shutil.rmtree(folder, ignore_errors=True)
        self.folder, self.site, self.checkout = folder, folder / "lib/python3.11/site-packages", folder / "checkout"
        self.checkout.mkdir(parents=True)
        self.start = next_tick(folder)
        self.environment = {"PATH": f"{folder}/gcc/bin", "HOME": str(folder)}
        self.arguments = ()
        for name in ("torch", "triton", "jax", "jaxlib", "layers"):
            self.install(name)
        self.write("gcc/bin/g++", "12")

    def install(self, name, content=b"release", **details):
        install(self.site, name, {f"{name}/lib.so": content}, **details)

    def write(self, name, text):
        next_tick(self.folder)
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (self.folder / name).write_text(text)

    def key(self, cache):
        fingerprint = Fingerprint(self.start)
        package = str(self.site / PACKAGES[cache.framework])
        use = FrameworkUse(
            cache.framework, package, self.environment, 0, arguments=self.arguments, folder=str(self.checkout)
        )
        try:
            cache.describe(fingerprint, use, JobPlaces("/warmforge/tools", "/state", str(self.checkout)))
            return fingerprint.digest()
        except NotKept:
            return None


def installing(name, content=b"release", **details):
    return lambda job: job.install(name, content, **details)


def writing(name, text):
    return lambda job: job.write(name, text)


def setting(**variables):
    return lambda job: job.environment.update(variables)


def installing_the_checkout(job):
    job.install("app", os.urandom(8), origin={"url": f"file://{job.checkout}", "dir_info": {}})


def installing_an_editable_operator(job):
    job.write("ops/ops.py", "torch.library.custom_op")
    job.install("ops", origin={"url": f"file://{job.folder}/ops", "dir_info": {"editable": True}})


def running_a_program_with_an_operator(job):
    job.write("checkout/bin/train", "#!/usr/bin/env python\ntorch.library.custom_op")
    job.arguments = ("python", "bin/train")


SITE = "lib/python3.11/site-packages"
WHEEL, EDITABLE = {"url": "file:///dist/a.whl"}, {"url": "file:///src", "dir_info": {"editable": True}}
# For Inductor's kernels, its graphs, Triton and JAX: = is the same key, x another, and - none.
CHANGES = {
    "the same installs again": (lambda job: None, "===="),
    "an edited model": (writing("checkout/model.py", "torch.compile(torch.__version__)"), "===="),
    "the project itself is installed": (installing_the_checkout, "===="),
    "another build of torch with the same version": (installing("torch", b"other"), "xx=="),
    "another build of jaxlib": (installing("jaxlib", b"other"), "=x=x"),
    "another Triton": (installing("triton", b"other"), "xxx="),
    "conda's torch": (installing("torch", b"other", origin=WHEEL, installer="conda"), "xx=="),
    "another version of a library": (installing("layers", b"other"), "=x=="),
    "a patched library": (writing(f"{SITE}/layers/lib.so", "patched"), "=x=="),
    "torch from a local wheel": (installing("torch", origin=WHEEL), "--=="),
    "torch from a built wheel, through --find-links": (installing("torch", tag="linux_x86_64"), "--=="),
    "Triton from git": (installing("triton", origin={"url": "https://a.test/t", "vcs_info": {}}), "---="),
    "an editable jax": (installing("jax", origin=EDITABLE), "===-"),
    "a library copied over jaxlib's": (writing(f"{SITE}/jaxlib/lib.so", "rebuilt"), "=x=-"),
    "a file added to torch": (writing(f"{SITE}/torch/new.h", ""), "--=="),
    "torch in a source tree": (lambda job: shutil.rmtree(job.site / "torch-1.0.dist-info"), "--=="),
    "another compiler": (writing("gcc/bin/g++", "13"), "xxx="),
    "another header of the compiler's": (writing("gcc/include/c++/cmath", ""), "xxx="),
    "CXX": (setting(CXX="g++ -DFAST"), "xxx="),
    "a custom operator": (writing("checkout/a/ops.py", "@torch.library.custom_op('a::b')"), "=-=="),
    "a decomposition": (writing("checkout/a.py", "from torch import (nn,\n _decomp)"), "=-=="),
    "a custom operator in an editable package": (installing_an_editable_operator, "=-=="),
    "a compiler chosen in Python": (writing("checkout/a.py", "os.environ['CXX'] = mine"), "--=="),
    "warnings as errors": (writing("checkout/pyproject.toml", 'filterwarnings = [\n"error"]'), "=-=-"),
    "warnings as errors, after a comment": (
        writing("checkout/pytest.ini", "filterwarnings =\n  # We allow none.\n  error::UserWarning"),
        "=-=-",
    ),
    "warnings as errors, in a list of options": (writing("checkout/a.toml", 'addopts = ["-W", "error"]'), "=-=-"),
    "warnings as errors, by keyword": (writing("checkout/a.py", 'catch_warnings(action="error")'), "=-=-"),
    "ignored warnings": (writing("checkout/a.py", 'filterwarnings("ignore")\nlog.error("an error")'), "===="),
    "recorded warnings": (writing("checkout/a.py", "def test(recwarn): ..."), "=-=="),
    "a custom operator in a program with no ending": (running_a_program_with_an_operator, "=-=="),
    "code from another folder": (writing("checkout/a.py", "sys.path.insert(0, '/opt/ops')"), "=-=="),
    "code from a hub": (writing("checkout/a.py", "torch.hub.load('acme/ops', 'net')"), "=-=="),
    "a custom operator, through an alias": (writing("checkout/a.py", "@th.library.custom_op('a::b')"), "=-=="),
    "a sharding rule": (writing("checkout/a.py", "@register_sharding(operator)"), "=-=="),
    "Inductor's folder is emptied": (writing("checkout/a.sh", "rm -rf /tmp/torchinductor_$USER"), "--=="),
    "a child of PyTorch's": (setting(TORCHINDUCTOR_CACHE_DIR="/tmp/torchinductor_a"), "===="),
    "Triton's folder is emptied": (writing("checkout/a.sh", "rm -rf ~/.triton"), "---="),
    "a file of XLA's tuning results": (setting(XLA_FLAGS="--xla_gpu_dump_autotune_results_to=out"), "===-"),
    "tuning results for XLA to read": (setting(XLA_FLAGS="--xla_gpu_load_autotune_results_from=in"), "===-"),
    "JAX in several processes": (writing("checkout/a.py", "jax.distributed.initialize()"), "===-"),
    "the project's own JAX cache": (writing("checkout/a.py", "update('jax_compilation_cache_dir', d)"), "===-"),
    "a dump of XLA's passes": (setting(XLA_FLAGS="--xla_dump_to=out"), "===-"),
    "a dump of Triton's passes": (setting(TRITON_KERNEL_DUMP="1"), "---="),
}


@pytest.fixture(autouse=True)
def _no_system_headers(monkeypatch):
    """They are the same in every case, and slow to list."""
    add_tree = Fingerprint.add_tree
    monkeypatch.setattr(Fingerprint, "add_tree", lambda self, path: path.startswith("/usr") or add_tree(self, path))


@pytest.mark.parametrize("name", CHANGES)
def test_a_key_follows_what_the_entries_depend_on(name, tmp_path):
    caches, (change, expected) = (KERNELS, GRAPHS, TRITON, JAX), CHANGES[name]
    first = InstalledJob(tmp_path / "pod")
    before = [first.key(cache) for cache in caches]
    change(second := InstalledJob(tmp_path / "pod"))
    after = [second.key(cache) for cache in caches]
    assert all(before)
    assert "".join("-" if not new else "=x"[old != new] for old, new in zip(before, after, strict=True)) == expected


@pytest.mark.parametrize(("version", "is_kept"), [("0.9.2", False), ("0.10.1", False), ("0.10.2", True)])
def test_a_jaxlib_that_reports_each_hit_as_an_error_gets_no_cache(tmp_path, monkeypatch, version, is_kept):
    monkeypatch.setattr(machine, "has_avx512", lambda: True)
    job = InstalledJob(tmp_path / "pod")
    job.environment["JAX_PLATFORMS"] = "cpu"
    job.install("jaxlib", version=version)
    assert bool(job.key(JAX)) == is_kept


def test_a_folder_with_too_many_files_is_searched_only_once(tmp_path, monkeypatch):
    monkeypatch.setattr(fingerprints, "_MAX_NAMES", 2)
    for name in "abc":
        (tmp_path / name).touch()
    with pytest.raises(NotKept, match="too many files"):
        list(fingerprints.walk(str(tmp_path)))
    with pytest.raises(NotKept, match="too many files"):
        next(fingerprints.walk(str(tmp_path)))


def test_the_images_own_build_is_cached(tmp_path):
    job = InstalledJob(tmp_path / "pod")
    job.install("torch", origin=EDITABLE)
    job.start = next_tick(job.folder)
    assert job.key(KERNELS)


@pytest.mark.parametrize(
    ("cache", "variables", "expected"),
    [
        (KERNELS, {"USER": "a:b"}, "/tmp/torchinductor_a_b"),
        (KERNELS, {"USER": "a", "TORCHINDUCTOR_CACHE_DIR": "/tmp/torchinductor_a"}, "/tmp/torchinductor_a"),
        (KERNELS, {"TORCHINDUCTOR_CACHE_DIR": "/own"}, None),
        (TRITON, {"HOME": "/home/a"}, "/home/a/.triton/cache"),
        (TRITON, {"TRITON_CACHE_DIR": "/own"}, None),
        (JAX, {"JAX_COMPILATION_CACHE_DIR": "/own"}, None),
    ],
)
def test_a_projects_own_folder_is_left_alone(cache, variables, expected):
    assert cache.folder(variables, JobPlaces("/tools", "/state")) == expected


@pytest.mark.parametrize(
    ("above", "expression", "is_covered"),
    [
        ("", "tl.arange(0, min(N, 4))", True),
        ("B = tl.constexpr(4)", "B", True),
        ("@triton.jit\ndef f(): return 4", "f()", True),
        ("from triton.language.extra import libdevice", "libdevice.sin(N)", True),
        ("import config", "config.B", False),
        ("from config import B", "B", False),
        ("from config import *", "B", False),
        ("D = tl.float16", "N.to(D)", False),
        ("from triton.language import float16 as D", "N.to(D)", False),
        ("import config\n@triton.jit\ndef f(): return config.B", "f()", False),
        ("@tl.core.extern\ndef f(): pass", "f()", False),
        ("", "tl.static_print(N)", False),
        ("B = tl.constexpr(4)\n@triton.jit\ndef f(b=B): return b", "f()", False),
        ("@triton.jit\ndef f(x): return x.to(x.dtype.element_ty).shape[0]", "f(N.primitive_bitwidth)", True),
        ("@triton.jit\ndef f(config): return config.block", "f(N)", False),
        ("B = tl.constexpr(Config)", "B.dtype", False),
        ("", "N.dtype", False),
        ("", "N(4)", False),
    ],
)
def test_a_triton_kernel_is_kept_only_if_its_key_covers_what_it_reads(tmp_path, above, expression, is_covered):
    source = (
        f"import triton, triton.language as tl\n{above}\n@triton.jit\ndef k(N: tl.constexpr):\n    a = {expression}\n"
    )
    (tmp_path / "k.py").write_text(source)
    ir = f'loc("{tmp_path}/k.py":{len(source.splitlines())}:4)'
    assert key_covers_kernel(ir, time.time_ns(), (), hashes_constants=True) == is_covered
    assert not key_covers_kernel(ir, 0, (), hashes_constants=True), "The file was edited after the compile."
    assert key_covers_kernel(ir, time.time_ns(), (), hashes_constants=False) == (is_covered and expression != "B")


# What zstd makes of 300,000 zeros: three blocks and a checksum.
ZSTD_FRAME = "28b52ffd04585400001000000100fbff39c00202001000039f04002d28de26"


@pytest.mark.parametrize(
    ("is_whole", "make"),
    [
        (whole_files.is_whole_library, Path("/bin/true").read_bytes),
        (whole_files.is_whole_compressed, lambda: zlib.compress(os.urandom(200_000))),
        (whole_files.is_whole_compressed, lambda: bytes.fromhex(ZSTD_FRAME)),
    ],
)
def test_a_file_that_was_cut_short_is_recognized(tmp_path, is_whole, make):
    content, verdicts = make(), []
    for size in (len(content), len(content) - 1, len(content) // 2, 0):
        (tmp_path / "file").write_bytes(content[:size])
        verdicts.append(is_whole(str(tmp_path / "file")))
    assert verdicts == [True, False, False, False]


def test_a_list_keeps_the_newest_version_of_what_five_jobs_used():
    entries = [ListedEntry(job, 1, f"{job:064x}", name) for job in range(7) for name in ("common", f"only {job}")]
    text = lists.encode(entries).decode() + f"9 1 {'0' * 64} ../outside\ndamaged\n"
    kept = [entry for entry in lists.recent(lists.decode(text)) if entry.name]
    assert [(entry.name, entry.used) for entry in kept] == [("common", 6), *((f"only {n}", n) for n in range(6, 1, -1))]


@pytest.mark.parametrize(
    ("details", "finds"),
    [({"write": "pr-7"}, True), ({"write": "pr-7", "fork": True}, False), ({"write": None}, False)],
)
def test_neither_a_fork_nor_a_contributor_can_read_a_trusted_list(details, finds):
    path, access = kernels.list_key("a" * 64, "trusted"), CacheAccess(repository="a/b", read=("trusted",), **details)
    assert (registry.match_entry(path)[1].key(path, access) == path) == finds
