"""The whole chart in a namespace that enforces the `restricted` Pod Security level."""

import random

import pytest

from sandbox.github import StandInGitHub
from tests.support import projects
from tests.support.namespace import Namespace
from tests.support.release import Release
from tests.support.workflows import workflow


@pytest.fixture(scope="module")
def release(cluster, images):
    namespace = Namespace(cluster)
    namespace.kubectl("label", "namespace", namespace.name, "pod-security.kubernetes.io/enforce=restricted")
    compilers = {"image": images.toolchain, "serviceAccountName": "warmforge-jobs", "cache": {"git": True}}
    pools = {"compilers": compilers, "plain": {}}
    values = {
        "jobServiceAccount": {"create": True},
        "webhook": {"ingress": {"enabled": True, "host": "ci.example.com"}},
    }
    with StandInGitHub(cluster.host_address) as github:
        installed = Release(namespace, github, images, pools, **values)
        installed.link["url"] = f"{github.url}/acme"  # cache.git needs the address that jobs clone from
        try:
            installed.install()
            yield installed
        finally:
            installed.close()


def test_jobs_run_and_use_the_cache_even_on_an_image_that_wants_root(release):
    confined = "id -u; grep NoNewPrivs /proc/self/status; test ! -e /var/run/secrets"
    (plain,) = release.github.start_run("acme/app", workflow(confined, runs_on="plain")).jobs
    build = workflow(confined, projects.BUILDS["cmake"], runs_on="compilers", checkout=True)
    files = projects.sources() | {"large": random.Random(1).randbytes(300_000).hex()}
    job, cold = release.run("acme/app", build, files)
    again, warm = release.run("acme/app", build, files)
    release.finish(plain)
    assert ["1001\nNoNewPrivs:\t1\n" in each.log for each in (job, plain)] == [True, True]
    assert (cold["cache"]["hits"], warm["cache"]["hitRate"]) == (0, "100%")
    assert "Git: restored 0.0 MiB, saved 0.3 MiB" in job.log
    assert ("Git: restored 0.3 MiB, saved 0.0 MiB" in again.log, "did not work" in again.log) == (True, False)


def test_a_docker_pool_says_why_it_cannot_run_here(release, namespace):
    namespace.patch("runnerpools", "plain", {"spec": {"docker": {"enabled": True}, "minIdleRunners": 1}})
    assert "privileged" in namespace.await_condition("Ready", "PodRefused", "plain")["message"]


def test_the_service_has_the_metrics(release, namespace):
    address = namespace.get("services", "warmforge")["spec"]["clusterIP"]
    page = namespace.http.get(f"http://{address}:9090/metrics", headers={"Authorization": None}).text
    assert 'warmforge_queued_jobs{pool="compilers"} 0' in page
