"""The benchmarks are too slow for the suite, so this checks the parts of them that can break unnoticed."""

import pkgutil

import pytest

from tests.benchmarks.__main__ import BENCHMARKS
from tests.benchmarks.bench import InvalidRun
from tests.benchmarks.output_comparison import Build, compare_outputs

PLAIN = (
    Build(9, {"exact": "1", "symbols": "a", "dated": "x"}, {"symbols": "2"}),
    Build(8, {"exact": "1", "symbols": "b", "dated": "y"}, {"symbols": "2"}),
)


@pytest.mark.parametrize("name", BENCHMARKS)
def test_every_benchmark_imports(name):
    assert callable(pkgutil.resolve_name(f"tests.benchmarks.{BENCHMARKS[name]}"))


@pytest.mark.parametrize(("exact", "stripped", "equal"), [("1", "2", 2), ("other", "2", 1), ("1", "other", 1)])
def test_only_files_that_plain_builds_agree_on_are_compared(exact, stripped, equal):
    build = Build(1, {"exact": exact, "symbols": "c", "dated": "z"}, {"symbols": stripped})
    files, _ = compare_outputs("App", PLAIN, "warm", build)
    assert (files.figure, files.baseline, files.missed) == (equal, 2, equal < 2)


def test_a_missing_file_makes_the_run_invalid():
    with pytest.raises(InvalidRun, match="dated"):
        list(compare_outputs("App", PLAIN, "warm", Build(1, {"exact": "1", "symbols": "c"})))
