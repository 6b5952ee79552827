"""Reads the GitHub event that started the job. The runner writes the event to a file just before the started hook."""

import json
import os
import stat
from pathlib import Path

USUAL_PATH = "_work/_temp/_github_workflow/event.json"  # in the runner's folder
_MAX_BYTES = 25 << 20  # GitHub's limit for an event


def shows_fork(path: Path) -> bool | None:
    """Whether the event is about a pull request from another repository. None if the file cannot be read."""
    try:
        # Job code may have put anything at this path, even a pipe that would block the agent.
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                return None
            event = json.loads(file.read(_MAX_BYTES).decode(errors="replace"))
        if event.get("pull_request") is None:
            return False
        head = event["pull_request"]["head"]["repo"]  # null once the fork is deleted
        return head is None or bool(head["id"] != event["repository"]["id"])
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
