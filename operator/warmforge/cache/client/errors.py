"""How a request to the shared cache can fail, and the words for each cause in a job's log."""

import os
import ssl

STATUS_CAUSES = {
    401: "the token is missing, wrong or expired",
    403: "access was refused",
    409: "it has been purged",
    413: "an entry is too large",
    507: "it is full",
}


class Unavailable(Exception):
    """The shared cache did not do what was asked. The message gives the cause."""


class Rejected(Unavailable):
    """The server works, but will never take this entry, so do not retry."""


class Full(Unavailable):
    """The server works, but has no room for this entry now."""


class Outdated(Unavailable):
    """The request carried a mark from before a purge. The client has since applied the purge, if it could fetch it."""


def describe_error(error: OSError) -> str:
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message})"
    if isinstance(error, ConnectionError) and error.errno:
        return os.strerror(error.errno).lower()
    return error.strerror or str(error)


def describe_status(status: int) -> str:
    return (
        f"{STATUS_CAUSES[status]} (status {status})" if status in STATUS_CAUSES else f"it answered with status {status}"
    )
