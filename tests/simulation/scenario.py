"""The pools, the lasting faults and the jobs of one run."""

from dataclasses import dataclass

from tests.simulation.faults import Fault
from tests.unit.operator.builders import GITHUB, INSTALLATION, REPOSITORY
from warmforge.controller.state.objects import parse_pool
from warmforge.manifests.revisions import revision

ZONES = ("a", "b", "c")
REPOSITORIES = (REPOSITORY, "acme/kernels")
_MACHINES = {
    "t4": (["gpu", "t4"], {"gpu": 1, "cpu": 4}),
    "l4": (["gpu", "big", "l4"], {"gpu": 1, "cpu": 30}),
    "a100": (["gpu", "big", "a100"], {"gpu": 8, "cpu": 90}),
    "cpu": (["cpu", "big"], {"cpu": 60}),
}
_RUNS_ON = [{"gpu"}, {"self-hosted", "gpu"}, {"big"}, {"gpu", "big"}, {"t4"}, {"l4"}, {"a100"}, {"cpu"}]
_PLACEMENTS = [
    [],
    [{"name": "spot", "spot": True}, {"name": "on-demand"}],
    [{"name": "spot", "spot": True, "fallbackAfter": "1m"}, {"name": "on-demand"}],
    [{"name": "reserved"}, {"name": "spot", "spot": True}, {"name": "on-demand"}],
    [{"name": "reserved"}, {"name": "spot", "spot": True}, {"name": "other-spot", "spot": True}, {"name": "on-demand"}],
]
_DEBUG = [
    {"hold": "Never"},
    {"hold": "Never"},
    {"hold": "OnFailure", "holdFor": "10m"},
    {"hold": "Always", "holdFor": "4m"},
]


@dataclass
class PoolSetup:
    name: str
    fields: dict
    generation: int = 0

    def __post_init__(self):
        self.generation += 1
        metadata = {"name": self.name, "uid": f"{self.name}-uid", "resourceVersion": "1", "generation": self.generation}
        self.object = parse_pool({"metadata": metadata, "spec": self.fields | {"github": GITHUB}})
        assert self.object.invalid is None, self.object.invalid
        self.spec = self.object.spec
        self.revision = revision(self.object.owner, self.spec, INSTALLATION)
        self.labels = frozenset({"self-hosted", *self.fields["labels"]})
        self.placements = [placement.name for placement in self.spec.placements] or [""]

    def edit(self, **fields):
        self.fields |= fields
        self.__post_init__()


def sizes(random, scale):
    return {
        "maxRunners": random.choice((2, 8, 16, 32)) * scale,
        "minIdleRunners": random.choice((0, 0, 1, 2)),
        "cache": {"volume": {"maxCount": random.choice((0, 2, 8))}},
    }


def draw_budget(random, scale, gpus):
    budget = {}
    if gpus and random.random() < 0.4:
        budget["gpuHoursPerMonth"] = random.choice((0.1, 1)) * gpus * scale
    if random.random() < 0.3:
        budget["maxJobDuration"] = random.choice(("3m", "1h"))
    if random.random() < 0.25:
        budget["perRepository"] = {"maxRunners": random.choice((1, 4)) * scale}
    return budget


def draw_pools(random, scale):
    pools = {}
    for name in random.sample(list(_MACHINES), random.randint(2, 4)):
        labels, resources = _MACHINES[name]
        fields = {"labels": labels, "resources": resources, "placements": random.choice(_PLACEMENTS)}
        fields |= {"debug": random.choice(_DEBUG), "budget": draw_budget(random, scale, resources.get("gpu", 0))}
        pools[name] = PoolSetup(name, fields | sizes(random, scale))
    return pools


def draw_lasting_faults(random, pools, faults):
    """Breaks some pools for good and hampers the rest. Returns those that can still run a job."""
    sound = []
    for pool in pools.values():
        if sound and random.random() < 0.4:
            fault = random.choice((Fault.STOCK_OUT, Fault.BAD_IMAGE, Fault.QUOTA, Fault.WRONG_GROUP, Fault.NO_ROUTE))
            for where in [(pool.name, p) for p in pool.placements] if fault is Fault.STOCK_OUT else [pool.name]:
                faults.begin(fault, where)
            continue
        sound.append(pool)
        for placement in pool.placements[:-1]:
            if random.random() < 0.2:
                faults.begin(Fault.STOCK_OUT, (pool.name, placement))
        for fault in (Fault.SLOW_NODE, Fault.SLOW_PULL):
            if random.random() < 0.15:
                faults.begin(fault, pool.name)
    return sound


def draw_arrivals(random, count, sound, start, scale):
    """When jobs are queued, with their labels and repository, last first. They come in bursts, as a matrix does."""
    kinds = [frozenset(labels) for labels in _RUNS_ON if any(labels <= pool.labels for pool in sound)]
    arrivals, at = [], start
    while len(arrivals) < count:
        at += random.expovariate(1 / (1800 if random.random() < 0.02 else 60))
        arrivals += [(at, random.choice(kinds), random.choice(REPOSITORIES))] * random.choice((1, 1, 2, 6, 30)) * scale
    return arrivals[:count][::-1]
