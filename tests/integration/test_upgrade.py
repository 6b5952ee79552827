"""A volume, a shared store and a bucket that release 828910c filled open whole, with that release's tokens."""

import contextlib
import json

import pytest
from obstore.store import S3Store

from tests.integration import agent_harness
from tests.support import released
from tests.support.shared_cache import S3, Server
from warmforge.protocol import pod as layout

operator, new_pod = agent_harness.operator, agent_harness.new_pod
STORES = released.load("stores")


@pytest.fixture
def serve(tmp_path):
    (tmp_path / "key").write_bytes(released.KEY)
    with contextlib.ExitStack() as servers:

        def start(folder, *flags, env=None):
            server = Server(folder, f"--key-file={tmp_path}/key", *flags, env=env).start()
            servers.callback(server.kill)
            return server.ready()

        yield start


@pytest.fixture
def job(operator, new_pod):
    def begin(repository, scope, server, **environment):
        grant = {"url": f"http://127.0.0.1:{server.port}", "token": token(repository, scope)}
        operator.grant(released.access(repository, scope), grant=grant)
        return new_pod(**environment, **{layout.ENV_CACHE_DIRECTORIES: json.dumps(released.DIRECTORIES)}).begin_job()

    return begin


def token(repository, scope):
    return STORES["tokens"][f"{repository} {scope}"]


def usage(folder):
    scopes = Server(folder).stats()["scopes"]
    return {f"{row['repository']} {row['scope']}": [row["entries"], row["bytes"]] for row in scopes}


def check_downloads(pod, repository, scope):
    files = {}
    for number, name in enumerate(released.DIRECTORIES):
        folder = pod.downloads_dir / str(number)
        found = (path for path in folder.rglob("*") if path.is_file())
        files |= {f"{name[2:]}/{path.relative_to(folder)}": path.read_bytes() for path in found}
    pips = {path: files.pop(path) for path in list(files) if path.startswith(".cache/pip/")}
    assert files == released.downloads(repository, "trusted") | released.downloads(repository, scope)
    assert (pod.home / f"data/{scope}/tool").stat().st_mode & 0o100
    bodies = [content for path, content in pips.items() if path.endswith(".body")]
    assert bodies == ([released.WHEEL + b"1"] if repository == "acme/app" else [])
    assert not any(released.PASSWORD.encode() in content for content in pips.values())


def check_results(server):
    for repository, scope in reversed(released.SCOPES):  # a replica prefers a trusted entry that it has at hand
        for path, content in released.results(repository, scope).items():
            assert server.get(f"/v1/{repository}/{path}", token(repository, scope)) == content


def check_server(server, job):
    check_results(server)
    repository, scope = released.PURGED  # it reads the trusted scope too
    check_downloads(job(repository, scope, server, **{layout.ENV_CACHE_BYTES: ""}), repository, scope)


def test_a_volume_opens_whole_and_outlasts_its_first_contact_with_the_shared_cache(job, serve, tmp_path):
    released.unpack("volume", tmp_path / "volume")
    assert usage(released.unpack("volume", tmp_path / "copy")) == STORES["usage"]["volume"]
    check_results(serve(tmp_path / "copy"))
    empty = serve(tmp_path / "shared")
    for repository, scope in released.SCOPES[1::-1]:  # the trusted job last, since it refills the shared cache
        pod = job(repository, scope, empty)
        check_downloads(pod, repository, scope)
        for path, content in released.results(repository, scope).items():
            if not path.startswith("bazel/ac/"):  # a job now asks for Bazel's results under other keys
                assert pod.request("GET", f"/{path}") == (200, content)
        pod.stop()


def test_a_shared_store_opens_whole(job, serve, tmp_path):
    server = serve(released.unpack("shared", tmp_path / "shared"))
    assert usage(server.directory) == STORES["usage"]["shared"]
    check_server(server, job)


def test_a_bucket_opens_whole(job, serve, tmp_path):
    folder = released.unpack("bucket", tmp_path / "objects")
    with contextlib.closing(S3(tmp_path)) as s3:
        settings = {name.lower(): value for name, value in s3.ready().env.items()}
        objects = S3Store("cache", prefix="ci", client_options={"allow_http": True}, **settings)
        for path in folder.rglob("*"):
            if path.is_file():
                objects.put(str(path.relative_to(folder)), path.read_bytes())
        check_server(serve(tmp_path / "replica", "--bucket=s3://cache/ci", env=s3.env), job)
