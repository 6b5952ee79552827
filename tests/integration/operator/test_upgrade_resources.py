"""The pools, records and usage totals of release 828910c open whole under today's CRDs and operator."""

import json

from tests.support import released
from tests.support.cli import warmforge
from tests.support.workflows import workflow
from warmforge.api.job import JobSpec, JobStatus
from warmforge.api.pool import PoolSpec, PoolStatus
from warmforge.api.values import parse_time

STORED = released.load("namespace")
MODELS = {"runnerpools": (PoolSpec, PoolStatus), "runnerjobs": (JobSpec, JobStatus)}


def within(old, new):
    """`old` with the values of `new`, which may have more fields."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {name: within(value, new.get(name)) for name, value in old.items()}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return [within(*pair) for pair in zip(old, new, strict=True)]
    return new


def usage(namespace, month):
    return json.loads(warmforge(namespace, "report", "--month", month, "-o", "json").stdout)["usage"]


def test_every_field_survives_and_the_operator_goes_on_counting(rig, namespace, github, clock):
    rig.stop()
    for plural, items in STORED["objects"].items():
        for old in items:
            name = old["metadata"]["name"]
            metadata = {"name": name, "labels": old["metadata"].get("labels", {})}
            new = namespace.create(plural, old | {"metadata": metadata})
            if plural == "runnerpools":
                new = namespace.patch(plural, f"{name}/status", {"status": old["status"]})
            for part, model in zip(("spec", "status"), MODELS.get(plural, ()), strict=False):
                assert within(old[part], new[part]) == old[part]
                assert within(old[part], model.model_validate(new[part]).to_json()) == old[part]
    assert {month: usage(namespace, month) for month in STORED["usage"]} == STORED["usage"]

    # GitHub's address and the node are this test's own.
    for pool in ("gpu-large", "every-field"):
        rig.edit_pool(pool, github={"apiUrl": github.api_url})
    rig.edit_pool(podTemplate={"spec": {"nodeSelector": {"test": namespace.name}}})
    rig.add_node(gpus=2)
    last_job = parse_time(STORED["objects"]["runnerjobs"][-1]["status"]["finishedAt"])
    clock.elapse(max(0, last_job + 3600 - clock()))
    rig.start()
    github.start_run("acme/app", workflow())
    rig.busy_pod("gpu-large").finish()
    rig.elapse(60)

    def jobs():
        ledgers = namespace.items("configmaps", "warmforge.dev/usage")
        months = {month for each in ledgers for month in json.loads(each["data"]["usage.json"])["months"]}
        return sum(row["jobs"] for month in months for row in usage(namespace, month))

    namespace.until("the job to be added to the two stored ones", lambda: jobs() == 3)

    def jobs_in_history():
        report = json.loads(warmforge(namespace, "report", "-o", "json").stdout)
        return sum(month["jobs"] for job in report["history"] for month in job["months"])

    namespace.until("the history to be saved", lambda: namespace.items("configmaps", "warmforge.dev/history"))
    namespace.until("each job to count once", lambda: jobs_in_history() == len(STORED["objects"]["runnerjobs"]) + 1)
    assert "InvalidSpec" not in json.dumps([pool["status"] for pool in namespace.items("runnerpools")])
