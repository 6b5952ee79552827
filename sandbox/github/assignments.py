"""The jobs that real runners have acquired, and the tokens that each may use until it ends."""

import secrets
import uuid
from dataclasses import dataclass, field

from aiohttp import web

from sandbox.github import tokens
from sandbox.github.model import Job


def backend_id(number: int) -> str:
    """The runner knows runs and jobs by UUIDs."""
    return str(uuid.UUID(int=number))


@dataclass(eq=False)
class Assignment:
    job: Job
    runtime_token: str = field(repr=False)  # ACTIONS_RUNTIME_TOKEN
    github_token: str = field(repr=False)  # GITHUB_TOKEN
    reported: bool = False  # the runner has sent the job's result

    @property
    def plan_id(self) -> str:
        return backend_id(self.job.run_id)

    @property
    def job_id(self) -> str:
        return backend_id(self.job.id)


class Assignments:
    def __init__(self) -> None:
        self._by_token: dict[str, Assignment] = {}
        self._by_github_token: dict[str, Assignment] = {}

    def add(self, job: Job) -> Assignment:
        scope = f"Actions.Results:{backend_id(job.run_id)}:{backend_id(job.id)}"
        made = Assignment(job, tokens.new_token(scp=scope), f"ghs_{secrets.token_hex(18)}")
        self._by_token[made.runtime_token] = self._by_github_token[made.github_token] = made
        return made

    def of_request(self, request: web.Request) -> Assignment:
        if found := self._by_token.get(tokens.bearer(request)):
            return found
        raise web.HTTPUnauthorized

    def running_job(self, github_token: str) -> Job | None:
        found = self._by_github_token.get(github_token)
        return found.job if found and found.job.status == "in_progress" else None
