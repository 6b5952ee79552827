"""The routes that take a job's logs, summaries and artifacts. Content goes to signed URLs, as to Azure's blobs."""

import secrets
from collections.abc import Awaitable, Callable

from aiohttp import WSMsgType, web

from sandbox.github.assignments import Assignment
from sandbox.github.job_message import FEED_PATH
from sandbox.github.views import Json
from sandbox.github.world import World

_RECEIVER = "/twirp/results.services.receiver.Receiver"
_API = "/twirp/github.actions.results.api.v1"
_BLOB_PATH = "/_blobs"
_SUMMARY_BYTES = 2**20

Method = Callable[[Assignment, Json, web.Request], Json]


class Results:
    def __init__(self, world: World) -> None:
        self._world = world
        self._signatures: dict[str, str] = {}  # by the blob's name
        self._blobs: dict[str, bytearray] = {}  # by signature

    def routes(self) -> list[web.RouteDef]:
        methods: dict[str, Method] = {
            f"{_API}.WorkflowStepUpdateService/WorkflowStepsUpdate": lambda *_: {"ok": True},
            f"{_RECEIVER}/GetStepLogsSignedBlobURL": self._log_url,
            f"{_RECEIVER}/CreateStepLogsMetadata": self._end_step_log,
            f"{_RECEIVER}/GetJobLogsSignedBlobURL": self._log_url,
            f"{_RECEIVER}/CreateJobLogsMetadata": self._end_job_log,
            f"{_RECEIVER}/GetStepSummarySignedBlobURL": self._summary_url,
            f"{_RECEIVER}/CreateStepSummaryMetadata": self._end_summary,
            f"{_API}.ArtifactService/CreateArtifact": self._create_artifact,
            f"{_API}.ArtifactService/FinalizeArtifact": self._end_artifact,
            f"{_API}.ArtifactService/GetSignedArtifactURL": self._artifact_url,
        }
        return [
            web.get(FEED_PATH, self._feed),
            web.put(_BLOB_PATH, self._put_blob),
            web.get(_BLOB_PATH, self._get_blob),
            *(web.post(path, self._handler(method)) for path, method in methods.items()),
        ]

    def _handler(self, method: Method) -> Callable[[web.Request], Awaitable[web.Response]]:
        async def handle(request: web.Request) -> web.Response:
            body = await request.json()
            with self._world.locked():
                assignment = self._world.assignments.of_request(request)
                if body.get("workflow_job_run_backend_id") != assignment.job_id:
                    raise web.HTTPForbidden(text="The token is for another job.")
                return web.json_response(method(assignment, body, request))

        return handle

    async def _feed(self, request: web.Request) -> web.WebSocketResponse:
        log, socket = self._world.assignments.of_request(request).job.output, web.WebSocketResponse()
        await socket.prepare(request)
        async for message in socket:
            if message.type is WSMsgType.TEXT:
                with self._world.locked():
                    log.feed += [f"{line}\n" for line in message.json()["value"]]
        return socket

    async def _put_blob(self, request: web.Request) -> web.Response:
        blob, content = self._blob(request), await request.read()
        if request.query.get("comp") != "appendblock":
            blob.clear()
        blob += content
        return web.Response(status=201)

    async def _get_blob(self, request: web.Request) -> web.Response:
        return web.Response(body=bytes(self._blob(request)))

    def _blob(self, request: web.Request) -> bytearray:
        if request.query.get("sig") not in self._blobs:
            raise web.HTTPForbidden
        return self._blobs[request.query["sig"]]

    def _signed_url(self, name: str, request: web.Request) -> str:
        signature = self._signatures.setdefault(name, secrets.token_hex(16))
        self._blobs.setdefault(signature, bytearray())
        return f"https://{request.host}{_BLOB_PATH}?sig={signature}"

    def _take(self, name: str) -> bytearray:
        if name not in self._signatures:
            raise web.HTTPNotFound(text=f"Nothing was uploaded as {name}.")
        return self._blobs.pop(self._signatures.pop(name))

    def _log_url(self, assignment: Assignment, body: Json, request: web.Request) -> Json:
        url = self._signed_url(f"log/{body.get('step_backend_id', assignment.job_id)}", request)
        return {"logs_url": url, "blob_storage_type": "BLOB_STORAGE_TYPE_AZURE"}

    def _end_step_log(self, assignment: Assignment, body: Json, request: web.Request) -> Json:
        self._take(f"log/{body['step_backend_id']}")  # the job's log repeats it
        return {"ok": True}

    def _end_job_log(self, assignment: Assignment, body: Json, request: web.Request) -> Json:
        assignment.job.output.upload = self._take(f"log/{assignment.job_id}")
        return {"ok": True}

    def _summary_url(self, assignment: Assignment, body: Json, request: web.Request) -> Json:
        url = self._signed_url(f"summary/{body['step_backend_id']}", request)
        return {"summary_url": url, "soft_size_limit": _SUMMARY_BYTES, "blob_storage_type": "BLOB_STORAGE_TYPE_AZURE"}

    def _end_summary(self, assignment: Assignment, body: Json, request: web.Request) -> Json:
        assignment.job.summary += self._take(f"summary/{body['step_backend_id']}").decode(errors="replace")
        return {"ok": True}

    def _create_artifact(self, assignment: Assignment, body: Json, request: web.Request) -> Json:
        if body["name"] in assignment.job.run.artifacts:
            raise web.HTTPConflict(text=f"An artifact with the name {body['name']} already exists on the workflow run")
        url = self._signed_url(f"upload/{assignment.job_id}/{body['name']}", request)
        return {"ok": True, "signed_upload_url": url}

    def _end_artifact(self, assignment: Assignment, body: Json, request: web.Request) -> Json:
        assignment.job.run.artifacts[body["name"]] = self._take(f"upload/{assignment.job_id}/{body['name']}")
        return {"ok": True}

    def _artifact_url(self, assignment: Assignment, body: Json, request: web.Request) -> Json:
        artifacts, name = assignment.job.run.artifacts, f"download/{assignment.plan_id}/{body['name']}"
        if body["name"] not in artifacts:
            raise web.HTTPNotFound(text=f"Artifact not found for name: {body['name']}")
        url = self._signed_url(name, request)
        self._blobs[self._signatures[name]] = bytearray(artifacts[body["name"]])
        return {"signed_url": url}
