"""A case for each thing that a container pool sets up in its own way. CONTRIBUTING.md says how to run them all."""

import pytest

from tests.equivalence import test_bazel, test_environment, test_headers
from tests.equivalence.comparison import each
from tests.equivalence.in_container import ContainerMachine

CASES = test_bazel.test_case.cases | test_environment.CASES | test_headers.test_case.cases
CHOSEN = (
    "an edited header",
    "a step upgrades a header outside the workspace",
    "exported shell options and BASH_ENV reach ninja's commands",
)


@pytest.fixture
def machine(tmp_path, operator):
    return ContainerMachine(tmp_path, operator)


test_case = each({name: CASES[name] for name in CHOSEN})
