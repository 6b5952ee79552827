"""The operator's side of a container pool. The test plays the kubelet's statuses and Events."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cli import url_of, warmforge
from tests.support.workflows import workflow
from warmforge.api.values import timestamp
from warmforge.protocol.messages import CONTAINER_PATH

IMAGES = {"images": ["ubuntu", "ghcr.io/acme/*"]}
OLD, AGENT, NEW = ("0a" * 32, "0b" * 32, "0c" * 32)


def show_sidecar(pod, container, digest, state=None, last=None):
    def status(name, container, digest, state):
        ids = {"containerID": f"containerd://{container}", "image": "any", "imageID": f"any@sha256:{digest}"}
        return {"name": name, "state": state, "ready": True, "restartCount": 0, **ids}

    running = {"running": {"startedAt": timestamp(pod._rig.clock() - 5)}}
    job = status("job", container, digest, state or running) | {"lastState": last or {}}
    statuses = {"initContainerStatuses": [status("agent", "agent", AGENT, running), job]}
    pod._namespace.patch("pods", f"{pod.name}/status", {"status": statuses})


def image_of(pod):
    return next(each["image"] for each in pod.read()["spec"]["initContainers"] if each["name"] == "job")


def start(rig, github, **trigger):
    github.start_run("acme/app", workflow(), **trigger)
    pod = rig.next_pod()
    pod.register()
    show_sidecar(pod, "old", OLD)
    return pod


def ask(pod, image, *kubelet_steps, **request):
    """Each step is an image that the operator must patch in, and what the kubelet then does."""
    with ThreadPoolExecutor() as threads:
        answer = threads.submit(pod.insist, CONTAINER_PATH, {"image": image, **request})
        for expected, act in kubelet_steps:
            pod._namespace.until(f"the image {expected}", lambda: image_of(pod) == expected)  # noqa: B023
            act()
        return answer.result()


def runs(pod, image):
    return image, lambda: show_sidecar(pod, "new", NEW)


def test_a_pod_gets_one_image_after_its_verdict_and_a_cache_keyed_by_it(rig, namespace, github):
    rig.add_node()
    rig.add_pool(containerJobs=IMAGES, image="docker.io/library/ubuntu:24.04")
    pod = start(rig, github)
    assert pod.call(CONTAINER_PATH, {"image": "ubuntu:24.04"})[0] == 503
    assert pod.start_job()["access"]["toolchain"] == ""

    detour = "warmforge:test", lambda: show_sidecar(pod, "detour", AGENT)
    answer = ask(pod, "ubuntu:24.04", detour, runs(pod, "docker.io/library/ubuntu:24.04"))
    assert (answer["digest"], answer["access"]["toolchain"]) == (f"sha256:{NEW}", NEW)

    rig.stop()
    rig.start()
    assert pod.call(CONTAINER_PATH, {"image": "ghcr.io/acme/other"})[0] == 410
    assert ask(pod, "ubuntu:24.04") == answer

    killed = {"terminated": {"exitCode": 137, "reason": "OOMKilled", "containerID": "containerd://new"}}
    show_sidecar(pod, "restarted", NEW, last=killed)
    assert namespace.until("the failure", lambda: ask(pod, "ubuntu:24.04")["failure"])["reason"] == "OutOfMemory"
    pod.finish("failure")
    status = namespace.await_record(pod.name)["status"]
    assert (status["reason"], status["image"]) == ("OutOfMemory", f"any@sha256:{NEW}")
    assert "--workdir=/__w/app/app" in warmforge(namespace, "repro", url_of(pod.job)).stdout


def test_failures_reach_the_record_and_why(rig, namespace, github):
    rig.add_node()
    rig.add_pool(containerJobs=IMAGES)

    def ends_with(pod, reason, text):
        pod.finish("failure")
        assert namespace.await_record(pod.name)["status"]["result"] == "Failed"
        said = warmforge(namespace, "why", url_of(pod.job)).stdout
        assert (f"({reason})" in said, text in said) == (True, True), said

    outside = start(rig, github)
    outside.start_job()
    assert ask(outside, "ghcr.io/other/ci")["failure"] == ask(outside, "ubuntu")["failure"]
    assert image_of(outside) == "runner:test"
    ends_with(outside, "ImageNotAllowed", "add ghcr.io/other/ci to the pool's containerJobs.images")

    private = start(rig, github)
    private.start_job()
    about = {"kind": "Pod", "namespace": namespace.name, "name": private.name, "fieldPath": "spec.initContainers{job}"}
    event = {
        "metadata": {"name": "pull"},
        "involvedObject": about | {"uid": private.manifest["metadata"]["uid"]},
        "type": "Warning",
        "reason": "Failed",
        "lastTimestamp": timestamp(rig.clock()),
        "message": 'Failed to pull image "ghcr.io/acme/ci:1": failed to authorize: 401 Unauthorized',
    }
    refused = "ghcr.io/acme/ci:1", lambda: namespace.create("events", event)
    assert (
        "container.credentials"
        in ask(private, "ghcr.io/acme/ci:1", refused, has_credentials=True)["failure"]["message"]
    )
    ends_with(private, "ImagePullFailed", "401 Unauthorized")

    bare = start(rig, github)
    bare.start_job()
    ask(bare, "", failure={"reason": "ContainerRequired", "message": "Add a container."})
    ends_with(bare, "ContainerRequired", "Add a container.")


def test_a_job_that_is_cancelled_during_its_pull_frees_its_pod(rig, namespace, github):
    rig.add_node()
    rig.add_pool(containerJobs=IMAGES)
    pod = start(rig, github)
    pod.start_job()
    assert pod.call(CONTAINER_PATH, {"image": "ubuntu"})[0] == 503
    pod.runner.finish("cancelled")
    rig.clock.advance(15)
    pod.await_deletion()
    assert namespace.await_record(pod.name)["status"]["reason"] == "Cancelled"


@pytest.mark.parametrize("level", ["baseline", "restricted"])
def test_a_waiting_runner_pulls_the_trusted_jobs_image_until_that_fails(rig, namespace, github, level):
    namespace.patch(
        "namespaces", namespace.name, {"metadata": {"labels": {"pod-security.kubernetes.io/enforce": level}}}
    )
    node = rig.add_node()
    rig.add_pool(containerJobs=IMAGES, trust={"allowForks": True})
    for image, trigger in (("ghcr.io/acme/ci:1", {}), ("ghcr.io/acme/fork:1", {"fork": "bob/app", "pull_request": 1})):
        pod = start(rig, github, **trigger)
        pod.start_job()
        assert (ask(pod, image, runs(pod, image))["image"], pod.await_node()) == (image, node)
    assert namespace.status()["recentImages"] == ["ghcr.io/acme/ci:1"]

    rig.stop()
    rig.start()
    rig.edit_pool(minIdleRunners=1)
    idle = rig.next_pod()
    idle.register()
    rig.clock.advance(6)
    (pulling,) = namespace.until("a pull", lambda: idle.heartbeat() and idle.read()["spec"].get("ephemeralContainers"))
    assert (pulling["image"], pulling["command"], image_of(idle)) == ("ghcr.io/acme/ci:1", ["/"], "runner:test")

    failed = {"name": "prefetch", "image": "", "imageID": "", "ready": False, "restartCount": 0}
    failed["state"] = {"waiting": {"reason": "ErrImagePull", "message": "not found"}}
    namespace.patch("pods", f"{idle.name}/status", {"status": {"ephemeralContainerStatuses": [failed]}})
    idle.confirm_retirement()
    assert "recentImages" not in namespace.status()
    rig.next_pod().register()
    namespace.await_condition("Ready", "Ready")


def test_doctor_checks_the_pod_and_the_pull_secrets(rig, namespace):
    rig.add_node()
    rig.add_pool(containerJobs=IMAGES, imagePullSecrets=[{"name": "login"}])
    said = " ".join(warmforge(namespace, "doctor").stdout.split())
    assert ("The pull secret login does not exist" in said, "Kubernetes accepts the pod" in said) == (True, True), said
