"""From a queued job to its first step, with the real image, kubelet, agent and runner."""

import socket
import time
from dataclasses import replace

from sandbox import images as sandbox_images
from sandbox import registry as sandbox_registry
from sandbox.images import jobs
from tests.benchmarks import runner_layout
from tests.benchmarks.operator_site import SECRET, Site, start_cluster
from tests.benchmarks.rows import Rounds, Target
from tests.support.workflows import workflow
from tests.unit.standin import harness

STARTS_ON, JOB_IMAGE = "registry.test/idle:1", "registry.test/job:1"


def serve_job_images(bench, cluster):
    """A container pool resolves each tag anew, so it needs a registry even for an image that is on the node."""
    (folder := bench.folder / "registry").mkdir()
    registry = bench.cleanup.enter_context(sandbox_registry.running(cluster.host_address, folder))
    bench.cleanup.enter_context(cluster.pulling_from(registry.address, "registry.test"))
    image = jobs.toolchain_image()
    for name in (STARTS_ON, JOB_IMAGE):
        registry.push(name.partition("/")[2], replace(image, config={**image.config, "Labels": {"name": name}}))


def run(bench):
    cluster = start_cluster(bench)
    images = sandbox_images.ensure(cluster)
    runner_image = runner_layout.full_size_image()
    cluster.load_image(runner_image)
    serve_job_images(bench, cluster)
    bell = bench.cleanup.enter_context(socket.create_server((cluster.host_address, 0)))
    bell.settimeout(120)
    ring = f": >/dev/tcp/{cluster.host_address}/{bell.getsockname()[1]}"
    site = bench.cleanup.enter_context(
        Site(bench, cluster, [f"--image={images.warmforge}", f"--runner-image={runner_image.name}"])
    )
    namespace, github = site.namespace, site.github
    api = harness.Client(github, github.add_token())
    site.add_pool(image=images.toolchain, podTemplate={}, cache={})
    site.add_pool("containers", image=STARTS_ON, containerJobs={"images": [JOB_IMAGE]}, podTemplate={}, cache={})
    github.add_webhook(site.operator.webhook_url, SECRET)

    def until_the_bell(*actions):
        began = time.perf_counter()
        for action in actions:
            action()
        bell.accept()[0].close()
        return time.perf_counter() - began

    def job(**settings):
        return until_the_bell(lambda: github.start_run("acme/app", workflow(ring, **settings)))

    def new_pod(**settings):
        took = job(**settings)
        namespace.await_pods(0)
        return took

    def container_pod():
        return new_pod(runs_on="containers", container=JOB_IMAGE, defaults={"run": {"shell": "bash"}})

    def queue_plain_job():
        github.start_run("acme/app", harness.workflow(build=harness.job("plain", [{"run": ring}])))

    def start_plain_pod():
        command = ["/home/runner/run.sh", "--jitconfig", api.register("plain", labels=["plain"])]
        container = {"name": "main", "image": runner_image.name, "command": command}
        pod = {"metadata": {"name": "plain"}, "spec": {"restartPolicy": "Never", "containers": [container]}}
        namespace.create("pods", pod)

    def remove_plain_pod():
        namespace.kubectl("wait", "pod", "plain", "--for=jsonpath={.status.phase}=Succeeded", "--timeout=120s")
        namespace.kubectl("delete", "pod", "plain")

    def plain_pod():
        took = until_the_bell(queue_plain_job, start_plain_pod)
        remove_plain_pod()
        return took

    def await_idle(name):
        github.wait_until(lambda: any((r.name, r.status, r.busy) == (name, "online", False) for r in github.runners()))

    def await_idle_pool():
        namespace.until("only an idle runner", lambda: len(namespace.pods()) == 1 and namespace.pods("idle"), 60)
        await_idle(*namespace.pods())

    def idle_plain_pod():
        start_plain_pod()
        await_idle("plain")
        await_idle_pool()  # or the start of its next pod would slow the baseline
        took = until_the_bell(queue_plain_job)
        remove_plain_pod()
        return took

    def idle_runner():
        await_idle_pool()
        namespace.kubectl("wait", "pod", *namespace.pods(), "--for=condition=Ready")
        took = job()
        namespace.until("the job to be seen", lambda: not namespace.pods("idle") or len(namespace.pods()) > 1)
        return took

    count = bench.size(7, 1)
    for warm_up in (new_pod, container_pod):  # provisions the volumes that later pods reuse, and pulls the job's image
        warm_up()
    cold = Rounds(count, {"plain pool": new_pod, "container pool": container_pod, "plain pod": plain_pod})
    plain = cold.median("plain pod")
    for pool, more in {"plain pool": 3, "container pool": 8}.items():
        target = Target("figure", "at most", round(plain + more, 2))
        yield cold.row(f"Queued to first step, new pod of a {pool}", "s", pool, "plain pod", target)
    namespace.patch("runnerpools", "gpu-large", {"spec": {"minIdleRunners": 1, "maxRunners": 1}})
    warm = Rounds(count, {"idle runner": idle_runner, "idle plain pod": idle_plain_pod})
    target = Target("figure", "at most", round(warm.median("idle plain pod") + 0.5, 2))
    yield warm.row("Queued to first step, idle runner", "s", "idle runner", "idle plain pod", target)
