"""Telling failures that may pass from those that will not, and how long to wait."""

import errno
import random
import sqlite3
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from datetime import UTC, datetime
from email.message import Message
from email.utils import parsedate_to_datetime
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

from planloom.errors import ToolError

FIRST_WAIT = 0.25
LONGEST_WAIT = 60.0
_KEPT_FIELDS = ("hint", "retryable", "status_code")

# Timeouts and lost connections, by module. Clients share no base class for them, and none is imported here:
# a library that is not loaded has raised nothing. One that is not listed is known by the error that it wraps.
_HTTPX = "TimeoutException NetworkError RemoteProtocolError ProxyError DecodingError"
_NO_ANSWER = {
    "builtins": "TimeoutError ConnectionError",
    "asyncio": "IncompleteReadError",
    "concurrent.futures": "BrokenExecutor",
    "http.client": "IncompleteRead BadStatusLine",
    "multiprocessing": "TimeoutError",
    "smtplib": "SMTPServerDisconnected",
    "ssl": "SSLError",
    "subprocess": "TimeoutExpired",
    "urllib.error": "URLError",
    "aiohttp": "ClientConnectionError ClientPayloadError",
    "anthropic": "APIConnectionError",
    "anyio": "BrokenResourceError",
    "azure.core.exceptions": "ServiceRequestError ServiceResponseError IncompleteReadError",
    "botocore.exceptions": "ConnectionError HTTPClientError IncompleteReadError",
    "celery.exceptions": "TimeoutError",
    "elastic_transport": "ConnectionError ConnectionTimeout",
    "groq": "APIConnectionError",
    "httpcore": _HTTPX,
    "httpcore2": _HTTPX,
    "httpx": _HTTPX,
    "httpx2": _HTTPX,
    "langchain_core.exceptions": "ModelConnectionError ModelTimeoutError",
    "openai": "APIConnectionError",
    "pika.exceptions": "AMQPConnectionError",
    "playwright.async_api": "TimeoutError",
    "playwright.sync_api": "TimeoutError",
    "pymongo.errors": "ConnectionFailure ExecutionTimeout WriteConcernError",
    "redis.exceptions": "ConnectionError TimeoutError",
    "requests.exceptions": "ConnectionError Timeout ChunkedEncodingError ContentDecodingError",
    "stripe": "APIConnectionError",
    "urllib3.exceptions": "TimeoutError ProtocolError MaxRetryError SSLError DecodeError",
    "websockets.exceptions": "ConnectionClosed",
}
_NO_ANSWER_ERRNOS = (
    *(errno.EHOSTUNREACH, errno.EHOSTDOWN, errno.ENETUNREACH, errno.ENETDOWN, errno.ENETRESET),
    *(errno.ENOTCONN, errno.ECONNRESET, errno.ECONNABORTED, errno.EPIPE, errno.ETIMEDOUT),
)
_NO_ANSWER_HTTP = (502, 504, 520, 522, 524)  # a gateway's; the last three are Cloudflare's
_NO_ANSWER_GRPC = ("DEADLINE_EXCEEDED", "UNAVAILABLE", "CANCELLED", "UNKNOWN", "INTERNAL", "DATA_LOSS")
_NO_ANSWER_SQL = ("08", "57P", "40003")  # the connection failed; the server went down; "completion unknown"
_NO_ANSWER_MYSQL = (2002, 2003, 2006, 2013, 2055)
# These were answered, and may go better next time.
_BUSY_GRPC = ("RESOURCE_EXHAUSTED", "ABORTED")
_BUSY_SQL = ("40001", "40P01", "53", "55P03", "57014")  # conflicts, no resources, lock and statement timeouts
_BUSY_SQLITE = ("SQLITE_BUSY", "SQLITE_LOCKED")


class SignalTimeoutError(TimeoutError):
    """Unlike other timeouts it leaves nothing in doubt, and to try again would give the same."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error and all that it wraps, outermost first, but for what `from None` has hidden."""
    return _walk(error, lambda each: _wrapped_by(each, with_hidden=False))


def http_status(error: BaseException) -> int | None:
    response = _field(error, "response")
    for holder in (error, response, _field(response, "ResponseMetadata")):
        for name in ("status_code", "status", "http_status", "HTTPStatusCode", "code", "errcode"):
            if isinstance(status := _field(holder, name), int) and 400 <= status < 600:
                return status
    return None


def got_no_answer(error: BaseException) -> bool:
    """Whether the other side may have acted without telling us: a timeout or a lost connection.

    No wrapping hides that, except a `ToolError`, which vouches that nothing happened.
    """
    inside = _walk(error, lambda each: () if isinstance(each, ToolError) else _wrapped_by(each))
    return any(map(_is_no_answer, inside))


def is_transient(error: BaseException) -> bool:
    """Whether the same call may work later. An error that says so itself overrules those that it wraps."""
    inside = _walk(error, lambda each: _wrapped_by(each) if _may_pass(each) is None else ())
    return any(map(_may_pass, inside))


def wait_before_retry(failures: int, error: BaseException) -> float:
    """Seconds to wait: what the server asked for, or else exponential backoff with jitter."""
    backoff = min(FIRST_WAIT * 2.0 ** (failures - 1), LONGEST_WAIT) * random.uniform(0.5, 1)
    return max(backoff, *map(_retry_after, causes(error)))


def _walk(
    error: BaseException | None, inner: Callable[[BaseException], Iterable[object]]
) -> Iterator[BaseException]:
    waiting: list[object] = [error]
    seen = set[int]()
    for each in waiting:
        if isinstance(each, BaseException) and id(each) not in seen:
            seen.add(id(each))
            yield each
            waiting += inner(each)


def _wrapped_by(error: BaseException, *, with_hidden: bool = True) -> Iterable[object]:
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    context = error.__context__ if with_hidden or not error.__suppress_context__ else None
    return (*members, error.__cause__, context, *error.args, *vars(error).values())


def _is_no_answer(error: BaseException) -> bool:
    if code := _grpc_code(error):
        return code in _NO_ANSWER_GRPC
    if status := http_status(error):
        return status in _NO_ANSWER_HTTP
    if state := _sqlstate(error):
        return state.startswith(_NO_ANSWER_SQL)
    if _is_a(error, "OperationalError", "pymysql", "MySQLdb"):
        return next(iter(error.args), None) in _NO_ANSWER_MYSQL
    if isinstance(error, SignalTimeoutError) or _is_a(error, "SSLCertVerificationError", "ssl"):
        return False
    return (
        (isinstance(error, OSError) and error.errno in _NO_ANSWER_ERRNOS)
        or _is_a(error, "OperationalError", "psycopg", "psycopg2")  # with no SQLSTATE, so not the server's
        or any(_is_a(error, names, module) for module, names in _NO_ANSWER.items())
    )


def _may_pass(error: BaseException) -> bool | None:
    """None if the error itself does not say."""
    for flag in ("retryable", "is_retryable"):
        if isinstance(verdict := _field(error, flag), bool):
            return verdict
    if _is_no_answer(error) or _grpc_code(error) in _BUSY_GRPC or _sqlstate(error).startswith(_BUSY_SQL):
        return True
    if isinstance(error, sqlite3.Error):
        return str(_field(error, "sqlite_errorname")).startswith(_BUSY_SQLITE)
    status = http_status(error)
    return status in (408, 429) or status >= 500 if status else None


def _grpc_code(error: BaseException) -> str:
    read = _field(error, "code") if _is_a(error, "RpcError", "grpc") else None
    code = read() if callable(read) else _field(error, "grpc_status_code")  # the latter in Google's clients
    return str(_field(code, "name") or "")


def _sqlstate(error: BaseException) -> str:
    return str(_field(error, "sqlstate") or _field(error, "pgcode") or "")


def _is_a(error: BaseException, names: str, *modules: str) -> bool:
    kinds = (_field(sys.modules.get(module), name) for module in modules for name in names.split())
    return any(isinstance(kind, type) and isinstance(error, kind) for kind in kinds)


def _field(holder: object, name: str) -> object:
    """None if it is missing, or is a property that raises: the error in hand is the one to report."""
    try:
        return holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None)
    except Exception:
        return None


def _retry_after(error: BaseException) -> float:
    response = _field(error, "response")
    headers = (
        _field(response, "headers")
        or _field(error, "headers")
        or _field(_field(response, "ResponseMetadata"), "HTTPHeaders")
    )
    said = headers.items() if isinstance(headers, Mapping | Message) else ()
    asked = _field(error, "retry_after") or next((v for k, v in said if str(k).lower() == "retry-after"), 0)
    try:
        return float(str(asked))
    except ValueError:
        try:
            return (parsedate_to_datetime(str(asked)) - datetime.now(UTC)).total_seconds()
        except (TypeError, ValueError):
            return 0


def pack_error(error: Exception, message: str) -> dict[str, Any]:
    """Enough of an exception, as plain data, for code that catches it to take a replay of it for the same."""
    packed: dict[str, Any] = {
        "kinds": [f"{kind.__module__}:{kind.__name__}" for kind in type(error).__mro__],
        "message": message,
    }
    if isinstance(error, ValidationError):
        return packed | {"findings": [[list(each["loc"]), each["msg"]] for each in error.errors()]}
    kept = {name: value for name in _KEPT_FIELDS if isinstance(value := _field(error, name), str | int)}
    return packed | {"fields": kept}


def unpack_error(packed: dict[str, Any]) -> Exception:
    """Of the nearest class that is loaded already. Nothing is imported, and none of the class's code runs."""
    if "findings" in packed:
        findings: Any = [
            {
                "type": PydanticCustomError("recorded", "{said}", {"said": said}),
                "loc": tuple(place),
                "input": None,
            }
            for place, said in packed["findings"]
        ]
        return ValidationError.from_exception_data("arguments", findings)
    places = [kind.split(":") for kind in packed["kinds"]]
    loaded = (getattr(sys.modules.get(module), name, None) for module, name in places)
    base = next(
        (kind for kind in loaded if isinstance(kind, type) and issubclass(kind, Exception)), Exception
    )
    members = {"__init__": Exception.__init__, "__str__": Exception.__str__, **packed["fields"]}
    stand_in: type[Exception] = type(places[0][1], (base,), members)
    return stand_in(packed["message"])
