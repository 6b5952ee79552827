import json
import os

import pytest

from warmforge.agent.event import shows_fork


def pull_request(head):
    return json.dumps({"repository": {"id": 1}, "pull_request": {"title": "\ud800", "head": {"repo": head}}})


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (pull_request({"id": 2}), True),
        (pull_request(None), True),
        (pull_request({"id": 1, "fork": True}), False),  # the repository is itself a fork of something
        ('{"ref": "refs/heads/main"}', False),
        *((flawed, None) for flawed in ("", "[]", '{"pull_request": 1}', pull_request({}))),
        pytest.param("[" * 100_000, None, id="too deep"),
    ],
)
def test_what_an_event_shows(tmp_path, content, expected):
    (tmp_path / "event.json").write_text(content)
    assert shows_fork(tmp_path / "event.json") is expected


def test_only_a_plain_file_is_read(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert [shows_fork(tmp_path / name) for name in ("pipe", "missing", ".", "/dev/zero")] == [None] * 4
