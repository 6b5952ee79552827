"""Owners, repositories and runner groups. Names ignore case."""

import itertools
from collections.abc import Callable, Iterable

from sandbox.github.model import Owner, Repository, RunnerGroup

DEFAULT_GROUP_ID = 1


class Accounts:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._ids = itertools.count(1001)
        self._group_ids = itertools.count(3)
        self.owners: dict[str, Owner] = {}
        self.repositories: dict[str, Repository] = {}
        self.by_id: dict[str, Repository] = {}
        self.former_names: dict[str, Repository] = {}

    def owner(self, login: str, kind: str = "Organization") -> Owner:
        """Find the owner, or create it."""
        if login.lower() not in self.owners:
            default = RunnerGroup(DEFAULT_GROUP_ID, "Default", allows_public_repositories=True)
            self.owners[login.lower()] = Owner(next(self._ids), login, kind, groups={default.id: default})
        return self.owners[login.lower()]

    def repository(self, full_name: str) -> Repository:
        if full_name.lower() not in self.repositories:
            raise LookupError(f"No repository {full_name}: add it first")
        return self.repositories[full_name.lower()]

    def add_repository(self, full_name: str, default_branch: str, private: bool, owner_kind: str) -> Repository:
        login, _, name = full_name.partition("/")
        if not login or not name or "/" in name or full_name.lower() in self.repositories:
            raise ValueError(f"{full_name} must be a new name of the form OWNER/REPO")
        owner, now = self.owner(login, owner_kind), self._clock()
        repository = Repository(next(self._ids), owner, name, default_branch, private, now, now)
        owner.repositories.append(repository)
        self.repositories[full_name.lower()] = self.by_id[str(repository.id)] = repository
        return repository

    def rename(self, full_name: str, new_full_name: str) -> None:
        repository = self.former_names[full_name.lower()] = self.repositories.pop(full_name.lower())
        login, _, repository.name = new_full_name.partition("/")
        repository.owner.repositories.remove(repository)
        repository.owner = self.owner(login)
        repository.owner.repositories.append(repository)
        self.repositories[new_full_name.lower()] = repository

    def fork(self, full_name: str, parent: Repository) -> Repository:
        if full_name.lower() not in self.repositories:
            self.add_repository(full_name, parent.default_branch, parent.private, "User").fork = True
        return self.repository(full_name)

    def select(self, owner: Owner, names: Iterable[str] | None) -> frozenset[Repository] | None:
        if names is None:
            return None
        return frozenset(self.repository(name if "/" in name else f"{owner.login}/{name}") for name in names)

    def set_group(self, login: str, name: str, allows_public: bool, repositories: Iterable[str] | None) -> RunnerGroup:
        owner = self.owner(login)
        group = next((group for group in owner.groups.values() if group.name.lower() == name.lower()), None)
        group = group or RunnerGroup(next(self._group_ids), name, allows_public)
        group.allows_public_repositories = allows_public
        group.repositories = self.select(owner, repositories)
        owner.groups[group.id] = group
        return group
