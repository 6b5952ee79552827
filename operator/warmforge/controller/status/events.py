"""Kubernetes Events. Every Event is also logged. People read Events, so repeats and floods are not sent."""

import math
from collections.abc import Callable
from functools import partial

import structlog
from cachetools import TTLCache

from warmforge.api.reasons import Cause
from warmforge.api.values import Json, timestamp
from warmforge.cluster.client import Cluster
from warmforge.cluster.kinds import EVENTS
from warmforge.controller.background import Background

WINDOW = 120.0
PER_WINDOW = 20  # the most Events for one object and reason

log = structlog.get_logger(__name__)


class Events:
    def __init__(self, cluster: Cluster, background: Background, clock: Callable[[], float]) -> None:
        self._cluster, self._background, self._clock = cluster, background, clock
        self._sent = TTLCache[tuple[str, str], set[str]](math.inf, WINDOW, clock)  # messages, by UID and reason

    def emit(self, subject: Json, cause: Cause, *, warning: bool = False) -> None:
        """`subject` holds the apiVersion, kind, name and uid of what the Event is about."""
        now = self._clock()
        sent = self._sent.setdefault((subject["uid"], cause.reason), set())
        if cause.message in sent:
            return
        (log.warning if warning else log.info)(
            cause.message, reason=cause.reason.value, **{subject["kind"]: subject["name"]}
        )
        if len(sent) >= PER_WINDOW:
            return
        sent.add(cause.message)
        event = {
            "metadata": {"generateName": f"{subject['name']}-"},
            "involvedObject": subject | {"namespace": self._cluster.namespace},
            "type": "Warning" if warning else "Normal",
            "reason": cause.reason.value,
            "message": cause.message,
            "source": {"component": "warmforge"},
            "firstTimestamp": timestamp(now),
            "lastTimestamp": timestamp(now),
            "count": 1,
        }
        self._background.start("event", (subject["name"], cause), partial(self._cluster.create, EVENTS, event))
