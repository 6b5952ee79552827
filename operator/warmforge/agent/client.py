"""The agent's calls to the operator. Uses `http.client`, which is quick to import and ignores proxy variables."""

import asyncio
import contextlib
import http.client
import socket
import ssl
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

import structlog
import tenacity
from pydantic import BaseModel, ValidationError

from warmforge.protocol.messages import ErrorReply
from warmforge.protocol.pod import OPERATOR_TLS_NAME

_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 60
_MAX_RETRY_AFTER_SECONDS = 300
_BACK_OFF = tenacity.wait_exponential(multiplier=0.1, max=5) + tenacity.wait_random(0, 0.1)

AnswerModel = TypeVar("AnswerModel", bound=BaseModel)
log = structlog.get_logger(__name__)


class OperatorRefused(Exception):
    """The operator answered 410, so asking again is pointless."""


class OperatorUnavailable(Exception):
    """Any other failure. The call is repeated, after `seconds` if the operator sent Retry-After."""

    def __init__(self, problem: str, retry_after: str = "") -> None:
        super().__init__(problem)
        self.seconds = min(int(retry_after), _MAX_RETRY_AFTER_SECONDS) if retry_after.isdecimal() else 0


class OperatorClient:
    def __init__(self, url: str, ca: str, token_file: Path) -> None:
        self._url = urlsplit(url)
        self._token_file = token_file
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        self._tls.load_verify_locations(cadata=ca)

    async def call(self, path: str, message: Callable[[], BaseModel], answer: type[AnswerModel]) -> AnswerModel:
        """Asks until there is an answer or a refusal. `message` is built anew for each attempt."""

        async def attempt() -> AnswerModel:
            return await asyncio.to_thread(self._post, path, message(), answer)

        retrying = tenacity.AsyncRetrying(
            retry=tenacity.retry_if_exception_type(OperatorUnavailable), wait=seconds_to_wait, before_sleep=_log_retry
        )
        return await retrying(attempt)

    def _post(self, path: str, message: BaseModel, answer: type[AnswerModel]) -> AnswerModel:
        try:
            # Read for each call, because the kubelet rotates the token.
            token = self._token_file.read_text().strip()
            headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json"}
            with contextlib.closing(self._connect()) as connection:
                connection.request(
                    "POST", self._url.path.rstrip("/") + path, message.model_dump_json().encode(), headers
                )
                response = connection.getresponse()
                body = response.read()
            if response.status == 200:
                return answer.model_validate_json(body)
        except ValidationError:  # not quoted, because the body may hold a secret
            raise OperatorUnavailable(f"{path}: the answer is not a {answer.__name__}") from None
        except (OSError, http.client.HTTPException) as error:
            raise OperatorUnavailable(f"{path}: {error!r}") from error
        try:
            problem = ErrorReply.model_validate_json(body).message
        except ValidationError:
            problem = f"status {response.status}"
        if response.status == 410:
            raise OperatorRefused(problem)
        raise OperatorUnavailable(f"{path}: {problem}", response.getheader("Retry-After", ""))

    def _connect(self) -> http.client.HTTPConnection:
        host, port = self._url.hostname or "", self._url.port or 443
        connection = http.client.HTTPConnection(host, port)
        with socket.create_connection((host, port), _CONNECT_SECONDS) as plain:
            plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            connection.sock = self._tls.wrap_socket(plain, server_hostname=OPERATOR_TLS_NAME)
        connection.sock.settimeout(_ANSWER_SECONDS)
        return connection


def seconds_to_wait(attempt: tenacity.RetryCallState) -> float:
    error = attempt.outcome.exception() if attempt.outcome else None
    return error.seconds if isinstance(error, OperatorUnavailable) and error.seconds else _BACK_OFF(attempt)


def _log_retry(attempt: tenacity.RetryCallState) -> None:
    if attempt.outcome and (attempt.attempt_number <= 3 or attempt.attempt_number % 12 == 0):
        log.info("waiting for the operator", attempt=attempt.attempt_number, reason=str(attempt.outcome.exception()))
