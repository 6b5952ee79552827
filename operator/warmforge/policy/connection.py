"""Explains why a runner could not connect to GitHub, from the last error in its log."""

import re

from warmforge.api.reasons import Cause, Reason

_NETWORK = (
    "Check the network. If GitHub or a proxy has a private address, add it to the chart's "
    "networkPolicy.runners.allowedCidrs. If pods need a proxy, set https_proxy in the pool's env."
)
# The first pattern that matches the error gives the fix.
_FIXES = {
    r"proxy tunnel|ProxyAuthenticationRequired": (
        "The proxy refused it. Check https_proxy and no_proxy in the pool's env, and that the proxy allows that host."
    ),
    r"remote certificate|SSL connection": (
        "TLS failed, most often because the image does not trust the certificate of a proxy or of a GitHub Enterprise "
        "Server. Add its CA to the roots of the pool's image."
    ),
    r"Socket Error: (TryAgain|HostNotFound|NoData)|service not known|temporarily unavailable|No data available": (
        "The name was not found. Check the cluster's DNS. If pods need a proxy, set https_proxy in the pool's env."
    ),
    r"HTTP Status: Forbidden|\(403\)": (
        "GitHub answered 403. It does so if the runner's version is too old: set the chart's runnerImage to a newer "
        "one. Otherwise check that an IP allow list or a proxy admits the nodes."
    ),
    r"Current server time is": "The node's clock differs from GitHub's. Correct the node's clock.",
    r"HTTP Status: (InternalServerError|BadGateway|ServiceUnavailable|GatewayTimeout|TooManyRequests)": (
        "GitHub, or a proxy on the way, answers with errors. The pool keeps trying."
    ),
}


def explain(error: str) -> Cause:
    """`error` is empty if the runner's requests got no answer at all, as when a NetworkPolicy drops them."""
    fix = next((fix for pattern, fix in _FIXES.items() if re.search(pattern, error)), _NETWORK)
    detail = f"It says: {error}" if error else "It got no answer."
    return Cause(Reason.RUNNER_CANNOT_CONNECT, f"The runner registered, but cannot connect to GitHub. {fix} {detail}")
