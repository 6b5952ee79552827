import contextlib

import pytest

from tests.equivalence.comparison import Machine
from tests.integration.agent_harness import Operator


@pytest.fixture(scope="module")
def operator(tmp_path_factory):
    with contextlib.closing(Operator(tmp_path_factory.mktemp("operator"))) as double:
        yield double


@pytest.fixture
def machine(tmp_path, operator):
    return Machine(tmp_path, operator)
