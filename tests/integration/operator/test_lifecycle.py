"""A pod's way from a queued job to a RunnerJob."""

import re

from tests.support.cli import await_why, url_of, warmforge
from tests.support.rig import DIGEST
from tests.support.workflows import workflow
from warmforge.protocol.messages import HEARTBEAT_PATH, REGISTER_PATH


def test_a_job_runs_is_recorded_and_leaves_nothing(rig, namespace, github):
    node = rig.add_node(gpus=1)
    rig.add_pool(resources={"cpu": 0.5, "memory": "1Gi", "gpu": 1, "disk": "10Gi"})
    namespace.await_condition("Ready", "Ready")
    run = github.start_run("acme/app", workflow())
    pod = rig.next_pod()
    limits = {"cpu": "500m", "memory": "1Gi", "nvidia.com/gpu": "1", "ephemeral-storage": "10Gi"}
    assert pod.manifest["spec"]["containers"][0]["resources"] == {"limits": limits, "requests": limits}
    pod.await_node()
    assert github.runners() == []  # not before the agent asks

    pod.register()
    assert pod.state == "idle"
    access = {"repository": "acme/app", "read": ["trusted"], "write": "trusted", "toolchain": DIGEST}
    assert pod.start_job()["access"].items() >= (access | {"fork": False}).items()
    assert pod.state == "busy"
    rig.clock.elapse(90)
    header, cargo = (
        {"cause": "header", "count": 1, "detail": "a\x1b.h", "detail_count": 1},
        {"cause": "cargo", "count": 50},
    )
    build = {"compiles": 250, "bypassed": 50, "missed": 1, "saved_seconds": 61}
    build |= {"miss_cause": header, "bypass_cause": cargo}
    pod.finish("failure", tools={"sccache": {"hits": 199, "misses": 1}}, build=build)

    record = namespace.await_record(pod.name)
    assert (record["spec"]["jobId"], record["spec"]["url"]) == (run.jobs[0].id, run.jobs[0].html_url)
    status = record["status"]
    assert (status["result"], status["reason"], status["node"]) == ("Failed", "StepFailed", node)
    assert status["durationSeconds"] >= 89
    missed = "The cause of the miss: a changed header (a .h)."
    assert status["cache"] | {"tools": None, "bypassCause": None} == {
        "scope": "trusted",
        "hits": 199,
        "misses": 1,
        "hitRate": "99%",
        "tools": None,
        "compiles": 250,
        "bypassed": 50,
        "bypassShare": "20%",
        "savedSeconds": 61,
        "missCause": {"cause": "header", "count": 1, "detail": "a .h", "message": missed},
        "bypassCause": None,
    }
    assert re.search("99% +20%", namespace.kubectl("get", "runnerjobs").stdout)
    _, used, why_missed, why_bypassed = warmforge(namespace, "why", url_of(run.jobs[0])).stdout.splitlines()
    assert used == "The cache had 199 of the 200 results that the job asked for, which saved 1m 1s of compile time."
    assert (why_missed, "RUSTC_WRAPPER=sccache" in why_bypassed) == (missed, True)
    namespace.await_status(queuedJobs=0, startingRunners=0, idleRunners=0, busyRunners=0)
    assert (namespace.pods(), github.runners()) == ([], [])


def test_idle_runners_are_kept_up_and_leave_only_after_github_and_their_agent_agree(rig, namespace, github):
    rig.add_node()
    rig.add_pool(minIdleRunners=1)
    first = rig.next_pod()
    first.register()
    github.start_run("acme/app", workflow())
    first.start_job()
    spare = rig.next_pod()
    spare.register()
    namespace.await_status(idleRunners=1, busyRunners=1, startingRunners=0)

    rig.edit_pool(minIdleRunners=0)
    rig.clock.advance(15)
    namespace.await_pods(1, "retiring")
    assert [runner.name for runner in github.runners()] == [first.name]
    assert not spare.deleted
    spare.confirm_retirement()
    assert not first.deleted


def test_a_restarted_operator_rebuilds_its_state(rig, namespace, github):
    rig.add_node()
    rig.add_pool()
    github.start_run("acme/app", workflow(jobs=3))
    names = namespace.await_pods(3)
    ending, running = rig.busy_pod(), rig.busy_pod()
    rig.stop()
    ending.runner.finish()
    ending.exit(tools={"bazel": {"hits": 3, "misses": 1}})

    rig.start()
    assert namespace.await_record(ending.name)["status"]["cache"]["hitRate"] == "75%"
    namespace.await_status(queuedJobs=1, startingRunners=1, busyRunners=1)
    assert namespace.pods() == names[1:]
    assert running.report(event_name="pull_request")["access"]["write"] == "trusted"
    rig.busy_pod().finish()


def test_the_pod_of_a_cancelled_run_goes(rig, namespace, github):
    rig.add_pool()
    run = github.start_run("acme/app", workflow())
    pod = rig.next_pod()
    assert "No node fits" in namespace.await_condition("JobsWaiting", "Unschedulable")["message"]
    github.cancel(run)
    pod.await_deletion()
    assert "more runners than jobs" in namespace.await_event("NotNeeded")["message"]


def test_a_runner_that_cannot_reach_github_is_a_failure_that_names_the_network(rig, namespace, github):
    rig.add_node()
    rig.add_pool()
    [job] = github.start_run("acme/app", workflow()).jobs
    pod = rig.next_pod()
    pod.run()
    pod.insist(REGISTER_PATH, {})
    rig.clock.advance(41)
    pod.insist(HEARTBEAT_PATH, {"has_job": False, "connection": {"connected": False}})
    pod.confirm_retirement()
    namespace.await_condition("Ready", "RunnerCannotConnect")
    assert "allowedCidrs" in await_why(namespace, job, "RunnerCannotConnect")
    rig.clock.advance(5)
    rig.busy_pod()
    namespace.await_condition("Ready", "Ready")


def test_a_runner_that_exits_without_a_job_is_a_failure_with_back_off(rig, namespace, github):
    rig.add_node()
    rig.add_pool()
    github.pause_assignment()
    github.start_run("acme/app", workflow())
    pod = rig.next_pod()
    pod.register()
    pod.runner.disconnect()
    pod.exit(0)
    namespace.await_condition("JobsWaiting", "RunnerExited")
    github.wait_until(lambda: not github.runners())
    assert namespace.items("runnerjobs") == []
    github.resume_assignment()
    rig.clock.advance(5)
    rig.busy_pod()
    namespace.await_condition("Ready", "Ready")


def test_the_warmest_free_volume_is_reused_and_none_is_shared(rig, namespace, github):
    rig.add_node()
    rig.add_pool(cache={"volume": {"maxCount": 2, "size": "5Gi"}})
    github.start_run("acme/app", workflow(jobs=3))
    pods = [rig.pod(name) for name in namespace.await_pods(3)]
    warm, cool = (pod for pod in pods if pod.volume)
    assert warm.volume != cool.volume
    for pod in pods:
        pod.register()
        pod.start_job()
    for pod in sorted(pods, key=lambda pod: pod is not warm):
        pod.finish(stored_bytes=10**9 if pod is warm else 10**3)

    github.start_run("acme/app", workflow())
    assert rig.next_pod().volume == warm.volume
    rig.clock.advance(8 * 86400)
    namespace.until(
        "the unused volume to be removed",
        lambda: [e for e in namespace.items("events") if f"Deleted the cache volume {cool.volume}" in e["message"]],
    )


def test_only_the_agent_of_a_runner_pod_gets_an_answer(rig, namespace, github):
    rig.add_node()
    rig.add_pool()
    github.start_run("acme/app", workflow())
    pod = rig.next_pod()
    namespace.create("pods", {"metadata": {"name": "stranger"}, "spec": pod.manifest["spec"]})
    unbound = namespace.kubectl("create", "token", "default", "--audience=warmforge.dev/agent").stdout.strip()
    for token in ("garbage", unbound, pod.new_token("another-audience")):
        assert pod.call("/v1/register", {}, token)[0] == 401
    assert rig.pod("stranger").call("/v1/register", {})[0] == 410
    assert pod.call("/v1/job", {})[0] == 410
    assert pod.call("/v1/job", {"run_id": "seven"})[0] == 400
    assert github.runners() == []

    pod.register()
    pod.start_job()
    assert pod.call("/v1/register", {})[0] == 410


def test_identity_comes_from_github_not_from_the_report(monkeypatch, rig, namespace, github):
    rig.add_node()
    rig.add_pool()
    github.start_run("acme/app", workflow(), fork="mallory/app", pull_request=7, head_branch="main")
    lying = rig.next_pod()
    lying.register()
    assert lying.start_job(event_name="push", ref="refs/heads/main")["access"]["write"] == f"run-{lying.job.run_id}"

    github.start_run("acme/app", workflow(), fork="mallory/app", pull_request=7)
    honest = rig.next_pod()
    honest.register()
    verdict = honest.start_job()
    assert (verdict["access"]["read"], verdict["access"]["write"]) == (["pr-7", "trusted"], "pr-7")

    github.pause_assignment()
    push = github.start_run("acme/app", workflow())
    jobless = rig.next_pod()
    jobless.register()
    claim = {"repository": "acme/app", "run_id": push.id, "event_name": "push", "ref": "refs/heads/main"}
    assert jobless.call("/v1/job", claim)[0] == 503
    monkeypatch.setattr("warmforge.policy.admission.LISTING_DEADLINE", 0)
    assert jobless.insist("/v1/job", claim)["access"] is None
