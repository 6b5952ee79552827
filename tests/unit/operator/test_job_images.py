"""Which images a container pool allows, and what it makes of the kubelet's news."""

import pytest

from tests.unit.operator.builders import NOW, manifest, spec
from warmforge.api.reasons import Cause
from warmforge.manifests.kinds import settings_problem
from warmforge.model import Runner, State
from warmforge.planning.deadlines import after_end
from warmforge.planning.snapshot import Snapshot
from warmforge.policy import job_container
from warmforge.policy.images import check_image, most_used, patterns_problem
from warmforge.policy.job_container import ImageChange, JobSidecar, KubeletWarning

DIGEST = f"sha256:{'ab' * 32}"
UBUNTU = "docker.io/library/ubuntu"


@pytest.mark.parametrize(
    ("pattern", "image", "pulled"),
    [
        ("ubuntu", "ubuntu", f"{UBUNTU}:latest"),
        ("ubuntu", "index.docker.io/library/ubuntu:24.04", f"{UBUNTU}:24.04"),
        (f"{UBUNTU}:*", f"docker://ubuntu:24.04@{DIGEST}", f"{UBUNTU}@{DIGEST}"),
        (f"ubuntu@{DIGEST}", f"ubuntu@{DIGEST}", f"{UBUNTU}@{DIGEST}"),
        ("nvcr.io/nvidia/*", "NVCR.io/nvidia/team/cuda:1", "nvcr.io/nvidia/team/cuda:1"),
        ("docker.io/*", "acme/ci", "docker.io/acme/ci:latest"),
        ("*-docker.pkg.dev/acme/*", "us-docker.pkg.dev/acme/ci:1", "us-docker.pkg.dev/acme/ci:1"),
        ("localhost:5000/ci", "localhost:5000/ci:1", "localhost:5000/ci:1"),
        ("*", "ghcr.io/a/b:1", "ghcr.io/a/b:1"),
        ("ubuntu", "ubuntu/other", None),
        ("ubuntu", "Ubuntu", None),
        ("ubuntu:24.*", "ubuntu", None),
        ("ubuntu:24.04", f"ubuntu:24.04@{DIGEST}", None),
        (f"ubuntu@{DIGEST}", "ubuntu", None),
        ("nvcr.io/nvidia/*", "nvcr.io.example.com/nvidia/cuda", None),
        ("nvcr.io/nvidia/*", "example.com/nvcr.io/nvidia/cuda", None),
        ("nvcr.io/nvidia/*", "nvcr.io:5000/nvidia/cuda", None),
        ("nvcr.io/nvidia/*", "nvcr.io/nvidia/../private/cuda", None),
        ("nvcr.io/nvidia/*", "nvcr.\u0131o/nvidia/cuda", None),
        ("rapidsai*/*", "rapidsai.example.com/ci", None),
        ("*/ci", "example.com/ci", None),
        ("*.pkg.dev/acme/*", "example.com/a.pkg.dev/acme/ci", None),
        ("*", DIGEST, None),
        ("*", "ubuntu\n", None),
        ("*", "", None),
        ("*", "a" * 600, None),
    ],
)
def test_an_image_is_matched_by_its_full_name(pattern, image, pulled):
    found = check_image(image, [pattern], "gpu")
    assert (None if isinstance(found, Cause) else str(found)) == pulled
    assert patterns_problem(spec(containerJobs={"images": [pattern]})) is None


@pytest.mark.parametrize("pattern", ["*nvcr.io/a", "nvcr.*/a", "nvcr.io*/a", "localhost:*/a", "Acme/*", "acme/", "a@b"])
def test_a_pattern_that_is_too_wide_or_cannot_match_is_refused(pattern):
    assert pattern in patterns_problem(spec(containerJobs={"images": [pattern]}))


def test_the_most_used_image_must_still_be_allowed_and_the_newer_wins_a_tie():
    assert most_used(["c/x", "c/x", "c/x", "a/1", "a/2"], ["a/*"]) == "a/2"
    assert most_used(["a/1", "a/1", "a/2"], ["a/*"]) == "a/1"


def test_the_sidecar_has_the_machine_and_always_asks_the_registry():
    jobs = {"images": ["ubuntu"]}
    pod = manifest(containerJobs=jobs, resources={"cpu": 4, "gpu": 1})["spec"]
    (job,) = (each for each in pod["initContainers"] if each["name"] == "job")
    assert (job["imagePullPolicy"], job["resources"]["limits"]) == ("Always", {"cpu": "4", "nvidia.com/gpu": "1"})
    template = {"spec": {"initContainers": [{"name": "job", "imagePullPolicy": "IfNotPresent"}]}}
    assert "imagePullPolicy" in settings_problem(spec(containerJobs=jobs, podTemplate=template))


@pytest.mark.parametrize(
    ("message", "count", "seen", "reason"),
    [
        ('Failed to pull image "a/timeout:1": a/timeout:1: not found', 1, 20, "ImagePullFailed"),
        ('Failed to pull image "a/timeout:1": not found', 1, 5, None),  # from before the request
        ('Failed to pull image "a/other:1": not found', 1, 20, None),
        ('Failed to pull image "a/timeout:1": unexpected status: 503 Service Unavailable', 2, 20, None),
        ('Failed to pull image "a/timeout:1": unexpected status: 503 Service Unavailable', 3, 20, "ImagePullFailed"),
        ("Error: ImagePullBackOff", 1, 20, None),
        ("Error: failed to create containerd container: no users found", 1, 20, "ContainerFailed"),
    ],
)
def test_which_events_end_the_wait(message, count, seen, reason):
    old = {"old_image": "runner", "old_container_id": "old", "old_image_id": "id", "old_started_at": 10}
    change = ImageChange(image="a/timeout:1", asked_at=15, **old)
    sidecar = JobSidecar("a/timeout:1", "old", "id", False, 10, (), "agent", "agent-id")
    cause = job_container.why_stuck(change, sidecar, [KubeletWarning(message, count, seen)], "gpu")
    assert (cause and cause.reason) == reason


@pytest.mark.parametrize("awaits_image", [True, False])
def test_a_pod_whose_image_never_ran_does_not_wait_for_its_agent(awaits_image):
    ended = Runner("pod", "gpu", "current", State.BUSY, NOW, NOW, ended_at=NOW, awaits_image=awaits_image)
    assert bool(after_end(ended, Snapshot(now=NOW, pools=[]))) is awaits_image
