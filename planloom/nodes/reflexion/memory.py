"""Lessons that outlive their thread, kept in the store for one agent, tenant and user."""

import json
import re

from langgraph.store.base import BaseStore, SearchItem

from planloom.errors import ConfigError
from planloom.harness import taping
from planloom.harness.exposure import absorb
from planloom.harness.scope import Scope
from planloom.plumbing.data import digest, shorten
from planloom.state.agent import Update
from planloom.state.exposure import merged
from planloom.state.reflexion import ReflexionState

RECALLED = 5
CONSIDERED = 200


async def recall(scope: Scope, state: ReflexionState) -> Update:
    return {"lessons": await taping.fact(scope, "lessons", lambda: _best_lessons(scope))}


async def _best_lessons(scope: Scope) -> list[str]:
    """Those of the tasks most like this one; among equals, the newest."""
    wanted = _words(scope.task)

    def merit(item: SearchItem) -> tuple[float, float]:
        words = _words(json.loads(item.value["task"]))
        return len(words & wanted) / (len(words | wanted) or 1), item.updated_at.timestamp()

    items = await _store(scope).asearch(_namespace(scope), limit=CONSIDERED)
    best = [item.value for item in sorted(items, key=merit)[-RECALLED:]]
    absorb(scope, merged(value["exposure"] for value in best))
    return [json.loads(value["lesson"]) for value in best]


async def remember(scope: Scope, lesson: str) -> None:
    # As JSON text, since Postgres's own JSON type cannot hold a NUL.
    texts = {"task": json.dumps(shorten(scope.task, 2000)), "lesson": json.dumps(lesson)}
    value = {**texts, "exposure": scope.session.exposure}
    await _store(scope).aput(_namespace(scope), digest(lesson), value, index=False)


def _store(scope: Scope) -> BaseStore:
    if store := scope.harness.store or scope.session.harness.store:
        return store
    raise ConfigError(
        "remember=True needs somewhere to keep its lessons. Build the agent with db= or store=."
    )


def _namespace(scope: Scope) -> tuple[str, ...]:
    run = scope.session.run
    return "planloom", "lessons", digest(scope.harness.name, run["tenant"], run["user"])


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))
