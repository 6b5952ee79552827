"""Which jobs the operator takes for a fork's, and when it refuses them."""

from tests.support.cli import warmforge
from tests.support.workflows import workflow
from warmforge.protocol.messages import HEARTBEAT_PATH
from warmforge.protocol.pod import ENV_FORBIDDEN_PORT, ENV_FORKS_NEED_POLICY


def test_a_review_is_refused_unless_its_event_clears_it(rig, github):
    rig.add_node()
    rig.add_pool(trust={"allowForks": False})
    for event, fork, reported, refused in [
        ("pull_request_review", "mallory/app", {}, True),
        ("pull_request_review_comment", "mallory/app", {"from_fork": None}, True),  # as an older agent reports
        ("pull_request_review", None, {}, False),
    ]:
        github.start_run("acme/app", workflow(), event=event, fork=fork, pull_request=7)
        pod = rig.next_pod()
        pod.register()
        assert pod.start_job(**reported)["refused"] == refused


def test_an_ignored_network_policy_shows_on_the_pool_and_in_doctor_and_ends_a_forks_job(rig, namespace, github):
    def settings(pod):
        return {entry["name"]: entry["value"] for entry in pod.manifest["spec"]["initContainers"][0]["env"]}

    rig.add_node()
    rig.add_pool()
    github.start_run("acme/app", workflow(), fork="mallory/app")
    pod = rig.next_pod()
    assert (settings(pod)[ENV_FORBIDDEN_PORT], settings(pod)[ENV_FORKS_NEED_POLICY]) == (str(rig.port), "1")
    pod.register()
    pod.insist(HEARTBEAT_PATH, {"has_job": False, "network_open": False})
    assert namespace.await_condition("NetworkIsolated", "NetworkPolicyEnforced")["status"] == "True"
    pod.insist(HEARTBEAT_PATH, {"has_job": False, "network_open": True})
    assert "forks are refused" in namespace.await_condition("NetworkIsolated", "NetworkPolicyIgnored")["message"]
    assert "(NetworkPolicyIgnored)" in warmforge(namespace, "doctor", "-o", "json").stdout

    assert pod.start_job(lacks_isolation=True)["refused"]
    pod.await_deletion()

    rig.stop()
    rig.start()
    rig.edit_pool(trust={"allowForks": True}, minIdleRunners=1)
    assert ENV_FORKS_NEED_POLICY not in settings(rig.next_pod())
    namespace.until("the finding to outlast the restart", lambda: "run all the same" in str(namespace.status()))
