"""For a compile whose messages go to a terminal, where a compiler colours them and fits them to the width."""

import os
import termios

from warmforge.launcher.processes import write_all

_OUTPUT_MODES = 1


class TerminalRelay:
    """A terminal of our own for the compiler, which looks like the real one."""

    def __init__(self) -> None:
        self._reading, self.for_compiler = os.openpty()
        modes = termios.tcgetattr(self.for_compiler)
        modes[_OUTPUT_MODES] &= ~termios.OPOST  # the real terminal converts the line ends
        termios.tcsetattr(self.for_compiler, termios.TCSANOW, modes)
        termios.tcsetwinsize(self.for_compiler, termios.tcgetwinsize(2))

    def copy_to(self, descriptor: int) -> None:
        """Returns once the compiler has ended."""
        os.close(self.for_compiler)
        try:
            while data := os.read(self._reading, 1 << 16):
                write_all(descriptor, data)
        except OSError:  # how a terminal reports its end
            pass
