"""The port that faces the internet: `POST /webhook` and `GET /healthz`, and nothing else."""

import hashlib
import hmac
import json
from collections.abc import Callable, Iterable
from urllib.parse import parse_qs

from aiohttp import web

from warmforge.api.values import Json
from warmforge.github.models import parse_job
from warmforge.protocol.repositories import is_full_name
from warmforge.queue.connection import GitHubConnection

MAX_BODY = 2 * 1024 * 1024  # a workflow_job delivery is about 20 kB


def public_app(
    connections: Callable[[], Iterable[GitHubConnection] | None], refused: Callable[[], None] = lambda: None
) -> web.Application:
    """`connections` returns None while this operator is a standby. `refused` is called for each wrong signature."""

    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def webhook(request: web.Request) -> web.Response:
        active = connections()
        if active is None:
            raise web.HTTPServiceUnavailable(text="This operator is not the active one. Polling will find the job.\n")
        if (request.content_length or 0) > MAX_BODY:
            raise web.HTTPRequestEntityTooLarge(MAX_BODY, request.content_length or 0)
        signature = request.headers.get("X-Hub-Signature-256", "").encode(errors="replace")
        body = await request.read() if signature else b""
        signers = [connection for connection in active if _signed(body, signature, connection.webhook_secret)]
        for connection in signers:
            connection.note_webhook()
        if not signers:
            if "X-GitHub-Event" in request.headers:
                refused()
            fix = "Give the webhook on GitHub the same secret as the key webhook_secret in the pool's Secret."
            raise web.HTTPUnauthorized(text=f"The signature is missing or wrong. {fix}\n")
        if request.headers.get("X-GitHub-Event") != "workflow_job":
            return web.Response(text="The signature is right. Only workflow_job events are used.\n")
        try:
            used = _announce(_payload(body), signers)
        except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
            raise web.HTTPBadRequest(text="The body is not a workflow_job event.\n") from None
        return web.Response(status=202, text="Accepted.\n" if used else "No pool serves this repository.\n")

    app = web.Application(client_max_size=MAX_BODY)
    app.add_routes([web.get("/healthz", healthz), web.post("/webhook", webhook)])
    return app


def _signed(body: bytes, signature: bytes, secret: bytes) -> bool:
    expected = b"sha256=" + hmac.new(secret, body, hashlib.sha256).hexdigest().encode()
    return bool(secret) and hmac.compare_digest(expected, signature)


def _payload(body: bytes) -> Json:
    # JSON or a form. The body decides, because the signature does not cover Content-Type.
    is_json = body.lstrip().startswith(b"{")
    payload: Json = json.loads(body if is_json else parse_qs(body.decode())["payload"][0])
    return payload


def _announce(payload: Json, signers: list[GitHubConnection]) -> bool:
    repository = payload["repository"]["full_name"].lower()
    if not is_full_name(repository):
        raise ValueError(repository)
    job = payload["workflow_job"]
    if payload["action"] == "in_progress" and job["status"] == "queued":
        job = job | {"status": "in_progress"}  # the payload can lag behind its own action
    # A webhook secret is trusted only for the repositories of the pools that use it.
    concerned = [connection for connection in signers if connection.wants(repository)]
    for connection in concerned:
        connection.poller.announce(parse_job(job, connection.target.api_url, repository))
    return bool(concerned)
