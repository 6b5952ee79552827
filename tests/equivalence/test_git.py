"""actions/checkout with `cache.git`, against a real git server that counts what it sends."""

import contextlib
import difflib
import shutil
import subprocess
from dataclasses import dataclass

import pytest

from sandbox import tools
from tests.integration import tier_harness
from tests.integration.agent_harness import BASH, MAIN, PULL_REQUEST, Pod
from tests.integration.container_harness import ContainerPod, allow_image
from tests.support.git_server import GitServer, checkout_script, random_files
from warmforge.protocol import git_objects
from warmforge.protocol import pod as layout

shared = tier_harness.shared

APP, LIBRARY = "acme/app", "acme/library"
FORK = {**PULL_REQUEST, "fork": True}
LITTLE = 25_000  # bytes; each repository's files are ten times as many

# In a copy elsewhere, as `docker build` or an artifact would have it, and after the pod has gone.
_EACH_REPOSITORY = r"""
    exec 2>&1
    cd "$(git rev-parse --absolute-git-dir)"
    git for-each-ref; git log --all --format='%H %P %d'; git describe --tags --always; git fsck --no-progress
    git cat-file --batch-all-objects --batch-check | sha1sum
    git count-objects | cut -d, -f1
    cat shallow FETCH_HEAD config HEAD
    find . -path ./objects -prune -o -type f -print | sort; find objects -name alternates
    git gc --quiet && git fsck --no-progress
"""
_INSPECT = """
    git status --short; find . -name .git -prune -o -type f -print0 | sort -z | xargs -0 cat | sha1sum
    git submodule foreach --recursive 'sh -c "$EACH" || true'; sh -c "$EACH"
"""


@dataclass
class Checkout:
    exit_code: int
    transcript: str  # the exit code, the output, and what git then says about each repository
    sent: dict
    log: str


class Site:
    """An application with a submodule, which is pinned one commit behind its branch."""

    def __init__(self, folder, operator):
        self.folder, self.operator = folder, operator
        self.server = GitServer(folder / "server")
        self.app, self.library = self.server.create(APP), self.server.create(LIBRARY)
        self.library.commit(random_files("library"))
        self.pinned = self.library.commit({"version": b"1"})
        self.library.commit({"version": b"2"})
        self.app.commit(random_files("app"))
        self.app.git("tag", "--annotate", "--message=first", "v1")
        self.first = self.pin(self.pinned)
        self.pod_folder, self.shared = folder / "pod", None
        self.workspace, self.temporary = (self.pod_folder / "runner/_work" / name for name in ("app/app", "_temp"))

    def pin(self, commit, **files):
        self.head = self.app.commit(files, {"library": ("../library.git", commit)})
        return self.head

    def script(self, commit=None, before="", **options):
        return before + checkout_script(self.server, APP, commit or self.head, **options)

    def plain(self, script):
        shutil.rmtree(self.pod_folder, ignore_errors=True)
        self.workspace.mkdir(parents=True)
        return self._inspect(self.run(script, {"PATH": "/usr/bin:/bin"}))

    @contextlib.contextmanager
    def pod(self, access=MAIN, kind=Pod, volume="volume"):
        shutil.rmtree(self.pod_folder, ignore_errors=True)
        self.operator.grant(access, grant=self.shared and self.shared.grant(access))
        settings = {layout.ENV_GIT_SERVER: self.server.url, layout.ENV_COMPILER_CACHE: "none"}
        settings["WARMFORGE_AGENT_GIT"] = str(tools.agents_git())
        pod = kind(self.pod_folder, self.operator, self.folder / volume, **settings)
        try:
            yield pod.begin_job()
            pod.closing = pod.hook("COMPLETED")
            pod.stop()
        finally:
            pod.kill()

    def in_pod(self, script, access=MAIN, **options):
        with self.pod(access, **options) as pod:
            done = self.run(script, pod.job_environment)  # an action gets the runner's own PATH
        assert not [*self.temporary.glob("warmforge-git.*"), *pod.tools_dir.glob("git-objects/*")]
        return self._inspect(done, pod.closing)

    def check(self, script, *sent, expected=None, **options):
        """Compares with the same checkout without Warmforge. `sent` names the repositories that must miss."""
        expected, result = expected or self.plain(script), self.in_pod(script, **options)
        differences = "".join(difflib.unified_diff(*(each.transcript.splitlines(True) for each in (expected, result))))
        assert not differences, result.log + differences
        assert {name for name, size in result.sent.items() if size > LITTLE} == set(sent), (result.sent, result.log)
        return result

    def run(self, script, environment):
        self.temporary.mkdir(exist_ok=True)
        self.server.sent.clear()
        variables = environment | {"RUNNER_TEMP": str(self.temporary)}
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        return subprocess.run([BASH, "-ec", script], env=variables, cwd=self.workspace, timeout=120, **streams)

    def _inspect(self, done, log=""):
        sent, copy = dict(self.server.sent), self.folder / "copy"
        shutil.rmtree(copy, ignore_errors=True)
        self.workspace.rename(copy)
        shutil.rmtree(self.pod_folder, ignore_errors=True)  # Bazel's helper removes its own files as it ends
        assert not list(self.pod_folder.rglob("*.pack"))
        variables = {"PATH": "/usr/bin:/bin", "EACH": _EACH_REPOSITORY}
        state = subprocess.run([BASH, "-c", _INSPECT], env=variables, cwd=copy, capture_output=True, text=True)
        return Checkout(done.returncode, f"{done.returncode}\n{done.stdout}{state.stdout}{state.stderr}", sent, log)


@pytest.fixture
def site(tmp_path, operator):
    site = Site(tmp_path, operator)
    with contextlib.closing(site.server):
        yield site


@pytest.mark.parametrize(
    "options",
    [{"depth": 1}, {"depth": 2}, {"depth": 0}, {"depth": 0, "object_filter": "tree:0"}, {"sparse": "app library"}],
    ids=lambda options: " ".join(map(str, options.values())),
)
def test_cold_warm_and_after_new_commits(site, options):
    cold = site.check(site.script(**options), APP, LIBRARY)
    assert cold.exit_code == 0
    if options.get("depth") == 0:  # other tests repeat a shallow checkout
        assert "saved 0.0 MiB" in site.check(site.script(**options), expected=cold).log
    newer = site.library.commit({"version": b"3"})
    site.library.commit({"version": b"4"})
    site.pin(newer, readme=b"new")
    assert "saved 0.0 MiB" in site.check(site.script(**options)).log


def test_older_commits_and_tags_that_came_later(site):
    site.library.git("tag", "pinned", site.pinned)  # the clone of the branch's tip does not get this one
    site.pin(site.pinned, readme=b"new")
    site.in_pod(site.script())
    site.library.git("tag", "--annotate", "--message=late", "late")
    state = site.check(site.script(site.first), access=PULL_REQUEST).transcript
    assert ("refs/tags/late" in state, "refs/tags/pinned" in state) == (True, False)

    # The server takes the stored commits' parents for granted, so this clone must be made again without them.
    site.library.git("update-ref", "refs/heads/main", f"{site.pinned}~")
    undone = site.check(site.script(), LIBRARY)
    assert "did not work" in undone.log
    site.in_pod(site.script())
    site.check(site.script(), expected=undone)


def test_a_job_that_may_not_fetch_still_fails(site):
    site.in_pod(site.script())
    for private in (LIBRARY, APP):
        site.server.private.add(private)
        assert site.check(site.script(token="wrong")).exit_code != 0


def test_a_commit_that_the_server_has_dropped_still_fails(site):
    site.in_pod(site.script(depth=0))
    site.app.git("update-ref", "refs/heads/main", "main~")
    site.app.git("gc", "--prune=now")
    assert site.check(site.script(ref="refs/pull/7/merge", depth=0), access=PULL_REQUEST).exit_code != 0


def test_who_gets_and_adds_what(site, shared):
    """Each pod has an empty volume, except the last."""
    site.shared = shared
    site.server.private |= {APP, LIBRARY}
    public = site.server.create("other/public")
    modules = {"library": ("../library", site.pinned), "public": ("../../other/public", public.commit(random_files(1)))}
    site.head = site.app.commit({}, modules)
    site.in_pod(site.script(), PULL_REQUEST, volume="pull request")
    made_here = "echo secret | git hash-object -w --stdin; git fetch origin"
    assert min(site.in_pod(site.script() + made_here).sent.values()) > LITTLE

    own = site.check(site.script(), access=PULL_REQUEST, volume="own branch")
    site.check(site.script(), LIBRARY, expected=own, access=FORK, volume="fork")
    key = git_objects.list_key(f"{site.server.url}/{LIBRARY}", "1 ", is_open=False)
    assert [shared.request(access, "GET", f"/{key}")[0] for access in (PULL_REQUEST, FORK)] == [200, 404]
    with site.pod(FORK) as pod:
        lent = [ask(pod, verb="borrow", url=f"{site.server.url}/{name}", kind="1 ").split() for name in (APP, LIBRARY)]
        assert [len(words) for words in lent] == [2, 1]
        objects = pod.step("git", f"--git-dir={lent[0][1]}", "cat-file", "--batch-all-objects", "--batch-check")
        assert len(objects.splitlines()) == len(site.app.git("rev-list", "--objects", "-1", "main").splitlines())


def ask(pod, **variables):
    return pod.request("POST", "/agent/git", "".join(f"{name}={text}\0" for name, text in variables.items()))[
        1
    ].decode()


def test_a_forged_pack_or_a_link_is_not_stored(site):
    request = {"url": f"{site.server.url}/{APP}", "kind": "1 ", "folder": "warmforge-git.a"}
    site.app.git("repack", "-adq")
    pack = bytearray(next(site.app.folder.glob("objects/pack/*.pack")).read_bytes())
    pack[len(pack) // 2] ^= 1
    with site.pod() as pod:
        (offer := site.temporary / "warmforge-git.a/offer").mkdir(parents=True)
        (offer / "tips").write_text(f"{site.head}\n")
        (offer / "shallow").touch()
        (offer / "0.pack").symlink_to(pod.folder / "token")
        assert ask(pod, verb="borrow", **request).split() == ["everything"]
        ask(pod, verb="offer", **request)
        (offer / "0.pack").unlink()
        (offer / "0.pack").write_bytes(pack)
        ask(pod, verb="offer", **request)
    assert ("not a plain file" in pod.closing, "failed git's check" in pod.closing) == (True, True), pod.closing
    assert site.in_pod(site.script()).sent[APP] > LITTLE


def test_a_damaged_piece_is_a_miss_and_is_replaced(site):
    cold = site.in_pod(site.script())
    for file in site.folder.glob("volume/objects/*/*"):
        file.write_bytes(file.read_bytes()[::-1])
    site.check(site.script(), APP, LIBRARY, expected=cold)
    site.check(site.script(), expected=cold)


def test_old_objects_go_as_commits_arrive(site):
    sizes = []
    with site.pod() as pod:
        for number in range(10):
            commit = site.app.commit({"data": random_files(number, 1, 100_000).popitem()[1]})
            fetch = f"git init -q {number}; cd {number}; git remote add origin {site.server.url}/{APP}"
            assert not site.run(
                f"{fetch}; git fetch --no-tags --depth=1 origin {commit}", pod.job_environment
            ).returncode
            assert number == 0 or site.server.sent[APP] < 100_000 + LITTLE
            ask(pod, verb="finish")
            lent = ask(pod, verb="borrow", url=f"{site.server.url}/{APP}", kind="1 ").split()[1]
            sizes.append(int(pod.step("du", "-sb", f"{lent}/objects/pack").split()[0]))
            ask(pod, verb="release")
    assert sizes[7] > 2.5 * sizes[0]
    assert sizes[8] < 1.1 * sizes[0]


def test_the_projects_own_settings_win(site):
    site.in_pod(site.script())
    template = site.folder / "template"
    (template / "info").mkdir(parents=True)
    (template / "info/own").touch()
    assert "./info/own" in site.check(site.script(before=f"export GIT_TEMPLATE_DIR={template}")).transcript
    checking = "export GIT_CONFIG_COUNT=1 GIT_CONFIG_KEY_0=transfer.fsckObjects GIT_CONFIG_VALUE_0=true"
    site.check(site.script(before=checking), APP, LIBRARY)


def test_only_actions_get_our_git_and_also_in_a_container_pool(site):
    with site.pod() as pod:
        site.run(site.script(), pod.job_environment)
        show = pod.step("bash", "-c", "type -P git; env | grep ^GIT_ || true", GITHUB_WORKSPACE=str(pod.workspace))
        assert show == "/usr/bin/git\n"

    allow_image(site.operator)
    (node := site.folder / "node").symlink_to(BASH)
    with site.pod(kind=ContainerPod) as pod:
        assert pod.prepare().returncode == 0
        site.temporary.mkdir()
        site.server.sent.clear()
        done = pod.run(str(node), "-ec", site.script(), env={"RUNNER_TEMP": str(site.temporary)})
        assert (done.returncode, site.server.sent.total() < LITTLE) == (0, True), done
        assert pod.sh("command -v git; cat library/version") == "/usr/bin/git\n1"
