"""The variables that a container gains. tests/equivalence/test_docker.py runs the proxy before a real daemon."""

import pytest

from warmforge.agent.docker.variables import ContainerDefaults, additions

CCACHE = {"CCACHE_REMOTE_STORAGE": "agent", "CCACHE_NODIRECT": "1"}
SIZE = {"WARMFORGE_CPUS": "30"}


def added(offer, own=None, step=(), network="default", reaches_agent=True, container_id="a1"):
    container = {"Id": container_id, "Config": {"Env": own}, "HostConfig": {"NetworkMode": network}}
    return additions(container, step, offer, reaches_agent=reaches_agent)


@pytest.mark.parametrize(
    ("container", "expected"),
    [
        ({}, CCACHE | SIZE),
        ({"own": ["WARMFORGE_CPUS="]}, CCACHE),
        ({"own": ["WARMFORGE_CPUS=2"], "step": ["WARMFORGE_CPUS"]}, CCACHE | SIZE),
        ({"own": ["CCACHE_SECONDARY_STORAGE=own"]}, SIZE),
        ({"step": ["CCACHE_REMOTE_STORAGE="]}, SIZE),
        ({"own": ["CCACHE_REMOTE_STORAGE=agent"]}, {"CCACHE_NODIRECT": "1"} | SIZE),
        ({"reaches_agent": False}, SIZE),
    ],
)
def test_what_the_command_or_the_image_set_wins(container, expected):
    assert added(ContainerDefaults(CCACHE | SIZE, [], ""), **container) == expected


@pytest.mark.parametrize(
    ("own", "step", "expected"),
    [
        (["PATH=/a:/ours:"], [], "/ours:/a:"),
        (["PATH=/a"], ["PATH=/b:/a"], "/ours:/b:/a"),
        ([], [], "/ours:/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
        (["PATH="], [], None),
        (["PATH"], [], None),
    ],
)
def test_our_tools_come_first_on_any_path(own, step, expected):
    assert added(ContainerDefaults({}, ["/ours"], ""), own, step).get("PATH") == expected


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        ([], {"no_proxy": "agent", "NO_PROXY": "agent"}),
        (["NO_PROXY=a"], {"NO_PROXY": "a,agent"}),
        (["no_proxy=*", "NO_PROXY=a,agent"], {}),
    ],
)
def test_no_proxy_gains_the_agent_in_the_spellings_that_are_set(step, expected):
    assert added(ContainerDefaults({}, [], "agent"), step=step) == expected


def test_containers_that_share_a_loopback_get_an_sccache_port_each():
    first, again, other = (
        added(ContainerDefaults({}, [], ""), network="host", container_id=name) for name in ("a1", "a1", "b2")
    )
    assert first == again != other
