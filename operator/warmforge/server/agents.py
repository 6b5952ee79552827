"""The agents' port: authenticates each call, and passes it to the controller."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, Protocol, TypeVar

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ValidationError

from warmforge.cluster.client import ClusterError
from warmforge.github.errors import GitHubError
from warmforge.protocol import messages
from warmforge.server.authentication import PodAuthenticator, PodIdentity
from warmforge.server.listener import kept_open
from warmforge.tasks import start_task

MAX_BODY = 64 * 1024
MAX_CALLS = 128  # in progress on one route; each holds a TLS connection, which costs 256 kB
_ANSWER_SECONDS = 60  # the agent's own timeout

Request = TypeVar("Request", bound=BaseModel)


class NotReadyYet(Exception):
    """Answered with 503, so that the agent repeats the call `after` seconds later."""

    def __init__(self, message: str, after: int = 1) -> None:
        super().__init__(message)
        self.after = after


class Dismissed(Exception):
    """Answered with 410: the refusal is final, and the agent does not repeat the call."""


class AgentService(Protocol):
    async def register(self, pod: PodIdentity, request: messages.RegisterRequest) -> messages.Registration: ...
    async def job_started(self, pod: PodIdentity, report: messages.JobReport) -> messages.Verdict: ...
    async def container(self, pod: PodIdentity, request: messages.ContainerRequest) -> messages.ContainerAnswer: ...
    async def heartbeat(self, pod: PodIdentity, beat: messages.Heartbeat) -> messages.Instruction: ...
    async def hold(self, pod: PodIdentity, request: messages.HoldRequest) -> messages.Hold: ...


def _problem(status: int, message: str, retry_after: int | None = None) -> web.Response:
    headers = {"Retry-After": str(retry_after)} if retry_after else None
    return web.json_response(messages.ErrorReply(message=message).model_dump(), status=status, headers=headers)


def agent_app(service: AgentService, authenticator: PodAuthenticator) -> web.Application:
    def route(
        model: type[Request], answer: Callable[[PodIdentity, Request], Coroutine[Any, Any, BaseModel]]
    ) -> Handler:
        calls: dict[PodIdentity, asyncio.Task[BaseModel]] = {}

        def start(pod: PodIdentity, message: Request) -> asyncio.Task[BaseModel]:
            if pod in calls or len(calls) >= MAX_CALLS:
                raise NotReadyYet("The operator is still answering earlier calls.")
            calls[pod] = start_task(answer(pod, message))
            calls[pod].add_done_callback(lambda _: calls.pop(pod))
            return calls[pod]

        async def respond(request: web.Request) -> web.Response:
            try:
                token = request.headers.get("Authorization", "").removeprefix("Bearer ")
                pod = await authenticator.identify(token, request.remote or "")
                if pod is None:
                    return _problem(401, "The token is not that of a runner pod's agent.")
                call = start(pod, model.model_validate_json(await request.read()))
                with kept_open(request, _ANSWER_SECONDS):
                    # The call goes on if the agent disconnects, or it could leave a runner half registered.
                    reply = await asyncio.shield(call)
            except ValidationError as error:
                return _problem(400, f"The body is not a {model.__name__}: {error.errors()[0]['msg']}.")
            except Dismissed as error:
                return _problem(410, str(error))
            except NotReadyYet as error:
                return _problem(503, str(error), error.after)
            except (GitHubError, ClusterError) as error:
                return _problem(503, str(error), 3)
            return web.json_response(text=reply.model_dump_json())

        return respond

    app = web.Application(client_max_size=MAX_BODY)
    app.router.add_post(messages.REGISTER_PATH, route(messages.RegisterRequest, service.register))
    app.router.add_post(messages.JOB_PATH, route(messages.JobReport, service.job_started))
    app.router.add_post(messages.CONTAINER_PATH, route(messages.ContainerRequest, service.container))
    app.router.add_post(messages.HEARTBEAT_PATH, route(messages.Heartbeat, service.heartbeat))
    app.router.add_post(messages.HOLD_PATH, route(messages.HoldRequest, service.hold))
    return app
