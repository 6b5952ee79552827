"""CustomResourceDefinitions, made by rewriting pydantic's JSON Schema into the subset that Kubernetes accepts."""

from pydantic import BaseModel

from warmforge.api import names
from warmforge.api.job import JobSpec, JobStatus
from warmforge.api.pool import MAX_NAME_LENGTH, PoolSpec, PoolStatus
from warmforge.api.values import Json, rules


def structural_schema(model: type[BaseModel]) -> Json:
    schema = model.model_json_schema(by_alias=True)
    return _convert(schema, schema.pop("$defs", {}))


def _convert(schema: Json, definitions: Json) -> Json:
    node = dict(schema)
    if "anyOf" in node:
        (not_null,) = (option for option in node.pop("anyOf") if option.get("type") != "null")
        node = not_null | node
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    node.pop("title", None)
    if node.get("default") in (None, ""):
        node.pop("default", None)
    if "x-kubernetes-validations" in node:
        node.pop("pattern", None)  # the API server would report the pattern, and not the rule's clearer message
    if node.get("type") == "integer":
        node["format"] = "int64"
    if node.get("additionalProperties") is True:
        del node["additionalProperties"]
        node["x-kubernetes-preserve-unknown-fields"] = True
    for key in ("items", "additionalProperties"):
        if key in node:
            node[key] = _convert(node[key], definitions)
    if "properties" in node:
        node["properties"] = {name: _convert(field, definitions) for name, field in node["properties"].items()}
    return node


def _column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


def _definition(kind: str, short_name: str, root: Json, columns: list[Json], subresources: Json) -> Json:
    plural = f"{kind.lower()}s"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{names.GROUP}"},
        "spec": {
            "group": names.GROUP,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "plural": plural,
                "singular": kind.lower(),
                "shortNames": [short_name],
                "categories": ["warmforge"],
            },
            "versions": [
                {
                    "name": names.VERSION,
                    "served": True,
                    "storage": True,
                    **({"subresources": subresources} if subresources else {}),
                    "additionalPrinterColumns": [*columns, _column("Age", ".metadata.creationTimestamp", "date")],
                    "schema": {"openAPIV3Schema": {"type": "object", "required": ["spec"], **root}},
                }
            ],
        },
    }


def definitions() -> list[Json]:
    pool = {
        "description": "A kind of machine that GitHub Actions jobs can ask for by label.",
        "properties": {"spec": structural_schema(PoolSpec), "status": structural_schema(PoolStatus)},
        **rules(
            (
                f"self.metadata.name.size() <= {MAX_NAME_LENGTH}",
                f"a pool's name may have {MAX_NAME_LENGTH} characters at most; put a longer label in spec.labels",
            )
        ),
    }
    pool_columns = [
        _column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
        _column("Reason", '.status.conditions[?(@.type=="Ready")].reason'),
        _column("Queued", ".status.queuedJobs", "integer"),
        _column("Starting", ".status.startingRunners", "integer"),
        _column("Idle", ".status.idleRunners", "integer"),
        _column("Busy", ".status.busyRunners", "integer"),
        _column("Max", ".spec.maxRunners", "integer"),
        _column("Volumes", ".status.volumes", "integer", wide=True),
        _column("Waiting for", '.status.conditions[?(@.type=="JobsWaiting")].message', wide=True),
    ]
    job = {
        "description": "The record of one GitHub Actions job that a pool ran.",
        "properties": {"spec": structural_schema(JobSpec), "status": structural_schema(JobStatus)},
    }
    job_columns = [
        _column("Repository", ".spec.repository"),
        _column("Job", ".spec.jobName"),
        _column("Result", ".status.reason"),
        _column("Seconds", ".status.durationSeconds", "integer"),
        _column("Hit rate", ".status.cache.hitRate"),
        _column("Bypassed", ".status.cache.bypassShare"),
        _column("Pool", ".spec.pool", wide=True),
        _column("Scope", ".status.cache.scope", wide=True),
        _column("Node", ".status.node", wide=True),
        _column("URL", ".spec.url", wide=True),
    ]
    return [
        _definition("RunnerPool", "rpool", pool, pool_columns, {"status": {}}),
        # Only the operator writes a RunnerJob. With no status subresource, creating one takes a single request.
        _definition("RunnerJob", "rjob", job, job_columns, {}),
    ]
