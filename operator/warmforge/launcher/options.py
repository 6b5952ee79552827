"""Options that make a compiler read or write files that we would not know of."""

from warmforge.launcher.errors import Uncacheable

_UNSAFE = frozenset(("-load", "-MJ", "--MD"))
_UNSAFE_PREFIXES = (
    *("-fdump-", "-fplugin", "-fpass-plugin", "-fmodule", "-fprebuilt-module", "-fdeps-", "-fprofile-use"),
    *("-fprofile-note", "-fauto-profile", "-fbranch-probabilities", "-fdiagnostics-add-output", "-ftime-"),
    *("-fdiagnostics-set-output", "-fdevice-time-trace", "-fsave-optimization-record", "-fsyntax-only", "-fanalyzer"),
    *("-fcompare-debug", "-fmem-report", "-frepo", "-save-temps", "--save-temps", "-aux-info", "-opt-record-file"),
    *("-stats-file", "-emit-pch", "-fthin-link-bitcode", "-ivfsoverlay", "-wrapper"),
)
# Options that write a second output file. ccache keeps that file only if it sees the option on the command line.
# Each pair has the option as a plan shows it, and then as it must have been typed.
_EXTRA_OUTPUTS = (
    (
        ("-ftest-coverage", "-fprofile-arcs", "-coverage-notes-file"),
        ("-coverage", "--coverage", "-ftest-coverage", "-fprofile-arcs"),
    ),
    (("-fprofile-generate",), ("-fprofile-generate",)),
    (("-gsplit-dwarf", "-split-dwarf-file"), ("-gsplit-dwarf",)),
    (("-fstack-usage", "-stack-usage-file"), ("-fstack-usage",)),
    (("-fcallgraph-info",), ("-fcallgraph-info",)),
    (("-serialize-diagnostic-file",), ("--serialize-diagnostics",)),
)
_DEPENDENCIES_IN_PLAN = ("-MD", "-MMD", "-dependency-file")
_DEPENDENCIES_TYPED = ("-MD", "-MMD", "-Wp,-MD", "-Wp,-MMD", "--generate-dependencies-with", "--generate-nonsystem-dep")
_TO_HOST_COMPILER = ("-Xcompiler", "--compiler-options")


class PlanOptions:
    def __init__(self, plan: str) -> None:
        self._options = [word for word in plan.replace('"', " ").replace("'", " ").split() if word[0] == "-"]
        self.lists_dependencies = bool(self.find(_DEPENDENCIES_IN_PLAN)) or "Filter Dependencies" in plan

    def find(self, prefixes: tuple[str, ...]) -> str:
        return next((option for option in self._options if option.startswith(prefixes)), "")

    @property
    def extra_output(self) -> str:
        """An option that writes a file other than the object and the list of dependencies."""
        return self.find(tuple(prefix for in_plan, _ in _EXTRA_OUTPUTS for prefix in in_plan))

    def require_safe(self, typed: list[str], family: str) -> None:
        for option in self._options:
            if option in _UNSAFE or option.startswith(_UNSAFE_PREFIXES) or _writes_report(option):
                raise Uncacheable("option", option)
        for in_plan, as_typed in _EXTRA_OUTPUTS:
            # nvcc hands these to its host compiler, whose files are named after temporary ones.
            if (option := self.find(in_plan)) and (family == "nvcc" or not _has(typed, as_typed)):
                raise Uncacheable("option", option)
        if self.lists_dependencies and not _has(typed, _DEPENDENCIES_TYPED):
            raise Uncacheable("option", "-MD")
        for previous, word in zip(typed, typed[1:], strict=False):
            option, _, value = word.partition("=")
            passed = word if previous in _TO_HOST_COMPILER else value if option in _TO_HOST_COMPILER else ""
            if family == "nvcc" and ",-M" in f",{passed}":
                raise Uncacheable("option", passed)


def _has(typed: list[str], prefixes: tuple[str, ...]) -> bool:
    return any(word.startswith(prefixes) for word in typed)


def _writes_report(option: str) -> bool:
    is_optimizers = option.startswith("-fopt-info") and "=" in option
    is_dumps = option.startswith("-d") and "a" in option and not option[2:].strip("aApPxHDIMNU")  # as -da and -dap
    return is_optimizers or is_dumps or (option.startswith("-fdiagnostics-format=") and option.endswith("-file"))
