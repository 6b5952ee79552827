"""Bazel's repository cache, which is one of the download caches."""

from tests.equivalence.test_bazel import case

SHOW = 'bazel() { $BAZEL --batch --output_base="$HOME/.out" $QUICK_START "$@" 2>>"$LOG"; }; bazel info repository_cache'


def test_the_projects_own_repository_cache_stands(machine):
    own = case(SHOW, "", rc="common --repository_cache downloads\n")()
    expected = machine.plain(own)
    assert expected.output.endswith("/downloads\n"), expected
    assert machine.in_pod(own) == expected


def test_a_project_without_one_gets_ours(machine):
    result = machine.in_pod(case(SHOW, "")())
    assert result.output.endswith("/directories/0\n"), result
