"""Lets the `Send` tasks of one superstep wait for each other, rather than for the whole wave."""

import asyncio
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from langgraph.errors import GraphBubbleUp

from planloom.plumbing import pregel
from planloom.runtime.task import Paused

_PAUSED = object()


class TaskFutures:
    def __init__(self, posted: Mapping[str, object]) -> None:
        self._posts: dict[str, object] = {}
        self._posted: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        for key, value in posted.items():
            self.post(key, value)

    def post(self, key: str, value: object) -> None:
        self._posts[key] = value
        self._posted[key].set()

    async def wait(self, keys: Iterable[str], *, may_overtake: bool = False) -> dict[str, Any]:
        """What those tasks posted. If one waits for a person, so does this, unless it `may_overtake`."""
        for key in (keys := list(keys)):
            await self._posted[key].wait()
            if self._posts[key] is _PAUSED and not may_overtake:
                pregel.hold()
        return {key: self._posts[key] for key in keys}

    @contextmanager
    def working_on(self, key: str) -> Iterator[None]:
        try:
            yield
        except (GraphBubbleUp, Paused):
            self.post(key, _PAUSED)
            raise
