"""An installation of the chart, with real pods."""

import json

from sandbox import REPOSITORY
from sandbox.images import nvidia_smi_template, pod_template
from warmforge.manifests.merge import merge

CHART = REPOSITORY / "charts/warmforge"


def _allowing_forks(pool):
    """The sandbox enforces no NetworkPolicy, so forks need the setting. A Docker pool refuses them anyway."""
    return pool if pool.get("docker") else {"trust": {"allowForks": True}} | pool


class Release:
    def __init__(self, namespace, github, images, pools=None, **values):
        """`pools` replaces the usual two. Each gets the stand-in's `github` unless it has its own."""
        self.namespace, self.github = namespace, github
        github.add_repository("acme/app")
        app = github.add_app("acme")
        namespace.set_secret(github_app_id=app.id, github_app_private_key=app.private_key)
        self.link = {
            "url": "https://github.com/acme",
            "apiUrl": github.api_url,
            "secretName": "github",
            "pollInterval": "1s",
        }
        gpu_large = {
            "image": images.toolchain,
            "resources": {"gpu": 1, "disk": "10Gi"},
            "env": [{"name": "GREETING", "value": "hello from the pool"}],
            "podTemplate": merge(pod_template("toolchain"), nvidia_smi_template()),
        }
        pools = {"gpu-large": gpu_large, "plain": {}} if pools is None else pools
        linked = {name: {"github": self.link} | _allowing_forks(pool) for name, pool in pools.items()}
        self.values = images.chart_values | values | {"pools": linked}

    def helm(self, *args, **options):
        return self.namespace.cluster.helm(*args, "--namespace", self.namespace.name, **options)

    def install(self, chart=CHART):
        self.helm(
            "upgrade",
            "--install",
            "warmforge",
            chart,
            "--values=-",
            "--wait",
            "--timeout=3m",
            input=json.dumps(self.values),
        )
        for pool in self.values["pools"]:
            self.namespace.await_condition("Ready", "Ready", pool, timeout=60)

    def finish(self, job, conclusion="success"):
        """Waits for a job and its pod to end, and returns its RunnerJob's status."""
        self.github.wait_for(job, 240)
        assert job.conclusion == conclusion, job.log
        record = self.namespace.await_record(job.runner_name, timeout=60)
        self.namespace.until("the pod to go", lambda: job.runner_name not in self.namespace.pods())
        return record["status"]

    def run(self, repository, workflow, files=None, **trigger):
        (job,) = self.github.start_run(repository, workflow, files, **trigger).jobs
        return job, self.finish(job)

    def let_go(self, job):
        """Ends a step that is `HOLD`."""
        self.namespace.kubectl("exec", job.runner_name, "-c", "runner", "--", "touch", "/tmp/go")

    def assert_nothing_is_left(self):
        self.namespace.await_pods(0, timeout=60)
        self.github.wait_until(lambda: not self.github.runners(), 30, "no registration to be left")

    def close(self):
        print(
            self.namespace.kubectl("logs", "-l", "app.kubernetes.io/name=warmforge", "--tail=100", check=False).stdout
        )
        self.helm("uninstall", "warmforge", "--no-hooks", "--ignore-not-found", "--wait=hookOnly", check=False)
        self.namespace.close()


HOLD = "echo holding; until [ -e /tmp/go ]; do sleep 0.1; done"
