"""A pool's kind, and how a privileged `podTemplate` differs from a privileged kind."""

import pytest

from tests.unit.operator.builders import manifest, spec
from warmforge.api.pool_kind import PoolKind, has_privileged_container

SETTINGS = {
    PoolKind.PLAIN: {},
    PoolKind.CONTAINER: {"containerJobs": {"images": ["ubuntu"]}},
    PoolKind.DOCKER: {"docker": {"enabled": True}},
}
PRIVILEGED_TEMPLATE = {"spec": {"containers": [{"name": "runner", "securityContext": {"privileged": True}}]}}


@pytest.mark.parametrize("kind", PoolKind)
def test_a_pod_is_built_as_its_kind_says_and_is_recognized_as_that_kind(kind):
    pod = manifest(resources={"gpu": 1}, **SETTINGS[kind])["spec"]
    containers = pod["initContainers"] + pod["containers"]
    (holder,) = (c["name"] for c in containers if "nvidia.com/gpu" in c["resources"].get("limits", {}))
    assert spec(**SETTINGS[kind]).kind is PoolKind.of_pod(pod) is kind
    assert (holder == "runner") is kind.runner_holds_gpus
    assert has_privileged_container(pod) is kind.privileged


def test_a_privileged_template_exposes_nodes_but_keeps_a_plain_pools_forks_and_volumes():
    made = spec(podTemplate=PRIVILEGED_TEMPLATE)
    assert (made.kind, made.privileged, made.exposes_nodes) == (PoolKind.PLAIN, True, True)
    assert (made.effective_trust.refuses_forks, made.effective_volume.enabled) == (False, True)
