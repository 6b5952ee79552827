"""Has sccache store and restore a compile's outputs, under our key, in a pool that chose it."""

import os

from warmforge.launcher import processes
from warmforge.launcher.errors import Uncacheable
from warmforge.launcher.invocation import Invocation
from warmforge.launcher.plan import CompilePlan


def require_supported(call: Invocation, plan: CompilePlan) -> None:
    """sccache loses these outputs on a hit. It also garbles a dependency file with several targets or escaped names."""
    if option := plan.options.find(("-fstack-usage", "-stack-usage-file", "-fcallgraph-info")):
        raise Uncacheable("option", option)
    if sum(word.startswith(("-MT", "-MQ")) for word in call.typed) > 1:
        raise Uncacheable("option", "-MT")
    for previous, word in zip(call.typed, call.typed[1:], strict=False):
        is_target = previous in ("-o", "-MT", "-MQ") or word.startswith(("-o", "-MT", "-MQ"))
        if is_target and any(character in word for character in " \t$#\\"):
            raise Uncacheable("option", word)


def run_sccache(call: Invocation, key: str) -> bool:
    """False after any failure: sccache splits a compile into steps, and some fail where the compiler would not."""
    # A workflow's own no_proxy replaces the one that names the agent.
    hosts = call.environment.get("NO_PROXY") or call.environment.get("no_proxy")
    agent = call.cache_url.partition("//")[2].rpartition(":")[0]
    environment = call.for_compiler(NO_PROXY=f"{hosts},{agent}" if hosts else agent, SCCACHE_C_CUSTOM_CACHE_BUSTER=key)
    messages = processes.memory_file()
    status = processes.wait(processes.start([call.program("sccache"), *call.typed], environment, {2: messages}))
    if status == 0:
        processes.write_all(2, processes.content_of(messages))
    os.close(messages)
    return status == 0
