"""Responses that the routes for build tools and for download caches both send."""

import errno
from collections.abc import Sequence

from warmforge.cache.backend import Entry, NotStored
from warmforge.cache.http.rsgi import Reply

# A value of the Prefer header. It lets the server answer a slow lookup with 202, and the client then asks again.
ASK_AGAIN = "respond-async"


def send_entry(reply: Reply, entry: Entry | None, headers: Sequence[tuple[str, str]] = ()) -> None:
    if entry is None:
        reply.response_empty(404, [])
    elif isinstance(entry, bytes):
        reply.response_bytes(200, [*headers], entry)
    else:
        reply.response_file(200, [*headers, ("content-length", str(entry.size))], entry.path)


def status_of_drop(error: Exception) -> int:
    """The status for a write that was not stored: 503 if another attempt may work, and 507 if not."""
    lasting = error.lasting if isinstance(error, NotStored) else getattr(error, "errno", None) == errno.ENOSPC
    return 507 if lasting else 503
