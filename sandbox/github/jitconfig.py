"""The JIT config: base64 of a JSON object that maps file names to base64 content."""

import base64
import json
from typing import Any

from sandbox.github.model import Owner, Runner

BROKER_PATH = "/_broker/"


def encode(runner: Runner, server_url: str, service_url: str, work_folder: str) -> str:
    scope = runner.scope.login if isinstance(runner.scope, Owner) else runner.scope.full_name
    files = {
        ".runner": {
            "AgentId": str(runner.id),
            "AgentName": runner.name,
            "Ephemeral": "True",
            "PoolId": str(runner.group.id),
            "ServerUrl": service_url + BROKER_PATH,
            "ServerUrlV2": service_url + BROKER_PATH,
            "UseV2Flow": "True",
            "DisableUpdate": "True",
            "GitHubUrl": f"{server_url}/{scope}",
            "WorkFolder": work_folder,
        },
        ".credentials": {"Scheme": "OAuthAccessToken", "Data": {"token": runner.secret}},
        ".credentials_rsaparams": {},
    }
    return _pack({name: _pack(content) for name, content in files.items()})


def secret_of(config: str) -> str:
    return str(_unpack(_unpack(config)[".credentials"])["Data"]["token"])


def _pack(value: object) -> str:
    return base64.b64encode(json.dumps(value).encode()).decode()


def _unpack(text: str) -> Any:
    return json.loads(base64.b64decode(text))
