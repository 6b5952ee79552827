"""Warnings about settings of a pool that work, but probably not as their author expects."""

from collections.abc import Iterator, Sequence

from warmforge.api.reasons import Cause, Reason
from warmforge.manifests.merge import template_problem
from warmforge.model import Pool
from warmforge.planning.matching import smallest_first


def warnings_for(pool: Pool, pools: Sequence[Pool]) -> Iterator[Cause]:
    spec = pool.spec
    template = {} if template_problem(spec.pod_template) else (spec.pod_template or {}).get("spec", {})
    account = template.get("serviceAccountName") or spec.service_account_name
    if account and not spec.effective_trust.refuses_forks:
        yield Cause(
            Reason.FORKS_INHERIT_IDENTITY,
            f"Pull requests from forks run as service account {account}, with any cloud role that it has. "
            "Set trust.allowForks to false, or give forks a pool without that account.",
        )
    if spec.forks_get_privileged_kind:
        yield Cause(
            Reason.FORKS_GET_DOCKER,
            "Pull requests from forks can take over this pool's nodes, and change what its other jobs build. "
            "So the pool has no cache volumes. Keep its nodes apart from those of other pools.",
        )
    selectors = [placement.node_selector for placement in spec.placements] or [{}]
    if spec.privileged and not (all(selectors) or {"nodeSelector", "affinity"} & template.keys()):
        yield Cause(
            Reason.DOCKER_ON_ANY_NODE,
            "The pool's privileged jobs can take over any free node, and keep control when another pool or the "
            "operator uses that node later. Give the pool placements on tainted nodes of its own.",
        )
    budgets = (spec.budget, spec.budget.per_repository)
    priced = spec.placements and all(placement.price_per_hour is not None for placement in spec.placements)
    if not priced and any(budget and budget.cost_per_month is not None for budget in budgets):
        fix = "Give the pool placements, each with a pricePerHour."
        yield Cause(Reason.PRICE_MISSING, f"Pods without a price count as free, so costPerMonth misses them. {fix}")
    rivals = smallest_first(other for other in pools if _shares_jobs(pool, other))
    overlaps = []
    for label in spec.own_labels(pool.name):
        having = [other.name for other in rivals if label.lower() in map(str.lower, other.spec.own_labels(other.name))]
        if len(having) > 1:
            overlaps.append(f"runs-on: {label} matches {', '.join(having)}; {having[0]} wins")
    if overlaps:
        rule = "The smallest pool wins unless it is full; add a second label to a job to choose."
        yield Cause(Reason.LABELS_OVERLAP, f"{'. '.join(overlaps)}. {rule}")


def _shares_jobs(pool: Pool, other: Pool) -> bool:
    ours, theirs = pool.spec.github, other.spec.github
    if ours.target.api_url != theirs.target.api_url or ours.target.owner != theirs.target.owner:
        return False
    limits = [link.only_repositories or {link.target.scope} - {link.target.owner} for link in (ours, theirs)]
    return not all(limits) or not limits[0].isdisjoint(limits[1])
