"""The key that signs tokens."""

import contextlib
import os
import secrets
import tempfile
from pathlib import Path

from warmforge.errors import UserError

_MIN_BYTES = 32


def load_key(directory: Path, key_file: Path | None) -> bytes:
    """Reads `key_file`. Without one, reads the key in `directory`, and creates that on first use."""
    path = key_file or directory / "key"
    try:
        if key_file is None and not path.exists():
            _create(path)
        with path.open("rb") as file:
            key = file.read(4096).strip()
    except OSError as error:
        fix = "Check --key-file." if key_file else "Choose a --dir that this user can write."
        raise UserError(f"Cannot use the key {path}: {error.strerror}. {fix}") from None
    if len(key) < _MIN_BYTES:
        raise UserError(f"The key {path} is under {_MIN_BYTES} characters. Make one with `openssl rand -hex 32`.")
    return key


def _create(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=".key") as draft:  # mode 600
        draft.write(f"{secrets.token_hex(32)}\n".encode())
        draft.flush()
        os.fsync(draft.fileno())
        # A link never replaces, so two commands that start at once end up with the same key.
        with contextlib.suppress(FileExistsError):
            os.link(draft.name, path)
