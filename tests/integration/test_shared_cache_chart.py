import subprocess

import pytest
import yaml

from sandbox import REPOSITORY, tools
from tests.support.chart import rendered


def template(settings):
    helm = tools.conda_env("kubernetes") / "bin/helm"
    command = [helm, "template", "warmforge", REPOSITORY / "charts/warmforge", *(f"--set=cache.{s}" for s in settings)]
    return subprocess.run(command, capture_output=True, text=True)


def objects(*settings):
    done = template(settings)
    assert done.returncode == 0, done.stderr
    documents = filter(None, yaml.safe_load_all(done.stdout))
    return {found["kind"]: found for found in documents if found["metadata"]["name"] == "warmforge-cache"}


def test_by_default_it_is_one_private_replica_on_a_volume():
    found = objects()
    assert set(found) == {"ServiceAccount", "PersistentVolumeClaim", "Deployment", "Service"}
    assert found["Deployment"]["spec"]["strategy"] == {"type": "Recreate"}
    assert [port["port"] for port in found["Service"]["spec"]["ports"]] == [8090, 8092, 9090]
    assert objects("enabled=false") == {}


def test_by_default_grants_go_to_the_tls_port_and_prometheus_finds_the_metrics():
    found = rendered({"metrics": {"serviceMonitor": {"enabled": True}}}, "--namespace", "ci")
    operator, cache = (
        set(found["Deployment", name]["spec"]["template"]["spec"]["containers"][0]["args"])
        for name in ("warmforge", "warmforge-cache")
    )
    assert {"--cache-url=https://warmforge-cache.ci.svc:8092", "--pin-cache"} <= operator
    assert {"--tls-port=8092", "--metrics-port=9090"} <= cache
    selector, service = found["ServiceMonitor", "warmforge"]["spec"]["selector"], found["Service", "warmforge-cache"]
    [rule], labels = selector["matchExpressions"], service["metadata"]["labels"]
    assert selector["matchLabels"].items() <= labels.items()
    assert labels[rule["key"]] in rule["values"]
    assert {"name": "metrics", "port": 9090, "targetPort": "metrics"} in service["spec"]["ports"]


def test_a_bucket_replaces_the_volume_and_the_ingress_reaches_only_the_public_port():
    public = ("publicRepositories={acme/app}", "ingress.enabled=true", "ingress.host=cache.example.com")
    found = objects("bucket.url=gs://name/ci", "replicas=3", *public)
    assert "PersistentVolumeClaim" not in found
    [container] = found["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert {"--bucket=gs://name/ci", "--public=acme/app", "--public-port=8091"} <= set(container["args"])
    [path] = found["Ingress"]["spec"]["rules"][0]["http"]["paths"]
    assert path["backend"]["service"]["port"] == {"name": "public"}
    assert {"name": "public", "containerPort": 8091} in container["ports"]


@pytest.mark.parametrize(
    ("settings", "advice"),
    [
        (["replicas=2"], "Set cache.bucket.url, or keep one replica"),
        (["size=200GB"], "such as 200Gi"),
        (["bucket.url=name"], "Write s3://NAME/PREFIX"),
        (["bucket.secretName=keys"], "credentials but no url"),
        (["bucket.url=s3://name", "storageClassName=fast"], "Remove one of them"),
        (["publicRepositories={app}"], "Write OWNER/REPO"),
        (["ingress.enabled=true"], "would serve nothing"),
        (["ingress.enabled=true", "publicRepositories={a/b}"], "Set cache.ingress.host"),
        (["ingress.enabled=true", "enabled=false"], "needs the cache"),
    ],
)
def test_contradictory_values_stop_the_install(settings, advice):
    assert advice in template(settings).stderr
