"""Usage is real time, counted once, whatever the clocks do and whenever the operator dies."""

import pytest

from tests.unit.operator.accounts import Accounts
from tests.unit.operator.builders import NOW, busy, planned, pool
from tests.unit.operator.memory_cluster import REFUSED
from warmforge.api.usage import JOURNAL, LEDGER, Ledger, Totals, next_month
from warmforge.cluster.client import ClusterError
from warmforge.cluster.state import read_usage

DAY = 86400
FEBRUARY = next_month(NOW)
JUMPS = pytest.mark.parametrize("jump", [DAY, -DAY, 40 * DAY, -40 * DAY])


async def stored(accounts):
    """The jobs and GPU-seconds of each month, as `report` reads them."""
    months = await read_usage(accounts.cluster)
    sums = {month: sum(pools["gpu"].values(), Totals()) for month, pools in months.items()}
    return {month: (used.jobs, round(used.gpu_seconds)) for month, used in sums.items()}


async def with_a_job(now=NOW):
    accounts = await Accounts(now).start()
    await accounts.run(0)
    accounts.start_job()
    await accounts.run(100)
    return accounts


@JUMPS
@pytest.mark.parametrize("restart", [False, True])
async def test_a_jump_of_the_operators_clock_changes_no_month_and_downtime_counts(jump, restart):
    accounts = await with_a_job(FEBRUARY - 1000)
    accounts.clock.jump(jump)
    await accounts.wait(500)
    if restart:
        await accounts.start()
    await accounts.run(100)
    assert accounts.usage.this_month()["gpu"]["acme/app"].gpu_seconds == 700
    await accounts.run(400)
    assert accounts.usage.job_seconds == {"pod": 1100}
    accounts.clock.jump(-jump)
    await accounts.run(50)
    await accounts.end_job()
    assert await stored(accounts) == {"2027-01": (1, 1000), "2027-02": (0, 150)}


@JUMPS
async def test_a_job_that_starts_while_the_clock_is_wrong_has_its_real_duration(jump):
    accounts = await Accounts(NOW).start()
    accounts.clock.jump(jump)
    await accounts.run(0)
    await accounts.wait(1)
    accounts.start_job()
    await accounts.run(100)
    accounts.clock.jump(-jump)
    await accounts.run(200)
    runner = accounts.usage.timer.with_true_end(await accounts.end_job(), accounts.clock()).runner
    assert (runner.ended_at - runner.state_since, await stored(accounts)) == (300, {"2027-01": (1, 300)})


@JUMPS
async def test_a_jump_of_the_whole_cluster_is_not_charged_and_loses_no_month(jump):
    accounts = await with_a_job()
    for by in (jump, -jump):
        accounts.clock.jump(by)
        accounts.server_clock.jump(by)
        await accounts.run(10)
        await accounts.start()
    await accounts.run(30)
    jobs, seconds = zip(*(await stored(accounts)).values(), strict=True)
    assert (sum(jobs), sum(seconds), accounts.usage.job_seconds) == (1, 150, {"pod": 150})
    assert accounts.usage.this_month()["gpu"]["acme/app"].gpu_seconds >= 140


@pytest.mark.parametrize("budget", [{}, {"maxJobDuration": "1h"}])
def test_a_job_is_not_ended_for_time_that_never_passed(budget):
    runners = [busy(age=6 * DAY)]
    assert planned(pool(budget=budget), runners=runners, job_seconds={"busy": 60}).actions == []
    assert len(planned(pool(budget=budget), runners=runners, job_seconds={"busy": 6 * DAY}).actions) == 1


async def test_a_pods_end_writes_the_same_few_bytes_whatever_the_ledger_holds():
    async def written(repositories):
        accounts = Accounts(NOW)
        ledger = Ledger({"2027-01": {"gpu": {f"acme/{n}": Totals(1, 1, 1, 1) for n in range(repositories)}}})
        accounts.cluster.put("configmaps", {"metadata": {"name": LEDGER}, "data": {"usage.json": ledger.dump()}})
        await (await accounts.start()).run(0)
        accounts.start_job()
        await accounts.run(10)
        bodies = []
        accounts.cluster.faults["patch", "configmaps"] = bodies.append
        await accounts.end_job()
        assert await stored(accounts) == {"2027-01": (repositories + 1, repositories + 10)}
        return [(body["metadata"]["name"], len(body["data"]["usage.json"])) for body in bodies]

    ((name, size),) = await written(2000)
    assert ([(name, size)], name, size < 300) == (await written(1), JOURNAL, True)


@pytest.mark.parametrize("crash_after", range(5))
@pytest.mark.parametrize("fault", [None, "refused", "stored without an answer"])
async def test_ended_pods_count_once_wherever_the_operator_dies(crash_after, fault):
    accounts = await with_a_job()
    for name in ("second", "third"):
        accounts.start_job(name)

    def fail_once(body):
        accounts.cluster.faults.clear()
        if fault != "refused":
            accounts.cluster.put("configmaps", body)
        raise ClusterError(0, "No answer.")

    async def save_the_ledger():
        await accounts.wait(30)
        accounts.cluster.faults["patch", "configmaps"] = fault and fail_once
        await accounts.run(0)

    steps = [lambda: accounts.run(10), accounts.end_job, save_the_ledger, lambda: accounts.run(5)]
    for index, step in enumerate([*steps, lambda: accounts.end_job("second")]):
        await step()
        if index == crash_after:
            await accounts.start()
    await accounts.end_job("third")
    await (await accounts.start()).run(30)
    assert await stored(accounts) == {"2027-01": (3, 110 + 45 + 45)}


async def test_a_refused_archive_does_not_stop_the_totals_from_being_saved():
    accounts = await with_a_job()
    await accounts.end_job()
    accounts.cluster.faults["patch", "configmaps"] = lambda body: (
        body["metadata"]["name"] not in (LEDGER, JOURNAL) and REFUSED  # as by a quota on the number of ConfigMaps
    )
    await accounts.wait(FEBRUARY + 11 * DAY - accounts.clock())
    await (await accounts.start()).run(0)
    accounts.start_job("later")
    await accounts.run(50)
    await accounts.end_job("later")
    assert await stored(accounts) == {"2027-01": (1, 100), "2027-02": (1, 50)}
    accounts.cluster.faults.clear()
    await accounts.run(30)
    assert f"{LEDGER}-2027-01" in accounts.cluster.objects["configmaps"]
    assert await stored(accounts) == {"2027-01": (1, 100), "2027-02": (1, 50)}
