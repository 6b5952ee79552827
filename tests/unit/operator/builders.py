"""Small valid inputs for the operator's pure logic. A test overrides only what it is about."""

from hypothesis import HealthCheck, settings

from warmforge.api.pool import PoolSpec
from warmforge.manifests.containers import Installation
from warmforge.manifests.owner import Owner
from warmforge.manifests.pod import runner_pod
from warmforge.model import Job, Pool, Runner, State, Volume
from warmforge.planning.plan import plan
from warmforge.planning.snapshot import Snapshot

NOW = 1_800_000_000.0
API = "https://api.github.com"
REPOSITORY = "acme/app"
GITHUB = {"url": "https://github.com/acme", "secretName": "github"}
GIB = 2**30
OWNER = Owner("gpu", "0123abcd-0000-4000-8000-000000000000")
INSTALLATION = Installation("warmforge:1", "runner:1", "https://operator.example:8443", "CERTIFICATE")

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=60, suppress_health_check=[*HealthCheck])


def spec(**fields):
    return PoolSpec.model_validate(fields | {"github": GITHUB | fields.get("github", {})})


def pool(name="gpu", *, blocked=None, queue_complete=True, draining_since=None, **fields):
    return Pool(name, spec(**fields), "current", blocked, queue_complete, draining_since)


def job(id=1, labels=("gpu",), **fields):
    usual = {"api_url": API, "repository": REPOSITORY, "run_id": 1, "run_attempt": 1, "status": "queued"}
    return Job(id=id, labels=frozenset(labels), created_at=NOW, **usual | fields)


def jobs(count, labels=("gpu",), first=1):
    return [job(id, labels) for id in range(first, first + count)]


def pending(name="pending", age=1, **fields):
    """A pod that has no node yet."""
    usual = {"pool": "gpu", "revision": "current", "state": State.STARTING}
    return Runner(name=name, created_at=NOW - age, state_since=NOW - age, **usual | fields)


def scheduled(name="scheduled", age=1, **fields):
    return pending(name, age, **{"node": "node", "scheduled_at": NOW - age, "mounted": True} | fields)


def idle(name="idle", age=100, **fields):
    return scheduled(name, age, **{"state": State.IDLE, "running_since": NOW - age} | fields)


def busy(name="busy", age=100, **fields):
    return idle(name, age, **{"state": State.BUSY, "job_id": 9000} | fields)


def volume(name="volume", unused=60, **fields):
    return Volume(name=name, last_used=NOW - unused, **{"pool": "gpu", "bound": True, "size_bytes": 100 * GIB} | fields)


def planned(*pools, history=None, now=NOW, **seen):
    """The plan for these pools, or for a default one. `history` is the first pool's."""
    pools = pools or (pool(),)
    return plan(Snapshot(now=now, pools=pools, **seen), {pools[0].name: history} if history else {})


def only(kind, result):
    return [action for action in result.actions if isinstance(action, kind)]


def summary(result):
    """Each action on a pod as (kind, pod, reason)."""
    return [(type(a), a.runner.name, a.cause.reason) for a in result.actions if hasattr(a, "runner")]


def manifest(*, claim=None, placement=None, **fields):
    return runner_pod("gpu-pod", OWNER, spec(**fields), INSTALLATION, placement=placement, claim=claim, now=NOW)
