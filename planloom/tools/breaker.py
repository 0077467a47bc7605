"""A circuit breaker: stop calling a tool whose service is down."""

from time import monotonic

FAILURES_TO_OPEN = 3
COOLDOWN = 30.0


class Breaker:
    """Opens when several calls in a row outlast their retries, then lets one through each cooldown."""

    def __init__(self) -> None:
        self._failures = 0
        self._closed_at = 0.0

    def allows(self) -> bool:
        if self._failures < FAILURES_TO_OPEN:
            return True
        if monotonic() < self._closed_at:
            return False
        self._closed_at = monotonic() + COOLDOWN
        return True

    def record(self, *, answered: bool) -> None:
        self._failures = 0 if answered else self._failures + 1
        self._closed_at = monotonic() + COOLDOWN
