"""Everything Planloom raises. Each message names the cause and the fix.

LangGraph's server passes on the message of a `ValueError` or a `RuntimeError`, and hides most others.
So what a caller can put right is one of those, and what may quote a provider or a database is not.
"""


class PlanloomError(Exception):
    """The base of every error below. The thread it happened on stays resumable."""


class ConfigError(PlanloomError, ValueError):
    """An option, a tool, a model or a database URL cannot work as given."""


class InputError(PlanloomError, ValueError):
    """A task, a thread id or a context was refused. Nothing was changed."""


class BlockedError(InputError):
    """A guard refused the task. Nothing was saved."""


class ModelCallError(PlanloomError):
    """A model call failed, after its retries and fallbacks."""

    is_outage = False  # whether the same call may work later


class HookError(PlanloomError):
    """One of your hooks raised, or returned something of the wrong shape."""


class StorageError(PlanloomError):
    """The database cannot be reached or used."""


class UnknownThreadError(PlanloomError, LookupError, RuntimeError):
    """Nothing is stored under this thread id."""


class ThreadAccessError(PlanloomError, RuntimeError):
    """The thread is not the caller's. Nothing was read or changed."""


class IncompatibleThreadError(PlanloomError, RuntimeError):
    """What is stored comes from a newer Planloom, or from a graph of another shape."""


class ThreadBusyError(PlanloomError):
    """Another caller is running this thread. It is no `RuntimeError`, so that a `RetryPolicy` retries it."""


class LeaseLostError(ThreadBusyError):
    """This caller stalled for so long that another took the thread over."""


class ThreadWaitingError(PlanloomError, RuntimeError):
    """The thread has an unfinished run that must be decided, resumed or cancelled first."""


class DecisionError(PlanloomError, ValueError):
    """A decision was malformed, stale or misdirected. Nothing was changed."""


class UnknownRequestError(DecisionError, LookupError):
    """No request has this id."""


class AlreadyDecidedError(DecisionError):
    """Someone else decided first."""


class ToolError(PlanloomError):
    """Raise this from a tool to tell the model what went wrong, and to vouch that nothing happened.

    With `retryable=True`, a read or a keyed write is tried again first, after `retry_after` seconds if given.
    """

    def __init__(
        self, message: str, hint: str = "", retryable: bool = False, *, retry_after: float | None = None
    ) -> None:
        super().__init__(message)
        self.hint = hint
        self.retryable = retryable
        self.retry_after = retry_after


class RunStoppedError(PlanloomError, RuntimeError):
    """A run ended before its graph did, and the graph's output has no room to say so."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(
            f"The run stopped ({status}: {reason}). The graph's output has no room for an `outcome`, so call "
            "run() to have the stop reported rather than raised."
        )
        self.status, self.reason = status, reason
