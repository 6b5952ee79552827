"""Signed webhook deliveries: one at a time for each hook, and never retried."""

import hashlib
import hmac
import json
import uuid
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

import aiohttp

from sandbox.github.faults import Faults
from sandbox.github.load import Load
from sandbox.github.model import App, Delivery, Job, Scope
from sandbox.github.views import Json, Views

CONTENT_TYPES = {"json": "application/json", "form": "application/x-www-form-urlencoded"}

_TIMEOUT = aiohttp.ClientTimeout(total=10)


@dataclass(eq=False)
class Hook:
    id: int
    url: str
    secret: str | None = field(repr=False)
    content_type: str
    scope: Scope | None  # None: every repository
    app: App | None
    outbox: deque[Delivery] = field(default_factory=deque, repr=False)


class Webhooks:
    def __init__(self, faults: Faults, load: Load, views: Callable[[], Views]) -> None:
        self.hooks: list[Hook] = []
        self.deliveries: list[Delivery] = []
        self.held: list[tuple[Hook, Delivery]] | None = None
        self.start_sender: Callable[[Hook], object] = lambda hook: None
        self._faults, self._load, self._views = faults, load, views

    def add(self, url: str, secret: str | None, content_type: str, scope: Scope | None, app: App | None) -> Hook:
        if content_type not in CONTENT_TYPES:
            raise ValueError("content_type must be json or form")
        hook = Hook(len(self.hooks) + 1, url, secret, content_type, scope, app)
        self.hooks.append(hook)
        self._emit(hook, "ping", {"zen": "Polling alone must be correct.", "hook_id": hook.id})
        return hook

    def on_job(self, action: str, job: Job) -> None:
        repository = job.run.repository
        hooks = [hook for hook in self.hooks if hook.scope in (None, repository, repository.owner)]
        if action == "cancelling" or not hooks:
            return
        views = self._views()
        if action == "in_progress" and self._load.lag and job.id % 2:
            job = replace(job, runner_id=None, runner_name=None, runner_group=None)
        payload = {
            "action": action,
            "workflow_job": views.job(job, job.started_at),
            "repository": views.repository(repository),
            "sender": views.user(job.run.trigger.actor),
        }
        if repository.owner.type == "Organization":
            payload["organization"] = views.organization(repository.owner)
        for hook in hooks:
            installation = {"id": hook.app.installation_id, "node_id": f"I_{hook.app.id}"} if hook.app else None
            self._emit(hook, "workflow_job", {**payload, "installation": installation} if installation else payload)

    def release(self, reverse: bool) -> None:
        held, self.held = self.held or [], None
        for hook, delivery in reversed(held) if reverse else held:
            self._post(hook, delivery)

    async def send(
        self, hook: Hook, session: aiohttp.ClientSession, locked: Callable[[], AbstractContextManager[None]]
    ) -> None:
        """Empty the hook's outbox."""
        while True:
            delivery = hook.outbox[0]
            body, headers = _encode(hook, delivery)
            try:
                async with session.post(
                    hook.url, data=body, headers=headers, timeout=_TIMEOUT, allow_redirects=False
                ) as response:
                    status = response.status
            except (aiohttp.ClientError, TimeoutError):
                status = 0
            with locked():
                hook.outbox.popleft().status = status
                if not hook.outbox:
                    return

    def _emit(self, hook: Hook, event: str, payload: Json) -> None:
        delivery = Delivery(str(uuid.uuid4()), event, payload.get("action"), payload)
        self.deliveries.append(delivery)
        if self._faults.take("drop", delivery.action or event):
            return
        self._post(hook, delivery)
        if self._faults.take("repeat", delivery.action or event):
            self.deliveries.append(replace(delivery))
            self._post(hook, self.deliveries[-1])

    def _post(self, hook: Hook, delivery: Delivery) -> None:
        if self.held is not None:
            self.held.append((hook, delivery))
            return
        hook.outbox.append(delivery)
        if len(hook.outbox) == 1:
            self.start_sender(hook)


def _encode(hook: Hook, delivery: Delivery) -> tuple[bytes, dict[str, str]]:
    text = json.dumps(delivery.payload, separators=(",", ":"), ensure_ascii=False)
    body = (urlencode({"payload": text}) if hook.content_type == "form" else text).encode()
    headers = {
        "Content-Type": CONTENT_TYPES[hook.content_type],
        "User-Agent": "GitHub-Hookshot/0000000",
        "X-GitHub-Delivery": delivery.guid,
        "X-GitHub-Event": delivery.event,
        "X-GitHub-Hook-ID": str(hook.id),
    }
    if hook.secret:
        headers["X-Hub-Signature-256"] = "sha256=" + hmac.new(hook.secret.encode(), body, hashlib.sha256).hexdigest()
    return body, headers
