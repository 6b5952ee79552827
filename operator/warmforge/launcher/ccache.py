"""Has ccache store and restore a compile's outputs, under our key.

On a miss ccache starts the script `run-compiler`, which signals us. We then run the compile as it was typed, rather
than as ccache rearranged it, and hand the script the messages for ccache to store.
"""

import _signal  # type: ignore[import-not-found]  # `signal` imports `enum`
import os

from warmforge.launcher import processes
from warmforge.launcher.command import precompiles_header
from warmforge.launcher.compiler_run import CompilerRun
from warmforge.launcher.invocation import OWN_CCACHE, SCRATCH, Invocation

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_SETTINGS = (
    *("prefix_command_cpp=true", "depend_mode=false", "sloppiness=pch_defines,time_macros"),
    *("hash_dir=false", "hard_link=false", "file_clone=false", "inode_cache=false", "ignore_options=", "compiler="),
    f"temporary_dir={SCRATCH}",
)
_HARMLESS_VARIABLES = ("LOGFILE", "NAMESPACE", "READONLY", "RECACHE", "STATSLOG", "REMOTE_STORAGE", "SECONDARY_STORAGE")
_WAKING = {_signal.SIGUSR1, _signal.SIGCHLD}


def own_base_folder(call: Invocation) -> str:
    """The `base_dir` of the project's own ccache. Does not return if its settings change which compiler runs."""
    _, listing, _ = processes.capture([call.program("ccache"), "--show-config"], call.environment)
    lines = [line.rpartition(") ")[2].partition(" = ") for line in os.fsdecode(listing).split("\n")]
    settings = {name: value for name, _, value in lines}
    if settings.get("prefix_command") or settings.get("compiler") or settings.get("path"):
        # CCACHE_PREFIX_CPP still adds our key to its hash.
        processes.replace([call.program("ccache"), *call.typed], call.environment)
    return settings.get("base_dir", "")


def run_ccache(
    call: Invocation, family: str, key: str, base: str, compiler: CompilerRun, may_store: "Callable[[], bool]"
) -> bool:
    """False if ccache failed, or stored nothing. It has then printed none of the compiler's messages."""
    arguments = processes.memory_file()
    answers, answering = os.pipe()
    shared = [arguments, answers, *compiler.streams.values()]
    environment = _environment(call) | {"WARMFORGE_LAUNCHER": " ".join(map(str, [os.getpid(), *shared]))}
    _signal.pthread_sigmask(_signal.SIG_BLOCK, _WAKING)
    try:
        for descriptor in shared:
            os.set_inheritable(descriptor, True)
        ccache = processes.start(_command(call, family, key, base), environment)
        for descriptor in shared:
            os.set_inheritable(descriptor, False)
        while not (ended := os.waitpid(ccache, os.WNOHANG))[0]:
            if (received := _signal.sigwaitinfo(_WAKING)).si_signo == _signal.SIGUSR1:
                # With a base folder, the project expects the paths as ccache rewrote them.
                rewritten = os.fsdecode(processes.content_of(arguments)).split("\0")[:-1] if base else None
                has_declined = received.si_pid == ccache  # it then becomes the script, instead of starting it
                is_stored = compiler.finish(rewritten) == 0 and not has_declined and may_store()
                os.write(answering, b"fail\n" if not is_stored else b"print\n" if compiler.has_messages else b"done\n")
    finally:
        os.close(answering)
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, _WAKING)
    if ended[1] == 0:
        compiler.drop_messages()
    return ended[1] == 0


def _command(call: Invocation, family: str, key: str, base: str) -> list[str]:
    settings = [*_SETTINGS, f"prefix_command={call.tools_dir}/compile/run-compiler", f"compiler_type={family}"]
    # The direct mode costs a second lookup, but ccache restores a precompiled header in no other.
    settings.append(f"direct_mode={'true' if precompiles_header(call) else 'false'}")
    if call.role != OWN_CCACHE:
        settings += ["remote_only=true", "umask=000", f"cache_dir={call.environment.get('CCACHE_DIR') or SCRATCH}"]
    if call.uses_agent:
        # On a connection that is used again, a small upload waits 40 ms for a delayed acknowledgement.
        settings.append(f"remote_storage={call.cache_url}/ccache/checked|keep-alive=false")
    # ccache takes the option after nvcc's -G for its value.
    typed = [word for word in call.typed if not (family == "nvcc" and word == "-G" and not base)]
    return [call.program("ccache"), *settings, f"base_dir={base}", f"compiler_check=string:{key} {base}", *typed]


def _environment(call: Invocation) -> processes.Environment:
    """Unless the project has a ccache of its own, its CCACHE_* variables were not meant for ours."""

    def is_kept(name: str) -> bool:
        setting = name.removeprefix("CCACHE_")
        return setting == name or setting in _HARMLESS_VARIABLES or (call.role == OWN_CCACHE and setting != "DISABLE")

    return {name: value for name, value in call.environment.items() if is_kept(name)}
