import json
from copy import deepcopy
from dataclasses import replace

import pytest

from tests.unit.operator.builders import GIB, INSTALLATION, OWNER, manifest
from warmforge.api.pool import MAX_NAME_LENGTH, CacheVolume, Placement
from warmforge.manifests.merge import merge, template_problem
from warmforge.manifests.pod import Claim
from warmforge.manifests.pool_objects import disruption_budget, volume_claim

CLAIM = Claim("gpu-cache-1", GIB)


def container(pod, name="runner"):
    return next(c for c in pod["spec"]["containers"] + pod["spec"]["initContainers"] if c["name"] == name)


def mounted(pod, name):
    volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
    return [volumes[mount["name"]] for mount in container(pod, name)["volumeMounts"]]


def on_runner(**fields):
    return {"spec": {"containers": [{"name": "runner"} | fields]}}


@pytest.mark.parametrize("name", ["runner", "copy-runner"])
def test_only_the_agent_sees_the_token_the_cache_and_its_state(name):
    pod = manifest(claim=CLAIM)
    assert pod["spec"]["automountServiceAccountToken"] is False
    shared = {"warmforge-runner", "warmforge-tools", "warmforge-directories", "warmforge-shm"}
    assert {volume["name"] for volume in mounted(pod, name)} <= shared
    assert all("emptyDir" in volume for volume in mounted(pod, name))
    assert "secret" not in json.dumps(container(pod, name)).lower()


def test_the_pod_mounts_no_secret_and_the_agents_token_has_its_own_audience():
    pod = manifest(github={"secretName": "the-credential"})
    assert "the-credential" not in json.dumps([pod["spec"]["volumes"], container(pod)])
    assert [variable for variable in container(pod, "agent")["env"] if "valueFrom" in variable] == []
    (sources,) = [volume["projected"]["sources"] for volume in mounted(pod, "agent") if "projected" in volume]
    assert [source["serviceAccountToken"]["audience"] for source in sources] == ["warmforge.dev/agent"]


@pytest.mark.parametrize(("claim", "expected"), [(CLAIM, [{"claimName": CLAIM.name}]), (None, [])])
def test_the_agent_mounts_the_claim_if_there_is_one(claim, expected):
    volumes = mounted(manifest(claim=claim), "agent")
    assert [volume["persistentVolumeClaim"] for volume in volumes if "persistentVolumeClaim" in volume] == expected


def test_the_job_cannot_rewrite_the_hooks():
    mounts = {mount["name"]: mount for mount in container(manifest())["volumeMounts"]}
    assert mounts["warmforge-tools"]["readOnly"] is True


def test_the_job_gets_its_machine_with_requests_equal_to_limits():
    pod = manifest(image="cuda:12", resources={"cpu": 0.5, "memory": "110Gi", "gpu": 2, "disk": "300Gi"})
    machine = {"cpu": "0.5", "memory": "110Gi", "nvidia.com/gpu": "2", "ephemeral-storage": "300Gi"}
    assert container(pod)["resources"] == {"requests": machine, "limits": machine}
    assert container(pod)["image"] == "cuda:12"
    assert [toleration["key"] for toleration in pod["spec"]["tolerations"]] == ["nvidia.com/gpu"]


def test_a_pool_without_gpus_keeps_off_them():
    pod = manifest()
    assert pod["spec"]["tolerations"] == []
    assert container(pod)["env"] == [{"name": "NVIDIA_VISIBLE_DEVICES", "value": "void"}]
    assert container(pod)["image"] == INSTALLATION.runner_image


def test_placement_template_and_architecture_add_up():
    template = {"spec": {"nodeSelector": {"team": "ml", "pool": "any"}, "tolerations": [{"key": "team"}]}}
    placement = Placement(name="spot", node_selector={"pool": "spot"}, tolerations=[{"key": "spot"}])
    pod = manifest(architecture="arm64", resources={"gpu": 1}, podTemplate=template, placement=placement)
    assert pod["spec"]["nodeSelector"] == {"kubernetes.io/arch": "arm64", "team": "ml", "pool": "spot"}
    assert [toleration["key"] for toleration in pod["spec"]["tolerations"]] == ["nvidia.com/gpu", "team", "spot"]


def test_a_template_adds_to_the_pod_but_cannot_change_whose_it_is():
    labels = {"team": "ml", "warmforge.dev/pool": "other", "warmforge.dev/state": "busy"}
    template = {"metadata": {"name": "mine", "labels": labels, "ownerReferences": []}}
    metadata = manifest(podTemplate=template)["metadata"]
    assert metadata["name"] == "gpu-pod"
    assert metadata["labels"].items() >= {"team": "ml", "warmforge.dev/pool": "gpu"}.items()
    assert metadata["labels"]["warmforge.dev/state"] == "starting"
    assert [owner["uid"] for owner in metadata["ownerReferences"]] == [OWNER.uid]


@pytest.mark.parametrize(
    ("base", "patch", "merged"),
    [
        ({"a": {"b": 1, "c": 2}}, {"a": {"c": 3}}, {"a": {"b": 1, "c": 3}}),
        ({"a": 1, "b": False}, {"a": None}, {"b": False}),
        ({"args": ["a"]}, {"args": ["b"]}, {"args": ["b"]}),
        ({"tolerations": [1, 2]}, {"tolerations": [2, 3]}, {"tolerations": [1, 2, 3]}),
        (
            {"containers": [{"name": "a", "image": "x"}]},
            {"containers": [{"name": "b"}, {"name": "a", "tty": True}]},
            {"containers": [{"name": "a", "image": "x", "tty": True}, {"name": "b"}]},
        ),
        (
            {"env": [{"name": "A", "value": "1"}]},
            {"env": [{"name": "A", "valueFrom": {}}]},
            {"env": [{"name": "A", "valueFrom": {}}]},
        ),
        (
            {"volumeMounts": [{"name": "v", "mountPath": "/a"}]},
            {"volumeMounts": [{"name": "v", "mountPath": "/b"}]},
            {"volumeMounts": [{"name": "v", "mountPath": "/a"}, {"name": "v", "mountPath": "/b"}]},
        ),
    ],
)
def test_merge(base, patch, merged):
    before = deepcopy((base, patch))
    assert merge(base, patch) == merged
    assert (base, patch) == before


@pytest.mark.parametrize(
    "template",
    [
        None,
        {"spec": {"hostNetwork": False, "restartPolicy": "Never", "serviceAccountName": "builder"}},
        {"spec": {"initContainers": [{"name": "database", "command": ["postgres"], "restartPolicy": "Always"}]}},
        on_runner(volumeMounts=[{"name": "shm", "mountPath": "/dev/shm"}]),
    ],
)
def test_usable_templates(template):
    assert template_problem(template) is None


@pytest.mark.parametrize(
    ("template", "named"),
    [
        ({"containers": []}, "`containers` under `spec`"),
        ({"spec": None}, "podTemplate.spec must be a map"),
        ({"metadata": {"labels": ["a"]}}, "podTemplate.metadata.labels"),
        ({"spec": {"containers": {"name": "runner"}}}, "must be a list"),
        ({"spec": {"containers": [{"image": "x"}]}}, "`name`"),
        (on_runner(env={"A": "1"}), "containers.env"),
        (on_runner(volumeMounts=[{"name": "v"}]), "`mountPath`"),
        (on_runner(command=["sh"]), "`command`"),
        (on_runner(args=["-x"]), "`args`"),
        (on_runner(restartPolicy="Always"), "restartPolicy"),
        (on_runner(restartPolicy="Never", restartPolicyRules=[{"action": "Restart"}]), "restartPolicy"),
        ({"spec": {"restartPolicy": "OnFailure"}}, "restartPolicy"),
        *(({"spec": {field: True}}, field) for field in ("hostPID", "hostNetwork", "shareProcessNamespace")),
        *(
            (on_runner(volumeMounts=[{"name": name, "mountPath": "/x"}]), name)
            for name in ("warmforge-cache", "warmforge-state", "warmforge-identity")
        ),
        ({"spec": {"volumes": [{"name": "warmforge-cache", "persistentVolumeClaim": {}}]}}, "cache.volume"),
    ],
)
def test_a_bad_template_is_named(template, named):
    assert named in template_problem(template)


def test_runner_names_fit_and_tell_namesakes_apart():
    owner = replace(OWNER, name="a." + "b" * (MAX_NAME_LENGTH - 2))
    name = owner.runner_name("bcdfgh")
    assert len(name) <= 63
    assert owner.owns_runner(name)
    assert not replace(owner, uid="fedcba98").owns_runner(name)


def test_a_claim_uses_the_default_class_unless_told():
    assert "storageClassName" not in volume_claim("v", OWNER, CacheVolume())["spec"]
    claim = volume_claim("v", OWNER, CacheVolume(size="5Gi", storage_class_name="fast"))
    assert (claim["spec"]["storageClassName"], claim["spec"]["resources"]) == ("fast", {"requests": {"storage": "5Gi"}})
    assert claim["metadata"]["labels"]["warmforge.dev/pool"] == "gpu"


def test_every_registered_runner_is_protected_from_drains():
    (states,) = disruption_budget(OWNER)["spec"]["selector"]["matchExpressions"]
    assert set(states["values"]) == {"idle", "busy", "retiring"}


def test_the_agents_scratch_space_is_not_taken_from_the_jobs_disk():
    def agent_limits(**fields):
        return manifest(**fields)["spec"]["initContainers"][0]["resources"]["limits"]

    assert agent_limits(resources={"disk": "10Gi"})["ephemeral-storage"] == "25Gi"
    assert agent_limits(resources={"disk": "10Gi"}, cache={"git": True})["ephemeral-storage"] == "35Gi"
    assert "ephemeral-storage" not in agent_limits()  # alone, it would become the whole pod's limit


def test_only_the_agent_and_the_docker_proxy_share_the_folder_for_layers():
    pod = manifest(docker={"enabled": True})
    everyone = [each["name"] for each in pod["spec"]["initContainers"] + pod["spec"]["containers"]]
    sharing = [name for name in everyone if "warmforge-layers" in (volume["name"] for volume in mounted(pod, name))]
    assert sharing == ["agent", "docker-proxy"]


def test_the_daemons_configured_proxies_become_variables():
    config = {"proxies": {"https-proxy": "http://proxy:3128"}}
    pod = manifest(docker={"enabled": True, "daemonConfig": config}, env=[{"name": "https_proxy", "value": "other"}])
    variables = [(variable["name"], variable["value"]) for variable in container(pod, "docker")["env"]]
    assert sorted(pair for pair in variables if "prox" in str(pair).lower()) == [
        ("HTTPS_PROXY", "http://proxy:3128"),
        ("https_proxy", "http://proxy:3128"),
    ]


@pytest.mark.parametrize(
    ("added", "is_sidecar"),
    [
        ({"name": "proxy", "image": "proxy:1"}, True),
        ({"name": "edit", "image": "sh:1", "volumeMounts": [{"name": "warmforge-runner", "mountPath": "/r"}]}, False),
        ({"name": "copy-runner", "command": ["own-copy"]}, False),
    ],
)
def test_nothing_uses_the_runners_folder_before_the_copy_is_complete(added, is_sidecar):
    pod = manifest(podTemplate={"spec": {"initContainers": [added]}})["spec"]
    [copy] = [each for each in pod["initContainers"] if each["name"] == "copy-runner"]
    assert ("restartPolicy" in copy) == ("/_copied" in pod["containers"][0]["command"][-1]) == is_sidecar
