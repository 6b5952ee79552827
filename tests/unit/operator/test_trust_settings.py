"""`spec.trust`. What each trigger gets by default is in test_trust_defaults.py."""

import re
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import ValidationError

from tests.unit.operator.builders import manifest, seeded
from tests.unit.operator.test_trust_defaults import MAIN, PULL, PUSH, QUEUE, report
from warmforge.api.pool import Trust
from warmforge.policy.patterns import matches
from warmforge.policy.trust import decide, unidentified

WIDE = {
    "events": ["push", "schedule", "workflow_dispatch", "merge_group"],
    "branches": ["main", "release/*", "gh-readonly-queue/main/**"],
    "tags": ["v*"],
}


def judged(settings, event="push", ref=MAIN, branch=None, fork=False, workflow="ci.yml", **reported):
    branch = branch or ref.split("/", 2)[2]
    run = replace(PUSH, event=event, head_branch=branch, from_fork=fork, workflow_path=f".github/workflows/{workflow}")
    return decide(report(event_name=event, ref=ref, **reported), run, "", Trust.model_validate(settings))


@pytest.mark.parametrize(
    ("job", "by_default", "when_wide"),
    [
        ({}, True, True),
        ({"event": "schedule"}, True, True),
        ({"event": "workflow_dispatch"}, False, True),
        ({"event": "workflow_dispatch", "ref": "refs/heads/topic"}, False, False),
        ({"event": "merge_group", "ref": f"refs/heads/{QUEUE}"}, False, True),
        ({"ref": "refs/heads/release/2.9"}, False, True),
        ({"ref": "refs/heads/release/2.9/experiment"}, False, False),
        ({"ref": "refs/tags/v2.9.0"}, False, True),
        ({"ref": "refs/heads/v2.9.0"}, False, False),
        ({"ref": "refs/tags/ciflow/trunk/1234"}, False, False),
        ({"ref": "refs/tags/main"}, False, False),
        ({"event": "pull_request", "ref": PULL, "branch": "release/2.9"}, False, False),
        ({"event": "pull_request", "ref": PULL, "branch": "main", "fork": True}, False, False),
        ({"event": "pull_request", "ref": MAIN}, False, False),
        ({"event": "pull_request_target", "fork": True}, False, False),
        ({"event": "workflow_run"}, False, False),
        # A reusable workflow has its caller's event and ref, whichever ref the called file comes from.
        ({"workflow_ref": "acme/shared/.github/workflows/build.yml@refs/heads/topic"}, True, True),
        (
            {"event": "pull_request", "ref": PULL, "workflow_ref": f"acme/app/.github/workflows/build.yml@{MAIN}"},
            False,
            False,
        ),
    ],
    ids=str,
)
def test_who_is_trusted(job, by_default, when_wide):
    assert [judged(settings, **job).access.write == "trusted" for settings in ({}, WIDE)] == [by_default, when_wide]


@pytest.mark.parametrize("settings", [{"events": []}, {"branches": []}, {"branches": ["develop"]}])
def test_trust_can_be_taken_from_the_default_branch(settings):
    assert judged(settings).access.write != "trusted"


@pytest.mark.parametrize(
    "settings",
    [
        {"events": ["pull_request_target"]},
        {"events": ["workflow_run"]},
        {"branches": ["!main"]},
        {"writeOnly": {"refs": ["v*"]}},
    ],
)
def test_settings_that_would_mislead_are_refused(settings):
    with pytest.raises(ValidationError):
        Trust.model_validate(settings)


@pytest.mark.parametrize(
    ("job", "reads", "writes"),
    [
        ({}, True, "trusted"),
        ({"ref": "refs/tags/v1.0"}, False, "trusted"),
        ({"ref": "refs/tags/v1.0", "sha": "b" * 40}, False, "run-42"),
        ({"event": "schedule", "workflow": "nightly.yml"}, False, "trusted"),
        ({"workflow": "wheels-cuda.yml"}, False, "trusted"),
        ({"event": "pull_request", "ref": PULL, "workflow": "nightly.yml"}, False, "pr-7"),
    ],
    ids=str,
)
def test_a_write_only_build_reads_nothing_and_gains_no_trust(job, reads, writes):
    write_only = {"refs": ["refs/tags/v*"], "workflows": ["nightly.yml", ".github/workflows/wheels-*"]}
    access = judged({"tags": ["v*"], "writeOnly": write_only}, **job).access
    assert (bool(access.read), access.write) == (reads, writes)


def test_a_pool_without_forks_refuses_them_and_whatever_it_cannot_identify():
    closed = {"allowForks": False}
    for event in ("pull_request", "pull_request_target"):
        verdict = judged(closed, event, PULL, fork=True)
        assert (verdict.refused, verdict.access) == (True, None)
    assert not judged(closed, "pull_request", PULL).refused
    assert unidentified("no job.", Trust.model_validate(closed)).refused
    assert not unidentified("no job.", Trust()).refused
    assert "WARMFORGE_REQUIRE_VERDICT" in str(manifest(trust=closed))
    assert "WARMFORGE_REQUIRE_VERDICT" not in str(manifest())


@seeded
@given(
    parts=st.lists(st.sampled_from(["a", "/", ".", "*a", "**a", "*/"]), max_size=5), text=st.text("a/.b", max_size=7)
)
def test_patterns_agree_with_a_regular_expression(parts, text):
    pattern = "".join(parts)
    expression = re.escape(pattern).replace(r"\*\*", ".*").replace(r"\*", "[^/]*")
    for candidate in (text, pattern.replace("*", text)):
        assert matches([pattern], candidate) == bool(re.fullmatch(expression, candidate))


@pytest.mark.parametrize(
    ("event", "base", "branches", "trusted"),
    [
        ("merge_group", "main", None, True),
        ("merge_group", "topic", None, False),
        ("merge_group", "main/topic", None, False),
        ("merge_group", "main/pr-1-a", None, False),
        ("merge_group", "release/2.9", ["release/*"], True),
        ("merge_group", "main", ["release/*"], False),
        ("push", "main", None, False),  # anyone who can push may name a branch so
    ],
)
def test_a_merge_group_is_trusted_if_its_base_branch_is(event, base, branches, trusted):
    settings = {"events": ["push", "merge_group"], "branches": branches}
    verdict = judged(settings, event, f"refs/heads/gh-readonly-queue/{base}/pr-7-{'a' * 40}")
    assert (verdict.access.write == "trusted") is trusted
