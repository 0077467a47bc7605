"""An agent's tools, by the names that the model knows them by."""

import copy
import functools
import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from time import monotonic
from typing import Any, TypeVar

from cachetools import TTLCache
from langchain_core.tools import BaseTool

from planloom.errors import ConfigError
from planloom.plumbing.data import as_text, choices, digest, plain
from planloom.plumbing.threads import in_thread
from planloom.plumbing.words import WordIndex
from planloom.state.messages import Result, failure
from planloom.tools.arguments import KEY, InvalidArgumentsError
from planloom.tools.builtin import read_result
from planloom.tools.declare import DeclaredTool, tool
from planloom.tools.signatures import lacks_its_object
from planloom.tools.tool import Tool

T = TypeVar("T")

CACHED_RESULTS_PER_TOOL = 1024
FAILURES_TO_OPEN = 3
COOLDOWN = 30.0


@dataclass(frozen=True)
class Call:
    """A call that names a real tool and has valid arguments."""

    tool: Tool[..., Any]
    args: dict[str, Any]
    validated: dict[str, Any]
    restored: dict[str, Any] | None = None  # if `args` holds placeholders: the same, with their values
    thread_key: str = ""  # given with `restored`

    @property
    def with_values(self) -> dict[str, Any]:
        return self.restored or self.args

    @property
    def fingerprint(self) -> str:
        """The same for two calls that would do the same thing."""
        shown = plain(self.validated)
        has_secret = "**********" in str(shown)  # as pydantic shows every `SecretStr`
        fingerprint = digest(self.tool.name, shown, *[self.with_values] * has_secret)
        # It outlasts redacted values, which could be guessed from it.
        return digest(self.thread_key, fingerprint) if self.thread_key else fingerprint

    @property
    def with_bound(self) -> dict[str, Any]:
        """The arguments for the tool's approval rule and its undo. They are never shown or stored."""
        return {**self.tool.parameters.bound_values, **self.validated}

    def has_args(self, sent: dict[str, Any]) -> bool:
        """Whether it is the call that these arguments make. A key is the runtime's to set."""
        forms = (sent, self.tool.parameters.decoded(sent))
        own = [{**args, KEY: None} for args in (self.args, self.with_values)]
        return any({**form, KEY: None} in own for form in forms)

    def afresh(self) -> "Call":
        """With values that no code has yet had the chance to change."""
        again = checked_call(self.tool, self.with_values, self.tool.name)
        return replace(self, validated=again.validated) if isinstance(again, Call) else self


class Breaker:
    """A circuit breaker.

    Opens when several calls in a row outlast their retries, then lets one a cooldown through.
    """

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


def listed(tools: Iterable[T]) -> list[T]:
    if isinstance(tools, str) or not isinstance(tools, Iterable) or hasattr(tools, "invoke"):
        got = "a partial" if isinstance(tools, functools.partial) else repr(tools)  # which may bind a secret
        raise ConfigError(f"tools must be a list, as in [find_order, refund]; got {got}.")
    return list(tools)


def name_of_tool(given: object) -> str:
    """Of a tool in any of its forms, or the name itself."""
    return str(
        given if isinstance(given, str) else getattr(given, "name", None) or getattr(given, "__name__", given)
    )


class Toolbox:
    left_out: frozenset[str] = frozenset()  # names that this run may not use, here or in any agent below
    _whole: "Toolbox | None" = None

    def __init__(self, tools: Iterable[Any]) -> None:
        self._tools: dict[str, Tool[..., Any]] = {}
        for declared in (item if isinstance(item, Tool) else tool(item) for item in listed(tools)):
            if self._tools.setdefault(declared.name, declared) is not declared:
                raise ConfigError(f"Two tools are named {declared.name!r}. Rename one with tool(..., name=).")
            if declared.parameters.is_from_signature and lacks_its_object(declared.function):
                raise ConfigError(
                    f"Tool {declared.name!r} is a method with no object. Take @tool off it, and pass "
                    f"tool(instance.{declared.function.__name__}, ...); or bind one with functools.partial."
                )
        self._by_wire_name: dict[str, Tool[..., Any]] = {}
        for declared in self:
            self._by_wire_name[self._wire_name(declared.name)] = declared
        self.pager_name = self._wire_name(read_result.name + "_" * (read_result.name in self._tools))
        self._by_wire_name[self.pager_name] = read_result
        self.wire_names = {declared: name for name, declared in self._by_wire_name.items()}
        self.always_shown = [declared for declared in self if declared.shown == "always"]
        self._findable = [declared for declared in self if declared.shown == "when found"]
        # The same list each time, so that a model is bound to it once.
        self.specs = functools.lru_cache(maxsize=64)(self._specs)
        self.breakers: defaultdict[str, Breaker] = defaultdict(Breaker)
        self._caches: dict[str, TTLCache[str, Result]] = {
            t.name: TTLCache(CACHED_RESULTS_PER_TOOL, t.conduct.cache) for t in self if t.conduct.cache
        }
        self._cache_lock = threading.Lock()

    def __iter__(self) -> Iterator[Tool[..., Any]]:
        return iter(self._tools.values())

    @property
    def names(self) -> list[str]:
        return list(self._tools)

    @property
    def whole(self) -> "Toolbox":
        return self._whole or self

    def without(self, names: frozenset[str]) -> "Toolbox":
        """For one run. It shares the caches, and the other tools keep the names that the model knows."""
        if not names:
            return self
        part = copy.copy(self)
        part.left_out, part._whole = names, self
        part._tools = {name: each for name, each in self._tools.items() if name not in names}
        part.wire_names = {
            t: name for t, name in self.wire_names.items() if t is read_result or t.name not in names
        }
        part._by_wire_name = {name: each for each, name in part.wire_names.items()}
        part.always_shown = [each for each in self.always_shown if each.name not in names]
        vars(part).pop("for_langchain", None)
        return part

    def get(self, name: str) -> Tool[..., Any] | None:
        return self._tools.get(name) or self._by_wire_name.get(name)

    def may_write(self, declared: Tool[..., Any] | None) -> bool:
        """Whether a call takes its turn among the writes."""
        return bool(declared and (declared.writes or (declared.calls_tools and any(t.writes for t in self))))

    def is_write(self, name: str) -> bool:
        return self.may_write(self.get(name))

    def check(
        self, name: str, args: dict[str, Any], shown: Callable[[], Iterable[Tool[..., Any]]] | None = None
    ) -> Call | Result:
        """The call, or the error result that tells the model what would be valid."""
        if declared := self.get(name):
            return checked_call(declared, args, name)
        valid = [self.wire_names[each] for each in (shown() if shown else self.always_shown)]
        return failure("unknown_tool", f"There is no tool named {name!r}.", choices(name, valid))

    def usage(self, name: str) -> str:
        return _usage(declared) if (declared := self.get(name)) else choices(name, self.names)

    async def search(self, query: str) -> list[Tool[..., Any]]:
        """The hidden tools that share words with the query, best first."""
        ranked = await in_thread(lambda: self.whole._index.ranked(query)) if self._findable else []
        return [found for position in ranked if (found := self._findable[position]).name not in self.left_out]

    def cached(self, name: str, key: str) -> Result | None:
        with self._cache_lock:
            return self._caches[name].get(key)

    def remember(self, name: str, key: str, result: Result) -> None:
        with self._cache_lock:
            self._caches[name][key] = result

    @functools.cached_property
    def for_langchain(self) -> dict[str, BaseTool]:
        """By the names that the model knows."""
        if self._whole:
            return {name: self._whole.for_langchain[name] for name in self._by_wire_name}
        return {name: DeclaredTool.of(declared, name) for name, declared in self._by_wire_name.items()}

    @functools.cached_property
    def _index(self) -> WordIndex:
        return WordIndex(map(_searchable, self._findable))

    def _specs(self, tools: tuple[Tool[..., Any], ...]) -> list[dict[str, Any]]:
        return [_spec(self.wire_names[declared], declared) for declared in tools]

    def _wire_name(self, name: str) -> str:
        """Providers accept only `[A-Za-z0-9_-]{1,64}`."""
        safe = re.sub(r"[^A-Za-z0-9_-]", "_", name)
        taken = safe != name and (safe in self._tools or safe in self._by_wire_name)
        return f"{safe[:55]}_{digest(name)[:8]}" if taken or len(safe) > 64 else safe


def checked_call(
    declared: Tool[..., Any], args: dict[str, Any], called_as: str, *, decodes: bool = True
) -> Call | Result:
    try:
        return Call(declared, *declared.parameters.check(args, decodes=decodes))
    except InvalidArgumentsError as error:
        return failure("invalid_arguments", f"Invalid arguments for {called_as}: {error}", _usage(declared))


def _usage(declared: Tool[..., Any]) -> str:
    return f"Call it again with a JSON object that fits: {as_text(declared.parameters.schema)}"


def _spec(name: str, declared: Tool[..., Any]) -> dict[str, Any]:
    function = {"name": name, "description": declared.description, "parameters": declared.parameters.schema}
    return {"type": "function", "function": function}


def _searchable(declared: Tool[..., Any]) -> str:
    parts = [declared.name, declared.description] * 2  # these say more than the parameters do
    for name, schema in declared.parameters.schema["properties"].items():
        parts += [name, str(schema.get("description", "")) if isinstance(schema, dict) else ""]
    return " ".join(parts)
