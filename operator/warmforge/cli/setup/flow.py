"""GitHub's manifest flow, from the first checks to the next steps."""

import asyncio
import json
import os
import socket
import sys
import threading
import webbrowser
from dataclasses import dataclass

import typer

from warmforge.api.pool import GitHub
from warmforge.cli.common import fail
from warmforge.cli.setup.page import Page
from warmforge.cli.setup.secret import Destination
from warmforge.cluster.client import ClusterError
from warmforge.github import apps
from warmforge.github.apps import NewApp
from warmforge.github.errors import GitHubError
from warmforge.telemetry.words import printable

_PATIENCE = 3600  # GitHub's limit for the whole flow
_REASONS = {
    ("organization_self_hosted_runners", "write"): "Self-hosted runners, write: to register and remove runners.",
    ("administration", "write"): "Administration, write: to register and remove runners. It also allows deleting the "
    "repository, so prefer an organization's address if you can.",
    ("actions", "read"): "Actions, read: to see queued jobs. To run lost jobs again, start over with --reruns.",
    ("actions", "write"): "Actions, write: to see queued jobs, and to run a job again that lost its node.",
    ("metadata", "read"): "Metadata, read: to list repositories.",
}


@dataclass(frozen=True)
class Wishes:
    link: GitHub
    webhook_url: str | None
    reruns: bool
    port: int
    opens_browser: bool


async def create_app(wishes: Wishes, destination: Destination) -> None:
    link, target = wishes.link, wishes.link.target
    await destination.rehearse()
    buttons = await _buttons(link)
    manifest = apps.manifest(target, link.url, reruns=wishes.reruns, webhook_url=wishes.webhook_url)
    lines = [f"The App for {target.scope} will ask for:"]
    lines += [f"  {_REASONS[permission]}" for permission in manifest["default_permissions"].items()]
    page = Page(_listen(wishes.port), manifest, lines, buttons)
    async with page.serving():
        typer.echo("\n".join(lines))
        _invite(page, wishes.opens_browser)
        app = await _await_app(page, link)
        install_url = f"{app.page}/installations/new"
        await _keep(app, target.owner, destination, install_url)
        done = f"Created the App {app.name}, and stored its key in Secret {destination.name}."
        page.succeed(done, install_url)
    settings = json.dumps(link.model_dump(by_alias=True, exclude_defaults=True))
    steps = [
        done,
        f"1. Install the App on the repositories to serve: {install_url}",
        f"2. Give each pool in namespace {destination.cluster.namespace} this setting: github: {settings}",
        f"3. With the chart installed, check it all: {destination.command('warmforge', 'doctor')}",
    ]
    typer.echo("\n".join(map(printable, ["", *steps])))


async def _buttons(link: GitHub) -> dict[str, str]:
    """An App that is not public can be installed only on the account that owns it."""
    target = link.target
    try:
        is_organization = await apps.owner_is_organization(target)
    except GitHubError as error:
        cause = f"answers {error.status}" if error.status else "cannot be reached, or has no quota left for strangers"
        fail(
            f"No App was made, because GitHub's API at {target.api_url} {cause}. Check the address, --api-url and "
            "the network, and name a private CA in REQUESTS_CA_BUNDLE."
        )
    if is_organization is False and not target.is_repository:
        fail(f"{target.owner} is a personal account, which has no shared runners. Give a repository: {link.url}/NAME")
    site, buttons = link.url.removesuffix(f"/{target.scope}"), {}
    if is_organization is not False:
        buttons[f"Create it in the organization {target.owner}"] = f"{site}/organizations/{target.owner}"
    if not is_organization and target.is_repository:
        buttons[f"Create it in my personal account, {target.owner}"] = site
    return {text: f"{account}/settings/apps/new" for text, account in buttons.items()}


def _listen(port: int) -> socket.socket:
    try:
        return socket.create_server(("127.0.0.1", port))
    except OSError as error:
        fail(f"Cannot listen on port {port} ({os.strerror(error.errno or 0)}). Choose another --port.")


def _invite(page: Page, opens_browser: bool) -> None:
    typer.echo(f"\nOpen this in a browser that is signed in to GitHub as an owner:\n  {page.address}")
    typer.echo(f"If the browser is on another machine, first run there: ssh -L {page.port}:127.0.0.1:{page.port} HOST")
    # Without a desktop, Python would start a text browser in this terminal.
    has_desktop = sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
    if opens_browser and has_desktop:
        threading.Thread(target=webbrowser.open, args=(page.address,), daemon=True).start()


async def _await_app(page: Page, link: GitHub) -> NewApp:
    try:
        return await apps.redeem(link.target, await asyncio.wait_for(page.code, _PATIENCE))
    except TimeoutError:
        fail("The browser did not come back within an hour. Run the command again.")
    except GitHubError as error:
        cause = f"{link.target.api_url} is not available." if error.transient else printable(error)
        fail(
            f"GitHub did not hand over the App's key. {cause} If the account's developer settings list the App, "
            "delete it there, or generate a key for it and store that by hand. Otherwise run the command again."
        )


async def _keep(app: NewApp, owner: str, destination: Destination, install_url: str) -> None:
    try:
        if app.owner != owner:
            fail(printable(f"The App belongs to {app.owner}, so {owner} cannot install it. Transfer it, or delete it."))
        try:
            await destination.store(app)
        except ClusterError as error:
            fail(f"The App was made, but Secret {destination.name} could not be stored: {error}")
    except BaseException:  # Ctrl-C too
        destination.rescue(app)
        typer.echo(printable(f"After that, install the App: {install_url}"), err=True)
        raise
