"""Which repository a full pool's next runner is reserved for."""

from dataclasses import replace

from tests.simulation.run import Clock
from tests.unit.operator.builders import NOW, idle, job, pool, scheduled
from warmforge.controller.runners.reservations import PAUSE, ReservationChoice, Reservations
from warmforge.planning.actions import AdmittedJobs
from warmforge.planning.deadlines import RESERVATION
from warmforge.planning.snapshot import Snapshot

TWO_REPOSITORIES = [job(1), job(2), job(3, repository="acme/other"), job(4, repository="acme/other")]


def choose(reservations, name="pod", queued=TWO_REPOSITORIES, **fields):
    snapshot = Snapshot(NOW, [pool(**{"maxRunners": 1} | fields)], queued)
    return reservations.choose(scheduled(name), snapshot, AdmittedJobs())


def test_repositories_take_turns_in_a_full_pool():
    reservations = Reservations(Clock())
    assert [choose(reservations, name).repository for name in "abc"] == ["acme/app", "acme/other", "acme/app"]


def test_a_pool_with_room_reserves_nothing():
    assert choose(Reservations(Clock()), maxRunners=4) == ReservationChoice()


def test_a_runner_group_prevents_reservations():
    assert "runnerGroup" in choose(Reservations(Clock()), github={"runnerGroup": "gpus"}).obstacle


def test_a_reservation_that_got_no_job_pauses_its_repository_for_a_while():
    clock = Clock()
    reservations = Reservations(clock)
    reservations.note_retired(idle(age=RESERVATION + 1, reserved_for="acme/app"))
    oldest_first = [replace(job(), created_at=NOW - 1), *TWO_REPOSITORIES[2:]]
    assert [choose(reservations, name, oldest_first).repository for name in "ab"] == ["", "acme/other"]
    clock.now += PAUSE
    assert choose(reservations, "c", oldest_first).repository == "acme/app"
