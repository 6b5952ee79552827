import pytest

from sandbox.github import StandInGitHub
from tests.integration.agent_harness import Pod
from tests.support.small_image import small_image


@pytest.fixture
def github():
    with StandInGitHub() as github:
        github.add_repository("acme/app")
        yield github


@pytest.fixture
def in_small_image(monkeypatch):
    """For tests that run Bazel. See `small_image`."""
    monkeypatch.setattr(Pod, "container_prefix", small_image())
