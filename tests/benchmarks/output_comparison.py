"""Compares the files of builds with Warmforge against those of two plain builds, made without Warmforge."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tests.benchmarks.bench import require
from tests.benchmarks.rows import Row, Target

_ALL = Target("ratio", "at least", 1)


@dataclass(frozen=True)
class Build:
    seconds: float
    files: Mapping[str, str]  # each output's digest, by path
    # The digests of binaries without their symbols, because nvcc puts the names of temporary files in symbols.
    stripped: Mapping[str, str] = field(default_factory=dict)


def compare_outputs(project: str, plain: tuple[Build, Build], label: str, build: Build) -> Iterator[Row]:
    """A file that differs even between the two plain builds is compared stripped, or else left out."""
    first, second = plain
    odd = sorted(build.files.keys() ^ first.files.keys())
    require(not odd, f"{project}: {len(odd)} files are in only the plain or the {label} build, such as {odd[:3]}.")
    exact = [path for path in first.files if first.files[path] == second.files.get(path)]
    stripped = [
        path for path in first.stripped if path not in exact and first.stripped[path] == second.stripped.get(path)
    ]
    different = [path for path in exact if build.files[path] != first.files[path]]
    different += [path for path in stripped if build.stripped[path] != first.stripped[path]]
    compared = len(exact) + len(stripped)
    note = f"{len(exact)} byte for byte and {len(stripped)} stripped, of {len(first.files)}"
    note += "".join(f"; {path} differs" for path in different[:3])
    yield Row(f"{project}, equal files, {label}", "files", compared - len(different), compared, "plain", _ALL, note)
    yield Row(f"{project}, {label}", "s", build.seconds, min(first.seconds, second.seconds), "plain")
