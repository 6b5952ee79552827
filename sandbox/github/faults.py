"""Rules that inject faults into the requests and webhook deliveries that match them."""

import re
from dataclasses import dataclass
from http import HTTPStatus

from sandbox.github.errors import ApiError
from sandbox.github.limits import SECONDARY_MESSAGE


@dataclass(eq=False)
class Fault:
    kind: str
    pattern: str
    times: int | None  # None: until cleared
    status: int = 0
    retry_after: int | None = None
    seconds: float = 0
    hits: int = 0

    def clear(self) -> None:
        self.times = 0

    def error(self) -> ApiError:
        message = SECONDARY_MESSAGE if self.status in (403, 429) else HTTPStatus(self.status).phrase
        return ApiError(
            self.status, message, {} if self.retry_after is None else {"Retry-After": str(self.retry_after)}
        )


class Faults:
    def __init__(self) -> None:
        self._faults: list[Fault] = []

    def add(self, fault: Fault) -> Fault:
        re.compile(fault.pattern)
        self._faults.append(fault)
        return fault

    def take(self, kind: str, subject: str) -> Fault | None:
        for fault in self._faults:
            active = fault.times is None or fault.hits < fault.times
            if fault.kind == kind and active and re.search(fault.pattern, subject):
                fault.hits += 1
                return fault
        return None

    def clear(self) -> None:
        self._faults.clear()
