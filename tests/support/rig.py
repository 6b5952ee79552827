"""The operator in a thread, with a clock that tests can move, against the real API server and scheduler.

Its pods land on Node objects that have no kubelet. The test plays the kubelet and the agent, so that it can stop at
any point of a pod's life; the end-to-end tests run the real ones.
"""

import asyncio
import http.client
import json
import socket
import ssl
import threading
import time
from base64 import b64decode
from functools import partial

from tests.support.ports import free_port
from warmforge.api.values import timestamp
from warmforge.clock import Clock as SystemClock
from warmforge.cluster.client import connect
from warmforge.controller.main import Operator, OperatorSettings
from warmforge.protocol import messages
from warmforge.protocol.pod import OPERATOR_TLS_NAME, TOKEN_AUDIENCE

DIGEST = "ab" * 32
NO_KUBELET = {"key": "test/no-kubelet", "effect": "NoSchedule"}


class Clock(SystemClock):
    """`advance` moves the operator's wall time alone. Polling, pacing, the Lease and usage go on in real time."""

    def __init__(self):
        self.offset = self.skipped = 0.0

    def monotonic(self):
        return time.monotonic() + self.skipped

    def elapse(self, seconds):
        """Time passes on every clock that the operator reads, so it counts as usage."""
        self.skipped += seconds
        self.offset += seconds

    def __call__(self):
        return time.time() + self.offset

    def advance(self, seconds):
        self.offset += seconds


class Rig:
    def __init__(self, namespace, github, clock):
        self.namespace, self.github, self.clock = namespace, github, clock
        self.port, self.agent_port = free_port(), free_port()
        self.webhook_url = f"http://127.0.0.1:{self.port}/webhook"
        self._nodes = []
        self._thread = None

    def start(self, **settings):
        defaults = {"image": "warmforge:test", "runner_image": "runner:test", "agent_url": "https://127.0.0.1"}
        chosen = OperatorSettings(port=self.port, agent_port=self.agent_port, **defaults | settings)

        async def run():
            async with connect(self.namespace.name, str(self.namespace.cluster.kubeconfig)) as cluster:
                real_time = cluster.server_time
                cluster.server_time = lambda: real_time() + self.clock.skipped
                operator = Operator(cluster, chosen, self.clock)
                self._stop = partial(asyncio.get_running_loop().call_soon_threadsafe, operator.stop.set)
                await operator.run()

        self._thread = threading.Thread(target=asyncio.run, args=(run(),), daemon=True)
        self._thread.start()
        self.namespace.until("the operator to listen", lambda: _listening(self.agent_port))

    def stop(self):
        if thread := self._thread:
            self._thread = None
            assert thread.is_alive(), "the operator crashed"
            self._stop()
            thread.join(30)
            assert not thread.is_alive()

    def close(self):
        try:
            self.stop()
        finally:
            for name in self._nodes:
                self.namespace.delete("nodes", name)

    def add_node(self, labels=None, gpus=0, pods=110):
        name = f"{self.namespace.name}-{len(self._nodes)}"
        self._nodes.append(name)
        size = {
            "cpu": "1000",
            "memory": "4000Gi",
            "ephemeral-storage": "4000Gi",
            "pods": str(pods),
            "nvidia.com/gpu": str(gpus),
        }
        labels = {"test": self.namespace.name, "kubernetes.io/hostname": name, **(labels or {})}
        node = {"metadata": {"name": name, "labels": labels}, "spec": {"taints": [NO_KUBELET]}}
        self.namespace.create("nodes", node | {"status": {"capacity": size, "allocatable": size}})
        return name

    def add_pool(self, name="gpu-large", github=None, **spec):
        link = {
            "url": "https://github.com/acme",
            "apiUrl": self.github.api_url,
            "secretName": "github",
            "pollInterval": "1s",
        }
        template = {
            "nodeSelector": {"test": self.namespace.name},
            "tolerations": [{"operator": "Exists", "key": key} for key in _IGNORED_TAINTS],
        }
        defaults = {
            "github": link | (github or {}),
            "podTemplate": {"spec": template},
            "cache": {"volume": {"enabled": False}},
        }
        body = {"apiVersion": "warmforge.dev/v1alpha1", "kind": "RunnerPool", "metadata": {"name": name}}
        self.namespace.create("runnerpools", body | {"spec": defaults | spec})

    def edit_pool(self, name="gpu-large", **spec):
        self.namespace.patch("runnerpools", name, {"spec": spec})

    def advance(self, seconds):
        """Moves the clock, and returns once the operator has acted on the new time, so a test can show what it left."""
        self.clock.advance(seconds)
        # Each round of the loop reports on every pool, and rounds follow one another.
        for _ in range(2):
            for pool in self.namespace.items("runnerpools"):
                name = pool["metadata"]["name"]
                self.namespace.patch("runnerpools", f"{name}/status", {"status": {"observedGeneration": 0}})
                self.namespace.await_status(name, observedGeneration=pool["metadata"]["generation"])

    def elapse(self, seconds):
        self.clock.elapse(seconds)
        self.advance(0)

    def pod(self, name):
        return PlayedPod(self, name)

    def next_pod(self, pool=None):
        """The oldest pod that has not registered, once there is one."""
        return self.pod(self.namespace.until("a starting pod", lambda: self.namespace.pods("starting", pool))[0])

    def busy_pod(self, pool=None):
        pod = self.next_pod(pool)
        pod.register()
        pod.start_job()
        return pod


_IGNORED_TAINTS = (NO_KUBELET["key"], "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def _listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class PlayedPod:
    def __init__(self, rig, name):
        self.name, self._rig, self._namespace = name, rig, rig.namespace
        self.manifest = self.read()
        self.token = self.new_token(TOKEN_AUDIENCE)
        self.runner = self.job = None

    def read(self):
        return self._namespace.get("pods", self.name)

    @property
    def state(self):
        return self.read()["metadata"]["labels"]["warmforge.dev/state"]

    @property
    def placement(self):
        return self.manifest["metadata"]["annotations"]["warmforge.dev/placement"]

    @property
    def volume(self):
        claims = [v["persistentVolumeClaim"] for v in self.manifest["spec"]["volumes"] if "persistentVolumeClaim" in v]
        return claims[0]["claimName"] if claims else None

    @property
    def deleted(self):
        pod = self.read()
        return pod is None or "deletionTimestamp" in pod["metadata"]

    def await_node(self):
        return self._namespace.until(f"{self.name} to be scheduled", lambda: self.read()["spec"].get("nodeName"))

    def await_deletion(self):
        """Also confirms it, as the kubelet would."""
        self._namespace.until(f"{self.name} to be deleted", lambda: self.deleted)
        self._namespace.delete("pods", self.name, gracePeriodSeconds=0)

    def new_token(self, audience):
        bound = {"apiVersion": "v1", "kind": "Pod", "name": self.name, "uid": self.manifest["metadata"]["uid"]}
        request = {"spec": {"audiences": [audience], "boundObjectRef": bound}}
        return self._namespace.create("serviceaccounts", request, "default/token")["status"]["token"]

    def call(self, path, body, token=None):
        certificate = b64decode(self._namespace.get("secrets", "warmforge-tls")["data"]["tls.crt"]).decode()
        connection = http.client.HTTPConnection("127.0.0.1")
        plain = socket.create_connection(("127.0.0.1", self._rig.agent_port), timeout=60)
        connection.sock = ssl.create_default_context(cadata=certificate).wrap_socket(
            plain, server_hostname=OPERATOR_TLS_NAME
        )
        connection.request("POST", path, json.dumps(body), {"Authorization": f"Bearer {token or self.token}"})
        response = connection.getresponse()
        answer = json.loads(response.read())
        connection.close()
        return response.status, answer

    def insist(self, path, body):
        def answered():
            status, answer = self.call(path, body)
            assert status in (200, 503), answer
            return status == 200 and answer

        return self._namespace.until(f"an answer to {path}", answered)

    def set_status(self, runner, agent=None, **status):
        def container(name, state):
            return {
                "name": name,
                "state": state,
                "image": "job:test",
                "imageID": f"job@sha256:{DIGEST}",
                "ready": False,
                "restartCount": 0,
            }

        status["containerStatuses"] = [container("runner", runner)]
        if agent:
            status["initContainerStatuses"] = [container("agent", agent)]
        self._namespace.patch("pods", f"{self.name}/status", {"status": status})

    def run(self):
        self.await_node()
        self.set_status({"running": {"startedAt": timestamp(self._rig.clock())}}, phase="Running")

    def register(self, **request):
        self.run()
        self.runner = self._rig.github.connect(self.insist(messages.REGISTER_PATH, request)["jit_config"])

    def take_job(self):
        self.job = self.runner.take_job()

    def true_report(self):
        variables = {
            name: self.runner.environment.get(f"GITHUB_{name.upper()}") for name in messages.JobReport.model_fields
        }
        from_fork = self.job.run.trigger.head_repository is not self.job.run.repository
        return {name: value for name, value in variables.items() if value} | {"from_fork": from_fork}

    def report(self, **forged):
        return self.insist(messages.JOB_PATH, self.true_report() | forged)

    def start_job(self, **forged):
        self.take_job()
        return self.report(**forged)

    def heartbeat(self, has_job=False, confirms_idle=False):
        return self.insist(messages.HEARTBEAT_PATH, {"has_job": has_job, "confirms_idle": confirms_idle})

    def confirm_retirement(self):
        self._namespace.until(f"{self.name} to be deregistered", lambda: self.heartbeat()["deregistered"])
        self.heartbeat(confirms_idle=True)
        self.await_deletion()

    def exit(self, code=0, reason="Completed", message="", status=None, **final_report):
        def ended(**details):
            return {"terminated": {"finishedAt": timestamp(self._rig.clock()), **details}}

        last_words = messages.FinalReport(had_job=self.job is not None, **final_report).model_dump_json()
        runner, agent = ended(exitCode=code, reason=reason, message=message), ended(exitCode=0, message=last_words)
        self.set_status(runner | {"running": None}, agent, phase="Failed" if code else "Succeeded", **(status or {}))

    def finish(self, conclusion=None, **final_report):
        self.runner.finish(conclusion)
        self.exit(**final_report)
        self.await_deletion()
