"""A run's tape: what came into it from outside, and where. Exports, replays and forks are made from it."""

from typing import Any, Literal, NotRequired, TypeAlias

from pydantic import BaseModel
from typing_extensions import TypedDict

EXPORT_VERSION = 1
# Raised when the patterns change what they ask or decide. A replay has them behave as they did then.
EDITION = 2
# Marks, in a list of tools, one with bound arguments, its own key or one unnamed input.
# The first release showed such tools differently.
PARTLY_HIDDEN = " (partly hidden)"


# A "fact" is anything else that a replay cannot work out for itself, such as the time or what was undone.
Kind: TypeAlias = Literal["model", "tool", "request", "fact"]


class Entry(TypedDict):
    """`at` names a task of the graph, by its path from the top; `nth` tells that task's calls apart."""

    at: str
    nth: int
    kind: Kind
    name: str  # the model's role, the tool, the type of request, or the fact
    asked: dict[str, str]  # what a replay compares
    got: NotRequired[Any]  # missing while a request is open
    agent: NotRequired[str]  # a child's name
    exposure: NotRequired[dict[str, str]]


class Start(BaseModel):
    messages: list[dict[str, Any]]  # the thread's conversation, up to and with the task
    state: dict[str, Any]  # what else the thread carried into the run
    # A user's graph has this, packed, in place of `messages`, and all its channels in `state`.
    input: Any = None
    caller: dict[str, Any]
    forked_from: list[str]


class Ending(BaseModel):
    status: str
    reason: str
    answer: Any


class Recording(BaseModel):
    """The file that `planloom runs export` writes."""

    planloom_export: int = EXPORT_VERSION
    thread_id: str
    agent: str
    pattern: str
    start: Start
    budgets: list[dict[str, float | None]]  # those given to `run`, then to each `resume` that raised them
    limits: dict[str, int | float | None] = {}  # as they stood at the end
    texts: dict[str, str]  # prompts, by the short digests that entries know them by
    edition: int = 1
    prompts: dict[str, str] = {}  # our own, by role, as they were worded
    entries: list[Entry]
    ending: Ending

    @property
    def given_limits(self) -> dict[str, float | None]:
        """Each budget overrides only the limits that it names."""
        return {name: limit for budget in self.budgets for name, limit in budget.items()}


def place_of(entry: Entry) -> tuple[str, int, str, str]:
    """Two entries with one place are the same call, made again after a pause or a crash."""
    which = {"request": f"{entry['name']} {entry['asked'].get('tool')}", "fact": entry["name"]}
    return entry["at"], entry["nth"], entry["kind"], which.get(entry["kind"], "")
