"""The operator's connections to the stand-in GitHub on a manual clock, so that hours take seconds.

Only PyGithub's sending of a request is left out. The stand-in's routes, limits and response times are the usual ones.
"""

import asyncio
import contextlib
import json
from types import SimpleNamespace
from unittest import mock

from yarl import URL

from sandbox.github import StandInGitHub
from sandbox.github.gateway import Request
from tests.support.manual_clock import ManualClock
from tests.unit.operator.builders import spec
from warmforge.api.published_queue import PublishedQueue
from warmforge.github.models import parse_job
from warmforge.github.transport import Transport
from warmforge.queue.connections import GitHubConnections


class DirectSite:
    """Stands for the cluster too, of which a connection uses only Secrets."""

    namespace = "test"

    def __init__(self, github, clock):
        self.github, self.clock = github, clock
        self.secrets, self.connections, self.renames = {}, None, []
        self.new_token()
        self._operator = None

    def new_token(self, secret_name="github", **options):
        self.secrets[secret_name] = {"github_token": self.github.add_token(**options).encode()}

    async def secret(self, name):
        return self.secrets.get(name)

    def pool(self, scope="acme", **settings):
        return spec(github={"url": f"https://github.com/{scope}", "apiUrl": self.github.api_url} | settings).github

    async def start(self, *pools, labels=("gpu-large",), published=None):
        """Starts the operator's part, or restarts it. By default one pool serves the whole organization."""
        await self.stop()
        self.pools = pools or (self.pool(),)

        async def run():
            async with asyncio.TaskGroup() as tasks:
                self.connections = GitHubConnections(self, tasks, lambda: None, self.clock)
                self.connections.on_rename.append(lambda _, *names: self.renames.append(names))
                self.connections.configure(self.pools, frozenset(labels), ())
                self.connections.resume(published or PublishedQueue())

        self._operator = asyncio.create_task(run())
        await self.clock.advance(0)

    async def stop(self):
        if operator := self._operator:
            self._operator = None
            if operator.done():
                operator.result()
            operator.cancel()
            await asyncio.wait([operator])

    @property
    def connection(self):
        return self.connections[self.pools[0].target]

    @property
    def problem(self):
        return self.connection.polling_problem(self.pools[0])

    def sees(self, job):
        return job.id in self.connection.view.queued

    async def seconds_until(self, condition, limit=600, step=1):
        began = self.clock.monotonic()
        while not condition():
            assert self.clock.monotonic() - began < limit, f"it did not happen within {limit} s"
            await self.clock.advance(step)
        return self.clock.monotonic() - began

    def deliver(self, job):
        """The job's webhook."""
        payload = self.github.describe(job)
        self.connection.poller.announce(parse_job(payload, self.github.api_url, job.run.repository.full_name))

    def requests(self, ending="", since=0):
        return [one for one in self.github.requests if one.path.endswith(ending) and one.time >= since]

    @property
    def refusals(self):
        return [one for one in self.github.requests if one.status in (403, 429) and not one.injected]

    async def send(self, transport, request, exchange):
        answers = []

        def request_json(verb, url, query=None, headers=None, body=None):
            headers = (headers or {}) | {"Authorization": f"token {client.token}", "User-Agent": "warmforge"}
            url = URL(self.github.api_url + url).with_query(query)
            while True:
                answers.append(self.github.gateway.answer(Request(verb, url, headers, json.dumps(body).encode())))
                if answers[-1].status != 301:
                    break
                url = URL(answers[-1].headers["Location"])
            status, reply_headers, text, _ = answers[-1]
            exchange.response = status, {name.lower(): value for name, value in reply_headers.items()}, text

        def client_of_thread(token):
            client.token = token
            return client

        api = SimpleNamespace(requester=SimpleNamespace(requestJson=request_json))
        client = SimpleNamespace(api=api, recorder=SimpleNamespace(run=lambda operation, _: operation()))
        transport._client_of_thread = client_of_thread
        reply = transport._fetch(request, exchange)
        await self.clock.sleep(seconds := sum(answer.seconds for answer in answers))
        exchange.seconds = seconds
        return reply


@contextlib.asynccontextmanager
async def direct_site():
    clock = ManualClock()
    with StandInGitHub(clock=clock) as github:
        github.add_repository("acme/app")
        site = DirectSite(github, clock)
        with mock.patch.object(Transport, "_off_the_loop", lambda *arguments: site.send(*arguments)):
            try:
                yield site
            finally:
                await site.stop()
