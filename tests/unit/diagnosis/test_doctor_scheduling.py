import pytest

from warmforge.diagnosis.doctor import scheduling
from warmforge.manifests.merge import REQUIRED

NODE = {"metadata": {"name": "n", "labels": {"gpus": "4", "zone": "a"}}}


def asking(cpu, **fields):
    return {"resources": {"requests": {"cpu": cpu}}, **fields}


def test_an_init_container_counts_beside_earlier_sidecars_only():
    sidecar = asking(1, restartPolicy="Always")
    pod = {"initContainers": [sidecar, asking(8), sidecar], "containers": [{"resources": {"limits": {"cpu": 2}}}]}
    assert scheduling.requests(pod) == {"cpu": 9}
    assert scheduling.requests(pod | {"initContainers": [sidecar], "overhead": {"cpu": "250m"}}) == {"cpu": 3.25}


@pytest.mark.parametrize(
    ("key", "operator", "values", "expected"),
    [
        ("zone", "In", ["a", "b"], True),
        ("zone", "NotIn", ["a"], False),
        ("spot", "NotIn", ["true"], True),
        ("spot", "Exists", [], False),
        ("spot", "DoesNotExist", [], True),
        ("gpus", "Gt", ["3"], True),
        ("gpus", "Lt", ["4"], False),
        ("zone", "Gt", ["3"], False),
    ],
)
def test_node_affinity(key, operator, values, expected):
    terms = [{}, {"matchExpressions": [{"key": key, "operator": operator, "values": values}]}]
    assert (
        scheduling.selects({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}, NODE) is expected
    )


def test_only_lasting_taints_bar_a_pod():
    taints = [
        {"key": "team", "value": "ml", "effect": "NoSchedule"},
        {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},
        {"key": "costly", "effect": "PreferNoSchedule"},
    ]
    node = {"spec": {"taints": taints}}
    assert scheduling.untolerated_taints({"tolerations": [{"key": "team", "value": "web"}]}, node) == [
        "team=ml:NoSchedule"
    ]
    for toleration in ({"key": "team", "value": "ml"}, {"operator": "Exists"}):
        assert scheduling.untolerated_taints({"tolerations": [toleration]}, node) == []
