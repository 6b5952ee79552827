"""A compile's plan: the commands that the compiler driver would run, as `-###` or nvcc's `--dryrun` prints them.

The command line alone says too little. The plan shows what `native` means on this machine, what a wrapper script, a
response file or NVCC_APPEND_FLAGS adds, and which programs do the work.
"""

import os

from warmforge.launcher import wrappers
from warmforge.launcher.errors import Uncacheable
from warmforge.launcher.invocation import GCC_STAGE, SCRATCH, Invocation, with_previous
from warmforge.launcher.options import PlanOptions
from warmforge.launcher.processes import capture, find_program

# Compilers read these variables directly, so no plan shows them.
_COMPILER_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "OBJC_INCLUDE_PATH", "OBJCPLUS_INCLUDE_PATH"),
    *("LANG", "LANGUAGE", "LC_ALL", "LC_CTYPE", "LC_MESSAGES"),
    *("GCC_COLORS", "GCC_URLS", "TERM_URLS", "GCC_EXTRA_DIAGNOSTIC_OUTPUT", "GCC_EXEC_PREFIX"),
)
_FOR_THE_LINKER = ("COLLECT_GCC_OPTIONS", "COLLECT_AS_OPTIONS")  # GCC copies these into an object made with -flto
_IRRELEVANT = ("LIBRARY_PATH=", "MAKEFLAGS=", "Configured with", " (in-process)")
_BEFORE_FOLDER = ("-compilation-dir=", '-compilation-dir" "', '--orig_src_path_name "')


class CompilePlan:
    def __init__(self, call: Invocation) -> None:
        """Raises `Uncacheable` if the plan cannot be read, or if a cache could not track the compile."""
        self._call = call
        self.text = ""
        self.family = "gcc"  # or clang or nvcc
        self.has_clang = False  # also as nvcc's host compiler
        self.programs: list[str] = []  # every one that takes part
        self.passes: list[str] = []  # nvcc's shell commands that preprocess, for the host and for each architecture
        self.path = call.environment.get("PATH")  # nvcc adds folders to it
        self.has_wrapper = False
        if call.role == GCC_STAGE:
            self._read_stage()
        else:
            self._read_driver()
        self.options = PlanOptions(self.text)
        self.options.require_safe(call.typed, self.family)
        self._add_surroundings()

    def _read_stage(self) -> None:
        typed = self._call.typed
        if wrappers.is_script(self._add_program(typed[0])):
            raise Uncacheable("wrapper", typed[0])
        words = [word for previous, word in with_previous(typed) if previous != "-o"]
        self.text = "".join(f" {_quoted(word)}" for word in words) + "\n"
        if any(word.startswith("-flto") for word in words):
            self.text += "".join(f"{name}={self._call.environment.get(name)}\n" for name in _FOR_THE_LINKER)

    def _read_driver(self) -> None:
        typed = self._call.typed
        first = self._add_program(typed[0])
        is_script = wrappers.is_script(first)
        if is_script and not wrappers.ends_by_running_compiler(first, self._call.environment):
            raise Uncacheable("wrapper", first)
        name = os.path.basename(typed[0])
        driver = self._read_nvcc(typed) if name == "nvcc" or name.startswith(("nvcc-", "nvcc.")) else self._read(typed)
        self.has_wrapper = is_script or not (os.path.exists(driver) and os.path.samefile(first, driver))
        if self.has_wrapper and not is_script and not wrappers.is_known_wrapper(first):
            raise Uncacheable("wrapper", first)
        self.text = _without_temporary_names(self.text)

    def _read(self, command: list[str]) -> str:
        """Adds the plan of GCC or Clang, in which each command starts with a space. Returns the driver's path."""
        text, driver = self._ask([*command, "-###"]), ""
        self.has_clang = '"-cc1"' in text
        if not self.has_clang and "/cc1" not in text:
            raise Uncacheable("other")
        self.family = "clang" if self.has_clang else "gcc"
        for line in text.split("\n"):
            if not line or line.startswith(_IRRELEVANT):
                continue
            if line.startswith("COLLECT_GCC="):
                driver = self._add_program(line.partition("=")[2])
            elif line[0] == " ":
                program = self._add_program(_first_word(line))
                driver = program if '" "-cc1" ' in line else driver
            self.text += f"{line}\n"
        return driver

    def _read_nvcc(self, command: list[str]) -> str:
        """nvcc prints variables and then commands, as it would hand them to a shell."""
        import shlex

        text = self._ask([*command, "--dryrun"])
        if "_stderr" in text:  # with --threads, the commands come in any order
            flags = f"{self._call.environment.get('NVCC_APPEND_FLAGS', '')} --threads 1"
            text = self._ask([*command, "--dryrun"], NVCC_APPEND_FLAGS=flags)
        variables: dict[str, str] = {}
        host: list[str] = []
        for line in text.split("\n"):
            step = line.removeprefix("#$ ")
            name, is_variable, value = step.partition("=")
            if is_variable and name.isidentifier():
                variables[name] = value
                self.path = variables.get("PATH", self.path)
                if name in ("PATH", "LD_LIBRARY_PATH"):  # these differ between CPU and GPU nodes
                    continue
            elif step != line and " -" in step and not step.startswith(("--", "rm ")):
                self._add_program(_first_word(step).replace("$CICC_PATH", variables.get("CICC_PATH", "")))
                if " -E -x c++ " in step:
                    self.passes.append(step)
                elif " -c -x c++ " in step:
                    host = shlex.split(step)[:-3]
            self.text += f"{line}\n"
        if len(self.passes) < 2 or not host:
            raise Uncacheable("other")
        if libraries := variables.get("NVVMIR_LIBRARY_DIR"):
            self.programs += [f"{libraries}/{name}" for name in sorted(os.listdir(libraries)) if name.endswith(".bc")]
        self._read([*host, os.devnull])
        self.family = "nvcc"
        return f"{variables.get('_HERE_')}/nvcc"

    def _ask(self, command: list[str], **variables: str) -> str:
        path = {} if self.path is None else {"PATH": self.path}
        environment = self._call.for_compiler(LC_ALL="C", TMPDIR=SCRATCH, **path, **variables)
        status, output, messages = capture(command, environment)
        if status:
            raise Uncacheable("other")
        return os.fsdecode(output + messages)

    def _add_program(self, name: str) -> str:
        program = find_program(name, self.path)
        if program is None:
            raise Uncacheable("other")
        if program not in self.programs:
            self.programs.append(program)
        return program

    def _add_surroundings(self) -> None:
        call = self._call
        for option in _BEFORE_FOLDER:
            self.text = self.text.replace(option + call.checkout, option)
        self.text += f"in {call.folder.removeprefix(call.checkout)} with {' '.join(self.programs)}\n"
        self.text += "".join(
            f"{name}={call.environment[name]}\n" for name in _COMPILER_VARIABLES if name in call.environment
        )


def _quoted(word: str) -> str:
    """As `-###` prints an argument."""
    if word and not any(character in word for character in ' "\\\n'):
        return word
    return '"' + word.replace("\\", "\\\\").replace('"', '\\"') + '"'


def _first_word(command: str) -> str:
    """`"/usr/bin"/gcc -E` gives /usr/bin/gcc."""
    word = ""
    for index, piece in enumerate(command.lstrip().split('"')):
        if index % 2 == 0 and " " in piece:
            return word + piece.partition(" ")[0]
        word += piece
    return word


def _without_temporary_names(text: str) -> str:
    """Drops the names of files in the scratch folder, and the process's id from nvcc's `tmpxft_0000abcd_00000000`."""
    for start, characters in ((SCRATCH, None), ("tmpxft_", "0123456789abcdef_")):
        first, *others = text.split(start)
        rests = [piece.lstrip(characters) if characters else _after_word(piece) for piece in others]
        text = "TEMPORARY".join([first, *rests])
    return text


def _after_word(text: str) -> str:
    return text[min((end for end in map(text.find, " \"'\n") if end >= 0), default=len(text)) :]
