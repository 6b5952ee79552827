"""Fills each kind of storage. `make_fixtures.py` runs this inside an earlier release, with that release's imports."""

import contextlib
import json
import os
import tarfile
from pathlib import Path

from obstore.store import S3Store
from warmforge.cache.limits import Limits

import warmforge
from tests.integration.agent_harness import Operator, Pod
from tests.support import released
from tests.support.cli import warmforge as command
from tests.support.shared_cache import S3, Server
from tests.support.workflows import workflow
from warmforge.api.usage import month_of, next_month
from warmforge.cache.store import Store
from warmforge.protocol import grants
from warmforge.protocol import pod as layout
from warmforge.protocol.messages import ToolCounts
from warmforge.protocol.scopes import CacheAccess

OUTPUT = Path(os.environ["WARMFORGE_FIXTURES"])
RELEASE = {"PYTHONPATH": os.environ["PYTHONPATH"]}
YEAR_2100 = 4102444800
assert warmforge.__file__.startswith(RELEASE["PYTHONPATH"])

EVERY_FIELD = {
    "labels": ["gpu", "l4"],
    "defaultLabels": False,
    "architecture": "amd64",
    "image": "example.com/ci:1",
    "resources": {"cpu": 0.5, "memory": "32Gi", "gpu": 1, "gpuResourceName": "amd.com/gpu", "disk": "50Gi"},
    "maxRunners": 0,
    "schedules": [{"days": ["Mon"], "start": "08:00", "end": "18:00", "timeZone": "Asia/Tokyo", "minIdleRunners": 0}],
    "budget": {
        "gpuHoursPerMonth": 100,
        "costPerMonth": 500.5,
        "maxJobDuration": "6h",
        "perRepository": {"maxRunners": 2, "gpuHoursPerMonth": 50, "costPerMonth": 250},
    },
    "placements": [
        {
            "name": "spot",
            "nodeSelector": {"pool": "spot"},
            "tolerations": [{"operator": "Exists"}],
            "spot": True,
            "pricePerHour": 0.4,
            "fallbackAfter": "5m",
        },
        {"name": "on-demand"},
    ],
    "lostJobReruns": 2,
    "cache": {"volume": {"size": "20Gi", "maxCount": 2, "storageClassName": "fast"}, "directories": ["~/data"]},
    "trust": {
        "events": ["push", "release"],
        "branches": ["main", "release/*"],
        "tags": ["v*"],
        "allowForks": True,
        "writeOnly": {"refs": ["refs/tags/v*"], "workflows": ["release.yml"]},
    },
    "docker": {
        "enabled": True,
        "image": "example.com/dind:1",
        "registryMirrors": ["https://mirror.example.com"],
        "daemonConfig": {"mtu": 1400},
    },
    "gpuCheck": {"enabled": False, "minDriverVersion": "570"},
    "debug": {"hold": "OnFailure", "holdFor": "30m"},
    "serviceAccountName": "builds",
    "imagePullSecrets": [{"name": "registry"}],
    "env": [{"name": "A", "value": "1"}, {"name": "B", "valueFrom": {"secretKeyRef": {"name": "b", "key": "b"}}}],
}


def token(repository, scope):
    return grants.issue(released.KEY, CacheAccess(**released.access(repository, scope)), YEAR_2100)


@contextlib.contextmanager
def serving(folder, *flags, env=None):
    (folder / "key").write_bytes(released.KEY)
    server = Server(folder / "shared", f"--key-file={folder}/key", *flags, env=RELEASE | (env or {})).start()
    try:
        yield server.ready()
        server.stop()
    finally:
        server.kill()


def run_jobs(folder, server):
    """One for each scope, all on one volume."""
    with contextlib.closing(Operator(folder)) as operator:
        for number, (repository, scope) in enumerate(released.SCOPES):
            grant = {"url": f"http://127.0.0.1:{server.port}", "token": token(repository, scope)}
            operator.grant(released.access(repository, scope), grant=grant)
            environment = RELEASE | {layout.ENV_CACHE_DIRECTORIES: json.dumps(released.DIRECTORIES)}
            pod = Pod(folder / f"pod-{number}", operator, folder / "volume", **environment)
            try:
                pod.begin_job()
                for path, content in released.results(repository, scope).items():
                    assert pod.request("PUT", f"/{path}", content)[0] == 201
                files = released.downloads(repository, scope) | (released.pip_answers() if number == 0 else {})
                for path, content in files.items():
                    (pod.home / path).parent.mkdir(parents=True, exist_ok=True)
                    (pod.home / path).write_bytes(content)
                (pod.home / f"data/{scope}/tool").chmod(0o755)
                assert "Download caches: saved" in pod.hook("COMPLETED")
                pod.stop()
            finally:
                pod.kill()


def pack(name, folder):
    with tarfile.open(OUTPUT / f"{name}.tar.xz", "w:xz") as archive:
        for path in sorted(folder.rglob("*")):
            if not path.is_socket():
                archive.add(path, path.relative_to(folder), recursive=False)


def save(name, value):
    (OUTPUT / f"{name}.json").write_text(json.dumps(value, indent=1, sort_keys=True) + "\n")


def fill_a_volume_and_a_shared_store(tmp_path):
    with serving(tmp_path) as server:
        run_jobs(tmp_path, server)
    counts = {}
    for name in ("volume", "shared"):
        pack(name, tmp_path / name)
        root = next((tmp_path / name).rglob("index.sqlite")).parent
        with contextlib.closing(Store(root, Limits(1 << 30))) as store:
            counts[name] = {f"{row.repository} {row.scope}": [row.files, row.bytes] for row in store.scopes()}
    save("stores", {"usage": counts, "tokens": {" ".join(each): token(*each) for each in released.SCOPES}})


def fill_a_bucket(tmp_path):
    with contextlib.closing(S3(tmp_path)) as s3:
        with serving(tmp_path, "--bucket=s3://cache/ci", env=s3.ready().env) as server:
            server.command("purge", f"--repository={released.PURGED[0]}", f"--scope={released.PURGED[1]}")
            run_jobs(tmp_path, server)
        settings = {name.lower(): value for name, value in s3.env.items()}
        objects = S3Store("cache", prefix="ci", client_options={"allow_http": True}, **settings)
        for found in objects.list().collect():
            path = tmp_path / "objects" / found["path"]
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(objects.get(found["path"]).bytes())
    pack("bucket", tmp_path / "objects")


def fill_a_namespace(rig, namespace, github, clock):
    """A job in each of two months, so that one month is archived. And a pool that sets every field."""
    rig.add_node(gpus=2)
    rig.add_pool(resources={"gpu": 2}, placements=[{"name": "l4", "pricePerHour": 36}], gpuCheck={"enabled": False})
    rig.add_pool("every-field", {"repositories": ["app"], "runnerGroup": "Default"}, **EVERY_FIELD)
    months, records = [], []
    for options, conclusion in (({}, "success"), ({"pull_request": 7}, "failure")):
        clock.advance(next_month(clock()) + 11 * 86400 - clock())
        github.start_run("acme/app", workflow(), **options)
        pod = rig.busy_pod()
        rig.advance(600)
        pod.finish(conclusion, tools={"sccache": ToolCounts(hits=9, misses=1)})
        records.append(namespace.await_record(pod.name))  # now, since old ones are pruned
        months.append(month_of(clock()))
        rig.advance(60)
    namespace.until("the last save", lambda: '"meters":{}' in ledger(namespace) and months[1] in ledger(namespace))
    rig.stop()
    totals = namespace.items("configmaps", "warmforge.dev/usage")
    assert len(totals) == 2
    for each in totals:
        each |= {"apiVersion": "v1", "kind": "ConfigMap"}
    objects = {"runnerpools": namespace.items("runnerpools"), "runnerjobs": records, "configmaps": totals}
    for each in (each for items in objects.values() for each in items):
        each["metadata"].pop("managedFields", None)
    reports = {month: command(namespace, "report", "--month", month, "-o", "json").stdout for month in months}
    save(
        "namespace",
        {"objects": objects, "usage": {month: json.loads(text)["usage"] for month, text in reports.items()}},
    )


def ledger(namespace):
    return (namespace.get("configmaps", "warmforge-usage") or {}).get("data", {}).get("usage.json", "")
