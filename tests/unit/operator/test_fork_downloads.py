"""Which jobs count as forks for the download caches, and that a pod's node cannot change it."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.unit.operator.test_trust_defaults import PUSH, report
from warmforge.api.pool import Trust
from warmforge.controller.runners.grants import GrantIssuer
from warmforge.policy.trust import decide
from warmforge.protocol.scopes import CacheAccess


@pytest.mark.parametrize(
    ("event", "from_fork", "run_id", "expected"),
    [
        ("pull_request", True, PUSH.run_id, (True, True)),
        ("pull_request", False, PUSH.run_id, (False, False)),
        ("pull_request_target", True, PUSH.run_id, (True, False)),
        ("pull_request_review", True, PUSH.run_id, (True, False)),
        ("pull_request", True, 0, (True, False)),
        ("pull_request", False, 0, (True, False)),
    ],
)
def test_only_a_forks_pull_request_shows_that_a_download_is_public(event, from_fork, run_id, expected):
    reported = report(event_name=event, ref="refs/pull/7/merge", run_id=run_id)
    access = decide(reported, replace(PUSH, event=event, from_fork=from_fork), "", Trust()).access
    assert (access.fork, access.shares_downloads) == expected


def test_the_seal_covers_both_and_an_earlier_releases_seal_still_holds():
    access = CacheAccess(repository="acme/app", read=("pr-7", "trusted"), write="pr-7")
    edits = [{}, {"fork": True}, {"fork": True, "shares_downloads": True}, {"shares_downloads": True}]
    grants, pod = GrantIssuer(None, "", b"key", clock=None), SimpleNamespace(uid="uid")
    seals = [grants.seal(pod, access.model_copy(update=edit)) for edit in edits]
    assert len(set(seals)) == len(edits)
    assert seals[0] == "f60ef83b34678e655245f3f5ce97cd5262069b26f444cefaf0da87e4ee14d173"
