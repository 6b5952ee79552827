"""`logLevel: debug` shows each decision once, and log lines say which pool, pod and job they are about."""

import asyncio
import logging

import pytest
import structlog

from tests.unit.operator.builders import busy, idle, jobs, planned, pool
from warmforge.cluster.client import ClusterError
from warmforge.controller.background import Background
from warmforge.controller.status.decisions import DecisionLog


@pytest.fixture
def lines(caplog):
    caplog.set_level(logging.DEBUG, "warmforge")
    with structlog.testing.capture_logs([structlog.contextvars.merge_contextvars]) as captured:
        yield captured


def only(lines, event):
    return [line for line in lines if line["event"] == event]


def test_a_decision_that_stands_for_many_rounds_is_logged_once(lines):
    decisions, surplus = DecisionLog(), planned(runners=[idle()])
    for _ in range(5):
        decisions.planned(surplus)
    assert [line["event"] for line in lines] == ["pool's demand or runners changed", "planned to retire a runner"]
    assert {"pool": "gpu", "pod": "idle", "reason": "NotNeeded"}.items() <= lines[1].items()


def test_a_decision_that_is_dropped_and_made_again_is_logged_again(lines):
    decisions, surplus = DecisionLog(), planned(runners=[idle()])
    for plan in (surplus, planned(runners=[idle()], queued=jobs(1)), surplus):
        decisions.planned(plan)
    assert len(only(lines, "planned to retire a runner")) == 2


def test_each_new_pod_is_logged(lines):
    DecisionLog().planned(planned(queued=jobs(2)))
    assert [line["pool"] for line in only(lines, "planned to create a pod")] == ["gpu", "gpu"]


def test_a_job_that_a_budget_holds_back_is_named_once(lines):
    limited = pool(budget={"perRepository": {"maxRunners": 1}})
    decisions, plan = DecisionLog(), planned(limited, runners=[busy(repository="acme/app")], queued=jobs(1))
    decisions.planned(plan)
    decisions.planned(plan)
    assert [(line["job"], line["reason"]) for line in only(lines, "job is held back")] == [(1, "RepositoryLimit")]


def test_no_decision_is_logged_at_the_level_info(lines, caplog):
    caplog.set_level(logging.INFO, "warmforge")
    DecisionLog().planned(planned(queued=jobs(1)))
    assert lines == []


async def test_a_background_task_logs_its_own_subject_and_no_other(lines):
    async def fail():
        raise ClusterError(500, "No.")

    async with asyncio.TaskGroup() as tasks:
        background = Background(tasks)
        background.start("remove", "a", fail, log_fields={"pod": "a"})
        background.start("usage", "b", fail)
    assert [(line["task"], line.get("pod")) for line in lines] == [("remove", "a"), ("usage", None)]
