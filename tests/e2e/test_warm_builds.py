"""Warm builds from a pod's volume and from the shared cache, as the chart deploys it. All follow one cold build."""

import re
from collections import Counter
from types import SimpleNamespace

import pytest

from tests.support import projects
from tests.support.origin import BAZEL_BUILD, Origin
from tests.support.workflows import workflow

APP = "acme/app"
EVERY_TOOL = tuple(projects.BUILDS.values())
# Under one path in every repository, since the keys could otherwise differ for that reason alone.
IN_ONE_PLACE = f"mkdir /tmp/src && cp *.c Makefile /tmp/src && cd /tmp/src && {projects.BUILDS['make']} >/dev/null"
DOWNLOAD = f"cd downloads && bazel --batch {' '.join(BAZEL_BUILD)} && cat bazel-bin/copy.txt"
STUBBORN = """
    on: pull_request
    jobs:
      build:
        runs-on: plain
        steps:
          - run: echo ran-$((1 + 1))
          - {if: always(), run: echo ran-$((1 + 1))}
"""


def discard_volumes(namespace):
    namespace.kubectl("delete", "pvc", "-l", "warmforge.dev/pool", "--timeout=60s")


def scale_cache(namespace, replicas):
    namespace.kubectl("scale", "deployment/warmforge-cache", f"--replicas={replicas}")
    if replicas:
        namespace.kubectl("rollout", "status", "deployment/warmforge-cache", "--timeout=90s")
    else:
        selector = "app.kubernetes.io/component=cache"
        namespace.until("the cache to stop", lambda: not namespace.items("pods", selector), 60)


@pytest.fixture(scope="module")
def cold(release, cluster):
    """Builds with every tool, and downloads from an origin that is then stopped."""
    # As pip writes them, and so that the agent, which is another user, cannot read it.
    private = "umask 077; mkdir -p ~/.cache/pip/http-v2/a; echo kept-$((1 + 1)) > ~/.cache/pip/http-v2/a/body"
    with Origin(cluster.host_address) as origin:
        downloading = {f"downloads/{name}": text for name, text in origin.bazel_project("from the origin").items()}
        files = projects.sources() | downloading
        job, status = release.run(APP, workflow(*EVERY_TOOL, IN_ONE_PLACE, DOWNLOAD, private, checkout=True), files)
    assert "Download caches: saved" in job.log
    return SimpleNamespace(files=files, job=job, status=status)


def test_with_the_shared_cache_down_the_volume_serves_every_build_system_and_a_change_builds(release, namespace, cold):
    scale_cache(namespace, 0)
    edited = f"echo 'int unit1(void) {{ return 6; }}' >unit1.c && {projects.BUILDS['make']}"
    job, warm = release.run(APP, workflow(*EVERY_TOOL, edited, checkout=True), cold.files)
    scale_cache(namespace, 1)

    assert (job.runner_name != cold.job.runner_name, warm["volume"]) == (True, cold.status["volume"])
    assert job.log.count(projects.output()) == len(projects.BUILDS)
    _, edited_output, after_the_steps = job.log.rpartition(projects.output(edited=5))
    assert (bool(edited_output), "shared cache" in job.log) == (True, True)
    for tool, builds in Counter(projects.CACHED_BY.values()).items():
        assert cold.status["cache"]["tools"][tool]["misses"] >= builds * projects.UNITS
        use, misses = warm["cache"]["tools"][tool], int(tool == "ccache")
        assert (use["hits"] >= builds * projects.UNITS, use["misses"]) == (True, misses)
        closing = rf"^Warmforge: (.*; )?{tool} {use['hits']} hits, {misses} miss(es)? .*the job took \d"
        assert re.search(closing, after_the_steps, re.MULTILINE)
    release.assert_nothing_is_left()


def test_a_pod_on_an_empty_volume_is_warm_with_every_tool_and_needs_no_origin(release, namespace, cold):
    discard_volumes(namespace)
    change = "cd ~/.cache/pip && test -O . && cat http-v2/a/body && echo more >> http-v2/a/body && touch http-v2/a/new"
    job, warm = release.run(APP, workflow(*EVERY_TOOL, DOWNLOAD, change, checkout=True), cold.files)
    assert warm["volume"] != cold.status["volume"]
    assert job.log.count(projects.output()) == 3
    for tool in set(projects.CACHED_BY.values()):
        use = warm["cache"]["tools"][tool]
        assert use["hits"] >= projects.UNITS
        assert use["hits"] / (use["hits"] + use["misses"]) >= 0.99
    for text in ("from the origin", "kept-2", "Download caches: saved 2 files"):
        assert text in job.log


def test_another_repository_reads_none_of_it(release, github, cold):
    github.add_repository("acme/twin")
    _, twin = release.run("acme/twin", workflow(IN_ONE_PLACE, checkout=True), cold.files)
    assert (twin["cache"]["hits"], twin["cache"]["misses"]) == (0, projects.UNITS)


def test_a_refused_fork_runs_no_step(release, github, namespace):
    """By default, because the sandbox ignores the NetworkPolicy."""
    namespace.patch("runnerpools", "plain", {"spec": {"trust": {"allowForks": None}}})
    (fork,) = github.start_run(APP, STUBBORN, event="pull_request_review", fork="mallory/app", pull_request=9).jobs
    status = release.finish(fork, "failure")
    assert (status["result"], status["reason"]) == ("Failed", "JobRefused")
    assert "No NetworkPolicy keeps this pod" in fork.log
    namespace.await_condition("NetworkIsolated", "NetworkPolicyIgnored", "plain")
    assert "ran-2" not in fork.log

    own, _ = release.run(APP, STUBBORN, pull_request=10)
    assert own.log.count("ran-2") == 2
