"""What a build tool's module tells the rest of the cache. A tool that only stores and fetches needs a few lines:

    class _Object(EntryKind):
        path_pattern = "mytool/[0-9a-f]{64}"

    PROTOCOL = ToolProtocol(_Object())

Every other member has a default, for a tool to override where it differs.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable

from warmforge.cache.backend import Backend, Entry
from warmforge.cache.http.rsgi import Reply, Request
from warmforge.protocol.scopes import CacheAccess

# For a `path_pattern`: the folders that a tool spreads its entries over, and any prefix that a user adds.
FOLDERS = r"(?:[\w-][\w.-]{0,63}/){0,6}"

VisitBlob = Callable[[str], Awaitable[bool]]
LoadBlob = Callable[[str], Awaitable[Entry | None]]
# Takes the backend, path and access of a build's request, and returns the backend and path to serve the request with.
BuildAdapter = Callable[[Backend, str, CacheAccess | None], tuple[Backend, str]]


class EntryKind:
    """One kind of entry that a tool reads with GET and HEAD, and writes with PUT."""

    path_pattern: str  # a regular expression for the URL's path from the tool's name on, with any `|` in a group
    max_bytes: int | None = None
    header_bytes = 0  # how many of an entry's first bytes `accepts` and `is_counted` get
    is_stored = True  # False: a write seems to succeed, and a read always misses

    def key(self, path: str, access: CacheAccess | None) -> str:
        """The key that the entry is stored under. Changing it makes every stored entry a miss."""
        return path

    def accepts(self, header: bytes) -> bool:
        """False for an entry that must be neither stored nor served."""
        return True

    def is_counted(self, header: bytes) -> bool:
        """Whether serving this entry counts as a hit, and uploading it as a miss.

        A failed lookup does not count, because a tool may look up several keys for one compile.
        """
        return True


class BlobKind(EntryKind):
    """An entry whose key ends in the SHA-256 of its content. The cache checks that hash on each transfer."""

    key_prefix: str

    def is_counted(self, header: bytes) -> bool:
        return False


class ResultKind(EntryKind, ABC):
    """An entry that refers to blobs, such as a build step's list of output files.

    A result is served only while all its blobs are stored, and is uploaded after them. Each lookup counts as a hit
    or a miss.
    """

    key_prefix: str
    blobs: BlobKind

    def is_counted(self, header: bytes) -> bool:
        return False

    @abstractmethod
    async def visit_blobs(self, result: Entry, visit: VisitBlob, load: LoadBlob, at_once: int = 1) -> bool:
        """Calls `visit` with the key of each blob that `result` needs, or `load` if that blob lists further blobs.

        False as soon as either finds a blob missing, or if `result` is malformed. `at_once` is how many visits may
        run together.
        """

    @abstractmethod
    def path(self, key: str, toolchain: str) -> str:
        """The reverse of `key`. A `toolchain` that is not empty goes into the path, for `split_toolchain` to find."""

    @abstractmethod
    def toolchain_of(self, key: str) -> str:
        """The `CacheAccess.toolchain` that `key` was made with."""


class ToolProtocol:
    """A tool's kinds of entry, and its behaviour beyond them. The first kind that matches a path gets the request."""

    def __init__(self, *kinds: EntryKind) -> None:
        self.kinds = kinds

    async def answer_other(self, request: Request, reply: Reply, path: str) -> None:
        """Answers a request whose path starts with the tool's name, but matches no kind of entry."""
        reply.response_empty(404, [])

    def is_probe(self, path: str) -> bool:
        """Whether a GET of `path` must get 404 in place of a refusal, because a refusal would fail the build."""
        return False

    def fails_on_dropped_write(self, request: Request) -> bool:
        """Whether this client must get 202 for a write that was not stored, because an error would fail the build."""
        return False

    def is_read_whole(self, url_path: str) -> bool:
        """Whether even a large upload to this URL is held in memory, instead of being streamed to disk."""
        return False

    def split_toolchain(self, path: str) -> tuple[str, str]:
        """The image digest that a client put in `path`, or an empty string, and the path without that digest."""
        return "", path

    def build_adapter(self, *, assume_image: bool) -> BuildAdapter | None:
        """A hook for the server beside the build (the agent or `cache connect`), for example to extend keys.

        `assume_image`: a request that does not say which programs are installed comes from an unchanged CI image.
        """
        return None
