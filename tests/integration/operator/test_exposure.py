"""What follows from an untrusted privileged job having had a node."""

from base64 import b64decode

import pytest
import yaml

from tests.support.chart import rendered
from tests.support.workflows import workflow
from warmforge.protocol import grants

DOCKER = {"enabled": True}
MARKS = "warmforge-exposed"
LABEL = "node-restriction.kubernetes.io/warmforge-exposed"


def restart(rig):
    rig.stop()
    rig.start(cache_url="http://cache:8090")


def start(rig, pool, **trigger):
    """A pod of the pool with its job, and its verdict."""
    rig.github.start_run("acme/app", workflow(runs_on=pool), **trigger)
    pod = rig.next_pod(pool)
    pod.register()
    return pod, pod.start_job()


def granted(namespace, answer):
    key = b64decode(namespace.get("secrets", grants.KEY_SECRET)["data"][grants.KEY_FIELD])
    return answer["grant"] and grants.verify(key, answer["grant"]["token"]).access.write


def marks(namespace):
    return set(namespace.get("configmaps", MARKS).get("data", {}))


def label(namespace, node):
    return namespace.get("nodes", node)["metadata"]["labels"].get(LABEL)


def runners_on(namespace, node):
    pods = namespace.items("pods", "warmforge.dev/pool")
    return [pod["metadata"]["name"] for pod in pods if pod["spec"].get("nodeName") == node]


def edit_as_its_node(namespace, pod, **notes):
    annotations = {f"warmforge.dev/{name.replace('_', '-')}": value for name, value in notes.items()}
    namespace.patch("pods", f"{pod.name}/status", {"metadata": {"annotations": annotations}})


def test_a_docker_pool_writes_trusted_only_once_it_refuses_untrusted_jobs_and_its_node_is_cleared(rig, namespace):
    restart(rig)
    node = rig.add_node()
    rig.add_pool("docker", docker=DOCKER)
    rig.github.start_run("acme/app", workflow(runs_on="docker"))
    pod = rig.next_pod()
    pod.register()
    assert (marks(namespace), label(namespace, node)) == ({f"node.{node}"}, namespace.name)  # before any job can start
    verdict = pod.start_job()
    assert (verdict["access"]["read"], granted(namespace, verdict)) == (["pool-docker", "trusted"], "pool-docker")
    namespace.await_condition("Exposed", "RunsUntrustedJobs", "docker")

    # The pool changes and an admin clears the node too early, and the job asks to be judged again.
    rig.stop()
    rig.edit_pool("docker", trust={"refuseUntrusted": True})
    namespace.patch("configmaps", MARKS, {"data": None})
    edit_as_its_node(namespace, pod, verdict=None, job_report=None)
    restart(rig)
    assert granted(namespace, pod.report()) == "pool-docker"
    pod.finish()

    pod, verdict = start(rig, "docker")
    assert granted(namespace, verdict) == "pool-docker"
    assert f"its node, {node}" in verdict["explanation"]
    assert f"node.{node}" in namespace.await_condition("Exposed", "MachinesExposed", "docker")["message"]
    namespace.await_event("MachinesExposed")
    pod.finish()
    namespace.await_record(pod.name)

    namespace.patch("configmaps", MARKS, {"data": {f"node.{node}": None}})
    pod, verdict = start(rig, "docker")
    assert (verdict["access"]["read"], granted(namespace, verdict)) == (["trusted"], "trusted")
    pod.finish()
    pod, verdict = start(rig, "docker", pull_request=7)
    assert (verdict["refused"], verdict["grant"], marks(namespace)) == (True, None, set())
    namespace.await_condition("Exposed", "NotExposed", "docker")
    namespace.until("the label to go", lambda: not label(namespace, node))
    namespace.delete("pods", pod.name, gracePeriodSeconds=0)

    # The hook could not run, so the report names no job, and a step may have begun before the refusal.
    rig.github.start_run("acme/app", workflow(runs_on="docker"), pull_request=8)
    pod = rig.next_pod()
    pod.register()
    pod.take_job()
    pod.call("/v1/job", {})
    assert (marks(namespace), label(namespace, node)) == ({f"node.{node}"}, namespace.name)


def test_another_pool_is_held_to_its_own_scope_on_that_node_and_on_the_volume_that_it_had_there(rig, namespace):
    restart(rig)
    node = rig.add_node()
    rig.add_pool("docker", docker=DOCKER)
    pod, verdict = start(rig, "docker", pull_request=7)
    assert granted(namespace, verdict) == "pr-7.pool-docker"
    pod.finish()
    namespace.delete("configmaps", MARKS)  # which clears nothing
    restart(rig)

    # A claim that is bound to no node, as a cloud's disk is.
    rig.add_pool("plain", cache={"volume": {"maxCount": 1, "size": "1Gi", "storageClassName": namespace.name}})
    disk = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/unused"}}
    body = {"metadata": {"name": namespace.name}, "spec": disk | {"storageClassName": namespace.name}}
    namespace.create("persistentvolumes", body)
    try:
        pod, verdict = start(rig, "plain")
        assert granted(namespace, verdict) == "pool-plain"
        pod.finish()
        assert marks(namespace) == {f"node.{node}", f"volume.{pod.volume}"}

        restart(rig)
        clean = rig.add_node()
        second, verdict = start(rig, "plain")
        assert (second.await_node(), second.volume, granted(namespace, verdict)) == (clean, pod.volume, "pool-plain")
        assert f"its volume, {pod.volume}" in verdict["explanation"]
        second.finish()
    finally:
        namespace.delete("persistentvolumes", namespace.name)

    # A new machine with the old name, and no volume.
    replaced = namespace.get("nodes", node)
    namespace.delete("nodes", node)
    del replaced["metadata"]["labels"][LABEL]
    namespace.create("nodes", replaced | {"metadata": {"name": node, "labels": replaced["metadata"]["labels"]}})
    rig.edit_pool("plain", cache={"volume": {"enabled": False}})
    namespace.until("the volume to go", lambda: not namespace.items("persistentvolumeclaims"))
    rig.clock.advance(61)
    namespace.await_condition("Exposed", "NotExposed", "plain")
    assert (marks(namespace), label(namespace, node)) == (set(), None)


def test_a_pod_that_is_on_a_node_when_it_becomes_exposed_gets_no_further_grant(rig, namespace):
    restart(rig)
    node = rig.add_node()
    rig.add_pool("plain")
    rig.add_pool("docker", docker=DOCKER)
    plain, verdict = start(rig, "plain")
    assert granted(namespace, verdict) == "trusted"
    # A node can change this label, and the scheduler then no longer keeps runners apart.
    namespace.patch("nodes", node, {"metadata": {"labels": {"kubernetes.io/hostname": None}}})
    start(rig, "docker", pull_request=7)
    assert plain.heartbeat(has_job=True)["grant"] is None


@pytest.mark.parametrize("shares", [False, True])
def test_a_privileged_pod_and_the_pods_with_keys_keep_apart_whichever_comes_first(rig, namespace, shares):
    chart = rendered({"dockerSharesNodes": shares})
    templates = [found["spec"]["template"] for (kind, _), found in chart.items() if kind in ("Deployment", "Job")]
    assert len(templates) == 4

    def fits(template, node):
        """Whether the scheduler lets a pod with the labels and rules of one of the chart's onto the node."""
        spec = {
            "containers": [{"name": "main", "image": "none"}],
            "affinity": template["spec"].get("affinity"),
            "nodeSelector": {"kubernetes.io/hostname": node},
            "tolerations": [{"operator": "Exists", "effect": "NoSchedule"}],
        }
        metadata = template.get("metadata", {}) | {"generateName": "chart-"}
        name = namespace.create("pods", {"metadata": metadata, "spec": spec})["metadata"]["name"]
        decision = namespace.until("the scheduler", lambda: namespace.get("pods", name)["status"].get("conditions"))
        return decision[0]["status"] == "True"

    assert all(fits(template, rig.add_node()) for template in templates)
    rig.add_pool("docker", docker=DOCKER)
    for _ in range(2):
        rig.github.start_run("acme/app", workflow(runs_on="docker"))
    if shares:
        node = rig.next_pod().await_node()
    else:
        assert "no operator" in namespace.await_condition("JobsWaiting", "Unschedulable", "docker")["message"]
        namespace.await_pods(2)
        node = rig.add_node()
        (first,) = namespace.until("one pod to get it", lambda: runners_on(namespace, node))
        namespace.delete("pods", first, gracePeriodSeconds=0)
        namespace.until("the next to get it", lambda: runners_on(namespace, node))
    assert [fits(template, node) for template in templates] == [shares] * 4

    # A job may stay on the node after its pod has gone, and then acts as the node.
    pod = rig.pod(runners_on(namespace, node)[0])
    pod.register()
    rig.stop()
    namespace.delete("pods", gracePeriodSeconds=0)
    as_node = [f"--as=system:node:{node}", "--as-group=system:nodes", "--as-group=system:masters"]
    assert (
        "not allowed to modify labels"
        in namespace.kubectl(*as_node, "label", "node", node, f"{LABEL}-", check=False).stderr
    )
    assert [fits(template, node) for template in templates] == [shares] * 4


def test_the_operator_may_change_nothing_else_on_a_node(rig, namespace):
    node = rig.add_node()
    chart = rendered({}, f"--namespace={namespace.name}")
    rights = yaml.safe_dump_all(
        found for (kind, _), found in chart.items() if kind.startswith(("ClusterRole", "Validating"))
    )

    def refused(**change):
        headers = {
            "Impersonate-User": f"system:serviceaccount:{namespace.name}:warmforge",
            "Content-Type": "application/merge-patch+json",
        }
        answer = namespace.http.patch(
            f"{namespace.server}/api/v1/nodes/{node}?dryRun=All", json=change, headers=headers
        )
        return {200: False, 422: "may change only" in answer.text}.get(answer.status_code)

    namespace.kubectl("apply", "-f-", input=rights)
    try:
        namespace.until("the policy to apply", lambda: refused(spec={"unschedulable": True}))
        assert refused(spec={"taints": None})
        assert refused(metadata={"annotations": {"a": "b"}})
        assert all(refused(metadata={"labels": labels}) for labels in ({"new": ""}, {"test": "other"}, {"test": None}))
        assert refused(metadata={"labels": {LABEL: namespace.name}}) is False
        namespace.patch("nodes", node, {"metadata": {"labels": {LABEL: namespace.name, "others": "may"}}})
        assert refused(metadata={"labels": {LABEL: None}}) is False
    finally:
        namespace.kubectl("delete", "-f-", input=rights)


def test_a_killed_hook_exposes_the_node_and_a_new_install_still_knows(rig, namespace):
    node = rig.add_node()
    rig.add_pool("docker", docker=DOCKER, trust={"refuseUntrusted": True})
    pod, _ = start(rig, "docker")
    rig.stop()
    pod.runner.finish(None)
    pod.exit(hook_failed=True)
    rig.start()
    pod.await_deletion()
    assert (marks(namespace), label(namespace, node)) == ({f"node.{node}"}, namespace.name)

    rig.stop()
    namespace.delete("configmaps", MARKS)
    namespace.delete("runnerjobs")
    rig.start()
    assert marks(namespace) == {f"node.{node}"}


def test_a_node_that_cannot_be_labelled_gets_no_job_and_keeps_no_other_from_its_label(rig, namespace):
    node, other = rig.add_node(), f"{namespace.name}-1"
    nodes = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}
    rule = {"expression": "object.metadata.labels == oldObject.metadata.labels", "message": "frozen"}
    specs = {
        "ValidatingAdmissionPolicy": {
            "matchConstraints": {"resourceRules": [nodes | {"resourceNames": [node]}]},
            "validations": [rule],
        },
        "ValidatingAdmissionPolicyBinding": {"policyName": node, "validationActions": ["Deny"]},
    }
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": node}}
    freeze = yaml.safe_dump_all(head | {"kind": kind, "spec": spec} for kind, spec in specs.items())
    namespace.kubectl("apply", "-f-", input=freeze)
    try:
        change = {"metadata": {"labels": {"a": "b"}}}
        namespace.until("the policy", lambda: not namespace.request("PATCH", "nodes", node, change, dryRun="All").ok)
        rig.add_pool("docker", docker=DOCKER)
        rig.github.start_run("acme/app", workflow(runs_on="docker"))
        pod = rig.next_pod()
        pod.run()
        assert pod.call("/v1/register", {})[0] == 503
        assert "frozen" in namespace.await_condition("Ready", "RegistrationFailed", "docker")["message"]

        rig.stop()
        assert rig.add_node() == other
        namespace.patch("configmaps", MARKS, {"data": {f"node.{other}": ""}})
        rig.start()
        namespace.until("the other node's label", lambda: label(namespace, other))
    finally:
        namespace.kubectl("delete", "-f-", input=freeze)


def test_an_operator_that_finds_no_list_counts_the_docker_jobs_on_record(rig, namespace):
    """As after an upgrade from a release that kept none."""
    rig.stop()
    namespace.delete("configmaps", MARKS)
    used, clean = rig.add_node(), rig.add_node()
    for number, (node, docker) in enumerate([(used, True), (clean, None), ("gone", True)]):
        record = {"apiVersion": "warmforge.dev/v1alpha1", "kind": "RunnerJob", "metadata": {"name": f"job-{number}"}}
        job = {"pool": "old", "pod": f"job-{number}", "repository": "acme/app"}
        status = {"phase": "Completed", "node": node, "docker": docker, "volume": f"on-{node}"}
        namespace.create("runnerjobs", record | {"spec": job, "status": status})
        claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        metadata = {"name": f"on-{node}", "labels": {"warmforge.dev/pool": "old"}}
        namespace.create("persistentvolumeclaims", {"metadata": metadata, "spec": claim})
    rig.start()
    assert marks(namespace) == {f"node.{used}", f"volume.on-{used}", "volume.on-gone"}
    namespace.until("the label", lambda: label(namespace, used))
    assert label(namespace, clean) is None
