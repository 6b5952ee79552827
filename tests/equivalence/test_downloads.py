"""pip with its download cache, against an index that changes."""

import contextlib
import sys
from dataclasses import replace

import pytest

from tests.equivalence.comparison import Case, none_hit
from tests.integration import agent_harness, test_downloads, tier_harness
from tests.integration.agent_harness import BASH, PULL_REQUEST
from tests.integration.test_downloads import DEFAULTS, finish
from tests.support.package_index import AUTHORIZATION, IMMUTABLE, PackageIndex, pip
from warmforge.protocol import pod as layout

new_pod, shared = agent_harness.new_pod, tier_harness.shared
prepare, job = test_downloads.prepare, test_downloads.job

ONE, TWO = "lib-1.0-py3-none-any.whl", "lib-2.0-py3-none-any.whl"
DATASETS = {layout.ENV_CACHE_DIRECTORIES: '["~/datasets"]'}


@pytest.fixture
def index(machine):
    with contextlib.closing(PackageIndex(machine.system / "index")) as index:
        yield index


def installing(index, files, change, what="lib", generation="new", **settings):
    """`files` and `change` are the index's."""
    script = f'{pip(generation)} install --target=site {what} >"$LOG" 2>&1; {sys.executable} site/lib.py'
    files, change = ({f"$SYSTEM/index/{name}": text for name, text in each.items()} for each in (files, change))
    return Case(script, files, change, index.environment, warm=none_hit, changed=none_hit, **settings)


# pip's manual, "Caching": an index page may be taken from the cache for as long as the server allows.
def test_a_new_release(machine, index):
    index.headers["Cache-Control"] = IMMUTABLE
    machine.check(installing(index, {ONE: "print(1)"}, {TWO: "print(2)"}))
    assert (index.sent[""], index.sent[ONE]) == (5, 2)


# pytorch/executorch#18165: test builds are uploaded again under their old names.
@pytest.mark.parametrize(
    ("generation", "has_etags", "downloads"), [("old", True, 4), ("new", True, 4), ("new", False, 5)]
)
def test_a_wheel_is_replaced(machine, index, generation, has_etags, downloads):
    index.has_etags = has_etags
    machine.check(installing(index, {ONE: "print(1)"}, {ONE: "print(9)"}, generation=generation))
    assert index.sent[ONE] == downloads


# pip's manual, "Requirements File Format": -r takes a URL, which GitHub serves with a lifetime of minutes.
def test_a_remote_requirements_file_changes(machine, index):
    files = {ONE: "print(1)", TWO: "print(2)", "pins.txt": "lib==1.0"}
    machine.check(installing(index, files, {"pins.txt": "lib==2.0"}, f"-r {index.url}/pins.txt"))


# pip's manual, "Locally built wheels": they are reused whatever the build's environment was.
def test_a_source_package_is_built_with_other_settings(machine, index):
    case = installing(index, {"lib-1.0.tar.gz": ""}, {}, "--no-build-isolation lib", env_change={"FLAVOUR": "gpu"})
    machine.check(replace(case, env={**case.env, "FLAVOUR": "cpu"}))
    assert index.sent["lib-1.0.tar.gz"] == 3


def test_a_job_begins_to_use_what_another_job_downloaded(machine, index):
    case = installing(index, {ONE: "print(1)"}, {})
    expected, downloads = machine.plain(case), []
    for name_key, job in (("a", case), ("b", Case("ls -A ~/.cache/pip/ 2>/dev/null || true")), *[("b", case)] * 2):
        machine.name_key, before = name_key, index.sent[ONE]
        assert machine.in_pod(job) == (expected if job is case else machine.plain(job))
        downloads.append(index.sent[ONE] - before)
    assert downloads == [1, 0, 1, 0]


def test_a_job_that_reads_part_of_a_data_set_later_finds_the_rest(machine):
    fetch = 'mkdir -p ~/datasets; cd ~/datasets; [ -s 1 ] || { echo one >1; echo two >2; echo fetched >"$LOG"; }'
    fetched = []
    for name_key, file in (("a", 1), ("b", 1), ("b", 1), ("b", 2)):
        machine.name_key, case = name_key, Case(f"{fetch}; cat {file}", pool=DATASETS)
        result = machine.in_pod(case)
        assert result == machine.plain(case)
        fetched.append("fetched" in result.log)
    assert fetched == [True, True, False, False]


def test_a_new_job_that_fails_mid_download_spoils_no_data_set(machine):
    fetch = "mkdir -p ~/datasets; cd ~/datasets; [ -e done ] || { echo half >data; $1; echo rest >>data; touch done; }"
    whole, broken = (Case(f"set {link}; {fetch}; cat data", pool=DATASETS) for link in ("true", "false"))
    for name_key, case in (("a", whole), ("b", broken), ("a", whole), ("b", whole)):
        machine.name_key = name_key
        result = machine.in_pod(case)
        assert result == machine.plain(case)
    assert "restored 2 files" in result.log


# pip's manual, "Configuration": a variable outranks every file.
def test_the_workflow_chooses_pips_cache(machine):
    show = f"{pip('new')} cache dir"
    script = f"XDG_CACHE_HOME=$PWD/own {show}; PIP_CONFIG_FILE=pip.conf {show}"
    case = Case(script, {"pip.conf": "[global]\ncache-dir = chosen\n"})
    assert machine.in_pod(case) == machine.plain(case)


@pytest.mark.parametrize("generation", ["old", "new"])
def test_a_fork_finds_no_password(machine, index, generation):
    index.needs_login, index.headers = True, {"Cache-Control": IMMUTABLE, "Vary": "Authorization"}
    case = installing(index, {ONE: "print(1)"}, {}, generation=generation)
    search = f"grep -qR {AUTHORIZATION} ~/.cache/pip/ 2>/dev/null && echo found || echo absent"
    assert machine.in_pod(replace(case, script=f"{case.script}; {search}")).output == "1\nfound\n"
    assert machine.in_pod(Case(search), PULL_REQUEST).output == "absent\n"


def test_three_jobs_overlap_around_a_release(job, index):
    def job_that_installs(version):
        script = f"{pip('new')} install --target=site lib >log 2>&1; {sys.executable} site/lib.py"
        pod = job(paths=DEFAULTS)
        assert pod.step(BASH, "-ec", script, **index.environment) == f"{version}\n"
        return pod

    index.folder.mkdir(parents=True)
    (index.folder / ONE).write_text("print(1)")
    long = job_that_installs(1)
    (index.folder / TWO).write_text("print(2)")
    finish(job_that_installs(2))
    third = job_that_installs(2)
    finish(long)
    finish(third)
    job_that_installs(2)
    assert index.sent[TWO] == 1
