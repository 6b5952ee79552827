"""The module that builds each kind of pool's own containers. A plain pool has none."""

from typing import Protocol

from warmforge.api.pool import PoolSpec
from warmforge.api.pool_kind import PoolKind
from warmforge.api.values import Json
from warmforge.manifests import container_jobs, docker
from warmforge.manifests.containers import Installation


class _KindModule(Protocol):
    def additions(self, spec: PoolSpec, installation: Installation, restricted: bool) -> Json: ...

    def settings_problem(self, spec: PoolSpec) -> str | None: ...


_MODULES: dict[PoolKind, _KindModule] = {PoolKind.CONTAINER: container_jobs, PoolKind.DOCKER: docker}


def additions(spec: PoolSpec, installation: Installation, restricted: bool) -> Json:
    """A partial pod, to be merged onto a plain pool's pod."""
    module = _MODULES.get(spec.kind)
    return module.additions(spec, installation, restricted) if module else {}


def settings_problem(spec: PoolSpec) -> str | None:
    """Checks the settings of every kind, also of one that the pool has switched off."""
    return next(filter(None, (module.settings_problem(spec) for module in _MODULES.values())), None)
