"""The routes through which a runner opens its session, waits for a job, takes it and reports its end."""

import asyncio
import contextlib
import itertools
import json
import uuid
from dataclasses import dataclass
from functools import partial

from aiohttp import web

from sandbox.github import job_message, tokens
from sandbox.github.assignments import Assignment, backend_id
from sandbox.github.errors import ApiError
from sandbox.github.jitconfig import BROKER_PATH
from sandbox.github.job_message import RUN_SERVICE_PATH
from sandbox.github.model import Runner
from sandbox.github.views import Json, iso
from sandbox.github.world import World

_POLL_SECONDS, _LOCK_SECONDS = 50, 600
_CONCLUSIONS = {"succeeded": "success", "succeededwithissues": "success", "canceled": "cancelled", "skipped": "skipped"}
_ERROR_KINDS = {403: "RunnerVersionTooOld", 404: "RunnerNotFound"}


@dataclass
class _RunnerSession:
    id: str
    runner: Runner
    assignment: Assignment | None = None
    told_to_cancel: bool = False


class Broker:
    def __init__(self, world: World) -> None:
        self._world, self._fleet = world, world.fleet
        self._sessions: dict[str, _RunnerSession] = {}  # by the runner's token
        self._message_ids = itertools.count(1)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.post(f"{BROKER_PATH}session", self._open_session),
            web.delete(f"{BROKER_PATH}session", self._close_session),
            web.get(f"{BROKER_PATH}message", self._poll),
            web.post(f"{RUN_SERVICE_PATH}acquirejob", self._acquire),
            web.post(f"{RUN_SERVICE_PATH}renewjob", self._renew),
            web.post(f"{RUN_SERVICE_PATH}completejob", self._complete),
        ]

    async def _open_session(self, request: web.Request) -> web.Response:
        body = await request.json()
        with self._world.locked():
            try:
                session = _RunnerSession(str(uuid.uuid4()), self._fleet.authenticate(tokens.bearer(request)))
                self._fleet.open_session(session.runner, session.id, body["agent"]["version"])
            except ApiError as error:
                # GitHub refuses a deleted runner its token. A 403 ends the runner in the same way.
                return web.json_response(error.body(), status=403 if error.status == 404 else error.status)
            self._sessions[session.runner.secret] = session
        return web.json_response({"sessionId": session.id, "ownerName": body["ownerName"]})

    async def _close_session(self, request: web.Request) -> web.Response:
        with self._world.locked():
            session = self._session(request)
            self._fleet.close_session(session.runner, session.id)
            del self._sessions[session.runner.secret]
        return web.Response()

    def _session(self, request: web.Request) -> _RunnerSession:
        session = self._sessions.get(tokens.bearer(request))
        if session is None or request.query.get("sessionId", session.id) != session.id:
            raise web.HTTPUnauthorized
        return session

    async def _poll(self, request: web.Request) -> web.Response:
        session, woken = self._session(request), asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, woken.set)
        try:
            with self._world.locked():
                if session.assignment is None or session.runner.job:
                    self._fleet.listen(session.runner, session.id, wake)
                message = self._next_message(session, request)
            if message is None:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(woken.wait(), _POLL_SECONDS)
                with self._world.locked():
                    message = self._next_message(session, request)
            return web.json_response(message) if message else web.Response(status=202)
        except ApiError as error:
            details = {"source": "actions-broker-listener", "errorKind": _ERROR_KINDS.get(error.status)}
            return web.json_response(details | {"errorMessage": error.body()["message"]}, status=error.status)
        finally:
            with self._world.locked():
                self._fleet.stop_listening(session.runner, wake)

    def _next_message(self, session: _RunnerSession, request: web.Request) -> Json | None:
        if taken := session.assignment:
            unwanted = taken.job.cancel_requested or taken.job.status == "completed"
            if not unwanted or taken.reported or session.told_to_cancel:
                return None
            # The runner gives up a poll when it turns busy, and would lose a message sent in answer to that one.
            if request.query["status"] != "Busy":
                return None
            session.told_to_cancel = True
            return self._message("JobCancellation", {"jobId": taken.job_id, "timeout": "00:05:00"})
        if job := self._fleet.offered_job(session.runner):
            url = f"https://{request.host}{RUN_SERVICE_PATH}"
            return self._message("RunnerJobRequest", {"runner_request_id": backend_id(job.id), "run_service_url": url})
        return None

    def _message(self, kind: str, body: Json) -> Json:
        return {"messageId": next(self._message_ids), "messageType": kind, "body": json.dumps(body)}

    async def _acquire(self, request: web.Request) -> web.Response:
        body = await request.json()
        with self._world.locked():
            session = self._session(request)
            offered = session.runner.job
            if session.assignment or offered is None or backend_id(offered.id) != body["jobMessageId"]:
                return _run_service_error(409, "The job is no longer available.")
            session.assignment = self._world.assignments.add(self._fleet.acquire(session.runner))
            views = self._world.views_for(request.url.host or "")
            return web.json_response(job_message.build(session.assignment, views, f"https://{request.host}"))

    async def _renew(self, request: web.Request) -> web.Response:
        with self._world.locked():
            if self._world.assignments.of_request(request).job.status != "in_progress":
                return _run_service_error(404, "The job has ended.")
            return web.json_response({"lockedUntil": iso(self._world.clock() + _LOCK_SECONDS)})

    async def _complete(self, request: web.Request) -> web.Response:
        body = await request.json()
        with self._world.locked():
            assignment = self._world.assignments.of_request(request)
            job, assignment.reported = assignment.job, True
            if job.status != "in_progress":
                return _run_service_error(404, "The job has ended.")
            results = sorted(body.get("stepResults", []), key=lambda step: step.get("number", 0))
            job.steps = [{"name": step["name"], "conclusion": _conclusion(step)} for step in results]
            job.outputs = {name: output.get("value", "") for name, output in body.get("outputs", {}).items()}
            self._world.runs.finish(job, _conclusion(body))
        return web.Response()


def _conclusion(result: Json) -> str:
    return _CONCLUSIONS.get(str(result.get("conclusion")).lower(), "failure")


def _run_service_error(status: int, message: str) -> web.Response:
    body = {"source": "actions-run-service", "statusCode": status, "errorMessage": message}
    return web.json_response(body, status=status)
