"""Jobs that GitHub does not hand to an idle runner, though their labels match.

GitHub's queue does not show the cause: a runner group's policy, a group named in `runs-on`, or `max-parallel`. So that
no GPU idles for such a job, the pool pauses: it ignores the job for a time that doubles with each miss. Meanwhile the
job counts for the matching pool with the fewest misses. While all matching pools pause, the job is "set aside".
"""

from dataclasses import dataclass, field, replace

from warmforge.model import State
from warmforge.planning.deadlines import has_job
from warmforge.planning.matching import candidates_by_job
from warmforge.planning.snapshot import Snapshot

PATIENCE = 120  # seconds for which a new runner and a matching job may both wait, before that counts as a miss
FIRST_PAUSE = 60
LONGEST_PAUSE = 1800


@dataclass(frozen=True, slots=True)
class _Pause:
    number: int = 0
    until: float = 0.0


_NO_PAUSE = _Pause()


@dataclass(slots=True)
class UnservedJobs:
    _both_waiting_since: dict[tuple[int, str], float] = field(default_factory=dict)
    _pauses: dict[int, dict[str, _Pause]] = field(default_factory=dict)  # by job and pool
    _starved: set[str] = field(default_factory=set)

    def mark(self, snapshot: Snapshot) -> Snapshot:
        """Learns from the snapshot, and returns it with `set_aside`, `starved` and `pools_to_try` filled in."""
        now = snapshot.now
        idle = [
            r for r in snapshot.runners if r.state is State.IDLE and r.ended_at is None and not has_job(r, snapshot)
        ]
        self._starved &= {runner.name for runner in idle}
        # Ignore runners that became idle only just now, and runners that have already counted as a miss.
        up_to_date = {pool.name for pool in snapshot.pools if pool.queue_complete}
        waiting: dict[str, set[str]] = {}
        for runner in idle:
            if (
                now - runner.state_since > PATIENCE / 2
                and runner.name not in self._starved
                and runner.pool in up_to_date
            ):
                waiting.setdefault(runner.pool, set()).add(runner.name)

        earlier, self._both_waiting_since = self._both_waiting_since, {}
        known, self._pauses = self._pauses, {}
        to_try: dict[int, tuple[str, ...]] = {}
        for job, pools in candidates_by_job(snapshot.queued if waiting or known else (), snapshot.pools):
            pauses = known.get(job.id, {})
            for pool in pools:
                if pool not in waiting or (pause := pauses.get(pool, _NO_PAUSE)).until > now:
                    continue
                since = self._both_waiting_since[job.id, pool] = earlier.get((job.id, pool), now)
                if now - since > PATIENCE / 2:
                    length = min(FIRST_PAUSE * 2 ** min(pause.number, 16), LONGEST_PAUSE)
                    pauses[pool] = _Pause(pause.number + 1, now + length)
                    self._starved |= waiting[pool]
            if pauses:
                self._pauses[job.id], to_try[job.id] = pauses, _least_missed_first(pools, pauses, now)
        return replace(
            snapshot,
            set_aside=frozenset(job_id for job_id, pools in to_try.items() if not pools),
            starved=frozenset(self._starved),
            pools_to_try={job_id: pools for job_id, pools in to_try.items() if pools},
        )


def _least_missed_first(pools: tuple[str, ...], pauses: dict[str, _Pause], now: float) -> tuple[str, ...]:
    resumed = [pool for pool in pools if pauses.get(pool, _NO_PAUSE).until <= now]
    return tuple(sorted(resumed, key=lambda pool: pauses.get(pool, _NO_PAUSE).number))
