"""Resolves `--user` in the image's /etc/passwd and /etc/group, as Docker does."""

import os
from typing import NamedTuple

from warmforge.protocol.container_options import UnsupportedOption


class StepUser(NamedTuple):
    uid: int
    gid: int
    groups: list[int]


def resolve_user(option: str) -> StepUser | None:
    """None if steps are to run as this process does."""
    if not option:
        return None
    user, _, group = option.partition(":")
    groups = _rows("/etc/group")
    account = next((row for row in _rows("/etc/passwd") if user in (row[0], row[2])), [user, "", user, "0"])
    gid = next((row[2] for row in groups if row[0] == group), group) or account[3]
    if not all(number.isdecimal() and int(number) < 1 << 31 for number in (account[2], gid)):
        raise UnsupportedOption(f"--user {option}", "the image has no such user or group. Name one that it has")
    if int(account[2]) == os.getuid() and (not group or int(gid) == os.getgid()):
        return None
    if os.getuid() != 0:
        raise UnsupportedOption(
            f"--user {option}",
            f"the container starts as user {os.getuid()}, and only root can change user. Remove it, since every user "
            "can write to the workspace here, or set runAsUser: 0 for the container `job` in the pool's podTemplate",
        )

    def groups_of(name: str) -> set[int]:
        return {int(row[2]) for row in groups if name in row[3].split(",")}

    of_pod = set(os.getgroups()) - groups_of("root") - {0}  # one of these may write to the workspace
    return StepUser(int(account[2]), int(gid), sorted(of_pod | (set() if group else groups_of(account[0]))))


def _rows(path: str) -> list[list[str]]:
    try:
        with open(path, errors="replace") as file:
            rows = [line.rstrip("\n").split(":") for line in file]
    except OSError:
        return []
    return [row for row in rows if len(row) >= 4 and row[2].isdecimal()]
