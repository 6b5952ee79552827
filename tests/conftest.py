import gc
import os
import signal
from pathlib import Path

import pytest

from sandbox import REPOSITORY, netns, privileges
from sandbox import cluster as sandbox_cluster
from sandbox.commands import SandboxError
from tests.support import launcher, scheduling

STARTED = pytest.StashKey[sandbox_cluster.Cluster]()
UNIT_TESTS = REPOSITORY / "tests/unit"

# A shell's background commands ignore SIGINT. Children would inherit that, and GitHub's runner stops on SIGINT.
signal.signal(signal.SIGINT, signal.default_int_handler)
os.environ.setdefault("GOGC", "250")  # Helm and OpenTofu then use more memory and less CPU


@pytest.fixture(scope="session")
def cluster(pytestconfig):
    """A real Kubernetes node, started for the first test that asks for it and shared by the rest.

    A test that uses it, even through another fixture, runs with all its fixtures on the cluster's network. That has a
    loopback of its own and no route out, so wrap downloads in `cluster.outside()`; `sandbox.tools` does so by itself.
    Every other test runs on the machine's network. A server stays on the network where it was opened, so do not share
    one between the two kinds of test.
    """
    with sandbox_cluster.running() as started:
        pytestconfig.stash[STARTED] = started
        yield started
        del pytestconfig.stash[STARTED]


@pytest.fixture(scope="session")
def images(cluster):
    """The names of the Warmforge, runner and toolchain images, built from this checkout and loaded into the node."""
    from sandbox.images import ensure

    return ensure(cluster)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    launcher.forking = not item.get_closest_marker("fresh_interpreter")
    if STARTED in item.config.stash and "cluster" in item.fixturenames:
        item.config.stash[STARTED].join()
    else:
        netns.join_machine()


def become_root(config):
    """Call this before any test has run, because it starts pytest again under sudo."""
    with config.pluginmanager.getplugin("capturemanager").global_and_fixture_disabled():
        try:
            privileges.become_root()
        except SandboxError as error:
            pytest.exit(str(error), returncode=pytest.ExitCode.USAGE_ERROR)


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Workers have no terminal on which sudo could ask for a password, so ask before they start."""
    only_unit_tests = all(Path(path).resolve().is_relative_to(UNIT_TESTS) for path in session.config.args)
    if session.config.option.numprocesses and not only_unit_tests:
        become_root(session.config)


def pytest_xdist_make_scheduler(config, log):
    return scheduling.ClusterScheduling(config, log) if config.option.dist == "loadfile" else None


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: scheduling.start_order(item.nodeid))


def pytest_collection_finish(session):
    gc.freeze()  # the modules and test items live to the end, and each full collection would scan them again
    if not session.config.option.collectonly and any("cluster" in item.fixturenames for item in session.items):
        become_root(session.config)
