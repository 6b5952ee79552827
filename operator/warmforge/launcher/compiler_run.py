"""The real compile, whose messages are held back so that they can be stored too."""

import os
import time

from warmforge.launcher import processes
from warmforge.launcher.invocation import Invocation


class CompilerRun:
    def __init__(self, call: Invocation) -> None:
        self._call = call
        self.streams = {1: processes.memory_file(), 2: processes.memory_file()}
        self.status: int | None = None
        self.seconds = 0.0
        self._process = 0
        self._began = 0.0
        self._terminal = None
        if os.isatty(2):
            from warmforge.launcher.terminal import TerminalRelay

            self._terminal = TerminalRelay()

    @property
    def has_started(self) -> bool:
        return self._process != 0

    @property
    def has_messages(self) -> bool:
        return any(os.fstat(stream).st_size for stream in self.streams.values())

    @property
    def is_for_terminal(self) -> bool:
        return self._terminal is not None

    @property
    def has_terminal_messages(self) -> bool:
        """These have colours and the terminal's width, so they are never stored."""
        return self.is_for_terminal and self.has_messages

    def start(self, command: list[str] | None = None) -> None:
        self._began = time.monotonic()
        streams = self.streams | ({2: self._terminal.for_compiler} if self._terminal else {})
        self._process = processes.start(command or self._call.typed, self._call.for_compiler(), streams)

    def finish(self, command: list[str] | None = None) -> int:
        """Starts the compile if it has not started, and returns its status."""
        if not self.has_started:
            self.start(command)
        if self.status is None:
            if self._terminal:
                self._terminal.copy_to(self.streams[2])
            self.status = processes.wait(self._process)
            self.seconds = time.monotonic() - self._began
        return self.status

    def show_messages(self) -> None:
        """Only the first call prints them."""
        for target, source in self.streams.items():
            processes.write_all(target, processes.content_of(source))
        self.drop_messages()

    def drop_messages(self) -> None:
        for source in self.streams.values():
            os.ftruncate(source, 0)
