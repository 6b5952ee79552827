"""Which cache scopes each kind of trigger gets under the default `spec.trust`."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.operator.builders import REPOSITORY, seeded
from warmforge.api.pool import Trust
from warmforge.policy.trust import RunFacts, decide
from warmforge.protocol.messages import JobReport
from warmforge.protocol.scopes import ref_scope

MAIN, PULL, SHA = "refs/heads/main", "refs/pull/7/merge", "a" * 40
QUEUE = "gh-readonly-queue/main/pr-7-abc"
PUSH = RunFacts(REPOSITORY, 42, "push", "main", SHA, False, ".github/workflows/ci.yml", "main")


def report(**fields):
    return JobReport(**{"repository": "Acme/App", "run_id": 42, "event_name": "push", "ref": MAIN, "sha": SHA} | fields)


@pytest.mark.parametrize(
    ("event", "ref", "branch", "fork", "scope"),
    [
        ("push", MAIN, "main", False, "trusted"),
        ("schedule", MAIN, "main", False, "trusted"),
        ("push", "refs/heads/topic", "topic", False, ref_scope("refs/heads/topic")),
        ("push", "refs/heads/Main", "Main", False, ref_scope("refs/heads/Main")),
        ("push", "refs/tags/main", "main", False, ref_scope("refs/tags/main")),
        ("push", MAIN, "main", True, "run-42"),
        ("pull_request", PULL, "topic", False, "pr-7"),
        ("pull_request", PULL, "main", True, "pr-7"),
        pytest.param("pull_request", MAIN, "main", True, "run-42", id="merged pull request"),
        ("pull_request_review", PULL, "main", True, "pr-7"),
        ("pull_request_review_comment", PULL, "main", True, "pr-7"),
        ("pull_request_target", MAIN, "main", True, "run-42"),
        ("pull_request_target", MAIN, "topic", False, "run-42"),
        ("workflow_run", MAIN, "main", False, "run-42"),
        ("issues", MAIN, "main", False, "run-42"),
        ("issue_comment", MAIN, "main", False, "run-42"),
        ("merge_group", f"refs/heads/{QUEUE}", QUEUE, False, ref_scope(f"refs/heads/{QUEUE}")),
        ("workflow_dispatch", MAIN, "main", False, ref_scope(MAIN)),
        ("workflow_dispatch", "refs/tags/main", "main", False, ref_scope("refs/tags/main")),
        ("workflow_call", MAIN, "main", False, "run-42"),
        ("not_invented_yet", MAIN, "main", False, "run-42"),
    ],
)
def test_each_trigger_writes_its_own_scope(event, ref, branch, fork, scope):
    run = replace(PUSH, event=event, head_branch=branch, from_fork=fork)
    verdict = decide(report(event_name=event, ref=ref), run, "c0ffee", Trust())
    assert verdict.access.write == scope
    assert verdict.access.read == (("trusted",) if scope == "trusted" else (scope, "trusted"))
    assert (verdict.access.repository, verdict.access.toolchain) == (REPOSITORY, "c0ffee")
    assert scope in verdict.explanation


@pytest.mark.parametrize(
    "differing",
    [{"repository": "acme/other"}, {"run_id": 43}, {"event_name": "schedule"}, {"sha": "b" * 40}, {"ref": ""}],
)
def test_a_report_that_github_does_not_confirm_gets_only_its_run(differing):
    access = decide(report(**differing), PUSH, "", Trust()).access
    assert (access.repository, access.write) == (REPOSITORY, "run-42")


@pytest.mark.parametrize("differing", [{"head_branch": "topic"}, {"head_branch": None}, {"event": "pull_request"}])
def test_the_report_alone_earns_no_trust(differing):
    assert decide(report(), replace(PUSH, **differing), "", Trust()).access.write == "run-42"


@pytest.mark.parametrize(("default", "trusted"), [("main", True), ("develop", False), ("", False)])
def test_the_trusted_branch_is_the_repositorys_default(default, trusted):
    assert (decide(report(), replace(PUSH, default_branch=default), "", Trust()).access.write == "trusted") is trusted


@seeded
@given(event=st.sampled_from(["push", "schedule", "pull_request"]), ref=st.sampled_from([MAIN, PULL]) | st.text())
def test_a_fork_writes_no_scope_of_the_repositorys_branches(event, ref):
    access = decide(report(event_name=event, ref=ref), replace(PUSH, event=event, from_fork=True), "", Trust()).access
    assert access.write in ("pr-7", "run-42")
