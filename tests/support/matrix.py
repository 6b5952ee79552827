"""The jobs of one matrix start, and the operator's own code identifies and judges each, on a manual clock."""

import asyncio
from types import SimpleNamespace

from tests.support.workflows import workflow
from tests.unit.operator.builders import spec
from tests.unit.standin.harness import Client
from warmforge.api.pool_kind import PoolKind
from warmforge.controller.runners.identity import JobIdentifier
from warmforge.controller.state.links import GitHubLinks
from warmforge.controller.state.renames import Renames
from warmforge.policy import admission
from warmforge.protocol.messages import JobReport

RULES = spec(trust={"allowForks": False}).trust
IMAGE = f"ci@sha256:{'d' * 64}"


def start_runners(github, count, first=0):
    """Each takes a job. They register with tokens of their own, which the operator's figures then leave out."""
    runners = []
    for number in range(first, first + count):
        runners.append(github.connect(Client(github, github.add_token()).register(f"pod-{number}", ["gpu-large"])))
        runners[-1].take_job()
    return runners


async def identify_matrix(site, jobs, spread):
    """The pods start evenly over `spread` seconds, and each asks once a second, as its agent would."""
    github, clock = site.github, site.clock
    run = github.start_run("acme/app", workflow(jobs=jobs))
    await site.start()
    links = GitHubLinks(site.connections, {}, {}, Renames())
    identifier, began = JobIdentifier(links, clock), clock()
    report = JobReport(
        repository="acme/app", run_id=run.id, event_name="push", ref="refs/heads/main", sha=run.trigger.sha
    )

    async def start_pod(number):
        await clock.sleep(spread * number / jobs)
        delay, github.load.seconds_per_request = github.load.seconds_per_request, 0  # that delay would be a real one
        start_runners(github, 1, number)
        github.load.seconds_per_request = delay
        name, started_at = f"pod-{number}", clock()
        job = next(job for job in run.jobs if job.runner_name == name)
        pod = SimpleNamespace(
            target=site.pools[0].target, runner_id=job.runner_id, runner=SimpleNamespace(name=name, pool="")
        )
        while (facts := await identifier.identify(pod, report)) is None:
            if clock() - started_at >= admission.judge_unlisted(RULES).patience:
                return False, clock() - started_at
            await clock.sleep(1)
        verdict = admission.judge(report, facts, IMAGE, admission.PodTraits(PoolKind.PLAIN), RULES, None).verdict
        return links.job_of(pod).id == job.id and verdict.access.write == "trusted", clock() - started_at

    pods = asyncio.gather(*map(start_pod, range(jobs)))
    await site.seconds_until(pods.done, spread + 400)
    cached, waits = zip(*pods.result(), strict=True)
    calls = sum(one.method == "GET" and f"/{run.id}" in one.path for one in site.requests(since=began))
    return SimpleNamespace(cached=sum(cached), longest_wait=max(waits), calls=calls + len(site.requests("/acme/app")))
