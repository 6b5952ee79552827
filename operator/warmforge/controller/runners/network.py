"""What each pool's agents have found out about the NetworkPolicy, and what follows for forks."""

from collections.abc import Iterable

from warmforge.api import names
from warmforge.api.pool import PoolSpec
from warmforge.api.reasons import Cause, Reason
from warmforge.api.values import Condition
from warmforge.controller.state.pods import RunnerPod
from warmforge.controller.state.store import Store
from warmforge.protocol.messages import Verdict

_FIX = (
    "Turn on NetworkPolicy enforcement in the cluster, keep the chart's networkPolicy.enabled, and leave the "
    "operator's address out of networkPolicy.runners."
)
FORK_REFUSED = Verdict(
    access=None,
    refused=True,
    explanation="No NetworkPolicy keeps this pod from the cluster's network, so no step of a job from a fork runs. "
    "An admin can turn enforcement on, or set the pool's trust.allowForks to true.",
)


class NetworkFindings:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._latest: dict[str, tuple[bool, str]] = {}  # by pool: whether the network is open, and which pod said so

    def note(self, pod: RunnerPod, is_open: bool | None) -> None:
        if is_open is None:
            return
        was_open, witness = self._latest.get(pod.runner.pool, (False, ""))
        # Nodes may differ, so a pod's finding of an open network stands for as long as that pod.
        if is_open or not was_open or witness == pod.runner.name or not self._store.pods.get(witness):
            self._latest[pod.runner.pool] = is_open, pod.runner.name

    def describe(self, pool: str, spec: PoolSpec, previous: Iterable[Condition]) -> Cause | None:
        """None until a pod has told. After a restart, the pool's own condition is the latest word."""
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
