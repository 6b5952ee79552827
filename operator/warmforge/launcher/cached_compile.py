"""One compile's way through the cache: find its key, then restore its outputs, or compile and store them."""

import time

from warmforge.launcher.agent_connection import AgentConnection
from warmforge.launcher.command import precompiles_header, read_command
from warmforge.launcher.compiler_run import CompilerRun
from warmforge.launcher.errors import Uncacheable
from warmforge.launcher.hashing import InputFiles
from warmforge.launcher.invocation import DEFAULT, GCC_STAGE, OWN_CCACHE, Invocation, make_scratch, with_previous
from warmforge.launcher.plan import CompilePlan
from warmforge.launcher.random_folders import RandomFolders
from warmforge.launcher.record import ScanRecord, StoredRecords
from warmforge.launcher.toolchain import Toolchain


class CachedCompile:
    def __init__(self, call: Invocation, agent: AgentConnection, compiler: CompilerRun) -> None:
        """Raises `NotACompile` or `Uncacheable` if the command must run as it was typed."""
        self._call, self._agent, self._compiler = call, agent, compiler
        self._inputs = InputFiles()
        self._command = read_command(call)
        make_scratch()
        self._plan = CompilePlan(call)
        if call.role == GCC_STAGE and (option := self._plan.options.extra_output):
            raise Uncacheable("option", option)
        self._toolchain = Toolchain(call, self._inputs, self._plan.programs)

        arguments = call.typed[1:]
        pairs = with_previous(arguments)
        self._arguments = [word for previous, word in pairs if call.role != GCC_STAGE or previous != "-o"]
        named = RandomFolders.named_in([call.folder, *self._arguments])
        self._uses_own_store = call.role == GCC_STAGE or (bool(named.names) and self._has_plain_outputs())
        self._folders = named if self._uses_own_store else RandomFolders([])
        self._keeps_random_names = bool(named.names) and not self._uses_own_store

        plan = "\0".join([self._plan.text, *self._arguments])
        name = f"{call.folder.removeprefix(call.checkout)}\0{self._command.name}\0{call.role == GCC_STAGE}"
        self._records = StoredRecords(agent, self._folders, plan, name)
        self._of_this_plan = self._records.of_this_plan() if call.uses_agent else None
        self._earlier = self._of_this_plan

    def key_for_another_ccache(self) -> str:
        record = self._find_record(may_start=False)
        if record is not self._earlier and self._is_unchanged(record):
            self._store_record(record)
        return record.key

    def run(self, base_folder: str) -> bool:
        """Whether the outputs were restored. If not, the caller finishes the compile and shows its messages."""
        call, compiler = self._call, self._compiler
        uses_sccache = call.compiler_cache == "sccache" and call.role != OWN_CCACHE and not self._uses_own_store
        if uses_sccache:
            from warmforge.launcher import sccache

            sccache.require_supported(call, self._plan)
        # ccache removes an earlier .dwo file, and would take a new precompiled header for an input.
        confuses_ccache = self._plan.options.extra_output or precompiles_header(call)
        record = self._find_record(
            may_start=not (uses_sccache or base_folder or self._plan.has_wrapper or confuses_ccache)
        )
        if compiler.has_started and compiler.finish() != 0:
            return False
        if compiler.has_terminal_messages:
            is_cached = False
        elif self._uses_own_store:
            is_cached = self._through_own_store(record)
        elif uses_sccache:
            is_cached = sccache.run_sccache(call, record.key)
        else:
            from warmforge.launcher.ccache import run_ccache

            family = self._plan.family
            is_cached = run_ccache(call, family, record.key, base_folder, compiler, lambda: self._may_store(record))
        if is_cached:
            self._conclude(record, is_known=not uses_sccache)
        elif not compiler.status:
            raise Uncacheable("terminal" if compiler.has_terminal_messages else "other")
        return is_cached and not compiler.has_started

    def _has_plain_outputs(self) -> bool:
        options, command = self._plan.options, self._command
        names_all = bool(command.output) and options.lists_dependencies == bool(command.dependencies)
        return self._call.role == DEFAULT and self._call.uses_agent and names_all and not options.extra_output

    def _find_record(self, *, may_start: bool) -> ScanRecord:
        if self._earlier and self._earlier.holds(self._toolchain.digests, self._inputs):
            return self._earlier
        if self._agent.is_down and self._call.role == DEFAULT and self._call.compiler_cache != "sccache":
            raise Uncacheable("other")
        if self._call.uses_agent and self._earlier is None:
            self._earlier = self._records.of_last_plan()
            # Nothing like this was ever compiled, so a hit is unlikely. The scan then need not delay the compile.
            if may_start and self._earlier is None:
                self._compiler.start()
        from warmforge.launcher.causes import for_record
        from warmforge.launcher.scan import scan

        programs = self._toolchain.digests
        record = scan(self._call, self._plan, self._command.output, programs, self._inputs, self._folders)
        record.arguments = for_record(self._arguments)
        return record

    def _through_own_store(self, record: ScanRecord) -> bool:
        from warmforge.launcher.own_store import OwnStore

        store = OwnStore(self._call, self._command, self._agent, self._folders, record.key)
        if not self._compiler.has_started and store.restore():
            return True
        if self._compiler.finish() != 0 or not self._may_store(record):
            return False
        store.store(self._compiler)
        return True

    def _may_store(self, record: ScanRecord) -> bool:
        return not self._compiler.has_terminal_messages and self._is_unchanged(record)

    def _is_unchanged(self, record: ScanRecord) -> bool:
        """If an input changed during the compile, the outputs may not belong to the key."""
        return self._inputs.are_unchanged([*record.files, *self._toolchain.files]) and record.is_still_absent()

    def _conclude(self, record: ScanRecord, *, is_known: bool) -> None:
        """`is_known`: whether we can tell a hit from a miss. sccache runs the compiler in its server."""
        compiler, earlier, seconds = self._compiler, self._earlier, time.monotonic() - self._call.began
        is_hit = not compiler.has_started if is_known else earlier is not None and earlier.key == record.key
        if record is not earlier:
            record.seconds = (earlier.seconds if earlier else 0) if is_hit else compiler.seconds or seconds
            if self._of_this_plan is None or self._of_this_plan.to_text() != record.to_text():
                self._store_record(record)
        if is_hit:
            self._agent.send_note("hit", record.seconds - seconds)
        elif self._keeps_random_names:
            self._agent.send_note("miss", compiler.seconds or seconds, "temporary-folder")
        else:
            from warmforge.launcher.causes import cause_of_miss

            cause = cause_of_miss(self._call, record, earlier, is_same_plan=self._of_this_plan is not None)
            self._agent.send_note("miss", compiler.seconds or seconds, *cause)

    def _store_record(self, record: ScanRecord) -> None:
        # After a miss, the inputs have just been checked.
        if self._call.uses_agent and (self._compiler.has_started or self._inputs.are_unchanged(list(record.files))):
            self._records.store(record)
