"""An API server in memory, whose requests can be refused, hang, or lose their answer. Time is the test's clock."""

import copy
import itertools
from collections import defaultdict

from tests.simulation.pod import merge_patch
from warmforge.api.values import timestamp
from warmforge.cluster.client import TIMEOUT, ClusterError

REFUSED, HANGS, ANSWER_LOST = "refused", "hangs", "answer lost"


class MemoryCluster:
    namespace = "ci"

    def __init__(self, clock):
        self.objects = defaultdict(dict)  # by plural and name
        self.faults = {}  # by verb and plural: a fault, or a function from the request's body to a fault
        self.created = defaultdict(list)  # names, by plural
        self._clock, self._versions = clock, itertools.count(1)

    def put(self, plural, body):
        metadata, version = body["metadata"], next(self._versions)
        name = metadata.get("name") or f"{metadata['generateName']}{version}"
        first = {"name": name, "uid": f"uid-{name}", "generation": 1, "creationTimestamp": timestamp(self._clock())}
        self.objects[plural][name] = body | {"metadata": first | metadata | {"resourceVersion": str(version)}}
        return copy.deepcopy(self.objects[plural][name])

    def change(self, plural, name, patch):
        known = self.objects[plural].get(name)
        return known and self.put(plural, merge_patch(known, patch))

    async def get(self, kind, name):
        return copy.deepcopy(self.objects[kind.plural].get(name))

    async def pages(self, kind, selector="", fields=""):
        items = [] if selector.count("=") or "unschedulable" in fields else list(self.objects[kind.plural].values())
        if fields.startswith("metadata.name="):
            items = [item for item in items if item["metadata"]["name"] == fields.partition("=")[2]]
        yield {"metadata": {"resourceVersion": str(next(self._versions))}, "items": copy.deepcopy(items)}

    async def items(self, kind, selector=""):
        return [item async for page in self.pages(kind, selector) for item in page["items"]]

    async def create(self, kind, body):
        def store():
            if body["metadata"].get("name") in self.objects[kind.plural]:
                raise ClusterError(409, "It already exists.")
            stored = self.put(kind.plural, body)
            self.created[kind.plural].append(stored["metadata"]["name"])
            return stored

        return await self._write("create", kind, body, store)

    async def apply(self, kind, body):
        return await self._write("patch", kind, body, lambda: self.put(kind.plural, body))

    async def patch(self, kind, name, body, subresource="", *, strategic=False):
        return await self._write("patch", kind, body, lambda: self.change(kind.plural, name, body))

    async def delete(self, kind, name, preconditions=None, *, force=False):
        return await self._write("delete", kind, {}, lambda: self.objects[kind.plural].pop(name, None))

    async def _write(self, verb, kind, body, carry_out):
        fault = self.faults.get((verb, kind.plural))
        fault = fault(body) if callable(fault) else fault
        if fault == REFUSED:
            raise ClusterError(403, "An admission rule denied the request.")
        result = None if fault == HANGS else carry_out()
        if fault:
            await self._clock.sleep(TIMEOUT)
            raise ClusterError(0, "Cannot reach Kubernetes: TimeoutError")
        return result
