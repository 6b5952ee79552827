"""The shared cache as the chart deploys it, for pods that have nothing on their own volume."""

import pytest

from tests.support import projects
from tests.support.origin import BAZEL_BUILD, Origin
from tests.support.workflows import workflow

APP = "acme/app"
EVERY_TOOL = workflow(*projects.BUILDS.values(), checkout=True)
WITH_CCACHE = workflow(projects.BUILDS["make"], checkout=True)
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


@pytest.fixture(scope="module")
def first_build(release):
    return release.run(APP, EVERY_TOOL, projects.sources())[1]


def test_a_pod_on_an_empty_volume_is_warm_with_every_tool(release, namespace, first_build):
    discard_volumes(namespace)
    job, warm = release.run(APP, EVERY_TOOL, projects.sources())
    assert warm["volume"] != first_build["volume"]
    assert job.log.count(projects.output()) == 3
    for tool in set(projects.CACHED_BY.values()):
        use = warm["cache"]["tools"][tool]
        assert use["hits"] >= projects.UNITS
        assert use["hits"] / (use["hits"] + use["misses"]) >= 0.99


@pytest.mark.usefixtures("first_build")
def test_another_repository_reads_none_of_it(release, github):
    github.add_repository("acme/twin")
    # Under the same path, since the tools' keys could otherwise differ for that reason alone.
    in_one_place = workflow(f"cp -r . /tmp/src && cd /tmp/src && {projects.BUILDS['make']}", checkout=True)
    release.run(APP, in_one_place, projects.sources())
    _, twin = release.run("acme/twin", in_one_place, projects.sources())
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


def test_a_new_pod_builds_with_the_origin_of_its_downloads_stopped(release, namespace, cluster):
    build = f"bazel --batch {' '.join(BAZEL_BUILD)} && cat bazel-bin/copy.txt"
    # As pip writes them, and so that the agent, which is another user, cannot read it.
    private = "umask 077; mkdir -p ~/.cache/pip/http-v2/a; echo kept-$((1 + 1)) > ~/.cache/pip/http-v2/a/body"
    with Origin(cluster.host_address) as origin:
        project = origin.bazel_project("from the origin")
        first, _ = release.run(APP, workflow(build, private, checkout=True), project)
    assert "Download caches: saved" in first.log

    discard_volumes(namespace)
    change = "cd ~/.cache/pip && test -O . && cat http-v2/a/body && echo more >> http-v2/a/body && touch http-v2/a/new"
    second, _ = release.run(APP, workflow(build, change, checkout=True), project)
    assert "from the origin" in second.log
    assert "kept-2" in second.log
    assert "Download caches: saved 2 files" in second.log


def test_a_build_succeeds_with_the_shared_cache_down(release, namespace):
    namespace.kubectl("scale", "deployment/warmforge-cache", "--replicas=0")
    namespace.until("the cache to stop", lambda: not namespace.items("pods", "app.kubernetes.io/component=cache"), 60)
    job, _ = release.run(APP, WITH_CCACHE, projects.sources(edited=5))
    assert projects.output(edited=5) in job.log
    assert "shared cache" in job.log
    release.assert_nothing_is_left()
