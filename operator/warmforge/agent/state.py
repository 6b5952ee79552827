"""What the agent must remember across its own restart, in a folder that the job cannot reach."""

import time
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from warmforge.cache.store.durable import write_durably

Model = TypeVar("Model", bound=BaseModel)


class StateFolder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def has(self, name: str) -> bool:
        return (self._folder / name).exists()

    def age(self, name: str) -> float | None:
        """Seconds since the file was saved or marked. None if it does not exist."""
        try:
            return time.time() - (self._folder / name).stat().st_mtime
        except FileNotFoundError:
            return None

    def load(self, name: str, model: type[Model]) -> Model | None:
        try:
            return model.model_validate_json((self._folder / name).read_bytes())
        except (FileNotFoundError, ValidationError):
            return None

    def save(self, name: str, value: BaseModel) -> None:
        write_durably(self._folder / name, value.model_dump_json().encode())

    def mark(self, name: str) -> None:
        """Creates or refreshes an empty file."""
        (self._folder / name).touch()

    def remove(self, name: str) -> None:
        (self._folder / name).unlink(missing_ok=True)
