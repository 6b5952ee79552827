"""The one definition of a repository's name, `OWNER/NAME`. Names become parts of URLs, folders and bucket keys.

GitHub allows up to 100 ASCII letters, digits, `.`, `-` and `_` in NAME. OWNER has no dot and does not start with `-`.
Its length and its underscores are checked loosely, because managed accounts such as `octo_acme` and GitHub Enterprise
Server differ from github.com there. GitHub ignores case, so Warmforge stores and compares names in lower case.

The patterns have no anchor, capturing group or look-ahead. So they fit into larger patterns, and mean the same to
Python, pydantic, the API server and Helm.
"""

import re

OWNER = "[A-Za-z0-9_][A-Za-z0-9_-]{0,99}"
# Three alternatives, to leave out `.` and `..`, which would lead out of the owner's folder.
NAME = r"(?:[A-Za-z0-9._-]{3,100}|[A-Za-z0-9_-][A-Za-z0-9._-]?|\.[A-Za-z0-9_-])"
FULL_NAME = f"{OWNER}/{NAME}"
LOWER_CASE_FULL_NAME = FULL_NAME.replace("A-Z", "")

_FULL_NAME = re.compile(FULL_NAME)


def is_full_name(text: str) -> bool:
    """Whether `text` is a repository's name with its owner, such as `acme/app`, in upper or lower case."""
    return _FULL_NAME.fullmatch(text) is not None
