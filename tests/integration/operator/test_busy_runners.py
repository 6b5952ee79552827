"""Nothing that the operator does ends a runner with a job."""

from tests.support.workflows import workflow


def evict(namespace, pod):
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
    return namespace.request("POST", "pods", f"{pod.name}/eviction", eviction).status_code


def busy_and_idle(rig, github, **spec):
    rig.add_pool(minIdleRunners=1, **spec)
    busy = rig.next_pod()
    busy.register()
    github.start_run("acme/app", workflow())
    busy.start_job()
    idle = rig.next_pod()
    idle.register()
    return busy, idle


def test_scale_down_spares_a_runner_that_github_wrongly_calls_idle(rig, namespace, github):
    github.add_repository("acme/unwatched")  # so that the queue cannot tell either
    rig.add_node()
    rig.add_pool(minIdleRunners=1, github={"repositories": ["app"]})
    pod = rig.next_pod()
    pod.register()
    github.start_run("acme/unwatched", workflow())
    pod.take_job()
    github.faults.report_idle(pod.name)
    rig.edit_pool(minIdleRunners=0)
    rig.clock.advance(15)
    namespace.await_pods(1, "retiring")

    pod.heartbeat(has_job=True)
    assert pod.report()["access"]["repository"] == "acme/unwatched"
    rig.clock.advance(240)
    namespace.await_status(busyRunners=1)
    assert (pod.state, pod.deleted, pod.job.status) == ("busy", False, "in_progress")


def test_scale_down_yields_to_githubs_refusal(rig, namespace, github):
    github.add_repository("acme/unwatched")
    rig.add_node()
    rig.add_pool(minIdleRunners=1, github={"repositories": ["app"]})
    pod = rig.next_pod()
    pod.register()
    github.start_run("acme/unwatched", workflow())
    pod.take_job()
    rig.edit_pool(minIdleRunners=0)
    rig.clock.advance(15)
    namespace.until(
        "a refused removal", lambda: [r for r in github.requests if (r.method, r.status) == ("DELETE", 422)]
    )
    assert (pod.state, pod.deleted) == ("idle", False)


def test_a_drain_is_blocked_by_a_job_while_idle_runners_leave(rig, namespace, github):
    node = rig.add_node()
    busy, idle = busy_and_idle(rig, github)
    annotations = busy.read()["metadata"]["annotations"]
    assert annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] == "false"
    assert annotations["karpenter.sh/do-not-disrupt"] == "true"
    other_node = rig.add_node()
    namespace.patch("nodes", node, {"spec": {"unschedulable": True}})

    assert evict(namespace, busy) == 429
    idle.confirm_retirement()
    assert idle.name in namespace.await_event("NodeCordoned")["message"]
    assert rig.next_pod().await_node() == other_node
    assert (evict(namespace, busy), busy.deleted) == (429, False)
    busy.finish()
    assert namespace.await_record(busy.name)["status"]["result"] == "Succeeded"


def test_an_edit_replaces_idle_runners_only(rig, namespace, github):
    rig.add_node()
    busy, idle = busy_and_idle(rig, github)
    rig.edit_pool(image="toolchain:2")
    idle.confirm_retirement()
    assert idle.name in namespace.await_event("SpecChanged")["message"]
    assert rig.next_pod().manifest["spec"]["containers"][0]["image"] == "toolchain:2"
    assert not busy.deleted


def test_deleting_the_pool_waits_for_its_job(rig, namespace, github):
    rig.add_node()
    busy, idle = busy_and_idle(rig, github)
    namespace.delete("runnerpools", "gpu-large")
    idle.confirm_retirement()
    assert "1 running" in namespace.await_condition("Ready", "Draining")["message"]
    assert not busy.deleted
    busy.finish()
    namespace.until("the pool to go", lambda: not namespace.items("runnerpools"))
    assert namespace.await_record(busy.name)["status"]["result"] == "Succeeded"
    assert github.runners() == []


def test_deleting_the_pool_in_the_foreground_spares_the_job_too(rig, namespace, github):
    rig.add_node()
    busy, idle = busy_and_idle(rig, github)
    # Without a dependent that blocks, the garbage collector may finish with the pool before it has looked at the pods.
    owner = idle.manifest["metadata"]["ownerReferences"][0] | {"blockOwnerDeletion": True}
    namespace.create("configmaps", {"metadata": {"name": "blocks", "ownerReferences": [owner], "finalizers": ["a/b"]}})
    namespace.delete("runnerpools", "gpu-large", propagationPolicy="Foreground")
    # Kubernetes' garbage collector looks for new CRDs only every 30 s, and this cluster may have just started.
    namespace.until("the idle pod to be collected", lambda: idle.deleted, timeout=90)
    idle.await_deletion()
    namespace.until("the pool to let go", lambda: len(busy.read()["metadata"]["ownerReferences"]) == 1, timeout=60)
    assert not busy.deleted
    namespace.patch("configmaps", "blocks", {"metadata": {"finalizers": None}})
    busy.finish()
    namespace.until("the pool to go", lambda: not namespace.items("runnerpools"))
    github.wait_until(lambda: not github.runners())


def test_a_job_that_github_cannot_confirm_is_shielded_and_not_refused_late(rig, namespace, github):
    rig.add_node()
    rig.add_pool()
    github.start_run("acme/app", workflow(), fork="mallory/app")
    pod = rig.next_pod()
    pod.register()
    outage = github.faults.fail_requests("/actions/runs", 502)
    pod.take_job()
    assert pod.call("/v1/job", pod.true_report())[0] == 503
    assert [owner["kind"] for owner in pod.read()["metadata"]["ownerReferences"]] == ["RunnerPool", "RunnerJob"]

    rig.edit_pool(trust={"allowForks": False})
    rig.advance(120)  # the hook has given up, and the steps run
    outage.clear()
    assert not pod.report()["refused"]
    assert namespace.get("runnerjobs", pod.name)["spec"]["jobId"] == pod.job.id
