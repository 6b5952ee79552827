"""The routes from which a job gets code: git over HTTP, a commit's tarball, and actions."""

import asyncio
import base64
import os
import shutil
import tempfile
import zlib
from pathlib import Path

from aiohttp import web

from sandbox.github import commits
from sandbox.github.model import Repository
from sandbox.github.world import World

_ADVERTISEMENT = b"001e# service=git-upload-pack\n0000"


class Sources:
    def __init__(self, world: World) -> None:
        self._world = world
        self._folder: Path | None = None  # holds the bare repositories, from the first fetch on

    def web_routes(self) -> list[web.RouteDef]:
        return [
            web.get("/{owner}/{repo}/info/refs", self._upload_pack),
            web.post("/{owner}/{repo}/git-upload-pack", self._upload_pack),
            web.get(self._world.prefix + "/repos/{owner}/{repo}/tarball/{sha}", self._tarball),
        ]

    def runner_routes(self) -> list[web.RouteDef]:
        return [
            web.post("/actions/build/{plan}/jobs/{job}/runnerresolve/actions", self._resolve_actions),
            web.get("/_actions/{owner}/{repo}/{ref:.+}", self._action_tarball),
        ]

    def close(self) -> None:
        if self._folder:
            shutil.rmtree(self._folder)

    def _repository(self, request: web.Request) -> Repository:
        """A private one needs the token of one of its own jobs, while that runs."""
        name = "{owner}/{repo}".format_map(request.match_info).removesuffix(".git")
        repository = self._world.accounts.repositories.get(name.lower())
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "basic":
            token = base64.b64decode(token).decode().partition(":")[2]
        job = self._world.assignments.running_job(token)
        if job is None and (token or repository is None or repository.private):
            raise web.HTTPUnauthorized(headers={"WWW-Authenticate": 'Basic realm="GitHub"'})
        if repository is None or (repository.private and job and job.run.repository is not repository):
            raise web.HTTPNotFound(text="Repository not found.")
        return repository

    async def _upload_pack(self, request: web.Request) -> web.Response:
        advertising, wanted = request.method == "GET", await request.read()
        if advertising and request.query.get("service") != "git-upload-pack":
            raise web.HTTPForbidden(text="The stand-in GitHub serves only fetches.")
        with self._world.locked():
            folder = self._write(self._repository(request))
        protocol = request.headers.get("Git-Protocol", "")
        git = await asyncio.create_subprocess_exec(
            *("git", "-c", "uploadpack.allowAnySHA1InWant=true", "-c", "uploadpack.allowFilter=true", "upload-pack"),
            *("--stateless-rpc", *(["--advertise-refs"] if advertising else []), str(folder)),
            env={"PATH": os.environ["PATH"], "GIT_PROTOCOL": protocol},
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
        )
        answer, _ = await git.communicate(wanted)
        if advertising:
            return web.Response(
                body=_ADVERTISEMENT + answer, content_type="application/x-git-upload-pack-advertisement"
            )
        return web.Response(body=answer, content_type="application/x-git-upload-pack-result")

    def _write(self, repository: Repository) -> Path:
        self._folder = self._folder or Path(tempfile.mkdtemp(prefix="warmforge-git-"))
        folder = self._folder / str(repository.id)
        files = {"HEAD": f"ref: refs/heads/{repository.default_branch}\n".encode()}
        for run in repository.runs:
            files[run.trigger.ref] = f"{run.commit.sha}\n".encode()
            for name, stored in run.commit.objects.items():
                if not (folder / (path := f"objects/{name[:2]}/{name[2:]}")).exists():
                    files[path] = zlib.compress(stored, 1)
        for part in ("objects", "refs"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        for path, content in files.items():  # in one step each, since another fetch may be reading
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / "new").write_bytes(content)
            (folder / "new").replace(folder / path)
        return folder

    async def _tarball(self, request: web.Request) -> web.Response:
        with self._world.locked():
            repository, sha = self._repository(request), request.match_info["sha"]
            commit = next((run.commit for run in repository.runs if run.commit.sha == sha), None)
        if commit is None:
            raise web.HTTPNotFound
        return web.Response(body=commits.archive(commit.files, f"{repository.name}-{sha[:7]}"))

    async def _resolve_actions(self, request: web.Request) -> web.Response:
        self._world.assignments.of_request(request)
        resolved = {}
        for wanted in (await request.json())["actions"]:
            name, ref = wanted["action"], wanted["version"]
            commit = self._world.actions.find(name, ref)
            if commit is None:
                raise web.HTTPUnprocessableEntity(reason=f"Unable to resolve action {name}@{ref}")
            resolved[f"{name}@{ref}"] = {
                "name": name,
                "resolved_name": name,
                "resolved_sha": commit.sha,
                "version": ref,
                "tar_url": f"https://{request.host}/_actions/{name}/{ref}",
            }
        return web.json_response({"actions": resolved})

    async def _action_tarball(self, request: web.Request) -> web.Response:
        commit = self._world.actions.find("{owner}/{repo}".format_map(request.match_info), request.match_info["ref"])
        if commit is None:
            raise web.HTTPNotFound
        return web.Response(body=commits.archive(commit.files, commit.sha))
