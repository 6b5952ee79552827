"""What the Docker proxy adds to a request for a container. The end-to-end tests run it against a real daemon."""

import pytest

from warmforge.agent.docker.containers import Offer, as_map, equip, equip_exec

VARIABLES = {"CCACHE_REMOTE_STORAGE": "agent", "CCACHE_SECONDARY_STORAGE": "agent", "MAKEFLAGS": "-j30"}
OFFER = Offer(VARIABLES, "172.17.0.1", 30, 100, 100)


@pytest.mark.parametrize(
    ("request_", "image", "reaches_agent", "expected"),
    [
        ({}, None, True, VARIABLES),
        (
            {"Env": ["MAKEFLAGS", "CCACHE_REMOTE_STORAGE="]},
            None,
            True,
            {"MAKEFLAGS": "-j30", "CCACHE_REMOTE_STORAGE": ""},
        ),
        ({}, ["MAKEFLAGS=-j2", "CCACHE_SECONDARY_STORAGE=own"], True, {}),
        ({}, None, False, {"MAKEFLAGS": "-j30"}),
        ({"HostConfig": {"CpusetCpus": "0-1"}}, None, False, {}),
        ({"HostConfig": {"Memory": 4}}, None, False, {}),
    ],
)
def test_what_the_command_or_the_image_set_wins(request_, image, reaches_agent, expected):
    given = as_map(equip(request_, image, OFFER, reaches_agent=reaches_agent)["Env"])
    assert {name: value for name, value in given.items() if name in VARIABLES} == expected


def test_a_containers_own_sizes_and_mounts_stay():
    host = {"ShmSize": 5, "CpuQuota": 7, "Binds": ["/a:/warmforge/tools"]}
    expected = host | {"Memory": 100, "Binds": [*host["Binds"], "/warmforge/directories:/warmforge/directories:rw"]}
    assert equip({"HostConfig": host}, None, OFFER, reaches_agent=True)["HostConfig"] == expected


def test_a_steps_own_no_proxy_gains_the_agent():
    assert as_map(equip_exec({"Env": ["no_proxy=a"]}, OFFER)["Env"]) == dict.fromkeys(
        ("no_proxy", "NO_PROXY"), "a,172.17.0.1"
    )
