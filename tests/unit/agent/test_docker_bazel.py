from pathlib import Path

from warmforge.agent.docker.bazel import bazelrc

OFFER = "build --repository_cache=/d\n"


def test_bazels_lines_are_added_once_and_yield_to_the_images_repository_cache():
    once = bazelrc("common --color=no", OFFER, Path("/1/rc"))
    assert bazelrc(bazelrc("common --color=no", OFFER, Path("/0/rc")), OFFER, Path("/1/rc")) == once
    assert once.splitlines()[2:] == ["build --repository_cache=/d", "try-import /1/rc"]
    assert bazelrc("build --repository_cache=/own", OFFER, Path("/1/rc")).splitlines()[2:] == ["try-import /1/rc"]
