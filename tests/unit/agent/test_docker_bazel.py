from warmforge.agent.docker.bazel import bazelrc

OFFER = "build --remote_cache=agent\nbuild --repository_cache=/d\n"


def test_bazels_lines_are_added_once_and_yield_to_the_images_cache():
    once = bazelrc("common --color=no", OFFER, "sha256:1")
    assert bazelrc(bazelrc("common --color=no", OFFER, "sha256:0"), OFFER, "sha256:1") == once
    assert ("--remote_cache=agent" in once, "warmforge-image=sha256:1" in once) == (True, True)
    assert bazelrc("build --remote_cache=own", OFFER, "i").splitlines()[2:] == ["build --repository_cache=/d"]
