"""The planner and the pods' lifecycle under random faults, in simulated time. It needs no cluster."""

import time

from tests.benchmarks.bench import require
from tests.benchmarks.rows import Row, Target
from tests.simulation.faults import Fault
from tests.simulation.run import simulate


def run(bench):
    jobs, began = bench.size(100_000, 300), time.process_time()
    totals = simulate(jobs)
    require(not totals.violations, "\n".join(f"{broken} {broken.__notes__[0]}" for broken in totals.violations))
    require(bench.is_small or all(totals.fired[fault] for fault in Fault), "Some kind of fault never fired.")
    outcomes = totals.outcomes
    note = (
        f"{totals.runs:,} runs, {totals.steps:,} plans, {totals.seconds / 86400:.0f} simulated days, "
        f"{time.process_time() - began:.0f} s of CPU; {outcomes['cancelled']:,} jobs cancelled, "
        f"{outcomes['lost']:,} lost and run again, {outcomes['too long']:,} ended by maxJobDuration; "
        + ", ".join(f"{fault} {totals.fired[fault]:,}" for fault in Fault)
    )
    name, target = "Simulated jobs that ran, with no rule broken", Target("ratio", "at least", 1)
    ran = outcomes["done"] + outcomes["too long"]
    yield Row(name, "jobs", ran, jobs - outcomes["cancelled"], "queued and not cancelled", target, note)
