import contextlib
import os

import pytest

from tests.equivalence.comparison import Machine
from tests.equivalence.in_container import ContainerMachine
from tests.integration.agent_harness import Operator


@pytest.fixture(scope="module")
def operator(tmp_path_factory):
    with contextlib.closing(Operator(tmp_path_factory.mktemp("operator"))) as double:
        yield double


@pytest.fixture
def machine_folder(tmp_path):
    return tmp_path


@pytest.fixture
def machine(machine_folder, operator):
    in_container = os.environ.get("EQUIVALENCE_POOL") == "container"
    return (ContainerMachine if in_container else Machine)(machine_folder, operator)
