"""Remembers whether each pool's agents found the NetworkPolicy enforced, for the condition NetworkIsolated."""

from collections.abc import Iterable

from warmforge.api import names
from warmforge.api.pool import PoolSpec
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import Condition
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import Collection

_FIX = (
    "Turn on NetworkPolicy enforcement in the cluster, keep the chart's networkPolicy.enabled, and leave the "
    "operator's address out of networkPolicy.runners."
)


class NetworkFindings:
    def __init__(self, pods: Collection[RunnerPod]) -> None:
        self._pods = pods
        self._latest: dict[str, tuple[bool, str]] = {}  # by pool: whether the network is open, and which pod said so

    def note(self, pod: RunnerPod, is_open: bool | None) -> None:
        if is_open is None:
            return
        was_open, reporter = self._latest.get(pod.runner.pool, (False, ""))
        # Nodes may differ, so a report of an open network holds until the pod that made it is gone or takes it back.
        if is_open or not was_open or reporter == pod.runner.name or not self._pods.get(reporter):
            self._latest[pod.runner.pool] = is_open, pod.runner.name

    def describe(self, pool: str, spec: PoolSpec, previous: Iterable[Condition]) -> Cause | None:
        """None until a pod has reported. After a restart, the pool's stored condition counts as the last report."""
        remembered = (old.status == "False" for old in previous if old.type == names.NETWORK_ISOLATED)
        is_open = self._latest[pool][0] if pool in self._latest else next(remembered, None)
        if is_open is None:
            return None
        if not is_open:
            return Cause(Reason.NETWORK_POLICY_ENFORCED, "A runner could not reach a port that the policy forbids.")
        forks = ""
        if spec.forks_need_policy:
            forks = " Until then, jobs from forks are refused, unless you set trust.allowForks to true."
        elif not spec.effective_trust.refuses_forks:
            forks = " Jobs from forks run all the same, because trust.allowForks is true."
        return Cause(
            Reason.NETWORK_POLICY_IGNORED,
            "A runner reached a port that the chart's NetworkPolicy forbids, so jobs may reach other pods, private "
            f"addresses and the cloud's metadata service. {_FIX}{forks}",
        )
