"""Lets the `Send` tasks of one superstep wait for each other, rather than for the whole wave."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp

from planloom.harness.scope import Scope
from planloom.plumbing import pregel

PAUSED = object()


class Board:
    def __init__(self) -> None:
        self._superstep: object = None
        self._posts: dict[str, Any] = {}
        self._posted: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self._loading = asyncio.Lock()

    @classmethod
    async def open(cls, scope: Scope, channel: str, read: Callable[[Any], Mapping[str, Any]]) -> "Board":
        """This superstep's board.

        Tasks that finished before a pause or a crash do not run again, so `read` posts for them from what
        they wrote to `channel`.
        """
        board, conf = scope.memo(cls), get_config()["configurable"]
        ns, checkpoint_id = list(conf["checkpoint_map"].items())[-1]
        async with board._loading:
            if board._superstep != checkpoint_id:
                board._posts, board._posted = {}, defaultdict(asyncio.Event)
                if saver := scope.session.saver:
                    saved = await saver.aget_tuple(pregel.checkpoint_at(conf, ns, checkpoint_id))
                    for written in pregel.pending_values(saved, channel):
                        for key, value in read(written).items():
                            board.post(key, value)
                board._superstep = checkpoint_id
        return board

    def post(self, key: str, value: Any) -> None:
        self._posts[key] = value
        self._posted[key].set()

    async def wait(self, key: str) -> Any:
        """What that task posted, or `PAUSED` if it waits for a person."""
        await self._posted[key].wait()
        return self._posts[key]

    @contextmanager
    def working_on(self, key: str) -> Iterator[None]:
        try:
            yield
        except GraphBubbleUp:
            self.post(key, PAUSED)
            raise
