"""What `warmforge status` says about polling."""

import pytest

from warmforge.api.published_queue import CredentialStatus
from warmforge.diagnosis.status import describe_polling

NOW = 1_800_000_000
LARGE = {"quiet_repositories": 1990, "quiet_round_seconds": 600}


@pytest.mark.parametrize(
    ("fields", "words", "advises_webhook"),
    [
        ({"quiet_repositories": 3, "quiet_round_seconds": 10}, "up to date", False),
        ({"polling_behind_seconds": 10}, "10", False),
        ({"polling_behind_seconds": 40}, "behind", True),
        (LARGE, "1990 quiet repositories", True),
        (LARGE | {"webhook_at": NOW - 600}, "1990 quiet repositories", False),
        (LARGE | {"webhook_at": NOW - 7 * 86400}, "1990 quiet repositories", True),
    ],
)
def test_a_webhook_is_advised_when_polling_is_slow_and_none_arrives(fields, words, advises_webhook):
    link = CredentialStatus(api_url="", scope="acme", secret_name="github", **{"polling_behind_seconds": 0} | fields)
    text = " ".join(describe_polling(link, NOW))
    assert (words in text, "A webhook would" in text) == (True, advises_webhook)
