"""Image names as Docker reads them, and whether a pool's `containerJobs.images` allows one."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from warmforge.api.pool import PoolSpec
from warmforge.api.reasons import Cause, Reason
from warmforge.policy.patterns import matches

_HUB = "docker.io"
_ANY_IMAGE = ("*", "**")
_LONGEST_NAME, _LONGEST_REFERENCE = 255, 512
_LABEL = r"[a-z0-9]([a-z0-9-]*[a-z0-9])?"
_HOST = re.compile(rf"({_LABEL}(\.{_LABEL})*|\[[0-9a-f:]+\])(:[0-9]{{1,5}})?")
_COMPONENT = r"[a-z0-9]++(([._]|__|-++)[a-z0-9]++)*+"
_PATH = re.compile(rf"{_COMPONENT}(/{_COMPONENT})*+")
_TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}")
_DIGEST = re.compile(r"sha256:[0-9a-f]{64}|sha512:[0-9a-f]{128}")


@dataclass(frozen=True, slots=True)
class ImageName:
    """An image, or a pattern of images."""

    host: str
    path: str
    tag: str | None
    digest: str | None

    @property
    def repository(self) -> str:
        return f"{self.host}/{self.path}"

    def __str__(self) -> str:
        """The full name, which no container runtime completes in a way of its own."""
        return f"{self.repository}@{self.digest}" if self.digest else f"{self.repository}:{self.tag or 'latest'}"


def parse_image(text: str) -> ImageName:
    """Raises `ValueError` with what is wrong."""
    if len(text) > _LONGEST_REFERENCE:
        raise ValueError(f"it is longer than {_LONGEST_REFERENCE} characters")
    if re.fullmatch(r"(sha256:)?[0-9a-f]{64}", text):
        raise ValueError("it is an image's id, which no registry knows")
    image = _split(text)
    if not text.isascii() or not _HOST.fullmatch(image.host):
        raise ValueError("its registry is not a host name" if text.isascii() else "it has a character outside ASCII")
    if not _PATH.fullmatch(image.path) or len(image.repository) > _LONGEST_NAME:
        raise ValueError("its repository must be lower-case letters and digits, joined by one of . _ - /")
    if image.tag is not None and not _TAG.fullmatch(image.tag):
        raise ValueError("its tag must be up to 128 letters, digits and . _ -")
    if image.digest is not None and not _DIGEST.fullmatch(image.digest):
        raise ValueError("its digest must be sha256: and 64 lower-case hex digits")
    return image


def check_image(text: str, patterns: Sequence[str], pool: str) -> ImageName | Cause:
    """The image to pull for a job's `container:`, or why the job may not have it."""
    try:
        image = parse_image(text.removeprefix("docker://"))
    except ValueError as error:
        fix = "Write one such as ubuntu:24.04 or ghcr.io/acme/ci:1."
        return Cause(Reason.IMAGE_NOT_ALLOWED, f"{text[:200]!a} is not an image's name: {error}. {fix}")
    if _allowed(image, patterns):
        return image
    fix = f"Use another image, or have an admin add {image.repository} to the pool's containerJobs.images."
    if image.digest and _allowed(ImageName(image.host, image.path, image.tag, None), patterns):
        fix = f"The pool allows only some of its tags, and a digest overrides the tag. {fix}"
    return Cause(
        Reason.IMAGE_NOT_ALLOWED, f"Pool {pool} does not allow {image}. {fix} It allows {', '.join(patterns)}."
    )


def full_name(text: str) -> str | None:
    try:
        return str(parse_image(text.removeprefix("docker://")))
    except ValueError:
        return None


def most_used(recent: Sequence[str], patterns: Sequence[str]) -> str | None:
    """Among the images that are still allowed. `recent` is oldest first, and the newer image wins a tie."""
    ranked = (image for image, _ in Counter(reversed(recent)).most_common())
    return next((image for image in ranked if not isinstance(check_image(image, patterns, ""), Cause)), None)


def patterns_problem(spec: PoolSpec) -> str | None:
    for pattern in spec.container_jobs.images if spec.container_jobs else ():
        if any("*" in label for label in _split(pattern).host.split(".")[-2:]):
            return (
                f"containerJobs.images has {pattern}, which would also match other people's registries; "
                "write the host's last two parts and its port in full"
            )
        name, at, digest = pattern.partition("@")
        try:
            parse_image(name.replace("*", "x") + ("" if digest == "*" else at + digest.replace("*", "0" * 64)))
        except ValueError as error:
            return f"containerJobs.images has {pattern}, which no image can match: {error}"
    return None


def _split(text: str) -> ImageName:
    name, at, digest = text.partition("@")
    first, slash, rest = name.partition("/")
    if slash and ("." in first or ":" in first or first.lower() == "localhost"):
        host, name = first.lower(), rest
    else:
        host = _HUB
    path, colon, tag = name.partition(":")
    if host in (_HUB, f"index.{_HUB}"):
        host, path = _HUB, path if "/" in path or path in _ANY_IMAGE else f"library/{path}"
    return ImageName(host, path, tag if colon else None, digest if at else None)


def _allowed(image: ImageName, patterns: Sequence[str]) -> bool:
    return any(pattern in _ANY_IMAGE or _matches(_split(pattern), image) for pattern in patterns)


def _matches(pattern: ImageName, image: ImageName) -> bool:
    """Each part is matched by itself, so no `*` reaches from one into the next. In a host, it stops at a dot too."""
    wanted, labels = pattern.host.split("."), image.host.split(".")
    if len(wanted) != len(labels) or not all(map(_fits, wanted, labels)) or not _fits(pattern.path, image.path):
        return False
    if pattern.digest:
        return image.digest is not None and _fits(pattern.digest, image.digest)
    if pattern.tag in (None, *_ANY_IMAGE):
        return True
    return image.digest is None and _fits(pattern.tag or "", image.tag or "latest")


def _fits(pattern: str, text: str) -> bool:
    return matches([re.sub(r"\*+", "**", pattern)], text)
