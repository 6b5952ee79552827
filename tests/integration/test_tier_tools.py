"""Real Bazel, sccache and ccache against the real shared cache: through agents, directly, and through `connect`."""

import base64
import contextlib
import json
import os
import random
import re
import signal
import subprocess

import pytest

from sandbox import tools
from tests.integration import agent_harness, tier_harness
from tests.integration.agent_harness import BASH, MAIN, Pod, wait_for
from tests.integration.tier_harness import Link, Proxy, SharedCache
from tests.support.bazel import quick_start
from tests.support.ports import free_port
from warmforge.protocol import pod as layout

operator, new_pod, shared = agent_harness.operator, agent_harness.new_pod, tier_harness.shared

DIGEST = "d" * 64
ACCESS = {**MAIN, "toolchain": DIGEST}
NOISE = base64.b64encode(random.Random(0).randbytes(1 << 20)).decode()  # streamed, even after compression
SOURCES = {
    "answer.h": "#define ANSWER 42\n",
    "large.c": f'const char large[] = "{NOISE}";\n',
    "main.c": '#include "answer.h"\nint main(void) { return ANSWER - 42; }\n',
}
WARM = {"bazel": (3, 0), "sccache": (2, 0), "ccache": (2, 0)}
COLD = {"bazel": (0, 3), "sccache": (0, 2), "ccache": (0, 2)}


class Checkout:
    """Builds from scratch with each tool, and gives the tool's own hits and misses. Bazel's server is kept."""

    def __init__(self, folder):
        self.folder, self.root = folder, folder / "app"
        self.root.mkdir()
        prefix = tools.conda_env("toolchain")
        self._ccache = prefix / "bin/ccache"
        self._base = {"PATH": f"/usr/bin:/bin:{prefix}/bin", "JAVA_HOME": f"{prefix}/lib/jvm", "HOME": str(folder)}
        build = 'cc_binary(name = "app", srcs = glob(["*.c", "*.h"]))'
        project_rc = tools.write_bazel_stubs(folder).read_text() + "\nbuild --incompatible_strict_action_env\n"
        for name, text in {**SOURCES, "WORKSPACE": "", "BUILD": build, ".bazelrc": project_rc}.items():
            (self.root / name).write_text(text)

    def build(self, url, bazelrc):
        """Without the compiler launcher, since these tests are about each tool's requests."""
        variables = {"SCCACHE_WEBDAV_ENDPOINT": f"{url}/sccache", "CCACHE_REMOTE_STORAGE": f"{url}/ccache"}
        variables |= {"SCCACHE_BASEDIRS": str(self.root), "CCACHE_BASEDIR": str(self.root), "CCACHE_NOHASHDIR": "1"}
        return {"bazel": self.bazel(bazelrc), "sccache": self.sccache(variables), "ccache": self.ccache(variables)}

    def build_in(self, pod):
        return self.build(f"http://127.0.0.1:{pod.port}", (pod.home / ".bazelrc").read_text())

    def bazel(self, bazelrc):
        (self.folder / ".bazelrc").write_text(bazelrc)
        self.ask_bazel("clean")
        output = self.ask_bazel("build", "//:app")
        self._run("bazel-bin/app")
        counts = {kind: int(n) for n, kind in re.findall(r"(\d+) ([a-z -]+)[,.]", output.partition("processes:")[2])}
        return counts.get("remote cache hit", 0), sum(
            n for kind, n in counts.items() if re.search("sandbox|local", kind)
        )

    def ask_bazel(self, *command):
        startup = [f"--output_base={self.folder}/out", *quick_start(), "--max_idle_secs=300"]
        return self._run("bazel", *startup, *command)

    def sccache(self, variables):
        variables = {**variables, "SCCACHE_SERVER_PORT": str(free_port())}

        def settled():
            stats = json.loads(self._run(tools.sccache(), "--show-stats", "--stats-format", "json", **variables))[
                "stats"
            ]
            hits, misses = (sum(stats[kind]["counts"].values()) for kind in ("cache_hits", "cache_misses"))
            return stats["cache_writes"] + stats["cache_write_errors"] == misses and (hits, misses)

        try:
            self._compile(tools.sccache(), variables)
            return wait_for(settled)
        finally:
            self._run(tools.sccache(), "--stop-server", **variables)

    def ccache(self, variables):
        self._run(self._ccache, "--clear", "--zero-stats")
        self._compile(self._ccache, variables)
        stats = json.loads(self._run(self._ccache, "--print-stats", "--format=json"))
        return stats["direct_cache_hit"] + stats["preprocessed_cache_hit"], stats["cache_miss"]

    def _compile(self, launcher, variables):
        for name in ("large", "main"):
            self._run(launcher, "gcc", f"-I{self.root}", "-c", f"{self.root}/{name}.c", "-o", f"{name}.o", **variables)
        self._run(BASH, "-c", "gcc large.o main.o -o linked && ./linked && rm large.o main.o linked")

    def _run(self, *command, **variables):
        environment = {**self._base, **variables}
        output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        done = subprocess.run(
            [*Pod.container_prefix, *command],
            env=environment,
            cwd=self.root,
            stdin=subprocess.DEVNULL,
            timeout=240,
            **output,
        )
        assert done.returncode == 0, done.stdout
        return done.stdout


@pytest.fixture(scope="module")
def ci(tmp_path_factory):
    checkout = Checkout(tmp_path_factory.mktemp("ci"))
    yield checkout
    checkout.ask_bazel("shutdown")


@pytest.fixture
def laptop(tmp_path_factory):
    checkout = Checkout(tmp_path_factory.mktemp("laptop"))
    yield checkout
    checkout.ask_bazel("shutdown")


@pytest.mark.usefixtures("in_small_image")
def test_what_one_job_built_is_warm_on_a_new_volume_and_for_contributors(
    new_pod, operator, shared, ci, laptop, tmp_path
):
    operator.grant(ACCESS, grant=shared.grant(ACCESS))
    first = new_pod().begin_job()
    assert ci.build_in(first) == COLD
    closing = first.hook("COMPLETED")
    assert "Dropped" not in closing
    assert f"image digest sha256:{DIGEST}" in closing

    second = new_pod(WARMFORGE_AGENT_CACHE_DIR=str(tmp_path / "new-volume")).begin_job()
    assert ci.build_in(second) == WARM
    assert "objects fetched, 0 uploaded" in second.hook("COMPLETED")
    assert second.stop().stored_bytes > 3 << 20

    url = f"{shared.url}/v1/acme/app"
    direct_rc = f"build --remote_cache={url}/bazel/{DIGEST}\nbuild --remote_download_outputs=all"
    assert laptop.build(url, direct_rc) == WARM

    with contextlib.closing(Link(shared.port, tls_folder=tmp_path)) as ingress:
        options = ["--image-digest", f"ci@sha256:{DIGEST}", "--ca-file", ingress.ca_file, "--checkout", laptop.root]
        with contextlib.closing(Proxy(tmp_path / "home", f"{ingress.url}/v1/acme/app", *options)) as proxy:
            local = f"http://127.0.0.1:{proxy.port}"
            printed_rc = "\n".join(line for line in proxy.lines if line.startswith("build "))
            assert laptop.build(local, printed_rc) == WARM
            assert not proxy.errors()

            # One edit, built through the proxy and then directly. Neither reaches CI.
            edited = {"bazel": (1, 2), "sccache": (1, 1), "ccache": (1, 1)}
            (laptop.root / "main.c").write_text(SOURCES["main.c"] + "int added;\n")
            assert laptop.build(local, printed_rc) == edited
            assert b"PUT /" not in ingress.sent
            assert laptop.build(url, direct_rc) == edited
            assert laptop.build_in(first) == edited

            shared.close()
            assert laptop.build(local, printed_rc) == WARM


@pytest.mark.parametrize(
    ("fault", "says"),
    [
        ("down", r"(?s)The last cause: connection refused.*Dropped \d+ uploads"),
        ("slow", r"(?s)lookups missed\. The last cause: it did not answer in time.*Dropped \d+ uploads"),
        ("full", r"Shared cache: 0 objects fetched"),
        ("killed", r"(?s)The shared cache had trouble.*Dropped \d+ uploads"),
    ],
    ids=["down", "slow", "full", "killed"],
)
@pytest.mark.usefixtures("in_small_image")
def test_builds_succeed_whatever_ails_the_shared_cache(new_pod, operator, ci, tmp_path, fault, says):
    with contextlib.ExitStack() as stack:
        url = f"http://127.0.0.1:{free_port()}"
        cache = SharedCache(tmp_path / "shared", "1Mi" if fault == "full" else "1Gi")
        if fault != "down":
            stack.callback(cache.start().close)
            link = stack.enter_context(contextlib.closing(Link(cache.port)))
            url = link.url
        if fault == "slow":
            os.kill(cache.process.pid, signal.SIGSTOP)
        if fault == "killed":
            link.watch = lambda: len(link.sent) > 300_000 and cache.close()
        operator.grant(ACCESS, grant=cache.grant(ACCESS, url=url))
        impatient = {"WARMFORGE_AGENT_SHARED_ANSWER_SECONDS": "0.1", "WARMFORGE_AGENT_FLUSH_SECONDS": "1"}
        pod = new_pod(**{layout.ENV_CACHE_BYTES: ""}, **(impatient if fault == "slow" else {})).begin_job()

        assert ci.build_in(pod) == COLD
        assert re.search(says, pod.hook("COMPLETED"))
        if fault in ("full", "killed"):
            [upload, *_] = re.findall(
                rb"PUT /v1/acme/app(\S+) HTTP[^\n]*\n(?:[^\r]+\r\n)*?Content-Length: \d{7}", link.sent
            )
            if fault == "killed":
                cache.start()
            assert cache.request(ACCESS, "GET", upload.decode())[0] == 404
