"""The demo from start to finish, and what it prints."""

from rich.console import Console
from rich.table import Table

from sandbox import REPOSITORY
from sandbox.demo import builds, existing_cluster, own_cluster
from sandbox.demo.stage import NAMESPACE, step
from sandbox.github import StandInGitHub

_WHAT_IS_REAL = """\
[bold]Real:[/] GitHub's runner {version}, Kubernetes, the chart, the operator, the agent, ccache, g++ and nvcc.
[bold]Stand-ins:[/] GitHub and its checkout action. The GPU is only counted, so the kernels compile but do not run.\
"""


def run(console: Console, context: str | None) -> None:
    example = builds.EXAMPLE.relative_to(REPOSITORY)
    console.print(f"Building [bold]{example}[/] twice with `runs-on: {builds.POOL}` and no cache step.\n")
    preparation = own_cluster.prepare(console) if context is None else existing_cluster.prepare(console, context)
    with preparation as stage, StandInGitHub(stage.listen_on) as github:
        with step(console, "Install the chart with one pool"):
            builds.install(stage, github)
        with step(console, "First push: empty cache") as say:
            cold = builds.run_workflow(stage, github, say)
        with step(console, "Second push: new pod, same cache volume") as say:
            warm = builds.run_workflow(stage, github, say)
        records = stage.kubectl("get", "runnerjobs", "-n", NAMESPACE).stdout
    console.print(f"\n$ kubectl get runnerjobs\n{records}", markup=False, soft_wrap=True)
    console.print(_comparison(cold, warm))
    step_ratio, job_ratio = cold.build_seconds / warm.build_seconds, cold.ran_seconds / warm.ran_seconds
    console.print(
        f"Warm, the build step was {step_ratio:.0f} times as fast, and the whole job {job_ratio:.1f} times.\n"
    )
    console.print(_WHAT_IS_REAL.format(version=warm.runner_version))


def _comparison(cold: builds.Build, warm: builds.Build) -> Table:
    table = Table("Run", "Pod")
    for heading in ("Queued", "Job", "Build step", "Hits", "Misses", "Hit rate"):
        table.add_column(heading, justify="right")
    for name, build in (("cold", cold), ("warm", warm)):
        times = (f"{seconds:.1f} s" for seconds in (build.waited_seconds, build.ran_seconds, build.build_seconds))
        table.add_row(name, build.pod, *times, str(build.hits), str(build.misses), build.hit_rate)
    return table
