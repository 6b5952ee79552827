"""Names and metadata of the objects that belong to a pool."""

import re
from dataclasses import dataclass

from warmforge.api import names
from warmforge.api.values import Json

SUFFIX_LENGTH = 6


@dataclass(frozen=True, slots=True)
class Owner:
    name: str
    uid: str

    def runner_name(self, suffix: str) -> str:
        """Includes part of the pool's UID, to tell its runners from those of a same-named pool in another cluster."""
        return f"{self.name.replace('.', '-')}-{self.uid[:7]}-{suffix}"

    def owns_runner(self, name: str) -> bool:
        return re.fullmatch(self.runner_name(f"[a-z0-9]{{{SUFFIX_LENGTH}}}"), name) is not None

    def volume_name(self, suffix: str) -> str:
        return f"{self.name}-cache-{suffix}"

    def reference(self) -> Json:
        return {
            "apiVersion": names.API_VERSION,
            "kind": "RunnerPool",
            "name": self.name,
            "uid": self.uid,
        }

    def metadata(self, name: str) -> Json:
        return {
            "name": name,
            "labels": {names.POOL: self.name, "app.kubernetes.io/managed-by": "warmforge"},
            # Autoscalers and `kubectl drain` assume that nobody would replace a pod that has no controller.
            "ownerReferences": [self.reference() | {"controller": True}],
        }
