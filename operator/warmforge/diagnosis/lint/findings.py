"""What `lint` reports. Programs read the rules' names, so they never change."""

from enum import StrEnum
from typing import Literal, NamedTuple

from warmforge.api.values import Model

Severity = Literal["error", "warning"]


class Rule(StrEnum):
    INVALID_WORKFLOW = "invalid-workflow"
    UNSERVED_LABELS = "unserved-labels"
    UNSERVED_GROUP = "unserved-group"
    NEEDS_DOCKER = "needs-docker"
    NEEDS_CONTAINER = "needs-container"
    IMAGE_NOT_ALLOWED = "image-not-allowed"
    UNSUPPORTED_OPTION = "unsupported-option"
    UNUSED_CREDENTIALS = "unused-credentials"
    CACHE_BYPASSED = "cache-bypassed"
    REDUNDANT_CACHE = "redundant-cache"
    MISSING_TIMEOUT = "missing-timeout"


class Violation(NamedTuple):
    """What a rule yields. It becomes a `LintFinding` once the file and the job are added."""

    line: int
    rule: Rule
    severity: Severity
    message: str
    fix: str


class Location(Model):
    file: str
    line: int
    job: str | None = None


class LintFinding(Location):
    rule: Rule
    severity: Severity
    message: str
    fix: str


class LintReport(Model):
    files: int
    findings: list[LintFinding]
    unchecked: list[Location]

    def count(self, severity: Severity) -> int:
        return sum(found.severity == severity for found in self.findings)
