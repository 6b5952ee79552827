"""Reads YAML with line numbers and size limits.

PyYAML only parses here. Its loaders would type values by rules that are neither GitHub's nor Helm's: for example,
they read a workflow's key `on` as True.
"""

import codecs
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 64
MAX_WEIGHT = 100_000  # a file's size with its aliases expanded: 1 for each value, plus 1 for each 50 characters

_NULLS = {"", "~", "null", "Null", "NULL"}
_BOOLEANS = {"true": True, "false": False}
_HELM_BOOLEANS = _BOOLEANS | {"yes": True, "y": True, "on": True, "no": False, "n": False, "off": False}
_INTEGER = re.compile(r"[-+]?[0-9]{1,18}")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_PASTE_MISTAKES = (
    (r"^ *\t", "a tab", "Indent with spaces."),
    (r"(^|:) *\xa0", "a no-break space", "Type a plain space in its place."),
    (r"^```", "a Markdown fence", "Remove it."),
)


class InvalidFile(Exception):
    def __init__(self, message: str, fix: str, line: int = 1) -> None:
        super().__init__(f"{message} {fix}")
        self.message, self.fix, self.line = message, fix, line


class BlockScalar(str):
    """A `|` scalar. Its lines are the file's lines, starting at `first_line`."""

    first_line: int


class YamlMap(dict[str, Any]):
    """A mapping that knows the line of each key."""

    def __init__(self) -> None:
        self.lines: dict[str, int] = {}

    def part(self, key: str) -> "YamlMap":
        """The mapping under `key`, or an empty mapping if the value is missing or of another type."""
        found = self.get(key)
        return found if isinstance(found, YamlMap) else YamlMap()


def read_documents(path: Path, *, as_helm: bool = False) -> list[Any]:
    """GitHub reads YAML 1.2. Helm and kubectl also know merge keys, `yes` and `on`."""
    text = _read_text(path)
    try:
        return _DocumentBuilder(text, as_helm).documents()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        start = error.context_mark.line + 1 if error.context_mark else line - 1
        for number, written in list(enumerate(text.split("\n"), 1))[max(min(start, line) - 1, 0) : line]:
            for pattern, name, fix in _PASTE_MISTAKES:
                if re.search(pattern, written):
                    raise InvalidFile(f"The file is not valid YAML: this line has {name}.", fix, number) from None
        problem = " ".join(filter(None, (error.problem, error.context)))
        raise InvalidFile(f"The file is not valid YAML: {problem}.", "Check indentation and quotes.", line) from None


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InvalidFile(
            f"The file cannot be read: {error.strerror}.", "Check the path and its permissions."
        ) from None
    if len(data) > MAX_BYTES:
        raise InvalidFile("The file is larger than 1 MiB.", "Split it.")
    encoding = "utf-16" if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)) else "utf-8-sig"
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        raise InvalidFile(
            "The file is not UTF-8.", "Save it as UTF-8.", data.count(b"\n", 0, error.start) + 1
        ) from None
    if odd := yaml.reader.Reader.NON_PRINTABLE.search(text):
        message, line = f"The file has the control character U+{ord(odd[0]):04X}.", text.count("\n", 0, odd.start()) + 1
        raise InvalidFile(message, "Remove it, and save the file as UTF-8.", line)
    return text


class _DocumentBuilder:
    def __init__(self, text: str, as_helm: bool) -> None:
        self._events: Iterator[Any] = yaml.parse(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
        self._as_helm = as_helm
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # the value, its weight and its height
        self._weight = 0
        self._deepest = 0

    def documents(self) -> list[Any]:
        found = [self._value(event, 0) for event in self._events if isinstance(event, yaml.NodeEvent)]
        return [document for document in found if document is not None]

    def _children(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _count(self, weight: int, depth: int, line: int) -> None:
        self._weight += weight
        self._deepest = max(self._deepest, depth)
        if self._weight > MAX_WEIGHT:
            raise InvalidFile(
                "The file is too large once its aliases are expanded.", "Use fewer aliases, or split it.", line
            )
        if depth > MAX_DEPTH:
            raise InvalidFile(f"The file is nested more than {MAX_DEPTH} levels deep.", "Flatten it.", line)

    def _value(self, event: Any, depth: int) -> Any:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                fix = "Define the anchor first, or put the text in quotes."
                raise InvalidFile(
                    f"The alias *{event.anchor} has no complete anchor of that name before it.", fix, line
                )
            value, weight, height = self._anchors[event.anchor]
            self._count(weight, depth + height, line)
            return value
        weight_before, deepest_before, self._deepest = self._weight, self._deepest, 0
        self._count(1 + len(getattr(event, "value", "")) // 50, depth, line)
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event, line)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = [self._value(child, depth + 1) for child in self._children()]
        else:
            value = self._map(depth + 1)
        if event.anchor:
            self._anchors[event.anchor] = value, self._weight - weight_before, self._deepest - depth
        self._deepest = max(self._deepest, deepest_before)
        return value

    def _map(self, depth: int) -> YamlMap:
        made = YamlMap()
        for event in self._children():
            line, parsed = event.start_mark.line + 1, self._value(event, depth)
            if isinstance(parsed, list | dict):
                raise InvalidFile("A key is a list or a map.", "Put text that starts with { or [ in quotes.", line)
            key, value = str(getattr(event, "value", parsed)), self._value(next(self._events), depth)
            if key == "<<":
                self._merge(made, value, line)
            elif key in made and not self._as_helm:
                raise InvalidFile(f"The key `{key}` is already on line {made.lines[key]}.", "Remove one.", line)
            else:
                made[key], made.lines[key] = value, line
        return made

    def _merge(self, made: YamlMap, value: Any, line: int) -> None:
        if not self._as_helm:
            raise InvalidFile("GitHub knows anchors, but no merge keys (<<).", "Alias a whole value instead.", line)
        merged = YamlMap()
        for source in reversed(value) if isinstance(value, list) else [value]:
            if not isinstance(source, YamlMap):
                raise InvalidFile("The value of a merge key (<<) is not a map.", "Give it the alias of a map.", line)
            merged.update(source)
            merged.lines.update(source.lines)
        # Unlike YAML's specification, Helm lets a merge replace the keys above it, and does not say so.
        if lost := next((key for key in made if key in merged and merged[key] != made[key]), None):
            raise InvalidFile(f"Helm lets this merge key (<<) replace the `{lost}` above it.", "Put << first.", line)
        made.update(merged)
        made.lines.update(merged.lines)

    def _scalar(self, event: Any, line: int) -> Any:
        text: str = event.value
        if event.style == "|":
            block = BlockScalar(text)
            block.first_line = line + 1
            return block
        if event.style or (event.tag or "").endswith(":str"):
            return text
        if text in _NULLS:
            return None
        booleans = _HELM_BOOLEANS if self._as_helm else _BOOLEANS
        if text.lower() in booleans and text in (text.lower(), text.title(), text.upper()):
            return booleans[text.lower()]
        if _INTEGER.fullmatch(text):
            return int(text)
        return float(text) if _FLOAT.fullmatch(text) else text
