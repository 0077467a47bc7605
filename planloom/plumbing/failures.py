"""Telling failures that may pass from those that will not, and how long to wait."""

import random
import re
import sys
from collections.abc import Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from pydantic import ValidationError
from pydantic_core import PydanticCustomError

FIRST_WAIT = 0.25
LONGEST_WAIT = 60.0
_KEPT_FIELDS = ("hint", "retryable", "status_code")

# HTTP and database clients share no base class, but they name these failures alike.
_NO_ANSWER = re.compile(
    r"Timeout|TimedOut|Connection(Error|Lost|Closed|Reset)|Disconnect|TransportError|NetworkError"
    r"|ProtocolError|IncompleteRead|ChunkedEncoding|^URLError|^OperationalError"
)


def causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(10):
        if error is None:
            return
        yield error
        if isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        else:
            error = error.__cause__ if error.__suppress_context__ else error.__context__


def http_status(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "code"):
            if isinstance(status := getattr(holder, name, None), int) and 400 <= status < 600:
                return status
    return None


def got_no_answer(error: BaseException) -> bool:
    """Whether the other side may have acted without telling us: a timeout or a lost connection."""
    for cause in causes(error):
        if status := http_status(cause):
            return status in (502, 504)
        if any(_NO_ANSWER.search(kind.__name__) for kind in type(cause).__mro__):
            return True
    return False


def is_transient(error: BaseException) -> bool:
    for flag in ("retryable", "is_retryable"):
        if isinstance(verdict := getattr(error, flag, None), bool):
            return verdict
    status = http_status(error) or 0
    return status in (408, 429) or status >= 500 or got_no_answer(error)


def wait_before_retry(failures: int, error: BaseException) -> float:
    """Seconds to wait: what the server asked for, or else exponential backoff with jitter."""
    backoff = min(FIRST_WAIT * 2.0 ** (failures - 1), LONGEST_WAIT) * random.uniform(0.5, 1)
    return max(_retry_after(error), backoff)


def _retry_after(error: BaseException) -> float:
    headers = getattr(getattr(error, "response", error), "headers", None) or {}
    asked = getattr(error, "retry_after", None) or headers.get("Retry-After") or headers.get("retry-after")
    try:
        return float(asked or 0)
    except (TypeError, ValueError):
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
    return packed | {
        "fields": {
            name: getattr(error, name)
            for name in _KEPT_FIELDS
            if isinstance(getattr(error, name, None), str | int)
        }
    }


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
    kind = type(
        places[0][1],
        (base,),
        {"__init__": Exception.__init__, "__str__": Exception.__str__, **packed["fields"]},
    )
    error: Exception = kind(packed["message"])
    return error
