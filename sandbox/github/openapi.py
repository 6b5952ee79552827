"""Checks recorded traffic against GitHub's own OpenAPI descriptions. For tests: the server never imports it."""

import json
import re
import tarfile
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Any

from jsonschema import Draft4Validator, Draft202012Validator

from sandbox import commands, store
from sandbox.github.model import Delivery, Exchange

REST_PACKAGE = "@octokit/openapi@24.0.0"
WEBHOOKS_PACKAGE = "@octokit/openapi-webhooks@12.1.0"

_FILE = "api.github.com.json"
# Any route can answer these, although the description lists them for few.
_COMMON_REFUSALS = {400, 401, 403, 404, 429}
_BASIC_ERROR = {"$ref": "#/components/schemas/basic-error"}


def validate(exchanges: Iterable[Exchange]) -> set[tuple[str, str]]:
    """Raise AssertionError for traffic that the description does not allow. Return the operations seen."""
    problems, seen = [], set()
    for exchange in exchanges:
        if exchange.request_body is None:
            raise ValueError("Start the stand-in GitHub with record_bodies=True")
        template = _template(exchange)
        found = _check(exchange, template) if template else ["GitHub has no such route"]
        problems += [f"{exchange.method} {exchange.path} ({exchange.status}): {problem}" for problem in found]
        if template:
            seen.add((exchange.method, template))
    _report(problems)
    return seen


def validate_webhooks(deliveries: Iterable[Delivery]) -> None:
    components, problems = _description(WEBHOOKS_PACKAGE)["components"], []
    for delivery in deliveries:
        name = "-".join(filter(None, ("webhook", delivery.event, delivery.action))).replace("_", "-")
        validator = Draft202012Validator({"$ref": f"#/components/schemas/{name}", "components": components})
        problems += [f"{name} {one.json_path}: {one.message[:200]}" for one in validator.iter_errors(delivery.payload)]
    _report(problems)


def _report(problems: list[str]) -> None:
    if problems:
        raise AssertionError("\n".join(["GitHub's description does not allow:", *list(dict.fromkeys(problems))[:30]]))


@cache
def _description(package: str) -> Any:
    def fetch(folder: Path) -> None:
        commands.run("npm", "pack", "--silent", "--ignore-scripts", package, cwd=folder)
        (archive,) = folder.glob("*.tgz")
        with tarfile.open(archive, "r|gz") as tar:
            content = tar.extractfile(next(member for member in tar if member.name == f"package/generated/{_FILE}"))
            assert content
            (folder / _FILE).write_bytes(content.read())
        archive.unlink()

    description = json.loads((store.cached("openapi", package, fetch) / _FILE).read_bytes(), object_hook=_allow_null)
    if package == REST_PACKAGE:
        # The schema wants an account to be both a user and an enterprise, which even GitHub's example is not.
        account = description["components"]["schemas"]["installation"]["properties"]["account"]["anyOf"][-1]
        account["anyOf"] = account.pop("allOf")
    return description


def _allow_null(node: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI 3.0 has `nullable` where JSON Schema has a null type."""
    if node.get("nullable") is not True:
        return node
    return {"anyOf": [{"type": "null"}, {key: value for key, value in node.items() if key != "nullable"}]}


@cache
def _templates() -> list[tuple[re.Pattern[str], str]]:
    """Paths with the fewest parameters come first, so that `runners/downloads` is not read as a runner's id."""
    paths = sorted(_description(REST_PACKAGE)["paths"], key=lambda path: path.count("{"))
    return [(re.compile(re.sub(r"\{[^}]+\}", "[^/]+", path)), path) for path in paths]


def _template(exchange: Exchange) -> str | None:
    paths, method = _description(REST_PACKAGE)["paths"], exchange.method.lower()
    return next(
        (path for shape, path in _templates() if shape.fullmatch(exchange.path) and method in paths[path]), None
    )


def _check(exchange: Exchange, template: str) -> Iterator[str]:
    operation = _description(REST_PACKAGE)["paths"][template][exchange.method.lower()]
    parameters = {(one["in"], one["name"]): one for one in map(_resolve, operation.get("parameters", []))}
    segments = zip(template.split("/"), exchange.path.split("/"), strict=True)
    given = {("path", name.strip("{}")): value for name, value in segments if name.startswith("{")}
    given |= {("query", name): value for name, value in exchange.query.items()}
    for (place, name), text in given.items():
        if (place, name) not in parameters:
            yield f"unknown {place} parameter {name}"
        else:
            schema = _resolve(parameters[place, name]["schema"])
            yield from _errors(name, schema, text if schema.get("type") == "string" else _parse(text))

    request = operation.get("requestBody", {})
    if exchange.request_body and not request:
        yield "the route takes no body"
    elif exchange.request_body or request.get("required"):
        yield from _errors("request", _json_schema(request), _parse(exchange.request_body or b""))
    if not exchange.injected:
        yield from _check_answer(exchange, operation["responses"])


def _check_answer(exchange: Exchange, responses: dict[str, Any]) -> Iterator[str]:
    status, body = exchange.status, exchange.response_body or b""
    if str(status) in responses:
        schema = _json_schema(responses[str(status)])
    elif status in _COMMON_REFUSALS:
        schema = _BASIC_ERROR
    elif status == 304 and exchange.method == "GET":
        schema = None
    else:
        yield "undocumented status"
        return
    if schema:
        yield from _errors("answer", schema, _parse(body))
    elif body:
        yield "the answer should have no body"


def _errors(place: str, schema: Any, value: Any) -> Iterator[str]:
    validator = Draft4Validator({"allOf": [schema], "components": _description(REST_PACKAGE)["components"]})
    for error in validator.iter_errors(value):
        yield f"{place} {error.json_path}: {error.message[:200]}"
    if place == "request" and isinstance(value, dict):
        known = _resolve(schema.get("anyOf", [schema])[-1]).get("properties", value)
        yield from (f"unknown request field {name}" for name in value if name not in known)


def _json_schema(message: Any) -> Any:
    return _resolve(message).get("content", {}).get("application/json", {}).get("schema")


def _resolve(node: Any) -> Any:
    if "$ref" not in node:
        return node
    _, _, section, name = node["$ref"].split("/")
    return _description(REST_PACKAGE)["components"][section][name]


def _parse(text: str | bytes) -> Any:
    try:
        return json.loads(text)
    except ValueError:
        return text
