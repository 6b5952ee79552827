import os
import shutil
import subprocess
import tomllib
from ipaddress import ip_address, ip_network

import pytest
import yaml

from sandbox import REPOSITORY, tools
from tests.support.chart import CHART, helm, rendered, template

GITHUB = {"url": "https://github.com/acme", "secretName": "github"}
EVERYTHING = {
    "pools": {"gpu": {"github": GITHUB, "resources": {"cpu": 0.5}, "docker": {"enabled": True}}, "removed": None},
    "webhook": {"ingress": {"enabled": True, "host": "ci.example.com", "tlsSecretName": "tls"}},
    "metrics": {"serviceMonitor": {"enabled": True, "labels": {"release": "prometheus"}}},
    "jobServiceAccount": {"create": True, "annotations": {"role": "jobs"}},
    "cache": {"publicRepositories": ["acme/app"], "ingress": {"enabled": True, "host": "cache.example.com"}},
}


def pool(**spec):
    return {"pools": {"gpu": {"github": GITHUB} | spec}}


def test_it_renders_the_same_twice_and_lints():
    first = template(EVERYTHING)
    assert (first.returncode, first.stdout) == (0, template(EVERYTHING).stdout)
    assert helm("lint", "--strict", CHART, values=EVERYTHING).returncode == 0


@pytest.mark.parametrize(
    ("values", "named"),
    [
        (pool(maxRuners=2), "maxRuners"),
        (pool(resources={"gpus": 1}), "gpus"),
        (pool(placements=[{"name": "a", "nodeSelecter": {}}]), "nodeSelecter"),
        (pool(resources={"memory": "32 GB"}), "memory"),
        (pool(maxRunners=-1), "maxRunners"),
        (pool(trust={"events": ["pull_request_target"]}), "events"),
        ({"pools": {"gpu": {}}}, "github"),
        ({"pools": {"GPU_large": {"github": GITHUB}}}, "GPU_large"),
        ({"operater": {}}, "operater"),
        ({"cache": {"bucket": {"uri": ""}}}, "uri"),
        ({"image": {"tag": 1.0}}, "tag"),
        ({"networkPolicy": {"runners": {"allowedCidrs": ["10.0.0.1"]}}}, "allowedCidrs"),
        ({"webhook": {"ingress": {"enabled": True}}}, "Set webhook.ingress.host"),
    ],
)
def test_a_mistake_is_refused_by_name(values, named):
    done = template(values)
    assert (done.returncode, named in done.stderr) == (1, True), done.stderr


@pytest.mark.parametrize(
    "repository", ["team/warmforge", "registry.example.com:5000/team/warmforge", "localhost/team/warmforge"]
)
def test_one_value_moves_every_image(repository):
    found = rendered({"imageRegistry": "mirror.example.com/ci/", "image": {"repository": repository, "tag": "7"}})
    pods = [each["spec"]["template"]["spec"] for (kind, _), each in found.items() if kind in ("Deployment", "Job")]
    assert {container["image"] for pod in pods for container in pod["containers"]} == {
        "mirror.example.com/ci/team/warmforge:7"
    }
    arguments = found["Deployment", "warmforge"]["spec"]["template"]["spec"]["containers"][0]["args"]
    assert [argument for argument in arguments if "image=" in argument] == [
        "--image=mirror.example.com/ci/team/warmforge:7",
        "--runner-image=mirror.example.com/ci/actions/actions-runner:latest",
        "--docker-image=mirror.example.com/ci/library/docker:29-dind",
    ]


def test_the_ingress_reaches_only_the_webhook_and_the_monitor_only_the_metrics():
    found = rendered(EVERYTHING)
    service, monitor = found["Service", "warmforge"], found["ServiceMonitor", "warmforge"]
    (path,) = found["Ingress", "warmforge"]["spec"]["rules"][0]["http"]["paths"]
    assert (path["path"], path["backend"]["service"]) == (
        "/webhook",
        {"name": "warmforge", "port": {"name": "webhook"}},
    )
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert {"webhook", monitor["spec"]["endpoints"][0]["port"]} < {port["name"] for port in service["spec"]["ports"]}


def admits(rules, direction, port, address="10.1.2.3", labels=None):
    """Reads a policy's rules as Kubernetes defines them, since the sandbox does not enforce any."""

    def is_peer(peer):
        if block := peer.get("ipBlock"):
            inside = [ip_address(address) in ip_network(cidr) for cidr in (block["cidr"], *block.get("except", []))]
            return inside[0] and not any(inside[1:])
        selector = peer["podSelector"]
        keys = {expression["key"] for expression in selector.get("matchExpressions", [])}
        return bool(labels) and selector.get("matchLabels", {}).items() <= labels.items() and keys <= labels.keys()

    return any(
        port in [each["port"] for each in rule.get("ports", [{"port": port}])]
        and (direction not in rule or any(map(is_peer, rule[direction])))
        for rule in rules
    )


def test_what_runners_may_reach():
    found = rendered({"networkPolicy": {"runners": {"allowedCidrs": ["10.20.0.0/16"]}}})
    policy = found["NetworkPolicy", "warmforge-runners"]["spec"]
    operator, cache = (
        found["Deployment", name]["spec"]["template"]["metadata"]["labels"] for name in ("warmforge", "warmforge-cache")
    )
    runner = {"warmforge.dev/state": "busy"}
    allowed = [(443, "140.82.112.3"), (443, "2606:50c0::1"), (53, "169.254.169.254"), (443, "10.20.0.9")]
    allowed += [(8443, "10.1.2.3", operator), (8092, "10.1.2.3", cache)]
    denied = [(80, "169.254.169.254"), (80, "169.254.170.23"), (80, "fd00:ec2::254"), (443, "10.21.0.9")]
    denied += [(443, "172.20.0.1"), (17380, "10.1.2.3", runner), (9090, "10.1.2.3", operator)]
    assert [target for target in allowed + denied if admits(policy["egress"], "to", *target)] == allowed
    # Amazon's VPC CNI admits a Service's address only if a rule selects by that Service's own selector.
    for name, port in (("warmforge", 8443), ("warmforge-cache", 8092)):
        assert admits(policy["egress"], "to", port, labels=found["Service", name]["spec"]["selector"])
    assert admits(policy["egress"][1:], "to", 53, labels={"k8s-app": "kube-dns"})
    assert ("Ingress" in policy["policyTypes"], policy.get("ingress")) == (True, None)
    for name, port in (("operator", 8443), ("shared-cache", 8090), ("shared-cache", 8092)):
        rules = found["NetworkPolicy", f"warmforge-{name}"]["spec"]["ingress"]
        assert [admits(rules, "from", port, labels=labels) for labels in (runner, {"app": "other"})] == [True, False]
    assert not [kind for kind, _ in rendered({"networkPolicy": {"enabled": False}}) if kind == "NetworkPolicy"]


def test_the_notes_give_the_next_step():
    notes = helm("install", "warmforge", CHART, "--dry-run=client", values=EVERYTHING).stdout.partition("NOTES:")[2]
    for words in ("runs-on: gpu\n", "https://ci.example.com/webhook", "enforce=privileged"):
        assert words in notes


def test_the_workflows_pass_actionlint():
    programs = tools.conda_env("linters") / "bin"
    workflows = [*REPOSITORY.glob(".github/workflows/*.yml")]
    done = subprocess.run(
        [programs / "actionlint", f"-shellcheck={programs}/shellcheck", *workflows], capture_output=True
    )
    assert (len(workflows), done.returncode) == (2, 0), done.stdout


def test_the_release_packages_a_chart_that_names_the_published_image(tmp_path):
    steps = yaml.safe_load((REPOSITORY / ".github/workflows/release.yml").read_text())["jobs"]["publish"]["steps"]
    (script,) = [step["run"] for step in steps if "helm package" in step.get("run", "")]
    shutil.copytree(CHART, tmp_path / "charts/warmforge")
    path = f"{tools.conda_env('kubernetes')}/bin:{os.environ['PATH']}"
    subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env={"PATH": path, "HOME_PATH": "example.com/acme"}, check=True
    )
    version = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]["version"]
    operator = rendered(chart=tmp_path / f"dist/warmforge-{version}.tgz")["Deployment", "warmforge"]
    assert operator["spec"]["template"]["spec"]["containers"][0]["image"] == f"example.com/acme/warmforge:{version}"


def test_the_scripts_of_a_runner_pod_pass_shellcheck():
    scripts = REPOSITORY / "operator/warmforge/agent/scripts"
    files = [path for path in scripts.rglob("*") if path.is_file() and path.suffix not in (".awk", ".mk")]
    # The two rules are about variables that one script sets and another reads.
    command = [tools.conda_env("linters") / "bin/shellcheck", "--severity=warning", "--exclude=SC2034,SC2154"]
    done = subprocess.run([*command, *files], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
