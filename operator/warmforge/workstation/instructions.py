"""The settings that `cache connect` tells the user to put in their shell and in ~/.bazelrc."""

import shlex
from pathlib import Path

from warmforge.protocol.pod import workspace_of
from warmforge.workstation import compilers
from warmforge.workstation.compilers import CompilerCache


def compiler_settings(tools: Path, proxy: str, compiler: CompilerCache) -> str:
    variables = compilers.variables(str(tools), proxy, compiler)
    return "\n".join(
        [
            '# C, C++ and CUDA: in the shell that builds. CMake and Meson need no more; give Make CXX="ccache g++".',
            *(f"export {name}={shlex.quote(value)}" for name, value in variables.items()),
            f'export PATH={shlex.quote(f"{tools}/bin")}:"$PATH"',
        ]
    )


def relocatable_advice(checkout: Path) -> str:
    return f"export WARMFORGE_CHECKOUT={shlex.quote(str(checkout))}"


def path_advice(checkout: Path, url: str, tools: Path, image: str | None) -> str:
    """An object holds the paths that it was compiled at, so only a build at the same paths may have it."""
    workspace = workspace_of(url.rpartition("/")[2])
    volumes = [f"--volume={checkout}:{workspace}", f"--volume={tools}:{tools}:ro", f"--workdir={workspace}"]
    commands = [
        ["docker", "run", "--rm", "-it", "--network=host", *volumes, image if image and "@" in image else "CI_IMAGE"],
        ["sudo", "mount", "--mkdir", "--bind", str(checkout), workspace],
    ]
    in_docker, in_place = (shlex.join(command).replace("\n", "?") for command in commands)
    return f"""
# These compiles hit only at CI's path, {workspace}. Start that shell in CI's image:
#   {in_docker} bash
# Or, if you are in that image already:
#   {in_place} && cd {workspace}"""


def bazel_settings(proxy: str, has_digest: bool) -> str:
    no_digest = "" if has_digest else "# Without --image-digest, Bazel finds none of CI's results.\n"
    return f"""\
# Bazel: in ~/.bazelrc. Before Bazel 9, CI too must use the last line, or PATH makes every key differ.
{no_digest}build --remote_cache={proxy}/bazel
build --remote_download_outputs=all
build --incompatible_strict_action_env

# A hit needs CI's compiler and flags. Leave this running while you build; Ctrl-C stops it."""
