import ipaddress

import pytest
from yarl import URL

from warmforge.agent.docker.gpus import with_gpus
from warmforge.agent.docker.pulls.hosts import _is_in_pod
from warmforge.agent.docker.pulls.outbound import OutboundProxies
from warmforge.agent.docker.pulls.registry import named_blobs


# The rules are those in the documentation of Go's package httpproxy.
@pytest.mark.parametrize(
    ("exceptions", "url", "is_proxied"),
    [
        ("", "https://ghcr.io", True),
        ("", "https://localhost:5000", False),
        ("*", "https://ghcr.io", False),
        ("a.test, GHCR.io", "https://ghcr.io", False),
        ("ghcr.io", "https://pkg.ghcr.io", False),
        ("ghcr.io", "https://myghcr.io", True),
        (".ghcr.io", "https://ghcr.io", True),
        ("*.ghcr.io", "https://pkg.ghcr.io", False),
        ("ghcr.io:443", "https://ghcr.io", False),
        ("ghcr.io:443", "https://ghcr.io:5000", True),
        ("10.0.0.0/8", "https://10.1.2.3:5000", False),
        ("10.0.0.0/8", "https://ghcr.io", True),
        ("10.1.2.3:80", "https://10.1.2.3", True),
        ("fd00::/8", "https://[fd00::1]", False),
        ("[fd00::1]:443", "https://[fd00::1]", False),
        ("", "http://ghcr.io", False),
    ],
)
def test_the_pools_proxy_is_used_where_the_daemon_would_use_it(exceptions, url, is_proxied):
    proxy = OutboundProxies("", "proxy:3128", exceptions).proxy_for(URL(url))
    assert proxy == (URL("http://proxy:3128") if is_proxied else None)


@pytest.mark.parametrize(
    "manifest",
    [b"", b"[]", b"[" * 100_000, b'{"manifests": []}', b'{"config": {"digest": "md5:1", "size": 1}, "layers": []}'],
    ids=range(5),
)
def test_only_an_image_manifest_names_blobs(manifest):
    assert named_blobs(manifest) == {}


def test_loopback_is_inside_the_pod():
    assert _is_in_pod(ipaddress.ip_address("127.0.0.2"))


def job_container(*variables, **host):
    binds = ["/var/run/docker.sock:/var/run/docker.sock", "/r/_work:/__w", "/r/externals:/__e:ro"]
    return {"Entrypoint": ["tail"], "Env": list(variables), "HostConfig": {"Binds": binds, **host}}


ALL = [{"Capabilities": [["gpu"]], "Count": -1}]


@pytest.mark.parametrize(
    ("request_", "devices"),
    [
        (job_container(), ALL),
        (job_container("NVIDIA_VISIBLE_DEVICES", DeviceRequests=None), ALL),
        (job_container("NVIDIA_VISIBLE_DEVICES=0,2"), [{"Capabilities": [["gpu"]], "DeviceIDs": ["0", "2"]}]),
        (job_container("NVIDIA_VISIBLE_DEVICES=void"), None),
        (job_container(DeviceRequests=[{"Count": 1}]), [{"Count": 1}]),
        (job_container(Runtime="nvidia"), None),
        (job_container(Binds=["/data"]), None),
        (job_container() | {"Entrypoint": None}, None),
    ],
)
def test_only_a_job_container_that_chooses_no_gpus_gets_the_pools(request_, devices):
    assert with_gpus(request_)["HostConfig"].get("DeviceRequests") == devices
