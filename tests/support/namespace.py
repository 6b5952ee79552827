"""A test's own namespace on the real API server, through plain HTTP."""

import json
import secrets
import tempfile
import time
from base64 import b64decode

import requests
import yaml

from sandbox.commands import wait_for

ROOTS = {
    "runnerpools": "/apis/warmforge.dev/v1alpha1",
    "runnerjobs": "/apis/warmforge.dev/v1alpha1",
    "leases": "/apis/coordination.k8s.io/v1",
    "poddisruptionbudgets": "/apis/policy/v1",
    "deployments": "/apis/apps/v1",
    "jobs": "/apis/batch/v1",
}
CLUSTER_WIDE = {"nodes", "namespaces", "persistentvolumes"}


class Namespace:
    def __init__(self, cluster):
        self.cluster = cluster
        self.name = f"test-{secrets.token_hex(3)}"
        config = yaml.safe_load(cluster.kubeconfig.read_text())
        server = config["clusters"][0]["cluster"]
        self.server = server["server"]
        self.http = requests.Session()
        self.http.trust_env = False
        self.http.verify = server.get("certificate-authority") or self._saved(server["certificate-authority-data"])
        self.http.headers["Authorization"] = f"Bearer {config['users'][0]['user']['token']}"
        self.create("namespaces", {"metadata": {"name": self.name}})
        self.until("the default service account", lambda: self.get("serviceaccounts", "default"))

    def _saved(self, certificate):
        with tempfile.NamedTemporaryFile(dir=self.cluster.directory, delete=False) as file:
            file.write(b64decode(certificate))
        return file.name

    def request(self, method, plural, name="", body=None, **query):
        scope = "" if plural in CLUSTER_WIDE else f"/namespaces/{self.name}"
        url = f"{self.server}{ROOTS.get(plural, '/api/v1')}{scope}/{plural}/{name}".rstrip("/")
        headers = {"Content-Type": "application/merge-patch+json" if method == "PATCH" else "application/json"}
        data = None if body is None else json.dumps(body)
        return self.http.request(method, url, data=data, headers=headers, params=query, timeout=60)

    def _call(self, *args, **query):
        response = self.request(*args, **query)
        if response.status_code == 404 and args[0] != "POST":
            return None
        assert response.ok, response.text
        return response.json()

    def create(self, plural, body, name=""):
        return self._call("POST", plural, name, body)

    def get(self, plural, name):
        return self._call("GET", plural, name)

    def items(self, plural, selector=""):
        return self._call("GET", plural, labelSelector=selector)["items"]

    def patch(self, plural, name, body):
        return self._call("PATCH", plural, name, body)

    def delete(self, plural, name="", **options):
        return self._call("DELETE", plural, name, options)

    def kubectl(self, *args, **options):
        return self.cluster.kubectl("-n", self.name, *args, **options)

    def set_secret(self, name="github", **values):
        body = {"metadata": {"name": name}, "stringData": {key: str(value) for key, value in values.items()}}
        self._call(*(("PUT", "secrets", name) if self.get("secrets", name) else ("POST", "secrets", "")), body)

    def pods(self, state=None, pool=None):
        """The names of runner pods, oldest first."""
        selector = f"warmforge.dev/pool={pool}" if pool else "warmforge.dev/pool"
        found = self.items("pods", selector + (f",warmforge.dev/state={state}" if state else ""))
        found.sort(key=lambda pod: pod["metadata"]["annotations"]["warmforge.dev/created"])
        return [pod["metadata"]["name"] for pod in found]

    def await_pods(self, count, state=None, pool=None, timeout=30):
        what = f"{count} {state or 'runner'} pods"
        return self.until(what, lambda: len(found := self.pods(state, pool)) == count and [found], timeout)[0]

    def status(self, pool="gpu-large"):
        return self.get("runnerpools", pool).get("status", {})

    def await_condition(self, kind, reason, pool="gpu-large", timeout=30):
        def reached():
            conditions = self.status(pool).get("conditions", [])
            return next((c for c in conditions if (c["type"], c["reason"]) == (kind, reason)), None)

        return self.until(f"{pool} to have {kind}: {reason}", reached, timeout)

    def await_status(self, pool="gpu-large", timeout=30, **expected):
        self.until(f"{pool} to show {expected}", lambda: expected.items() <= self.status(pool).items(), timeout)

    def await_event(self, reason, timeout=30):
        return self.until(
            f"a {reason} Event", lambda: [e for e in self.items("events") if e["reason"] == reason], timeout
        )[0]

    def await_record(self, name, timeout=30):
        def completed():
            record = self.get("runnerjobs", name)
            return record and record["status"]["phase"] == "Completed" and record

        return self.until(f"RunnerJob {name} to complete", completed, timeout)

    def until(self, what, probe, timeout=30):
        began = time.monotonic()
        try:
            return wait_for(what, probe, timeout, interval=0.1)
        except Exception:
            if time.monotonic() - began >= timeout:
                print(self.kubectl("get", "warmforge,pods,pvc,events", "-o", "wide", check=False).stdout[-8000:])
                print(*(json.dumps(pool.get("status")) for pool in self.items("runnerpools")), sep="\n")
            raise

    def close(self):
        for pool in self.items("runnerpools"):
            self.delete("runnerpools", pool["metadata"]["name"])
            self.patch("runnerpools", pool["metadata"]["name"], {"metadata": {"finalizers": None}})
        for plural in ("deployments", "jobs", "persistentvolumeclaims"):
            self.delete(plural, propagationPolicy="Background")
        self.delete("pods", gracePeriodSeconds=0)
        if not self.cluster.is_ours:  # deleting a namespace takes hundreds of requests, and our own cluster ends soon
            self.delete("namespaces", self.name)
        self.http.close()
