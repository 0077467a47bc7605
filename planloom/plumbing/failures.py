"""Telling failures that may pass from those that will not, and how long to wait."""

import random
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

FIRST_WAIT = 0.25
LONGEST_WAIT = 60.0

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
