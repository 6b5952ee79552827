"""The operator as a process of its own, on a real cluster, beside a stand-in GitHub."""

import asyncio
import contextlib
import hashlib
import hmac
import json
import re
import socket
import ssl
import subprocess
import sys
import time
from pathlib import Path

import aiohttp

from sandbox import cluster as sandbox_cluster
from sandbox import privileges
from sandbox.commands import run
from sandbox.github import StandInGitHub
from tests.support.namespace import Namespace
from tests.support.ports import free_port
from tests.support.workflows import workflow

SECRET = "s3cret"
CONCURRENCY = 16
MATRIX = 250


def start_cluster(bench):
    privileges.become_root()
    cluster = bench.cleanup.enter_context(sandbox_cluster.running())
    run(sys.executable, "-m", "warmforge", "crds", "--apply", env=cluster.env)
    cluster.kubectl("wait", "--for=condition=Established", "crd", "--all")
    return cluster


class Operator:
    def __init__(self, namespace, log, flags, ports=None):
        self.port, self.agent_port = ports or (free_port(), free_port())
        command = [
            sys.executable,
            "-m",
            "warmforge",
            "operator",
            f"--namespace={namespace.name}",
            f"--port={self.port}",
        ]
        command += [f"--agent-port={self.agent_port}", *flags]
        with log.open("a") as output:
            self.process = subprocess.Popen(command, env=namespace.cluster.env, stderr=output)
        self.webhook_url = f"http://127.0.0.1:{self.port}/webhook"

    def listens(self, port):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    def peak_megabytes(self):
        return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) * 1024 / 1e6

    def kill(self):
        self.process.kill()
        self.process.wait()


class Site(contextlib.ExitStack):
    """One namespace with one pool. By default no scheduler takes its pods, so that only their creation is measured."""

    def __init__(self, bench, cluster, flags=(), limits=False):
        super().__init__()
        self._log, self._flags = bench.folder / "operator.log", flags
        self.namespace = Namespace(cluster)
        self.callback(self.namespace.close)
        self.github = self.enter_context(StandInGitHub(cluster.host_address))
        self.github.limits.enabled = limits
        self.github.add_repository("acme/app")
        self.namespace.set_secret(github_token=self.github.add_token(), webhook_secret=SECRET)
        self.operator = self.start_operator()
        self.namespace.until("the operator", lambda: self.operator.listens(self.operator.agent_port), 60)

    def restart_operator(self):
        """Returns once the new one is active. With other ports, it would replace every pod that has no job."""
        self.operator.process.terminate()
        self.operator.process.wait()
        self.operator = self.start_operator((self.operator.port, self.operator.agent_port))
        self.namespace.until("the operator", lambda: self.operator.listens(self.operator.agent_port), 60)

    def pod_names(self):
        """Quicker than listing the whole pods."""
        as_metadata = {"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"}
        return [
            pod["metadata"]["name"]
            for pod in self.namespace.http.get(self._pods_url, headers=as_metadata).json()["items"] or ()
        ]

    def start_operator(self, ports=None):
        operator = Operator(self.namespace, self._log, self._flags, ports)
        self.callback(operator.kill)
        return operator

    def add_pool(self, name="gpu-large", wait=True, **spec):
        link = {"url": "https://github.com/acme", "apiUrl": self.github.api_url, "secretName": "github"}
        unscheduled = {"podTemplate": {"spec": {"schedulerName": "none"}}, "cache": {"volume": {"enabled": False}}}
        pool = {"apiVersion": "warmforge.dev/v1alpha1", "kind": "RunnerPool", "metadata": {"name": name}}
        self.namespace.create("runnerpools", pool | {"spec": {"github": link} | unscheduled | spec})
        if wait:
            self.namespace.await_condition("Ready", "Ready", name, timeout=60)

    def hold_back_webhooks(self):
        """Makes GitHub record webhook deliveries without sending them, so that the benchmark chooses when to send."""
        self.github.faults.drop_webhooks()
        self.github.add_webhook(self.operator.webhook_url, SECRET)
        self.github.faults.fail_requests("/actions/runs", 503)  # or polling would find the jobs first

    def queue(self, count):
        """Queues `count` jobs, and returns their webhook deliveries as (url, body, headers)."""
        known = len(self.github.deliveries)
        for first in range(0, count, MATRIX):
            self.github.start_run("acme/app", workflow(jobs=min(MATRIX, count - first)))
        bodies = [json.dumps(delivery.payload).encode() for delivery in self.github.deliveries[known:]]
        assert len(bodies) == count
        return [(self.operator.webhook_url, body, _signed(body)) for body in bodies]

    def copies_of_a_pod(self, count):
        """The baseline: requests that create copies of a runner pod, labelled so that the operator ignores them."""
        pod = self.namespace.get("pods", self.namespace.pods()[0])
        kept = {key: pod["metadata"][key] for key in ("annotations", "ownerReferences")}
        body = json.dumps(
            {"metadata": kept | {"generateName": "bare-", "labels": {"bare": "yes"}}, "spec": pod["spec"]}
        )
        headers = {"Content-Type": "application/json", "Authorization": self.namespace.http.headers["Authorization"]}
        return [(self._pods_url, body.encode(), headers)] * count

    @property
    def _pods_url(self):
        return f"{self.namespace.server}/api/v1/namespaces/{self.namespace.name}/pods"

    def seconds_until_pods(self, requests, pods):
        """The time from the first request until a watch has shown `pods` new pods."""
        return asyncio.run(self._timed(requests, pods))

    async def _timed(self, requests, pods):
        trust = ssl.create_default_context(cafile=self.namespace.http.verify)
        version = self.namespace.request("GET", "pods", limit=1).json()["metadata"]["resourceVersion"]
        admin = {"Authorization": self.namespace.http.headers["Authorization"]}
        pending = iter(requests)

        async def send(session):
            for url, body, headers in pending:
                async with session.post(url, data=body, headers=headers) as response:
                    assert response.ok, await response.text()
                    await response.read()

        async def count(watch):
            seen = 0
            while seen < pods:
                seen += (await watch.content.readline()).startswith(b'{"type":"ADDED"')

        async with (
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(ssl=trust)) as session,
            session.get(self._pods_url, params={"watch": "true", "resourceVersion": version}, headers=admin) as watch,
        ):
            url, _, headers = requests[0]
            async with session.get(url, params={"limit": 1}, headers=headers) as connecting:  # untimed warm-up
                await connecting.read()
            began = time.perf_counter()
            await asyncio.gather(count(watch), *(send(session) for _ in range(CONCURRENCY)))
            return time.perf_counter() - began


def _signed(body):
    signature = "sha256=" + hmac.new(SECRET.encode(), body, hashlib.sha256).hexdigest()
    return {"X-Hub-Signature-256": signature, "X-GitHub-Event": "workflow_job", "Content-Type": "application/json"}
