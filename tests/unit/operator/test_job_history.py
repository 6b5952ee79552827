"""A year of daily figures: each job once, in bounded space."""

import base64
import random

import pytest

from tests.support.records import PULL_REQUEST, START, record
from tests.unit.operator.accounts import Accounts
from warmforge.api import history
from warmforge.api.history import OTHER_JOBS, Figures, FinishedJob, MonthHistory, Series, lasting_name
from warmforge.cluster.client import ClusterError
from warmforge.cluster.state import read_history
from warmforge.controller.jobs import history as keeper
from warmforge.diagnosis.report.contents import compile_report

DAY = 86400


def complete(accounts, name, day=0, rate=90, **options):
    spec, status = record(day, rate, **options)
    accounts.cluster.put("runnerjobs", {"metadata": {"name": name}, "spec": spec.to_json(), "status": status.to_json()})


async def reported(accounts, month=None):
    months, records = await read_history(accounts.cluster)
    return compile_report("ci", accounts.clock(), month, {}, records, months).to_json()["history"]


async def jobs(accounts):
    return sum(month["jobs"] for job in await reported(accounts) for month in job["months"])


def needed(accounts):
    return [each.name for each in accounts.store.records if accounts.history.needs(each)]


@pytest.mark.parametrize("stored_anyway", [False, True])
async def test_a_job_counts_once_across_an_upgrade_a_failed_write_a_restart_and_pruning(stored_anyway):
    accounts = Accounts(START)
    complete(accounts, "before the upgrade")
    await (await accounts.start()).run(0)
    complete(accounts, "new")
    complete(accounts, "running", result=None)

    def fail(body):
        if stored_anyway:
            accounts.cluster.change("configmaps", history.config_map_name("2026-11"), body)
        raise ClusterError(0, "No answer.")

    accounts.cluster.faults["patch", "configmaps"] = fail
    await accounts.run(300)
    assert (await jobs(accounts), needed(accounts)) == (2, ["new"])
    accounts.cluster.faults.clear()
    await (await accounts.start()).run(0)
    assert (await jobs(accounts), needed(accounts)) == (2, [])

    accounts.cluster.objects["runnerjobs"].clear()
    complete(accounts, "last")
    await accounts.run(300)
    (stored,) = map(MonthHistory.load, accounts.cluster.objects["configmaps"].values())
    assert (await jobs(accounts), stored.counted) == (3, {"last"})


async def test_records_do_not_wait_for_ever_for_a_history_of_another_version(monkeypatch):
    monkeypatch.setattr(keeper, "MAX_WAITING", 2)
    accounts = Accounts(START)
    monkeypatch.setattr(history, "VERSION", 2)
    metadata = {"name": history.config_map_name("2026-11"), "labels": {history.LABEL: "true"}}
    newer = {"metadata": metadata, "binaryData": {history.KEY: MonthHistory("2026-11").pack()}}
    newer = accounts.cluster.put("configmaps", newer)
    monkeypatch.setattr(history, "VERSION", 1)
    for name in "abc":
        complete(accounts, name)
    await (await accounts.start()).run(0)
    assert (needed(accounts), list(accounts.cluster.objects["configmaps"].values())) == (["b", "c"], [newer])
    with pytest.raises(ClusterError, match="Use a newer warmforge"):
        await reported(accounts)


async def test_thirteen_months_outlive_their_records():
    accounts = await Accounts(START).start()
    for day in range(0, 450, 30):
        accounts.cluster.objects["runnerjobs"].clear()
        complete(accounts, f"main-{day}", day, 80, seconds=600 + day, job_name=f"build {day:06}a")
        for kind, options in {"pr": PULL_REQUEST, "failed": {"result": "Failed"}}.items():
            complete(accounts, f"{kind}-{day}", day, 0, seconds=5, job_name="build 0123abc", **options)
        await accounts.run(0)
        await accounts.wait(30 * DAY)
    (job,) = await reported(accounts)
    assert (job["jobName"], job["branch"], len(accounts.cluster.objects["configmaps"])) == ("build *", "main", 13)
    assert [job["months"][at]["month"] for at in (0, -1)] == ["2027-01", "2028-01"]
    (january,) = (await reported(accounts, "2027-01"))[0]["months"]
    means = {"buildSeconds": 660, "queueSeconds": 30, "hitRate": 0.8}
    assert january == {"month": "2027-01", "jobs": 3, "passed": 2, "cost": 0} | means


@pytest.mark.parametrize(("bound", "value"), [("MAX_SERIES", 20), ("MAX_BYTES", 8000)])
def test_a_flood_of_names_is_merged_and_pushes_out_no_regular_job(monkeypatch, bound, value):
    monkeypatch.setattr(history, bound, value)
    month, noise = MonthHistory("2026-11"), random.Random(1)
    on_main, daily = Series("a/b", "ci", "main", "refs/heads/main"), Series("a/b", "ci", "daily", "")
    flood = [(Series("a/b", "ci", noise.randbytes(200).decode("latin-1"), ""), 1) for _ in range(300)]
    for number, (series, day) in enumerate([*flood, (on_main, 1), (daily, 1), (daily, 2)]):
        month.add(FinishedJob(str(number), month.month, day, series, Figures(jobs=1)))
    packed = month.pack()
    kept = MonthHistory.load({"binaryData": {history.KEY: packed}}).series
    assert len(base64.b64decode(packed)) <= history.MAX_BYTES
    assert len(kept) <= history.MAX_SERIES + 1
    assert {on_main, daily, OTHER_JOBS} < kept.keys()
    assert sum(figures.jobs for days in kept.values() for figures in days.values()) == 303


@pytest.mark.parametrize("name", ["test (sm_80, 12.4)", "size 1000000", "defaced", "cuda1234567a"])
def test_only_a_sha_is_taken_out_of_a_name(name):
    assert lasting_name(f"{name} {'0f' * 20}") == f"{name} *"
