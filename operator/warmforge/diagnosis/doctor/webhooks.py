"""Whether webhooks arrive. Polling finds every job without them, so nothing here is a failure."""

from warmforge.api.pool import GitHub
from warmforge.api.values import timestamp
from warmforge.cluster import state
from warmforge.cluster.client import Cluster
from warmforge.diagnosis.doctor.findings import Result, Verdict
from warmforge.github.credentials import read_webhook_secret

_DELIVERY_DELAY = 180  # the published queue rounds down to the minute, and GitHub can deliver late
_CHECK_DELIVERIES = (
    "Look at the webhook's recent deliveries on GitHub. Its URL must end in /webhook, "
    "and it must send the event Workflow jobs."
)


async def arrival(cluster: Cluster, pool: GitHub) -> Verdict:
    queue, target = await state.read_published_queue(cluster), pool.target
    own = (target.api_url, target.scope, target.secret_name)
    signed = max(
        (one.webhook_at or 0 for one in queue.links if (one.api_url, one.scope, one.secret_name) == own), default=0
    )
    expected = signed or read_webhook_secret(await cluster.secret(target.secret_name) or {})
    # A refused delivery does not say which pool it was for. A pool without a webhook is warned about it only if
    # no pool has accepted a delivery since.
    accepted = signed if expected else max((link.webhook_at or 0 for link in queue.links), default=0)
    if queue.refused_webhook_at and queue.refused_webhook_at > accepted:
        return Result.WARNING, (
            f"A delivery at {timestamp(queue.refused_webhook_at)} had a wrong signature. Give the webhook on GitHub "
            f"the same secret as the key webhook_secret in Secret {target.secret_name}."
        )
    if not expected:
        return Result.OK, f"No webhook is set up, and polling finds jobs every {pool.poll_interval} or so."
    if not signed:
        return (
            Result.WARNING,
            f"No delivery has arrived since the operator started. If a job has run since: {_CHECK_DELIVERIES}",
        )
    queued = (
        queued_at
        for group in queue.groups
        if group.api_url == target.api_url and target.covers(group.repository)
        for _, _, queued_at in group.jobs
    )
    if max(queued, default=0) > signed + _DELIVERY_DELAY:
        return (
            Result.WARNING,
            f"Polling has found newer jobs than the last delivery, at {timestamp(signed)}. {_CHECK_DELIVERIES}",
        )
    return Result.OK, f"The last delivery arrived at {timestamp(signed)}."
