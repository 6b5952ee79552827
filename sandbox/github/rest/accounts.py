"""Apps, installations, repositories and the rate limit."""

import secrets

from sandbox.github import auth
from sandbox.github.errors import ApiError, not_found
from sandbox.github.gateway import Call, Route
from sandbox.github.limits import CORE, REGISTRATION
from sandbox.github.model import App, Repository
from sandbox.github.views import Json, iso


def _app(call: Call) -> App:
    assert call.credential.app
    return call.credential.app


def _installed(app: App) -> list[Repository]:
    repositories = app.owner.repositories if app.installed else []
    return [one for one in repositories if app.repositories is None or one in app.repositories]


def list_installations(call: Call) -> list[Json]:
    return [call.views.installation(app) for app in call.page([_app(call)]) if app.installed]


def organization_installation(call: Call) -> Json:
    if call.organization() is not _app(call).owner or not _app(call).installed:
        raise not_found()
    return call.views.installation(_app(call))


def repository_installation(call: Call) -> Json:
    if call.repository() not in _installed(_app(call)):
        raise not_found()
    return call.views.installation(_app(call))


def create_token(call: Call) -> Json:
    app, body = _app(call), call.body()
    if call.number("installation_id") != app.installation_id or not app.installed:
        raise not_found()
    known = {key: one for one in _installed(app) for key in (one.name.lower(), one.id)}
    wanted = [*(str(name).lower() for name in body.get("repositories") or []), *(body.get("repository_ids") or [])]
    if any(key not in known for key in wanted):
        raise ApiError(
            422, "There is at least one repository that does not exist or is not accessible to the parent installation."
        )
    token, credential = call.world.credentials.issue(
        app, body.get("permissions"), frozenset(known[key] for key in wanted)
    )
    return {
        "token": token,
        "expires_at": iso(credential.expires_at),
        "permissions": credential.permissions,
        "repository_selection": "all" if credential.repositories is None else "selected",
    }


def installation_repositories(call: Call) -> Json:
    credential = call.credential
    if credential is auth.ANONYMOUS:
        raise ApiError(401, "Requires authentication")
    if credential.app is None:
        raise ApiError(
            403,
            "You must authenticate with an installation access token in order to list repositories for an "
            "installation.",
        )
    repositories = [one for one in credential.app.owner.repositories if auth.is_installed_on(credential, one)]
    return {
        "total_count": len(repositories),
        "repository_selection": "all" if credential.repositories is None else "selected",
        "repositories": _page_of(call, repositories),
    }


def organization_repositories(call: Call) -> list[Json]:
    query = call.request.url.query
    kind, sort = query.get("type", "all"), query.get("sort", "created")
    repositories = [
        one
        for one in call.organization().repositories
        if auth.can_see(call.credential, one)
        and {"public": not one.private, "private": one.private, "forks": one.fork, "sources": not one.fork}.get(
            kind, True
        )
    ]
    if sort == "full_name":
        repositories.sort(key=lambda one: one.name.lower())
    elif sort == "pushed":
        repositories.sort(key=lambda one: one.pushed_at)
    if query.get("direction", "asc" if sort == "full_name" else "desc") == "desc":
        repositories.reverse()
    return _page_of(call, repositories)


def _page_of(call: Call, repositories: list[Repository]) -> list[Json]:
    page = call.page(repositories)
    call.seconds += len(page) * call.world.load.seconds_per_repository
    return [call.views.repository(one) for one in page]


def get_repository(call: Call) -> Json:
    return {**call.views.repository(call.repository()), "subscribers_count": 0, "network_count": 0}


def get_user(call: Call) -> Json:
    owner = call.world.accounts.owners.get(call.path_values["username"].lower())
    if owner is None:
        raise not_found()
    return {
        **call.views.user(owner),
        **dict.fromkeys(("bio", "blog", "company", "email", "hireable", "location", "name")),
        **dict.fromkeys(("followers", "following", "public_gists", "public_repos"), 0),
        **dict.fromkeys(("created_at", "updated_at"), iso(0)),
    }


def convert_manifest(call: Call) -> Json:
    made = call.world.manifests.redeem(call.path_values["code"])
    app = made.app
    return {
        "id": app.id,
        "node_id": f"A_{app.id}",
        "slug": made.slug,
        "name": made.name,
        "owner": call.views.user(app.owner),
        "description": made.manifest.get("description"),
        "external_url": made.manifest["url"],
        "html_url": f"{call.views.web}{call.world.manifests.pages}/{made.slug}",
        **dict.fromkeys(("created_at", "updated_at"), iso(app.created_at)),
        "permissions": app.permissions,
        "events": made.manifest.get("default_events", []),
        "client_id": app.client_id,
        "client_secret": secrets.token_hex(20),
        "webhook_secret": made.webhook_secret,
        "pem": app.private_key,
    }


def rate_limit(call: Call) -> Json:
    limits = call.world.limits
    if not limits.enabled:
        raise ApiError(404, "Rate limiting is not enabled.")
    resources = {name: limits.state(call.credential, name) for name in (CORE, REGISTRATION)}
    resources["search"] = {"limit": 30, "remaining": 30, "reset": resources[CORE]["reset"], "used": 0}
    call.headers.update(limits.headers(call.credential, CORE))
    return {"resources": resources, "rate": resources[CORE]}


ROUTES = [
    Route("GET", "/app/installations", list_installations, resource=None, for_apps=True),
    Route("POST", "/app/installations/{installation_id}/access_tokens", create_token, 201, None, for_apps=True),
    Route("GET", "/orgs/{org}/installation", organization_installation, resource=None, for_apps=True),
    Route("GET", "/repos/{owner}/{repo}/installation", repository_installation, resource=None, for_apps=True),
    Route("GET", "/installation/repositories", installation_repositories),
    Route("GET", "/orgs/{org}/repos", organization_repositories),
    Route("GET", "/repos/{owner}/{repo}", get_repository),
    Route("GET", "/users/{username}", get_user),
    Route("POST", "/app-manifests/{code}/conversions", convert_manifest, 201),
    Route("GET", "/rate_limit", rate_limit, resource=None),
]
