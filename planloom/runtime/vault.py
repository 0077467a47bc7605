"""Reversible redaction: one thread's values, and the placeholders that stand for them."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self, TypeVar, cast

from langchain_core.messages import AIMessage, BaseMessage

from planloom.plumbing.threads import in_thread
from planloom.state.guard import ReversibleGuard
from planloom.state.messages import is_media
from planloom.state.placeholders import (
    PLACEHOLDER,
    concealed,
    name_for,
    restored,
    with_texts,
    with_what_was_said,
)
from planloom.storage import placeholders
from planloom.storage.database import Database

T = TypeVar("T")

_HIDDEN_ALREADY = re.compile(rf"(?:{PLACEHOLDER.pattern})\W*")


@dataclass(eq=False, repr=False)
class Vault:
    """`save` must come between hiding a value and storing its placeholder."""

    guard: ReversibleGuard  # the top agent's
    db: Database
    thread_id: str
    key: str
    values: dict[str, str]  # by name
    _unsaved: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._names = {value: name for name, value in self.values.items()}

    @classmethod
    async def open(cls, guard: ReversibleGuard, db: Database, thread_id: str) -> Self:
        return cls(guard, db, thread_id, *await db.call(placeholders.load, db, thread_id))

    async def reload(self) -> None:
        """A steer from another process may have added values."""
        self.values |= (values := await self.db.call(placeholders.values_of, self.db, self.thread_id))
        self._names |= {value: name for name, value in values.items()}

    async def save(self) -> None:
        # They stay unsaved until the write ends, so that a parallel call does not go on without them.
        if saving := dict(self._unsaved):
            await self.db.call(placeholders.add, self.db, self.thread_id, saving)
            for name in saving:
                self._unsaved.pop(name, None)

    def restore(self, data: T) -> T:
        return restored(data, self.values)

    def hide(self, text: str, guard: ReversibleGuard | None = None) -> str:
        return concealed((guard or self.guard).rewrite(text, self._placeholder), self.values)

    async def hide_data(self, data: T) -> T:
        """`restore` gives back just what it held, so that a call runs as it was written."""
        return await self._saved(lambda: cast(list[T], self._hidden_exactly([data]))[0])

    async def hide_in(self, record: T) -> T:
        """As `hide_data`, in what a decision says."""
        return await self._saved(lambda: with_what_was_said(record, self._hidden_exactly))

    async def hide_message(self, message: BaseMessage) -> BaseMessage:
        """A provider's own blocks repeat a call's arguments, and hold the model's thinking."""
        if isinstance(message, AIMessage):
            calls = [call | {"args": await self.hide_data(call["args"])} for call in message.tool_calls]
            message = message.model_copy(update={"tool_calls": calls})

        def hidden(part: object) -> object:
            return part if is_media(part) else with_texts(part, self.hide)

        said = message.content
        content = await self._saved(
            lambda: hidden(said) if isinstance(said, str) else list(map(hidden, said))
        )
        return message.model_copy(update={"content": content})

    async def _saved(self, hiding: Callable[[], T]) -> T:
        hidden = await in_thread(hiding)
        await self.save()
        return hidden

    def _hidden_exactly(self, data: object) -> object:
        def one_text(text: str) -> str:
            hidden = self.hide(text)
            return hidden if self.restore(hidden) == self.restore(text) else self._placeholder("secret", text)

        with suppress(ValueError):  # as a whole, since a key such as "password" says what is secret
            whole = json.loads(self.hide(json.dumps(data)))
            if json.dumps(self.restore(whole)) == json.dumps(self.restore(data)):
                return whole
        return with_texts(data, one_text)

    def _placeholder(self, kind: str, found: str) -> str:
        is_quoted = len(found) > 2 and found[0] == found[-1] and found[0] in "\"'"
        quote, value = (found[0], found[1:-1]) if is_quoted else ("", found)
        if _HIDDEN_ALREADY.fullmatch(value):
            return found
        if not (name := self._names.get(value := self.restore(value))):
            name = name_for(self.key, kind, value)
            while self.values.setdefault(name, value) != value:  # two values must never share a name
                name = name_for(self.key, kind, name + value)
            self._unsaved[name] = value
            self._names[value] = name
        return f"{quote}[{name}]{quote}"
