"""Usage totals, budgets, sharing and schedules."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.unit.operator.builders import (
    NOW,
    busy,
    idle,
    job,
    jobs,
    only,
    planned,
    pool,
    scheduled,
    seeded,
    spec,
    summary,
)
from warmforge.api.reasons import Reason
from warmforge.api.usage import Ledger, Totals, UnknownFormat
from warmforge.api.values import parse_time
from warmforge.planning.actions import Create, Remove, Retire
from warmforge.planning.plan import plan
from warmforge.planning.sharing import repositories_by_priority
from warmforge.planning.snapshot import Snapshot
from warmforge.planning.warnings import warnings_for
from warmforge.policy.schedule import idle_runners_wanted, schedule_problem
from warmforge.policy.spending import PodTime, count

NEW_YEAR = parse_time("2027-01-01T00:00:00Z")
POD = PodTime("pod", "gpu", NEW_YEAR - 3600, NEW_YEAR + 7200, 2, 3.0, NEW_YEAR - 1200, "acme/app")
COUNTED = {
    "2026-12": {"gpu": {"": Totals(0, 2400, 4800, 2), "acme/app": Totals(1, 1200, 2400, 1)}},
    "2027-01": {"gpu": {"acme/app": Totals(0, 7200, 14400, 6)}},
}
VERSION_1 = """{"version":1,"months":{"2026-12":{"gpu":{"acme/app":{"jobs":1,"runner_seconds":60,"gpu_seconds":120,
"cost":0.5}}}},"meters":{"pod":{"until":5.5,"job_counted":true}}}"""


def flat(months):
    rows = ((m, p, r, totals) for m, pools in months.items() for p, each in pools.items() for r, totals in each.items())
    return {(*key, name): getattr(totals, name) for *key, totals in rows for name in Totals.__slots__}


@seeded
@given(st.lists(st.tuples(st.integers(-4000, 7200), st.sampled_from(["go on", "save", "crash"]))))
def test_totals_are_the_same_whenever_the_operator_counts_saves_and_crashes(steps):
    ledger = Ledger()
    saved = ledger.dump()
    for offset, then in steps:
        now = NEW_YEAR + offset
        count(ledger, replace(POD, until=now, busy_since=POD.busy_since if now >= POD.busy_since else None))
        saved = ledger.dump() if then == "save" else saved
        ledger = Ledger.load(saved) if then == "crash" else ledger
    count(ledger, POD)
    assert flat(ledger.months) == pytest.approx(flat(COUNTED))


def test_version_1_opens_and_another_is_refused():
    ledger = Ledger.load(VERSION_1)
    assert (ledger.months["2026-12"]["gpu"]["acme/app"], ledger.meters["pod"].until) == (Totals(1, 60, 120, 0.5), 5.5)
    for text in (VERSION_1.replace(":1,", ":2,", 1), "", "[]"):
        with pytest.raises(UnknownFormat):
            Ledger.load(text)


USED = {"gpu": {"": Totals(gpu_seconds=3600, cost=1), "acme/app": Totals(gpu_seconds=7200, cost=2)}}


@pytest.mark.parametrize(
    ("budget", "spent"),
    [
        ({"gpuHoursPerMonth": 3}, True),
        ({"gpuHoursPerMonth": 3.1}, False),
        ({"costPerMonth": 3}, True),
        ({"perRepository": {"gpuHoursPerMonth": 3}}, False),
        ({"perRepository": {"costPerMonth": 2}}, True),
    ],
)
def test_a_spent_budget_starts_nothing_retires_the_idle_and_ends_no_job(budget, spent):
    result = planned(pool(budget=budget, minIdleRunners=1), usage=USED, queued=jobs(2), runners=[busy(), idle()])
    assert summary(result) == [(Retire, "idle", Reason.NOT_NEEDED)] * spent
    assert len(only(Create, result)) == (0 if spent else 2)
    assert (result.reports["gpu"].waiting.reason == Reason.BUDGET_SPENT, result.reports["gpu"].queued) == (spent, 2)


@pytest.mark.parametrize("budget", [{"costPerMonth": 1}, {"perRepository": {"costPerMonth": 1}}])
def test_jobs_of_a_spent_pool_go_to_the_next(budget):
    result = planned(
        pool(budget=budget), pool("large", labels=["gpu"], resources={"gpu": 8}), usage=USED, queued=jobs(2)
    )
    assert [create.pool for create in only(Create, result)] == ["large", "large"]


def test_a_repository_gets_no_more_than_its_runners_oldest_job_first():
    limited = pool(maxRunners=10, budget={"perRepository": {"maxRunners": 2}})
    result = planned(limited, queued=[*jobs(3), job(9, repository="acme/docs")], runners=[busy(repository="acme/app")])
    assert (len(only(Create, result)), sorted(result.admission.held_back)) == (2, [2, 3])


@pytest.mark.parametrize(("age", "ended"), [(3600, False), (3601, True)])
def test_only_the_longest_duration_ends_a_job(age, ended):
    result = planned(pool(budget={"maxJobDuration": "1h"}), runners=[busy(age=age), busy("held", 9000, held_until=NOW)])
    assert summary(result) == [(Remove, "busy", Reason.JOB_TOO_LONG)] * ended


def test_a_limit_on_cost_without_prices_is_a_warning():
    priced, free = ({"name": "a", "pricePerHour": price} for price in (0, None))
    pools = [pool(budget={"costPerMonth": 1}, placements=placements) for placements in ([priced], [free], [])]
    assert [[cause.reason for cause in warnings_for(each, [])] for each in pools] == [
        [],
        ["PriceMissing"],
        ["PriceMissing"],
    ]


MATRIX, DOCS = jobs(256), job(999, repository="acme/docs")


def first_in_turn(of, queued, runners, registering):
    snapshot = Snapshot(NOW, [of], queued, runners, usage=USED)
    line = repositories_by_priority(of, snapshot, plan(snapshot, {}).admission, runners, registering, {})
    return line and line[0]


@pytest.mark.parametrize(
    ("queued", "runners", "registering", "turn"),
    [
        (MATRIX, [busy(repository="acme/app")], {}, None),
        ([*jobs(2), DOCS], [busy(repository="acme/app")], {}, None),
        ([*MATRIX, DOCS], [busy(repository="acme/app")], {}, "acme/docs"),
        ([*MATRIX, DOCS], [busy(repository="acme/docs")], {}, "acme/app"),
        ([*MATRIX, DOCS], [busy(repository="acme/app"), idle(reserved_for="acme/docs")], {}, "acme/app"),
        ([*MATRIX, DOCS], [busy(repository="acme/app")], {"other": "acme/docs"}, "acme/app"),
    ],
)
def test_whose_turn_it_is(queued, runners, registering, turn):
    assert first_in_turn(pool(), queued, runners, registering.values()) == turn


def test_a_runner_is_kept_from_a_repository_that_is_over_its_budget():
    limited = pool(maxRunners=500, budget={"perRepository": {"costPerMonth": 1}})
    assert first_in_turn(limited, [*MATRIX, DOCS], [], []) == "acme/docs"
    assert first_in_turn(limited, [*MATRIX, DOCS], [idle(reserved_for="acme/docs", pool="other")], []) == []


@pytest.mark.parametrize("first", [{"maxRunners": 0}, {"budget": {"costPerMonth": 1}}])
def test_a_job_spills_to_a_pool_with_limits_per_repository(first):
    limited = pool("large", labels=["gpu"], resources={"gpu": 8}, budget={"perRepository": {"maxRunners": 1}})
    assert [create.pool for create in only(Create, planned(pool(**first), limited, usage=USED, queued=jobs(2)))] == [
        "large"
    ]


def test_a_job_that_was_just_taken_does_not_count_twice_against_its_repository():
    runners = [busy(age=1, job_id=None, repository="acme/app"), scheduled()]
    assert planned(pool(budget={"perRepository": {"maxRunners": 2}}), queued=jobs(2), runners=runners).actions == []


OFFICE = {"days": ["Mon", "Fri"], "start": "8:00", "end": "19:00", "timeZone": "Europe/Berlin", "minIdleRunners": 3}
NIGHT = {"days": ["Fri"], "start": "22:00", "end": "06:00", "minIdleRunners": 0}


@pytest.mark.parametrize(
    ("when", "wanted"),
    [
        ("2026-12-25T06:59:59Z", 1),
        ("2026-12-25T07:00:00Z", 3),
        ("2026-12-25T18:00:00Z", 1),
        ("2026-12-24T12:00:00Z", 1),
        ("2027-03-29T06:00:00Z", 3),  # summer time
        ("2026-12-25T05:00:00Z", 1),
        ("2026-12-25T22:00:00Z", 0),
        ("2026-12-26T05:59:00Z", 0),
        ("2026-12-26T06:00:00Z", 1),
    ],
)
def test_idle_runners_by_time_of_week(when, wanted):
    timed = pool(minIdleRunners=1, schedules=[OFFICE, NIGHT])
    assert idle_runners_wanted(timed.spec, parse_time(when)) == wanted
    assert len(only(Create, planned(timed, now=parse_time(when)))) == wanted


@pytest.mark.parametrize("zone", ["Berlin", "../../etc/passwd", "Europe", ""])
def test_an_unknown_time_zone_is_named(zone):
    assert "such as Europe/Berlin" in schedule_problem(spec(schedules=[OFFICE | {"timeZone": zone}]))
