"""Stores and restores the outputs of the compiles that ccache cannot handle: GCC's stages, and those in random folders.

Such a compile has at most two output files, both named on its command line. An entry is compressed with zlib, and has
five parts, each after its length in eight bytes: the random folders' names, the two streams, and the two files.
"""

import os
import zlib

from warmforge.launcher import processes
from warmforge.launcher.agent_connection import AgentConnection
from warmforge.launcher.command import CompileCommand
from warmforge.launcher.compiler_run import CompilerRun
from warmforge.launcher.hashing import hash_of
from warmforge.launcher.invocation import GCC_STAGE, Invocation
from warmforge.launcher.random_folders import RandomFolders

_LENGTH_BYTES = 8
_MOST_BYTES = 1 << 30  # an entry is held in memory


class OwnStore:
    def __init__(
        self, call: Invocation, command: CompileCommand, agent: AgentConnection, folders: RandomFolders, key: str
    ) -> None:
        self._call, self._agent, self._folders = call, agent, folders
        self._files = ["" if command.output == "-" else command.output, command.dependencies]
        namespace = call.environment.get("CCACHE_NAMESPACE", "")
        self._path = f"ccache/outputs/1/{hash_of(key, namespace, str(command.output == '-'))}"

    def restore(self) -> bool:
        entry = None if self._call.is_set("CCACHE_RECACHE") else self._agent.get(self._path)
        try:
            names, *parts = _unpack(zlib.decompress(entry or b""))
            output, messages, *contents = (self._folders.rename(part, names.decode().split()) for part in parts)
            for path, content in zip(self._files, contents, strict=True):
                if path:
                    self._write(path, content)
        except (OSError, ValueError, zlib.error):
            return False
        processes.write_all(1, output)
        processes.write_all(2, messages)
        return True

    def store(self, compiler: CompilerRun) -> None:
        size = sum(os.path.getsize(path) for path in self._files if path)
        if self._call.is_set("CCACHE_READONLY") or size > _MOST_BYTES:
            return
        parts = [" ".join(self._folders.names).encode(), *map(processes.content_of, compiler.streams.values())]
        parts += [_read(path) if path else b"" for path in self._files]
        packed = b"".join(len(part).to_bytes(_LENGTH_BYTES) + part for part in parts)
        self._agent.put(self._path, zlib.compress(packed, 1))

    def _write(self, path: str, content: bytes) -> None:
        # An assembler replaces its output, so another link to the old file keeps the old bytes.
        if self._call.role != GCC_STAGE and path == self._files[0] and os.path.isfile(path):
            os.unlink(path)
        with open(path, "wb") as file:
            file.write(content)


def _read(path: str) -> bytes:
    with open(path, "rb", buffering=0) as file:
        return file.read()


def _unpack(entry: bytes) -> list[bytes]:
    parts, end = [], 0
    while end < len(entry):
        start = end + _LENGTH_BYTES
        end = start + int.from_bytes(entry[end:start])
        parts.append(entry[start:end])
    return parts
