"""Finds jobs that a container pool would fail, for a missing `container:`, or for its image or options."""

from collections.abc import Iterator, Sequence
from typing import Any

from warmforge.api.reasons import Cause
from warmforge.diagnosis.lint.expressions import UNKNOWN, Contexts, as_text, resolve
from warmforge.diagnosis.lint.findings import Rule, Violation
from warmforge.diagnosis.lint.yaml_reader import YamlMap
from warmforge.manifests.container_jobs import offer
from warmforge.model import Pool
from warmforge.policy.images import check_image
from warmforge.protocol.container_options import UnsupportedOption, parse_container


def container_problems(job: YamlMap, pools: Sequence[Pool], contexts: Contexts) -> Iterator[Violation]:
    container = resolve(job.get("container"), contexts)
    if container is UNKNOWN:
        return
    settings = container if isinstance(container, dict) else {"image": container}

    def line_of(key: str) -> int:
        return job.part("container").lines.get(key) or job.lines.get("container") or job.lines["runs-on"]

    def text(value: Any) -> str | None:
        """None if it is only known at run time."""
        return as_text(resolve(value, contexts))

    def texts(key: str) -> list[str]:
        values = resolve(settings.get(key), contexts)
        return list(filter(None, map(text, values))) if isinstance(values, list) else []

    image = text(settings.get("image"))
    # Checked one by one, so that each finding gets its own line.
    parts: dict[str, tuple[str, list[str], list[str]]] = {
        "options": (text(settings.get("options")) or "", [], []),
        "volumes": ("", texts("volumes"), []),
        "ports": ("", [], texts("ports")),
    }
    for pool in pools:
        if not (allowed := pool.spec.container_jobs):
            continue
        if image == "":
            message = f"The job has no `container`, and pool {pool.name} runs only jobs that have one."
            yield Violation(line_of("image"), Rule.NEEDS_CONTAINER, "error", message, "Add one, or use a plain pool.")
            continue
        if image and isinstance(refusal := check_image(image, allowed.images, pool.name), Cause):
            cause, _, fix = refusal.message.partition(". ")
            yield Violation(line_of("image"), Rule.IMAGE_NOT_ALLOWED, "error", f"{cause}.", fix)
        for key, (options, volumes, ports) in parts.items():
            try:
                parse_container(options, volumes, ports, offer(pool.spec))
            except UnsupportedOption as error:
                cause, _, fix = str(error).rpartition(". ")
                yield Violation(line_of(key), Rule.UNSUPPORTED_OPTION, "error", f"{cause}.", fix)
        if settings.get("credentials"):
            message = f"Pool {pool.name} pulls with its own logins, and cannot use `container.credentials`."
            fix = "If the image is private, add its login to the pool's imagePullSecrets."
            yield Violation(line_of("credentials"), Rule.UNUSED_CREDENTIALS, "warning", message, fix)
