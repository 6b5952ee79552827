import pytest

from sandbox.github import StandInGitHub


@pytest.fixture
def github():
    with StandInGitHub() as github:
        github.add_repository("acme/app")
        yield github
