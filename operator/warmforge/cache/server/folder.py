"""Opens the store in the server's `--dir`, and remembers which bucket that folder belongs to."""

from pathlib import Path

from warmforge.cache.store.directory import StoreUnavailable
from warmforge.cache.store.disk import DiskStore
from warmforge.cache.store.durable import write_durably
from warmforge.cache.store.limits import StoreLimits
from warmforge.errors import UserError


def open_store(directory: Path, limits: StoreLimits) -> DiskStore:
    try:
        return DiskStore(directory, limits)
    except StoreUnavailable as error:
        raise UserError(f"The folder {directory} {error}. Fix that and retry, or choose another --dir.") from None


def remember_bucket(directory: Path, url: str | None) -> None:
    """Records the bucket's URL, so that a purge while no server runs also purges the bucket."""
    try:
        if url is None:
            (directory / "bucket").unlink(missing_ok=True)
        elif url != remembered_bucket(directory):
            write_durably(directory / "bucket", url.encode())
    except OSError as error:
        raise UserError(f"Cannot write in {directory}: {error.strerror}. Choose another --dir.") from None


def remembered_bucket(directory: Path) -> str | None:
    try:
        return (directory / "bucket").read_text().strip()
    except FileNotFoundError:
        return None
