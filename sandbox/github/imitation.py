"""The routes that stand-in runners call. REST faults and rate limits do not apply to them."""

import asyncio
import base64
import contextlib
import json
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from aiohttp import web

from sandbox.github.errors import ApiError, not_found
from sandbox.github.model import Job, Runner
from sandbox.github.triggers import job_message
from sandbox.github.views import views_at
from sandbox.github.world import World

_POLL_SECONDS = 50
BROKER_PATH = "/_runner"


class ImitationBroker:
    def __init__(self, world: World) -> None:
        self._world, self._fleet = world, world.fleet

    def install(self, application: web.Application) -> None:
        application.router.add_get(f"{BROKER_PATH}/message", self._poll)
        for method, path, answer in (
            ("POST", "/session", self._open_session),
            ("DELETE", "/session", self._close_session),
            ("POST", "/job/acquire", self._acquire),
            ("GET", "/job/files", self._files),
            ("POST", "/job/artifacts/upload", self._upload),
            ("POST", "/job/artifacts/download", self._download),
            ("POST", "/job/log", self._log),
            ("POST", "/job/complete", self._complete),
        ):
            application.router.add_route(method, BROKER_PATH + path, self._handler(answer))

    def _handler(
        self, answer: Callable[[Runner, web.Request, Any], object]
    ) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            body = json.loads(await request.read() or b"null")
            try:
                with self._world.locked():
                    return web.json_response(answer(self._runner(request), request, body))
            except ApiError as error:
                return web.json_response(error.body(), status=error.status)

        return handle

    def _runner(self, request: web.Request) -> Runner:
        return self._fleet.authenticate(request.headers.get("Authorization", "").removeprefix("Bearer "))

    async def _poll(self, request: web.Request) -> web.Response:
        woken = asyncio.Event()
        wake = partial(asyncio.get_running_loop().call_soon_threadsafe, woken.set)
        runner = None
        try:
            with self._world.locked():
                runner = self._runner(request)
                self._fleet.listen(runner, request.query["session"], wake)
                message = self._fleet.message(runner, request.query["state"])
            if message is None:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(woken.wait(), _POLL_SECONDS)
                with self._world.locked():
                    message = self._fleet.message(runner, request.query["state"])
            return web.json_response({"type": message}) if message else web.Response(status=204)
        except ApiError as error:
            return web.json_response(error.body(), status=error.status)
        finally:
            if runner:
                with self._world.locked():
                    self._fleet.stop_listening(runner, wake)

    def _open_session(self, runner: Runner, request: web.Request, body: Any) -> None:
        self._fleet.open_session(runner, request.query["session"], body["version"])

    def _close_session(self, runner: Runner, request: web.Request, body: Any) -> None:
        self._fleet.close_session(runner, request.query["session"])

    def _acquire(self, runner: Runner, request: web.Request, body: Any) -> object:
        return job_message(self._fleet.acquire(runner), views_at(f"http://{request.host}", self._world.prefix))

    def _files(self, runner: Runner, request: web.Request, body: Any) -> object:
        files = _running_job(runner).run.commit.files
        return {name: (base64.b64encode(content).decode(), executable) for name, (content, executable) in files.items()}

    def _upload(self, runner: Runner, request: web.Request, body: Any) -> None:
        if _running_job(runner).run.artifacts.setdefault(body["name"], body["files"]) is not body["files"]:
            raise ApiError(422, f"An artifact with the name {body['name']} already exists on the workflow run")

    def _download(self, runner: Runner, request: web.Request, body: Any) -> object:
        if files := _running_job(runner).run.artifacts.get(body["name"]):
            return files
        raise ApiError(422, f"Artifact not found for name: {body['name']}")

    def _log(self, runner: Runner, request: web.Request, body: Any) -> None:
        job = _running_job(runner)
        if body["sequence"] == len(job.output.feed):  # otherwise a retry
            job.output.feed.append(body["text"])

    def _complete(self, runner: Runner, request: web.Request, body: Any) -> None:
        job = _running_job(runner)
        job.steps, job.outputs, job.summary = body.get("steps", []), body.get("outputs", {}), body.get("summary", "")
        self._world.runs.finish(job, body["conclusion"], body.get("error"))


def _running_job(runner: Runner) -> Job:
    if runner.job is None or runner.job.status != "in_progress":
        raise not_found()
    return runner.job
