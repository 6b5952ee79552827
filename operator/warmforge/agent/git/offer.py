"""What a job offers after a fetch: files in a folder of its own, which it removes as soon as the agent has answered."""

import contextlib
import itertools
import re

from warmforge.agent.downloads.folder import JobFolder
from warmforge.agent.git.pack_list import MAX_TIPS

_FOLDER = re.compile(r"warmforge-git\.\w{1,20}", re.ASCII)
_NAME = re.compile(rb"^[0-9a-f]{40}$", re.MULTILINE)
_MAX_PACKS = 8
_MAX_NAMES_BYTES = 4 << 20


class PackOffer:
    """Holds the packs open. Always `close` it."""

    def __init__(self, runner: JobFolder, folder: str) -> None:
        if not _FOLDER.fullmatch(folder):
            raise OSError("the job named no folder of its own")
        path = f"_work/_temp/{folder}/offer"
        self.tips = _names(runner, f"{path}/tips")[:MAX_TIPS]
        self.shallow = _names(runner, f"{path}/shallow")
        self.packs = []
        with contextlib.ExitStack() as opened:
            with contextlib.suppress(FileNotFoundError):
                for number in itertools.count():
                    if number > _MAX_PACKS:
                        raise OSError("the fetch brought too many packs")
                    self.packs.append(opened.enter_context(runner.open(f"{path}/{number}.pack")))
            self._opened = opened.pop_all()

    def close(self) -> None:
        self._opened.close()


def _names(runner: JobFolder, path: str) -> list[str]:
    with runner.open(path) as file:
        return [name.decode() for name in dict.fromkeys(_NAME.findall(file.read(_MAX_NAMES_BYTES)))]
