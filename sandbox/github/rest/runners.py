"""Self-hosted runners, their groups and their releases."""

from typing import Any

from sandbox.github import auth, jitconfig
from sandbox.github.accounts import DEFAULT_GROUP_ID
from sandbox.github.errors import ApiError, not_found
from sandbox.github.gateway import Call, Route
from sandbox.github.limits import REGISTRATION
from sandbox.github.model import Owner, Runner, RunnerGroup, Scope
from sandbox.github.views import Json, iso

_LONGEST_NAME, _LONGEST_LABEL, _MOST_LABELS = 64, 256, 100
_PLATFORMS = (("osx", "x64"), ("linux", "x64"), ("win", "x64"), ("linux", "arm"), ("linux", "arm64"))


def _scope(call: Call, level: str) -> Scope:
    scope = call.organization() if "org" in call.path_values else call.repository()
    auth.require_runners(call.credential, scope, level)
    return scope


def _runner(call: Call, level: str) -> Runner:
    scope, runner = _scope(call, level), call.world.fleet.by_id.get(call.number("runner_id"))
    if runner is None or runner.scope is not scope:
        raise not_found()
    return runner


def _is_text(value: Any, longest: int) -> bool:
    return isinstance(value, str) and 0 < len(value) <= longest


def generate_jitconfig(call: Call) -> Json:
    scope, body = _scope(call, "write"), call.body()
    if missing := [name for name in ("name", "runner_group_id", "labels") if name not in body]:
        raise ApiError(
            422, f"Invalid request.\n\nInvalid input: object is missing required keys: {', '.join(missing)}."
        )
    labels, work_folder = body["labels"], body.get("work_folder", "_work")
    valid = {
        "name": _is_text(body["name"], _LONGEST_NAME),
        "runner_group_id": type(body["runner_group_id"]) is int,
        "labels": isinstance(labels, list)
        and 0 < len(labels) <= _MOST_LABELS
        and all(_is_text(label, _LONGEST_LABEL) for label in labels),
        "work_folder": isinstance(work_folder, str),
    }
    if invalid := [name for name, is_valid in valid.items() if not is_valid]:
        raise ApiError(422, f"Invalid request.\n\nInvalid property /{invalid[0]}.")
    groups = scope.groups if isinstance(scope, Owner) else {DEFAULT_GROUP_ID: scope.owner.groups[DEFAULT_GROUP_ID]}
    if body["runner_group_id"] not in groups:
        raise not_found()
    call.world.limits.admit_registration(scope)
    runner = call.world.fleet.register(scope, body["name"], labels, groups[body["runner_group_id"]])
    server_url = call.world.public_url or call.views.web
    config = jitconfig.encode(runner, server_url, call.world.service_url(server_url), work_folder)
    return {"runner": call.views.runner(runner), "encoded_jit_config": config}


def list_runners(call: Call) -> Json:
    by_name = call.world.fleet.by_name[_scope(call, "read")]
    name = call.request.url.query.get("name", "").lower()
    runners = ([by_name[name]] if name in by_name else []) if name else list(by_name.values())
    return {"total_count": len(runners), "runners": [call.views.runner(runner) for runner in call.page(runners)]}


def get_runner(call: Call) -> Json:
    return call.views.runner(_runner(call, "read"))


def delete_runner(call: Call) -> None:
    call.world.fleet.delete(_runner(call, "write"))


def list_downloads(call: Call) -> list[Json]:
    _scope(call, "read")
    version, downloads = call.world.releases.latest, []
    for system, architecture in _PLATFORMS:
        name = f"actions-runner-{system}-{architecture}-{version}.{'zip' if system == 'win' else 'tar.gz'}"
        url = f"{call.views.web}/actions/runner/releases/download/v{version}/{name}"
        downloads.append({"os": system, "architecture": architecture, "download_url": url, "filename": name})
    return downloads


def get_deprecation(call: Call) -> Json:
    _scope(call, "read")
    if call.world.prefix:  # GHES has no such route
        raise not_found()
    version = call.path_values["version"]
    try:
        deadline = iso(call.world.releases.deprecates_at(version))
    except ValueError as error:
        raise not_found() from error
    return {"runner_version": version, "registration_deprecates_at": deadline, "runtime_deprecates_at": deadline}


def latest_release(call: Call) -> Json:
    releases, repository = call.world.releases, "{owner}/{repo}".format_map(call.path_values)
    if repository.lower() != "actions/runner" or call.world.prefix:  # a GHES does not host it
        raise not_found()
    number, tag = len(releases.published_at), f"v{releases.latest}"
    url = f"{call.views.api}/repos/actions/runner/releases/{number}"
    return {
        "id": number,
        "node_id": f"RE_{number}",
        "url": url,
        "html_url": f"{call.views.web}/actions/runner/releases/tag/{tag}",
        **dict.fromkeys(("assets_url", "upload_url"), f"{url}/assets"),
        **dict.fromkeys(("tarball_url", "zipball_url")),
        **dict.fromkeys(("tag_name", "name"), tag),
        **dict.fromkeys(("draft", "prerelease"), False),
        **dict.fromkeys(("created_at", "published_at"), iso(releases.published_at[releases.latest])),
        "target_commitish": "main",
        "author": call.views.user(call.world.accounts.owner("octocat", "User")),
        "assets": [],
    }


def _group(call: Call) -> RunnerGroup:
    _scope(call, "read")
    group = call.organization().groups.get(call.number("runner_group_id"))
    if group is None:
        raise not_found()
    return group


def list_groups(call: Call) -> Json:
    _scope(call, "read")
    owner = call.organization()
    groups = list(owner.groups.values())
    if name := call.request.url.query.get("visible_to_repository"):
        repository = call.world.accounts.repositories.get(f"{owner.login}/{name}".lower())
        groups = [group for group in groups if repository and group.admits(repository)]
    return {"total_count": len(groups), "runner_groups": [call.views.group(owner, one) for one in call.page(groups)]}


def get_group(call: Call) -> Json:
    return call.views.group(call.organization(), _group(call))


def group_repositories(call: Call) -> Json:
    selected = sorted(_group(call).repositories or (), key=lambda one: one.id)
    return {"total_count": len(selected), "repositories": [call.views.repository(one) for one in call.page(selected)]}


ROUTES = [
    Route("GET", "/repos/{owner}/{repo}/releases/latest", latest_release),
    Route("GET", "/orgs/{org}/actions/runner-groups", list_groups),
    Route("GET", "/orgs/{org}/actions/runner-groups/{runner_group_id}", get_group),
    Route("GET", "/orgs/{org}/actions/runner-groups/{runner_group_id}/repositories", group_repositories),
    *(
        route
        for base in ("/orgs/{org}/actions/runners", "/repos/{owner}/{repo}/actions/runners")
        for route in (
            Route("GET", base, list_runners),
            Route("POST", base + "/generate-jitconfig", generate_jitconfig, 201, REGISTRATION),
            Route("GET", base + "/downloads", list_downloads),
            Route("GET", base + "/deprecations/{version}", get_deprecation),
            Route("GET", base + "/{runner_id}", get_runner),
            Route("DELETE", base + "/{runner_id}", delete_runner, 204),
        )
    ),
]
