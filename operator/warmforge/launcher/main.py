"""Runs one compile through the cache. If that is unsafe or fails, runs the compile just as it was typed."""

import os
import sys
import time

from warmforge.launcher import processes
from warmforge.launcher.agent_connection import AgentConnection
from warmforge.launcher.cached_compile import CachedCompile
from warmforge.launcher.compiler_run import CompilerRun
from warmforge.launcher.errors import NotACompile, Uncacheable
from warmforge.launcher.invocation import DEFAULT, OWN_CCACHE, PREPROCESS, TORCH_NVCC, Invocation


def main() -> None:
    processes.restore_signals()
    call = Invocation(sys.argv[1:])
    if call.role == PREPROCESS:
        processes.exit_like(_preprocess_for_own_ccache(call))
    if call.role == TORCH_NVCC:
        from warmforge.launcher.torch_nvcc import find_compiler

        call.role, call.typed = DEFAULT, [find_compiler(call.typed, call.environment), *call.typed]
        if not call.typed[0].endswith("/nvcc"):  # PyTorch knows of faults with caches and AMD's compiler
            processes.replace(call.typed, call.environment)
    if sys.__stdout__ is None or sys.__stderr__ is None:  # closed, so a file of ours would take its descriptor
        processes.replace(call.typed, call.environment)
    base_folder = ""
    if call.role == OWN_CCACHE:
        from warmforge.launcher.ccache import own_base_folder

        base_folder = own_base_folder(call)
    if not call.is_relocatable:
        processes.exit_like(_compile(call, base_folder))
    from warmforge.launcher.relocation import Relocation

    relocation = Relocation(call)
    status = _compile(call, base_folder)
    relocation.restore_dependencies()
    processes.exit_like(status)


def _compile(call: Invocation, base_folder: str) -> int:
    """Returns the compile's status."""
    agent, compiler = AgentConnection(call.cache_url), None
    storages = ("CCACHE_REMOTE_STORAGE", "CCACHE_SECONDARY_STORAGE")
    has_storage = (
        call.role == OWN_CCACHE or call.compiler_cache == "sccache" or any(map(call.environment.get, storages))
    )
    bypass = None
    try:
        if has_storage:
            compiler = CompilerRun(call)
            if _restore(CachedCompile(call, agent, compiler), compiler, base_folder):
                return 0
    except NotACompile:
        pass
    except Uncacheable as reason:
        bypass = reason
    except Exception:
        bypass = Uncacheable("other")
    began = time.monotonic()
    if compiler and compiler.has_started:
        status, seconds = compiler.finish(), compiler.seconds
        compiler.show_messages()
    else:
        status, seconds = processes.wait(processes.start(call.typed, call.environment)), time.monotonic() - began
    if bypass and status == 0:
        agent.send_note("bypass", seconds, bypass.cause, bypass.detail)
    return status


def _restore(cached: CachedCompile, compiler: CompilerRun, base_folder: str) -> bool:
    """On a terminal, a hit that has messages does not count: the compiler must print them in its own way."""
    if not compiler.is_for_terminal:
        return cached.run(base_folder)
    terminal, messages = os.dup(2), processes.memory_file()
    os.dup2(messages, 2)
    try:
        is_hit = cached.run(base_folder)
    finally:
        os.dup2(terminal, 2)
    if is_hit and processes.content_of(messages):
        raise Uncacheable("terminal")
    return is_hit


def _preprocess_for_own_ccache(call: Invocation) -> int:
    """Appends our key to the preprocessor's output, which that ccache hashes. On failure, it caches nothing."""
    preprocessor = call.typed
    try:
        # ccache leaves options out of the preprocessor's command, so the full compile is read from its own.
        with open(f"/proc/{os.getppid()}/cmdline", "rb") as file:
            typed = os.fsdecode(file.read()).split("\0")[:-1]
        while os.path.basename(typed[0]).startswith("ccache") or "=" in typed[0]:
            del typed[0]
        call.typed = [preprocessor[0], *typed[1:]]
        call.environment.pop("CCACHE_DISABLE", None)  # ccache sets it for its children
        key = CachedCompile(call, AgentConnection(call.cache_url), CompilerRun(call)).key_for_another_ccache()
    except Exception:
        return 1
    if processes.wait(processes.start(preprocessor, call.for_compiler())) != 0:
        return 1
    output = 1
    if "-o" in preprocessor[:-1]:  # some versions of ccache read a file
        output = os.open(preprocessor[preprocessor.index("-o") + 1], os.O_WRONLY | os.O_APPEND)
    processes.write_all(output, f'# 1 "<warmforge {key}>"\n'.encode())
    return 0
