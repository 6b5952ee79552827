"""Which jobs the operator takes for a fork's, and when it refuses them."""

from tests.support.workflows import workflow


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
