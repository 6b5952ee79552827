"""The part of the `${{ }}` language that the stand-in evaluates: lookups, literals, comparisons and a few functions."""

import json
import re
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

Contexts = Mapping[str, Any]
Expression = Callable[[Contexts], Any]

# The status functions read their answers from the contexts, under keys such as "success()".
_STATUS_CALL = re.compile(r"\b(success|failure|cancelled|always)\s*\(", re.IGNORECASE)
_CONTEXTS = {"github", "env", "matrix", "needs", "steps", "runner", "job", "strategy", "secrets", "vars", "inputs"}
_LITERALS = {"true": True, "false": False, "null": None}
_EMBEDDED = re.compile(r"\$\{\{(.*?)\}\}", re.DOTALL)
_TOKEN = re.compile(r"'(?:[^']|'')*'|-?\d+(?:\.\d+)?|[A-Za-z_][\w-]*|==|!=|&&|\|\||\S")


class ExpressionError(ValueError):
    pass


def to_text(value: Any) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value)


def render(value: Any, contexts: Contexts) -> Any:
    """Fill in every expression in a YAML value. A string that is one whole expression keeps the result's type."""
    if isinstance(value, dict):
        return {key: render(item, contexts) for key, item in value.items()}
    if isinstance(value, list):
        return [render(item, contexts) for item in value]
    if not isinstance(value, str):
        return value
    whole = _EMBEDDED.match(value)
    if whole and whole.end() == len(value):
        return _parse(whole[1])(contexts)
    return _EMBEDDED.sub(lambda match: to_text(_parse(match[1])(contexts)), value)


def holds(condition: Any, contexts: Contexts, *, success: bool, failure: bool, cancelled: bool) -> bool:
    """Evaluate an `if`. One that calls no status function also needs success()."""
    source = _condition_source(condition)
    status = {"success()": success, "failure()": failure, "cancelled()": cancelled, "always()": True}
    return (success or bool(_STATUS_CALL.search(source))) and bool(_parse(source)({**contexts, **status}))


def check(value: Any, *, is_condition: bool = False) -> None:
    """Raise ExpressionError if a YAML value holds an expression that cannot be parsed."""
    if is_condition:
        _parse(_condition_source(value))
    elif isinstance(value, (dict, list)):
        for item in value.values() if isinstance(value, dict) else value:
            check(item)
    elif isinstance(value, str):
        for source in _EMBEDDED.findall(value):
            _parse(source)


def full_condition(condition: Any) -> str:
    """An `if` as the runner is given it."""
    source = _condition_source(condition).strip()
    return source if _STATUS_CALL.search(source) else f"success() && ({source})"


def as_one_expression(text: str) -> str | None:
    """The expression that gives `text` with its embedded expressions filled in, or None if it has none."""
    parts = _EMBEDDED.split(text)
    literals, sources = parts[::2], [source.strip() for source in parts[1::2]]
    if not sources or literals == ["", ""]:
        return sources[0] if sources else None
    escaped = [literal.replace("'", "''").replace("{", "{{").replace("}", "}}") for literal in literals]
    pattern = escaped[0] + "".join(f"{{{index}}}{literal}" for index, literal in enumerate(escaped[1:]))
    return f"format('{pattern}', {', '.join(sources)})"


def _condition_source(condition: Any) -> str:
    source = to_text(condition).strip() or "success()"
    whole = _EMBEDDED.fullmatch(source)
    return whole[1] if whole else source


def _fold(value: Any) -> str:
    return to_text(value).lower()


def _contains(whole: Any, part: Any) -> bool:
    return _fold(part) in ([_fold(item) for item in whole] if isinstance(whole, list) else _fold(whole))


def _from_json(text: Any) -> Any:
    try:
        return json.loads(to_text(text))
    except ValueError as error:
        raise ExpressionError(f"fromJSON: {error}") from error


def _member(container: Any, key: Any) -> Any:
    if isinstance(container, list):
        return container[key] if isinstance(key, int) and 0 <= key < len(container) else None
    if isinstance(container, dict):
        return next((value for name, value in container.items() if _fold(name) == _fold(key)), None)
    return None


_FUNCTIONS: dict[str, tuple[int, Callable[..., Any]]] = {
    "contains": (2, _contains),
    "startswith": (2, lambda text, start: _fold(text).startswith(_fold(start))),
    "endswith": (2, lambda text, end: _fold(text).endswith(_fold(end))),
    "tojson": (1, lambda value: json.dumps(value, indent=2)),
    "fromjson": (1, _from_json),
}
_OPERATORS: tuple[dict[str, Callable[[Expression, Expression], Expression]], ...] = (  # loosest first
    {"||": lambda left, right: lambda contexts: left(contexts) or right(contexts)},
    {"&&": lambda left, right: lambda contexts: left(contexts) and right(contexts)},
    {
        "==": lambda left, right: lambda contexts: _fold(left(contexts)) == _fold(right(contexts)),
        "!=": lambda left, right: lambda contexts: _fold(left(contexts)) != _fold(right(contexts)),
    },
)


def _constant(value: Any) -> Expression:
    return lambda _: value


def _lookup(container: Expression, key: Expression) -> Expression:
    return lambda contexts: _member(container(contexts), key(contexts))


@lru_cache(maxsize=1024)
def _parse(source: str) -> Expression:
    parser = _Parser(source)
    expression = parser.binary()
    parser.expect("")
    return expression


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = source.strip()
        self._tokens: list[str] = _TOKEN.findall(source)[::-1]

    def binary(self, level: int = 0) -> Expression:
        if level == len(_OPERATORS):
            return self._operand()
        left = self.binary(level + 1)
        while self._peek() in _OPERATORS[level]:
            left = _OPERATORS[level][self._take()](left, self.binary(level + 1))
        return left

    def expect(self, token: str) -> None:
        if (found := self._take()) != token:
            raise self._unsupported(found)

    def _operand(self) -> Expression:
        if self._peek() == "!":
            self._take()
            negated = self._operand()
            return lambda contexts: not negated(contexts)
        value = self._atom()
        while self._peek() in (".", "["):
            if self._take() == "[":
                value = _lookup(value, self.binary())
                self.expect("]")
            elif re.match(r"[A-Za-z_]", name := self._take()):
                value = _lookup(value, _constant(name))
            else:
                raise self._unsupported(name)
        return value

    def _atom(self) -> Expression:
        token = self._take()
        name = token.lower()
        if token == "(":
            inner = self.binary()
            self.expect(")")
            return inner
        if len(token) > 1 and token[0] == "'":
            return _constant(token[1:-1].replace("''", "'"))
        if re.match(r"-?\d", token):
            return _constant(float(token) if "." in token else int(token))
        if name in _LITERALS:
            return _constant(_LITERALS[name])
        if name in _CONTEXTS:
            return lambda contexts: contexts.get(name)
        if _STATUS_CALL.match(f"{name}("):
            self.expect("(")
            self.expect(")")
            return lambda contexts: contexts.get(f"{name}()")
        if name not in _FUNCTIONS:
            raise self._unsupported(token)
        count, function = _FUNCTIONS[name]
        arguments = []
        for position in range(count):
            self.expect("," if position else "(")
            arguments.append(self.binary())
        self.expect(")")
        return lambda contexts: function(*(argument(contexts) for argument in arguments))

    def _peek(self) -> str:
        return self._tokens[-1] if self._tokens else ""

    def _take(self) -> str:
        return self._tokens.pop() if self._tokens else ""

    def _unsupported(self, token: str) -> ExpressionError:
        found = repr(token) if token else "the end"
        return ExpressionError(f"The stand-in cannot read {found} in the expression: {self._source}")
