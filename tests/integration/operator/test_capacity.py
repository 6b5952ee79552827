"""Nodes and volumes that do not come, and pods that do not start. The real scheduler places every pod."""

from tests.support.rig import DIGEST
from tests.support.workflows import workflow
from warmforge.api.names import OFFICIAL_RUNNER_IMAGE

PLACEMENTS = [
    {"name": "spot", "nodeSelector": {"pool": "spot"}, "spot": True},
    {"name": "on-demand", "nodeSelector": {"pool": "on-demand"}},
]


def test_placements_fall_back_remember_the_stock_out_and_wait_out_a_slow_node(rig, namespace, github):
    rig.add_pool(placements=PLACEMENTS)
    github.start_run("acme/app", workflow())
    first = rig.next_pod()
    assert first.placement == "spot"
    namespace.await_condition("JobsWaiting", "Unschedulable")
    rig.clock.advance(301)
    first.await_deletion()
    assert "Trying on-demand" in namespace.await_event("PlacementExhausted")["message"]

    github.start_run("acme/app", workflow())
    waiting = [rig.pod(name) for name in namespace.await_pods(2)]
    assert [pod.placement for pod in waiting] == ["on-demand", "on-demand"]
    rig.advance(15 * 60)
    rig.add_node({"pool": "on-demand"})
    assert [rig.busy_pod().name for _ in waiting] == [pod.name for pod in waiting]
    assert namespace.get("runnerjobs", waiting[0].name)["status"]["placement"] == "on-demand"

    github.start_run("acme/app", workflow())
    assert rig.next_pod().placement == "spot"


def test_a_pod_that_pulls_a_huge_image_is_left_alone(rig, namespace, github):
    rig.add_node({"pool": "spot"})
    rig.add_pool(placements=PLACEMENTS)
    github.start_run("acme/app", workflow())
    pod = rig.next_pod()
    pod.await_node()
    pod.set_status({"waiting": {"reason": "PodInitializing"}}, {"running": {}})
    rig.advance(15 * 60)
    pod.set_status({"waiting": {"reason": "ErrImagePull"}}, {"running": {}})
    namespace.await_condition("JobsWaiting", "ImagePullFailed")
    rig.advance(15 * 60)
    assert namespace.pods() == [pod.name]
    assert rig.busy_pod().name == pod.name


def test_a_pod_that_never_starts_is_replaced_after_an_hour(rig, namespace, github):
    rig.add_node()
    rig.add_pool()
    github.start_run("acme/app", workflow())
    stuck = rig.next_pod()
    node = stuck.await_node()
    rig.advance(55 * 60)
    assert not stuck.deleted
    rig.clock.advance(6 * 60)
    stuck.await_deletion()
    assert node in namespace.await_event("StartTimedOut")["message"]
    rig.clock.advance(10)
    assert rig.busy_pod().name != stuck.name


def test_a_pod_that_cannot_reach_the_operator_is_replaced_after_ten_minutes(rig, namespace, github):
    rig.add_node()
    rig.add_pool()
    github.start_run("acme/app", workflow())
    silent = rig.next_pod()
    silent.run()
    rig.advance(9 * 60)
    assert not silent.deleted
    rig.clock.advance(2 * 60)
    silent.await_deletion()
    assert "agent port" in namespace.await_event("RegistrationFailed")["message"]
    rig.clock.advance(10)
    assert rig.busy_pod().name != silent.name


def test_a_full_or_broken_pool_spills_to_the_next(rig, namespace, github):
    rig.add_node(gpus=8)
    rig.add_pool("broken", labels=["gpu"], resources={"gpu": 1}, github={"runnerGroup": "absent"})
    rig.add_pool("small", labels=["gpu"], resources={"gpu": 2}, maxRunners=1)
    rig.add_pool("large", labels=["gpu"], resources={"gpu": 4})
    for pool in ("small", "large"):
        namespace.await_condition("Ready", "Ready", pool)
    github.start_run("acme/app", workflow(runs_on="gpu"))
    rig.busy_pod("small")
    assert namespace.pods(pool="large") == []
    github.start_run("acme/app", workflow(runs_on="gpu"))
    rig.busy_pod("large")
    assert namespace.pods(pool="broken") == []


def warm_volume_in_zone(rig, namespace, zone):
    name = f"{namespace.name}-{zone}"
    terms = [{"matchExpressions": [{"key": "zone", "operator": "In", "values": [zone]}]}]
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": "zonal"}
    disk = {
        "capacity": {"storage": "1Gi"},
        "local": {"path": "/unused"},
        "nodeAffinity": {"required": {"nodeSelectorTerms": terms}},
    }
    namespace.create("persistentvolumes", {"metadata": {"name": name}, "spec": common | disk})
    metadata = {
        "name": name,
        "labels": {"warmforge.dev/pool": "gpu-large"},
        "annotations": {"warmforge.dev/stored-bytes": "9999"},
    }
    spec = common | {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
    namespace.create("persistentvolumeclaims", {"metadata": metadata, "spec": spec})
    namespace.until(
        "the claim to bind", lambda: namespace.get("persistentvolumeclaims", name)["status"]["phase"] == "Bound"
    )
    rig.add_pool(cache={"volume": {"enabled": True}})
    return name


def test_a_volume_in_a_zone_without_nodes_costs_a_cold_start(rig, namespace, github):
    rig.add_node({"zone": "b"})
    volume = warm_volume_in_zone(rig, namespace, "a")
    github.start_run("acme/app", workflow())
    pinned = rig.next_pod()
    assert pinned.volume == volume
    assert "PersistentVolume" in namespace.await_condition("JobsWaiting", "Unschedulable")["message"]
    rig.clock.advance(21)
    pinned.await_deletion()
    assert rig.busy_pod().volume is None
    assert volume in namespace.await_event("VolumeUnavailable")["message"]


def test_a_volume_that_never_attaches_costs_a_cold_start(rig, namespace, github):
    rig.add_node({"zone": "a"})
    volume = warm_volume_in_zone(rig, namespace, "a")
    github.start_run("acme/app", workflow())
    stuck = rig.next_pod()
    stuck.await_node()
    rig.clock.advance(125)
    stuck.await_deletion()
    assert (stuck.volume, rig.busy_pod().volume) == (volume, None)
    assert "not mounted" in namespace.await_event("VolumeUnavailable")["message"]


def test_twelve_failed_starts_need_no_clean_up(rig, namespace, github):
    rig.add_node()
    rig.add_pool(maxRunners=10)
    run = github.start_run("acme/app", workflow(jobs=10))

    def next_attempt():
        def started():
            if not (waiting := namespace.pods("starting")):
                rig.clock.advance(5)
            return waiting

        return rig.pod(namespace.until("another attempt", started)[0])

    namespace.await_pods(10)
    for _ in range(12):
        pod = next_attempt()
        pod.await_node()
        pod.exit(1, "Error", "the driver is missing")
        pod.await_deletion()
    assert "the driver is missing" in namespace.await_condition("Ready", "PodFailed")["message"]

    next_attempt()
    for _ in run.jobs:
        rig.busy_pod().finish()
    assert {job.conclusion for job in run.jobs} == {"success"}
    namespace.await_condition("Ready", "Ready")
    assert (namespace.pods(), github.runners()) == ([], [])


def test_a_quota_backs_off_and_holds_no_slot(rig, namespace, github):
    rig.add_node()
    namespace.create("resourcequotas", {"metadata": {"name": "one-pod"}, "spec": {"hard": {"pods": "1"}}})
    namespace.until("the quota to count", lambda: namespace.get("resourcequotas", "one-pod")["status"].get("used"))
    rig.add_pool(maxRunners=2)
    github.start_run("acme/app", workflow(jobs=2))
    assert "exceeded quota: one-pod" in namespace.await_condition("JobsWaiting", "PodRefused")["message"]
    namespace.await_status(startingRunners=1)
    namespace.delete("resourcequotas", "one-pod")
    rig.clock.advance(31)
    namespace.await_pods(2)
    namespace.await_condition("Ready", "Ready")


def test_an_admission_refusal_is_named_and_passes_with_its_cause(rig, namespace, github):
    rule = "pod-security.kubernetes.io/enforce"
    namespace.patch("namespaces", namespace.name, {"metadata": {"labels": {rule: "restricted"}}})
    rig.add_pool(docker={"enabled": True})
    github.start_run("acme/app", workflow())
    assert "violates PodSecurity" in namespace.await_condition("JobsWaiting", "PodRefused")["message"]
    namespace.patch("namespaces", namespace.name, {"metadata": {"labels": {rule: "privileged"}}})
    rig.clock.advance(31)
    namespace.await_pods(1)


def test_a_bad_image_backs_off_and_an_edit_retries_at_once(rig, namespace, github):
    rig.add_node()
    rig.add_pool(image="toolchain:typo", maxRunners=1)
    github.start_run("acme/app", workflow())
    pod = rig.next_pod()
    pod.await_node()
    pod.set_status({"waiting": {"reason": "ImagePullBackOff"}})
    namespace.await_condition("JobsWaiting", "ImagePullFailed")
    rig.clock.advance(90)
    pod.await_deletion()
    namespace.await_condition("Ready", "ImagePullFailed")
    rig.edit_pool(image="toolchain:1")
    namespace.await_condition("Ready", "Ready")
    fixed = rig.busy_pod()
    assert namespace.get("runnerjobs", fixed.name)["status"]["image"].endswith(DIGEST)


def test_pods_follow_the_newest_runner_and_a_refused_version_is_no_pod_loop(rig, namespace, github):
    rig.stop()
    rig.start(runner_image=OFFICIAL_RUNNER_IMAGE)
    rig.add_node()
    rig.add_pool()
    github.pause_assignment()
    github.start_run("acme/app", workflow(jobs=2))
    for name in namespace.await_pods(2):
        pod = rig.pod(name)
        copier = pod.manifest["spec"]["initContainers"][1]
        assert (copier["image"].rpartition(":")[2], copier["imagePullPolicy"]) == ("latest", "Always")
        pod.register()
        pod.runner.disconnect()
        pod.exit(7, "Error")
    assert "runnerImage" in namespace.await_condition("Ready", "RunnerOutdated")["message"]
    namespace.await_pods(0)
    rig.advance(14 * 60)
    assert namespace.pods() == []
    rig.advance(2 * 60)
    assert len(namespace.pods()) == 1
