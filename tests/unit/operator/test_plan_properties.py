"""What must hold for any cluster and any queue."""

from copy import deepcopy
from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from tests.unit.operator.builders import NOW, busy, idle, job, only, pending, pool, scheduled, seeded, volume
from warmforge.api.reasons import Cause, Reason
from warmforge.model import State
from warmforge.planning.actions import Create, DeleteVolume, Remove, Retire
from warmforge.planning.history import History
from warmforge.planning.plan import plan
from warmforge.planning.snapshot import Snapshot

TROUBLE = Cause(Reason.POD_FAILED, "It broke.")
AGES = (1, 25, 200, 700, 4000)
LABELS = (["a"], ["b"], ["gpu"], ["self-hosted"], ["ubuntu-latest"])


def any_runner(pick, name, **fields):
    age = pick(AGES)
    runner = pick([pending, scheduled, idle, busy])(name, age, revision=pick(["current"] * 4 + ["old"]), **fields)
    twists = [
        {"deleted_at": NOW},
        {"ended_at": NOW - age},
        {"ended_at": NOW - age, "stopped": True},
        {"fault": TROUBLE},
    ]
    if runner.state is State.IDLE:
        twists += [{"state": State.RETIRING}] * 2
    return replace(runner, **pick([{}] * 6 + twists))


@st.composite
def worlds(draw):
    # One seeded generator: drawing each field through Hypothesis would take most of the time.
    pick = draw(st.randoms(use_true_random=True)).choice
    pools, runners, volumes, histories = [], [], [], {}
    for name in "ab":
        most = pick(range(7))
        pools.append(
            pool(
                name,
                labels=[name, "gpu"],
                maxRunners=most,
                minIdleRunners=pick([0, 0, most // 2, most]),
                placements=pick([[], [{"name": "spot"}, {"name": "on-demand"}]]),
                cache={"volume": {"maxCount": pick(range(5))}},
                queue_complete=pick([True, True, False]),
                blocked=pick([None] * 6 + [TROUBLE]),
                draining_since=pick([None] * 6 + [NOW - 100]),
            )
        )
        own = [volume(f"{name}{n}", pick([60, 60, 10**7]), pool=name) for n in range(pick(range(5)))]
        volumes += own
        free = [v.name for v in own]
        for n in range(pick(range(5))):
            held = free.pop() if free and pick([True, False]) else None
            placement = pick([p.name for p in pools[-1].spec.placements] or [""])
            runners.append(any_runner(pick, f"{name}-{n}", pool=name, volume=held, placement=placement))
        histories[name] = History()
        for _ in range(pick([0, 0, 0, 1, 3])):
            histories[name].note_failure(TROUBLE, NOW - 10, NOW - 10)
    registered = [r.name for r in runners if r.state is not State.STARTING]
    snapshot = Snapshot(
        now=NOW,
        pools=pools,
        queued=[job(id, pick(LABELS)) for id in range(1, pick(range(1, 12)))],
        runners=runners,
        volumes=volumes,
        assigned={name: job(500, status="in_progress") for name in registered if pick([True, False, False])},
        confirmed_idle=frozenset(name for name in registered if pick([True, False])),
    )
    return snapshot, histories


thorough = settings(seeded, max_examples=100)


@thorough
@given(worlds())
def test_no_pod_that_may_have_a_job_is_ended(world):
    snapshot, _ = world
    actions = only(Remove | Retire, plan(*world))
    assert len({action.runner.name for action in actions}) == len(actions)
    for action in actions:
        runner = action.runner
        if runner.ended_at is None:
            assert runner.name not in snapshot.assigned
            assert runner.state in ([State.IDLE] if isinstance(action, Retire) else [State.STARTING, State.RETIRING])


@thorough
@given(worlds())
def test_no_pool_grows_past_its_limits(world):
    snapshot, _ = world
    result = plan(*world)
    for each in snapshot.pools:
        new = [create for create in only(Create, result) if create.pool == each.name]
        live = sum(r.pool == each.name and not r.stopped for r in snapshot.runners)
        assert len(new) <= max(0, each.spec.max_runners - live)
        going = [action.volume for action in only(DeleteVolume, result)]
        kept = sum(v.pool == each.name and v not in going for v in snapshot.volumes)
        assert sum(create.new_volume for create in new) <= max(0, each.spec.cache.volume.max_count - kept)


@thorough
@given(worlds())
def test_a_volume_is_never_shared_nor_deleted_in_use(world):
    result = plan(*world)
    uses = [runner.volume for runner in world[0].runners if runner.volume]
    uses += [action.volume.name for action in only(Create | DeleteVolume, result) if action.volume]
    assert len(uses) == len(set(uses))
    assert all(create.volume.pool == create.pool for create in only(Create, result) if create.volume)


@thorough
@given(worlds())
def test_an_incomplete_view_ends_no_pod_for_lack_of_jobs(world):
    snapshot, histories = world
    blind = replace(snapshot, pools=[replace(each, queue_complete=False) for each in snapshot.pools])
    for action in only(Remove | Retire, plan(blind, histories)):
        assert action.cause.reason is not Reason.NOT_NEEDED or action.runner.state is State.RETIRING


@thorough
@given(worlds())
def test_each_job_counts_once_and_says_why_it_waits(world):
    reports = plan(*world).reports.values()
    assert sum(report.queued for report in reports) == sum(j.labels <= {"a", "b", "gpu"} for j in world[0].queued)
    assert all(bool(report.waiting) == bool(report.queued) for report in reports)


@thorough
@given(worlds())
def test_new_pods_are_neither_doubled_nor_taken_back(world):
    snapshot, histories = world
    new = [
        pending(
            f"new-{n}",
            0,
            pool=c.pool,
            volume=c.volume and c.volume.name,
            placement=c.placement.name if c.placement else "",
        )
        for n, c in enumerate(only(Create, plan(*world)))
    ]
    again = plan(replace(snapshot, runners=[*snapshot.runners, *new]), histories)
    assert only(Create, again) == []
    assert [action for action in only(Remove, again) if action.runner in new] == []


@seeded
@given(worlds())
def test_planning_changes_nothing_that_it_is_given(world):
    before = deepcopy(world)
    assert plan(*world) == plan(*world)
    assert world == before
