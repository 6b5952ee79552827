"""Apps that are registered from a manifest."""

import json
import re
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import jsonschema
from yarl import URL

from sandbox.github.auth import Credentials
from sandbox.github.errors import ApiError, not_found
from sandbox.github.model import App, Owner
from sandbox.github.webhooks import Webhooks

_CODE_SECONDS, _LONGEST_NAME = 3600, 34
_TEXT, _SWITCH, _LEVEL = {"type": "string"}, {"type": "boolean"}, {"enum": ["read", "write"]}
_URL = {"type": "string", "pattern": "^https?://"}


def _object(properties: dict[str, Any], *required: str) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


_PERMISSIONS = dict.fromkeys(("actions", "administration", "organization_self_hosted_runners"), _LEVEL)
_MANIFEST = _object(
    {
        **dict.fromkeys(("name", "description"), _TEXT),
        **dict.fromkeys(("url", "redirect_url", "setup_url"), _URL),
        **dict.fromkeys(("public", "request_oauth_on_install", "setup_on_update"), _SWITCH),
        "callback_urls": {"type": "array", "items": _URL, "maxItems": 10},
        "hook_attributes": _object({"url": _URL, "active": _SWITCH}, "url"),
        "default_events": {"type": "array", "items": {"enum": ["workflow_job"]}},
        "default_permissions": _object({**_PERMISSIONS, "metadata": {"enum": ["read"]}}),
    },
    "url",
    "redirect_url",
)


@dataclass(eq=False)
class Registered:
    app: App
    name: str
    slug: str
    manifest: dict[str, Any]
    webhook_secret: str | None = field(repr=False)


def parse(text: str) -> dict[str, Any]:
    try:
        manifest: dict[str, Any] = json.loads(text)
        jsonschema.validate(manifest, _MANIFEST)
    except (ValueError, jsonschema.ValidationError) as error:
        raise ApiError(422, f"Invalid GitHub App configuration: {str(error).splitlines()[0]}") from error
    hook = manifest.get("hook_attributes")
    if hook and URL(hook["url"]).host in ("localhost", "127.0.0.1", "::1"):
        raise ApiError(422, "Hook url is not supported because it isn't reachable over the public Internet")
    if manifest.get("default_events") and not hook:
        raise ApiError(422, "Hook url cannot be blank")
    if manifest.get("default_events") and "actions" not in manifest.get("default_permissions", {}):
        raise ApiError(422, "Default events are not supported by permissions: workflow_job")
    return manifest


class Manifests:
    def __init__(self, clock: Callable[[], float], credentials: Credentials, webhooks: Webhooks, pages: str) -> None:
        self.pages = pages  # where Apps have their public page
        self.user: Owner | None = None
        self.by_slug: dict[str, Registered] = {}
        self._codes: dict[str, Registered] = {}
        self._clock, self._credentials, self._webhooks = clock, credentials, webhooks

    def register(self, owner: Owner, name: str, manifest: dict[str, Any]) -> str:
        """Returns the code to exchange for the App's credentials. It works once, within an hour."""
        slug = re.sub(r"[^a-z0-9]+", "-", name.lower()).strip("-")
        if not slug or len(name) > _LONGEST_NAME:
            raise ApiError(422, f"Name cannot be blank, or longer than {_LONGEST_NAME} characters")
        if slug in self.by_slug:
            raise ApiError(422, "Name is already taken")
        app = self._credentials.add_app(owner, manifest.get("default_permissions", {}), None)
        app.installed = False
        code, webhook_secret = secrets.token_hex(20), secrets.token_hex(20) if "hook_attributes" in manifest else None
        self.by_slug[slug] = self._codes[code] = Registered(app, name, slug, manifest, webhook_secret)
        return code

    def redeem(self, code: str) -> Registered:
        made = self._codes.pop(code, None)
        if made is None or self._clock() >= made.app.created_at + _CODE_SECONDS:
            raise not_found()
        return made

    def install(self, made: Registered) -> None:
        app, hook = made.app, made.manifest.get("hook_attributes", {})
        if not app.installed and made.manifest.get("default_events") and hook.get("active", True):
            self._webhooks.add(hook["url"], made.webhook_secret, "json", app.owner, app)
        app.installed = True
