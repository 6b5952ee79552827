import pytest

from sandbox.github.expressions import render
from sandbox.github.workflow import UnsupportedWorkflow, expand_matrix, parse
from tests.unit.standin.harness import job, workflow


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (workflow(build=job(concurrency="one")), "`concurrency` in job build"),
        (workflow(build=job(container={"image": "ubuntu", "gpus": 1})), "`gpus` in a container of job build"),
        (workflow(build=job(services=["redis"])), "mapping for the services"),
        (workflow() + "concurrency: {cancel-in-progress: true}", "`group` is missing"),
        (workflow(build={"uses": "./other.yml"}), "`uses` in job build"),
        (workflow(build=job(strategy={"max-parallel": 1})), "max-parallel"),
        (workflow(build=job(needs="missing")), "unknown job: missing"),
        (workflow(a=job(needs="b"), b=job(needs="a")), "cycle"),
        (workflow(build=job(steps=[{"name": "empty"}])), "either `run` or `uses`"),
        (workflow(build=job(steps=[{"uses": "actions/checkout"}])), "none of OWNER/REPOSITORY@REF"),
        (workflow(build=job(runs_on="${{ hashFiles('a') }}")), "hashFiles"),
        (workflow(build=job(if_="github.run_attempt > 1")), "'>'"),
        (workflow(build=job(strategy={"matrix": {"shard": list(range(257))}})), "256"),
        ("jobs: {}", "missing"),
        ("on: [", "expected"),
    ],
)
def test_what_the_stand_in_cannot_do_is_refused(text, complaint):
    with pytest.raises(UnsupportedWorkflow, match=complaint):
        parse(text)


def test_scalars_follow_yaml_1_2():
    parsed = parse(workflow() + "env: {CUDA: ON, DAY: 2026-01-01, JOBS: 4, FAST: true, PYTHON: 3.10}")
    assert parsed.source["env"] == {"CUDA": "ON", "DAY": "2026-01-01", "JOBS": 4, "FAST": True, "PYTHON": 3.1}


def test_include_and_exclude():
    matrix = {
        "cuda": [12, 13],
        "arch": ["x64", "arm"],
        "exclude": [{"cuda": 12, "arch": "arm"}],
        "include": [{"arch": "arm", "slow": True}, {"cuda": 11}],
    }
    assert expand_matrix(matrix) == [
        {"cuda": 12, "arch": "x64"},
        {"cuda": 13, "arch": "x64"},
        {"cuda": 13, "arch": "arm", "slow": True},
        {"cuda": 11},
    ]


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("${{ matrix.tool }}-${{ matrix['shard'] }}", "Bazel-2"),
        ("${{ matrix.shard }}", 2),
        ("[${{ matrix.missing.deeper }}]", "[]"),
        ("${{ matrix.tool == 'bazel' && 'it''s' || 'no' }}", "it's"),
        ("${{ !(matrix.shard != 2) }}", True),
        ("${{ contains(fromJSON('[1, 2]'), matrix.shard) && startsWith(matrix.tool, 'b') }}", True),
    ],
)
def test_expressions(text, value):
    assert render(text, {"matrix": {"tool": "Bazel", "shard": 2}}) == value
