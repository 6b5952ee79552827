"""`why` with several pools. Real conditions are in the integration tests."""

import pytest

from tests.unit.operator.builders import API, NOW, REPOSITORY, spec
from warmforge.api.pool import PoolStatus
from warmforge.api.published_queue import JobGroup, PublishedQueue
from warmforge.api.values import timestamp
from warmforge.diagnosis.jobs import JobAddress
from warmforge.diagnosis.snapshot import NamespaceSnapshot
from warmforge.diagnosis.why import explain


def status(kind, holds, reason, queued=0):
    found = {
        "type": kind,
        "status": str(holds),
        "reason": reason,
        "message": f"{reason}.",
        "lastTransitionTime": timestamp(NOW),
    }
    return PoolStatus(queued_jobs=queued, conditions=[found])


def answer(**pools):
    queue = PublishedQueue(groups=[JobGroup(api_url=API, repository=REPOSITORY, labels=["gpu"], jobs=[(1, 1, 0)])])
    (only,) = explain(JobAddress(REPOSITORY, 1, None, 1), NamespaceSnapshot(NOW, "ci", True, pools, queue, []))
    return only


@pytest.mark.parametrize(
    "first", [status("JobsWaiting", False, "NoJobs"), status("JobsWaiting", True, "RepositoryLimit", 3)]
)
def test_the_pool_that_the_job_spilled_to_tells_the_cause(first):
    gpu = spec(labels=["gpu"])
    found = answer(a=(gpu, first), b=(gpu, status("JobsWaiting", True, "Unschedulable", 1)))
    assert (found.pool, found.reason) == ("b", "Unschedulable")


def test_a_pool_that_cannot_be_read_is_named():
    assert "Pool gpu cannot be read: InvalidSpec." in answer(gpu=(None, status("Ready", False, "InvalidSpec"))).message
