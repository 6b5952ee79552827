"""Jobs in three pods pull from real registries. The first pod's daemon pulls by itself, and the others must agree."""

import contextlib
import os
import platform
import re
import subprocess
from typing import NamedTuple

import pytest

from sandbox import registry, tools
from tests.integration.agent_harness import PULL_REQUEST
from tests.support import docker_pod
from tests.support.registry_site import registry_site
from warmforge.protocol import pod as layout
from warmforge.protocol.layers import PIECE_BYTES

LARGE, SMALL = 300 << 20, 5 << 20
PRELUDE = f"""
status() {{ "$@" >/dev/null 2>&1 && echo "status 0" || echo "status $?"; }}
show() {{ docker inspect --format '{{{{.Id}}}} {{{{.RepoTags}}}} {{{{.RepoDigests}}}}' "$1"; run "$1"; }}
run() {{ docker run --rm --network none "$1" cat /version 2>/dev/null; }}
login() {{ echo "${{2:-{registry.PASSWORD}}}" | docker login --username {registry.USER} --password-stdin "$1"; }}
"""
# Each case has an image of its own, named as the case's second word, and what it must print.
CASES = {
    "a mirror": ("docker pull --quiet mirror; show mirror", "mirror"),
    "an index": ("run $PLAIN/index; show $PLAIN/index", "index"),
    "a private registry with its own root, which redirects": (
        """status docker pull $PRIVATE/private; status login $PRIVATE wrong; status login $PRIVATE
        docker pull --quiet $PRIVATE/private; show $PRIVATE/private; status docker logout $PRIVATE""",
        "status 1\nstatus 1\nstatus 0",
    ),
    "an insecure registry": ("status login $INSECURE; run $INSECURE/insecure", "insecure"),
    "a proxied registry": ("status login $PROXIED; run $PROXIED/proxied", "proxied"),
    "a classic build": (
        """printf 'FROM %s\\nRUN echo built >>/version\\n' $PLAIN/classic |
          DOCKER_BUILDKIT=0 status docker build --network none --tag built -; run built""",
        "classic\nbuilt",
    ),
    "a buildkit build": (
        """status login $PRIVATE; printf 'FROM %s\\nRUN echo built >>/version\\n' $PRIVATE/buildkit |
          DOCKER_BUILDKIT=1 status docker build --network none --tag built -; run built""",
        "buildkit\nbuilt",
    ),
    "a compose file": (
        """echo "services: {a: {image: '$PLAIN/compose', network_mode: none}}" >compose.yml
        docker-compose run --rm -T a cat /version 2>/dev/null""",
        "compose",
    ),
    "a push, and pulls that fail": (
        """run $PLAIN/push; docker tag $PLAIN/push $INSECURE/pushed/$JOB; status login $INSECURE
        docker push $INSECURE/pushed/$JOB | tail -n 1
        docker pull $PLAIN/push:missing 2>&1 || true; status docker pull ${PLAIN%:*}:1/closed""",
        "digest: sha256:",
    ),
}

KEEP_BUILDS = {layout.ENV_KEEP_BUILDS: "1"}
# Each step leaves a random number, which shows whether it ran again.
BUILD = """
cat >Dockerfile <<END
FROM $PRIVATE/base AS tools
RUN cat /proc/sys/kernel/random/uuid >/tool
FROM $PRIVATE/base
COPY --from=tools /tool /tool
COPY source /
RUN cat /proc/sys/kernel/random/uuid >/compiled
END
build() {
  echo "$1" >source; docker build --network none --tag kept . >../build.log 2>&1 &&
    docker run --rm --network none kept cat /version /source /tool /compiled | xargs
}
"""


class Outcome(NamedTuple):
    output: str
    received: int  # bytes from the network


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    if os.geteuid():
        pytest.skip("a Docker daemon needs root")
    with registry_site(tmp_path_factory.mktemp("registries")) as site:
        for name in (case.split()[1].rstrip(",") for case in CASES):
            site.push(f"{'library/' if name == 'mirror' else ''}{name}:latest", name, SMALL)
        site.push("index:other", "another architecture")
        own = {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()]
        site.push_index("index:latest", {"s390x": "other", own: "latest"})
        site.push("base:latest", "base")
        site.push("large:latest", "large", LARGE)
        site.push("moving:latest", "before", SMALL)
        site.push("damaged:latest", "damaged", SMALL)
        yield site


@pytest.fixture(scope="module")
def volume(tmp_path_factory):
    return tmp_path_factory.mktemp("volume")


@contextlib.contextmanager
def job(site, folder, **options):
    """Yields a function that runs a step."""
    with docker_pod.running(folder, **site.daemon | options) as pod:
        received = site.wire(pod)
        hosts = {name.upper(): getattr(site, name) for name in ("plain", "private", "insecure", "proxied")}
        environment = pod.environment | hosts | {"JOB": folder.name}
        environment["PATH"] = f"{layout.DOCKER_DIR}/bin:{environment['PATH']}:{tools.conda_env('compose') / 'bin'}"

        def step(script):
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
            before = received()
            done = subprocess.run(pod.command(PRELUDE + script), env=environment, text=True, timeout=300, **streams)
            assert done.returncode == 0, done.stdout + (folder / "log").read_text()[-3000:]
            return Outcome(done.stdout, received() - before)

        yield step


def all_cases(step):
    return {name: step(script) for name, (script, _) in CASES.items()}


def pulled(step):
    """The MiB from the cache and from the network, as the job's last line gives them."""
    log = step('bash "$ACTIONS_RUNNER_HOOK_JOB_COMPLETED"').output
    found = re.search(r"Docker pulled ([\d.]+) MiB from the cache and ([\d.]+) MiB from the network; the job", log)
    assert found, log
    return float(found[1]), float(found[2])


@pytest.fixture(scope="module")
def plain(site, tmp_path_factory):
    """We cannot follow a SOCKS proxy, so this daemon pulls by itself. NO_PROXY keeps it from using that proxy."""
    variables = site.daemon["daemon_variables"] | {"HTTP_PROXY": "socks5://127.0.0.1:1"}
    with job(site, folder := tmp_path_factory.mktemp("plain"), daemon_variables=variables) as step:
        assert "image layers are not kept" in (folder / "log").read_text()
        return all_cases(step)


@pytest.fixture(scope="module")
def cold(site, volume, tmp_path_factory):
    with job(site, tmp_path_factory.mktemp("cold"), volume=volume, variables=KEEP_BUILDS) as step:
        outcomes = {name: step(f"run $PLAIN/{name}") for name in ("large", "moving", "damaged")}
        outcomes |= all_cases(step) | {"log": pulled(step), "build": step(f"{BUILD} build one").output}
        pulled(step)  # the job's end waits until the build is saved
        return outcomes


@pytest.fixture(scope="module")
def warm(site, volume, cold, tmp_path_factory):
    """A pull request's job. Before it, a tag has moved, and a piece in the middle of a layer has been damaged."""
    site.push("moving:latest", "after", SMALL)
    blob = next(
        data
        for data in site.storage.rglob("data")
        if data.stat().st_size < LARGE and b"damaged\n\0" in data.read_bytes()
    )
    second = blob.read_bytes()[PIECE_BYTES : 2 * PIECE_BYTES]
    for file in volume.glob("objects/*/*"):
        with file.open("r+b") as piece:
            if piece.read(4096) == second[:4096]:
                piece.write(b"damage")
    folder = tmp_path_factory.mktemp("warm")
    with job(site, folder, volume=volume, access=PULL_REQUEST, variables=KEEP_BUILDS) as step:
        outcomes = {name: step(f"run $PLAIN/{name}") for name in ("large", "moving", "damaged")}
        outcomes |= all_cases(step) | {"log": pulled(step), "folder": folder}
        script = f"""{BUILD}
            status docker logout $PRIVATE; images=$(docker images --all --quiet | sort)
            status build one; test "$images" = "$(docker images --all --quiet | sort)"
            status login $PRIVATE; build one; build two"""
        return outcomes | {"builds": step(script).output.splitlines()}


@pytest.mark.parametrize("name", CASES)
def test_a_pull_gives_what_it_gives_a_plain_daemon(name, plain, cold, warm):
    assert CASES[name][1] in plain[name].output, f"The case is broken without the cache:\n{plain[name].output}"
    assert cold[name].output == plain[name].output
    assert warm[name].output == plain[name].output
    assert cold[name].received > SMALL
    assert warm[name].received < SMALL / 20


def test_a_second_job_fetches_under_a_hundredth_of_a_large_image(cold, warm):
    assert cold["large"].output == warm["large"].output == "large\n"
    assert cold["large"].received > LARGE
    assert warm["large"].received < LARGE / 100


def test_a_second_job_gets_the_new_image_after_its_tag_has_moved(cold, warm):
    assert (cold["moving"].output, warm["moving"].output) == ("before\n", "after\n")


def test_a_damaged_layer_is_completed_from_the_registry(warm):
    assert warm["damaged"].output == "damaged\n"
    assert SMALL - PIECE_BYTES < warm["damaged"].received < SMALL


def test_the_log_gives_the_bytes_from_the_cache_and_from_the_network(cold, warm):
    for outcomes in (cold, warm):
        received = sum(outcome.received for outcome in outcomes.values() if isinstance(outcome, Outcome))
        assert outcomes["log"][1] == pytest.approx(received / (1 << 20), rel=0.02, abs=1)
    assert cold["log"][0] == 0
    assert sum(warm["log"]) >= sum(cold["log"]) - 0.3  # more, if a build's kept layers were loaded


def test_a_build_reuses_the_layers_that_a_daemon_which_had_built_before_would_reuse(cold, warm):
    _, without_login, _, same, changed = warm["builds"]
    assert without_login == "status 1"
    assert same == cold["build"].strip()
    equal = [new == old for new, old in zip(changed.split(), same.split(), strict=True)]
    assert equal == [True, False, True, False]


def test_no_credential_is_stored_or_logged(warm, volume):
    folder = warm["folder"]
    ours = [folder / "log", folder / "shared/agent.log", *(folder / "shared/layers").iterdir(), *volume.glob("index*")]
    text = b"".join(file.read_bytes() for file in ours if file.is_file())
    secrets = (registry.PASSWORD, "YnVpbGRlcjpzYW5kYm94", "me:secret", b"me:secret".hex())
    assert [secret for secret in secrets if secret.encode() in text] == []
