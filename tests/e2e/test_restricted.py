"""The whole chart in a namespace that enforces the `restricted` Pod Security level."""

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
    pools = {"compilers": {"image": images.toolchain, "serviceAccountName": "warmforge-jobs"}, "plain": {}}
    values = {
        "jobServiceAccount": {"create": True},
        "webhook": {"ingress": {"enabled": True, "host": "ci.example.com"}},
    }
    with StandInGitHub(cluster.host_address) as github:
        installed = Release(namespace, github, images, pools, **values)
        try:
            installed.install()
            yield installed
        finally:
            installed.close()


def test_jobs_run_and_use_the_cache_even_on_an_image_that_wants_root(release):
    confined = "id -u; grep NoNewPrivs /proc/self/status; test ! -e /var/run/secrets"
    (plain,) = release.github.start_run("acme/app", workflow(confined, runs_on="plain")).jobs
    build = workflow(confined, projects.BUILDS["cmake"], runs_on="compilers", checkout=True)
    job, cold = release.run("acme/app", build, projects.sources())
    _, warm = release.run("acme/app", build, projects.sources())
    release.finish(plain)
    assert ["1001\nNoNewPrivs:\t1\n" in each.log for each in (job, plain)] == [True, True]
    assert (cold["cache"]["hits"], warm["cache"]["hitRate"]) == (0, "100%")


def test_a_docker_pool_says_why_it_cannot_run_here(release, namespace):
    namespace.patch("runnerpools", "plain", {"spec": {"docker": {"enabled": True}, "minIdleRunners": 1}})
    assert "privileged" in namespace.await_condition("Ready", "PodRefused", "plain")["message"]


def test_the_service_has_the_metrics(release, namespace):
    address = namespace.get("services", "warmforge")["spec"]["clusterIP"]
    page = namespace.http.get(f"http://{address}:9090/metrics", headers={"Authorization": None}).text
    assert 'warmforge_queued_jobs{pool="compilers"} 0' in page
