"""The rules that must hold, judged by the model's truth and not by what the operator believes."""

from collections import Counter

from warmforge.api.values import seconds
from warmforge.model import State
from warmforge.planning.history import NODE_SUSPICION

CONNECT_LIMIT = 45  # seconds
ROUNDING = 1  # seconds; timestamps on a pod are rounded


class Violation(AssertionError):
    def __init__(self, rule, detail):
        super().__init__(f"Broken: {rule}. {detail}")
        self.rule = rule


def require(holds, rule, detail):
    if not holds:
        raise Violation(rule, detail)


def check_new_pod(cluster, pool, pod, now):
    # Checked only when a pool grows: one whose maximum was lowered may stay above it until builds end.
    live = sum(other.runner.pool == pool.name and not other.runner.stopped for other in cluster.pods.values())
    require(live <= pool.spec.max_runners, "no pool exceeds its maximum", f"{pool.name} has {live} pods")
    hours, used = pool.spec.budget.gpu_hours_per_month, cluster.gpu_seconds[pool.name]
    require(hours is None or used < hours * 3600 + ROUNDING, "no pod starts over budget", f"{used} GPU-seconds")
    failed = {node for node, at in cluster.failed_checks[pool.name].items() if now - at < NODE_SUSPICION - ROUNDING}
    require(failed <= set(pod.avoided_nodes), "new pods avoid a node that failed the GPU check", failed)


def check_deletion(pod, pool, github, now):
    if pod.lost:
        return
    longest = pool.spec.budget.max_job_duration
    if pod.runner.name in github.running:
        require(longest and now - pod.job_started_at > seconds(longest), "no busy runner is removed", pod.runner)
    require(pod.held_until < now + ROUNDING, "no hold is cut short", pod.runner)


def check_job_durations(cluster, pools, github, now):
    for name in github.running:
        pod = cluster.pods[name]
        longest = pools[pod.runner.pool].spec.budget.max_job_duration
        if longest and pod.reported_at and pod.runner.deleted_at is None:
            ran = now - pod.reported_at
            require(ran < seconds(longest) + ROUNDING, "no job outlasts maxJobDuration", pod.runner)


def check_reservation(cluster, pool, github, repository):
    limit = pool.spec.budget.per_repository
    if limit and repository:
        pods = (cluster.pods[name] for name, job in github.running.items() if job.repository == repository)
        running = sum(pod.runner.pool == pool.name and pod.identified for pod in pods)
        require(running < limit.max_runners, "no runner is reserved for a repository at its limit", repository)


def check_hold(pod, pool, conclusion, cordoned, answer, now):
    """`answer` is how many more seconds the operator told the agent to keep the pod."""
    debug = pool.spec.debug
    wanted = not cordoned and (debug.hold == "Always" or (debug.hold == "OnFailure" and conclusion == "failure"))
    left = max(0, (pod.held_since or now) + seconds(debug.hold_for) - now) if wanted else 0
    require(abs(answer - left) < ROUNDING, "a hold lasts as long as the pool asks", f"{answer} s, and not {left} s")


def check_connection(pod, lifecycle, now):
    if pod.runner.state is State.IDLE and not pod.connected and now - pod.runner.state_since > CONNECT_LIMIT:
        require(pod.runner.name in lifecycle.unconnected, "a runner that cannot connect is a failure", pod.runner)


def check_volumes(cluster):
    named = [pod.runner.volume for pod in cluster.pods.values() if pod.runner.volume]
    distinct = set(named)
    require(len(named) == len(distinct), "no volume has two pods", named)
    require(distinct <= cluster.volumes.keys(), "no volume is deleted under a pod", named)


def surplus(cluster, pools):
    """Pods beyond each pool's minIdleRunners."""
    pods = Counter(pod.runner.pool for pod in cluster.pods.values())
    return pods - Counter({name: pool.spec.min_idle_runners for name, pool in pools.items()})
