"""Reads pools and pods as if they named each renamed repository by its new name. Nothing is written."""

from dataclasses import replace

from warmforge.api.pool import GitHub
from warmforge.api.reasons import Cause, Reason
from warmforge.controller.state.objects import PoolObject
from warmforge.controller.state.pods import RunnerPod


class Renames:
    def __init__(self) -> None:
        self._new_names: dict[tuple[str, str], str] = {}  # by the API's URL and the former name

    def add(self, api_url: str, old: str, new: str) -> None:
        self._new_names.pop((api_url, new), None)  # it got a former name back
        earlier = [key for key, name in self._new_names.items() if (key[0], name) == (api_url, old)]
        self._new_names |= dict.fromkeys([*earlier, (api_url, old)], new)

    def current(self, api_url: str, name: str) -> str:
        return self._new_names.get((api_url, name), name)

    def in_pool(self, pool: PoolObject) -> PoolObject:
        if pool.spec is None or not self._new_names:
            return pool
        written = pool.written_github or pool.spec.github
        target = written.target
        new = {old: self.current(target.api_url, old) for old in sorted({target.scope, *written.only_repositories})}
        changes = [f"{old} is now {name}" for old, name in new.items() if name != old]
        if not (changes or pool.written_github):
            return pool
        host = "/".join(written.url.strip().split("/")[:3])
        github = GitHub.model_validate(
            written.to_json()
            | {"repositories": sorted({new[name] for name in written.only_repositories})}
            | ({"url": f"{host}/{new[target.scope]}"} if new[target.scope] != target.scope else {})
        )
        message = (
            f"{', and '.join(changes)}. The pool follows, but only until another repository takes the old name. "
            "Put the new name in github.url or github.repositories."
        )
        return replace(
            pool,
            spec=pool.spec.model_copy(update={"github": github}),
            written_github=written,
            renamed=Cause(Reason.REPOSITORY_RENAMED, message) if changes else None,
        )

    def in_pod(self, pod: RunnerPod) -> RunnerPod:
        if not self._new_names:
            return pod
        target, runner = pod.target, pod.runner
        return replace(
            pod,
            target=replace(target, scope=self.current(target.api_url, target.scope)),
            runner=replace(runner, reserved_for=self.current(target.api_url, runner.reserved_for)),
        )
