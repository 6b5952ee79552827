"""Files in which tools keep passwords and tokens, often beside their downloads. These are never saved or restored."""

import re

_ANYWHERE = (
    r"[._]netrc",
    r"\.git-credentials",
    r"\.(npmrc|yarnrc|yarnrc\.yml|pypirc|condarc)",
    r"pip\.conf",
    r"(?i:nuget\.config)",
    r"\.(ssh|aws|azure|gnupg|kube/config|config/gcloud|config/gh)(/.*)?",
    r"\.git/(modules/.*/)?(config|FETCH_HEAD)",  # a remote's URL may have a token in it
)
_OF_A_TOOL = (
    r"huggingface/(token|stored_tokens)",
    r"\.cargo/(credentials(\.toml)?|git/db/[^/]+/(config|FETCH_HEAD))",
    r"\.m2/settings(-security)?\.xml",
    r"\.gradle/gradle\.properties",
    r"\.(gem|ivy2|sbt)/\.?credentials",
    r"\.bundle/config",
    r"\.docker/config\.json",
    r"\.?(composer|containers)/auth\.json",
    r"\.conan2?/(credentials\.json|\.conan\.db)",
    r"\.kaggle/kaggle\.json",
    r"uv/credentials/.*",
    r"pkgs/urls(\.txt)?",  # conda's list of the URLs that it fetched
    r"pypoetry/(auth\.toml|.*/_http/.*)",  # cached HTTP responses, which include the request's headers
)
_PATH = re.compile(rf"/({'|'.join(_ANYWHERE + _OF_A_TOOL)})\Z")


def holds_credentials(full_path: str) -> bool:
    return _PATH.search(full_path) is not None
