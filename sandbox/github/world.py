"""All of the stand-in's state, behind one lock."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from yarl import URL

from sandbox.github.accounts import Accounts
from sandbox.github.actions import PublishedActions
from sandbox.github.assignments import Assignments
from sandbox.github.auth import Credentials
from sandbox.github.faults import Faults
from sandbox.github.fleet import Fleet
from sandbox.github.limits import Limits
from sandbox.github.load import Load
from sandbox.github.manifests import Manifests
from sandbox.github.model import Exchange
from sandbox.github.releases import Releases
from sandbox.github.runs import Runs
from sandbox.github.timers import Timers
from sandbox.github.views import Views, views_at
from sandbox.github.webhooks import Webhooks

T = TypeVar("T")


class World:
    def __init__(self, clock: Callable[[], float], prefix: str, public_url: str | None, record_bodies: bool) -> None:
        self.clock, self.prefix, self.public_url, self.record_bodies = clock, prefix, public_url, record_bodies
        self.url, self.service_port = "", 0  # known once the ports are bound
        self.service_hosts: dict[str, str] = {}  # each host that a runner was sent to, and the web address on it
        self.exchanges: list[Exchange] = []
        self.timers = Timers(clock)
        self.faults = Faults()
        self.limits = Limits(clock)
        self.load = Load()
        self.accounts = Accounts(clock)
        self.credentials = Credentials(clock)
        self.releases = Releases(clock)
        self.runs = Runs(self.timers, self.views)
        self.webhooks = Webhooks(self.faults, self.load, self.views)
        self.runs.observers.append(self.webhooks.on_job)
        self.manifests = Manifests(clock, self.credentials, self.webhooks, "/github-apps" if prefix else "/apps")
        self.fleet = Fleet(self.timers, self.runs, self.releases)
        self.assignments = Assignments()
        self.actions = PublishedActions()
        self._changed = threading.Condition()
        self._thread = threading.local()

    def views(self) -> Views:
        return views_at(self.public_url or self.url, self.prefix)

    def service_url(self, web_url: str) -> str:
        """Where a runner that reaches the web pages at `web_url` finds the routes that are meant for runners."""
        host = URL(web_url).host or ""
        self.service_hosts[host] = web_url
        return str(URL.build(scheme="https", host=host, port=self.service_port))

    def views_for(self, service_host: str) -> Views:
        return views_at(self.service_hosts[service_host], self.prefix)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold this for every read and write of the state. It first applies the deadlines that have passed."""
        with self._changed:
            outermost, self._thread.inside = not getattr(self._thread, "inside", False), True
            try:
                self.timers.fire()
                yield
            finally:
                # A waiting thread's condition may take this lock too. If that woke other waiters, they would spin.
                if outermost:
                    self._thread.inside = False
                    self.timers.fire()
                    self._changed.notify_all()

    def wait(self, condition: Callable[[], T], timeout: float) -> T:
        """Return the condition's last value. The timeout is in real seconds, whatever the clock."""
        with self.locked():
            return self._changed.wait_for(condition, timeout)
