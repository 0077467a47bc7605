"""One program's calls to its agent's tools, and the journal that lets it go on in another process.

After a pause or a crash the program starts again, and the journal answers each call that it has already made.
A snapshot of the interpreter would do too, but only in the version of Monty that wrote it.
"""

import asyncio
import re
from collections.abc import Collection, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from pydantic import JsonValue, TypeAdapter, ValidationError

from planloom.kits.sandbox import UNDEFINED, CallFailedError, Ending, Sandbox, is_taken
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text, choices, digest, plain, shorten
from planloom.runtime.actions.execute import Invocation
from planloom.runtime.calls import offload
from planloom.runtime.calls.results import result_of_value
from planloom.runtime.calls.tool import call_tool, own_subgraphs
from planloom.runtime.guards import screened_error
from planloom.runtime.recording import tape
from planloom.runtime.recording.journal import restore_traces, traces_of
from planloom.runtime.scope import Scope
from planloom.runtime.task import Task, call_hook
from planloom.state.budget import Halt
from planloom.state.messages import Action, Result, failure, failure_in
from planloom.storage import results
from planloom.storage.database import to_json
from planloom.tools.tool import Tool
from planloom.tools.toolbox import Call, Toolbox

PARALLEL = "parallel"
_CALLS = TypeAdapter(list[tuple[str, dict[str, JsonValue]]])


class _StopError(Exception):
    """Ends the program in a way that it cannot catch."""


@dataclass(frozen=True)
class Runner:
    sandbox: Sandbox
    variables: Mapping[str, Any]
    parallel: bool

    async def __call__(self, scope: Scope, action: Action, call: Call) -> Result:
        invocation = Invocation(scope, action)
        invocation.announce(call)
        async with scope.turns("sandboxes"):
            with invocation.traced(call) as note:
                result = await _Program(self, scope, action, call).run()
                note(result)
        return result


class _Program:
    def __init__(self, runner: Runner, scope: Scope, action: Action, call: Call) -> None:
        self.runner, self.scope, self.action, self.tool = runner, scope, action, call.tool
        self.code: str = call.validated["code"]
        self.builtins = [PARALLEL] if runner.parallel else []
        self.functions = _functions(scope.config.toolbox, [*runner.variables, *self.builtins])
        self.values: dict[str, Any] = {}
        self.made = 0
        self.is_catching_up = True
        self.effects: list[str] = []
        self.notes: list[str] = []

    async def run(self) -> Result:
        fresh = f"{datetime.now(UTC).isoformat()} {self.action['id']}"
        settled = await tape.fact(self.scope, "clock", lambda: self._settled("the clock", fresh))
        now, seed = settled.split()
        try:
            ending = await self.runner.sandbox.run(self.code, self, datetime.fromisoformat(now), seed)
        except _StopError as stop:
            ending = Ending("", error=str(stop))
        except Halt as halt:
            stopped = failure(halt.status, f"The run stopped ({halt.reason}) in the program.", self._done())
            return stopped | {"halted": halt.reason}
        if ending.error:
            printed = f"\nIt had printed:\n{ending.printed[-2000:]}" if ending.printed else ""
            failed = failure("program_failed", ending.error + printed, "Mend the program.")
            result = await screened_error(self.scope, self.tool.name, failed)
        else:
            result = await result_of_value(self.scope, self.tool, _shown(ending))
        if not result["ok"]:  # after the guards, which may have withheld all else
            failure_in(result)["hint"] = f"{failure_in(result)['hint']} {self._done()}".strip()
        notes = " ".join(filter(None, (*self.notes, result.get("note"))))
        return result | {"note": shorten(notes, 4000)} if notes else result

    def computing(self) -> AbstractAsyncContextManager[None]:
        return self.scope.deadline()

    async def look_up(self, name: str) -> Any:
        if name not in self.runner.variables:
            return _function_named(name) if name in self.functions or name in self.builtins else UNDEFINED
        if name not in self.values:
            value, context = self.runner.variables[name], self.scope.tool_context
            if callable(value):
                value = plain(await call_hook(self.scope, f"variable {name}", value, context))
            if await self._settled(name, version := digest(value)) != version:
                raise _StopError(
                    f"The variable {name} changed while the program was paused, so it was stopped."
                )
            self.values[name] = value
        return self.values[name]

    async def call(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name in self.builtins:
            return await self._parallel([*args, *kwargs.values()])
        if not (tool := self.functions.get(name)):
            return UNDEFINED
        positional = dict(zip(tool.parameters.schema["properties"], args, strict=False))
        if len(positional) < len(args) or positional.keys() & kwargs.keys():
            raise CallFailedError(f"{name}() was given too many arguments. Pass each once, by name.")
        [nth] = self._number(1)
        result = await self._once(nth, tool, given := positional | kwargs, self.is_catching_up)
        if tool.agent or (tool.writes and result["ok"]):
            self.effects.append(shorten(f"{name}({as_text(given)})", 200))
        [value] = await self._values([(name, result)])
        return value

    async def _parallel(self, args: list[object]) -> list[object]:
        """All are numbered before any starts, and the program sees none until all have ended.

        So neither their ids nor its path depend on which ends first.
        """
        calls = self._reads_in(args)
        # A crash can leave any of them in the journal, so one that is missing says nothing of the others.
        is_catching_up = self.is_catching_up

        async def read(nth: int, name: str, given: dict[str, JsonValue]) -> Result:
            # A graph that the tool invokes would otherwise be saved by the order in which it started.
            with own_subgraphs(Task.current().owner.key_for(PARALLEL, self.action["id"], nth)):
                return await self._once(nth, self.functions[name], given, is_catching_up)

        reads = [read(nth, *call) for nth, call in zip(self._number(len(calls)), calls, strict=True)]
        endings = await asyncio.gather(*reads, return_exceptions=True)
        named: list[tuple[str, Result]] = []
        for (name, _), ending in zip(calls, endings, strict=True):
            if isinstance(ending, BaseException):  # a pause or a stop, now that the rest are journalled
                raise ending
            named.append((name, ending))
        return await self._values(named)

    def _reads_in(self, args: list[object]) -> list[tuple[str, dict[str, JsonValue]]]:
        try:
            calls = _CALLS.validate_python(args[0] if len(args) == 1 else None)
        except ValidationError:
            raise CallFailedError(
                'parallel() takes one list of names and arguments, as in [("find_order", {"order_id": "7"})].'
            ) from None
        for name, _ in calls:
            if not (tool := self.functions.get(name)):
                raise CallFailedError(f"parallel() knows no tool {name!r}. {choices(name, self.functions)}")
            if tool.writes or not tool.run:
                raise CallFailedError(
                    f"parallel() takes only reads, so nothing ran. Call {name}() by itself."
                )
        return calls

    def _number(self, count: int) -> range:
        """The numbers of the next calls, from which their ids are made."""
        self.made += count
        if self.made > self.runner.sandbox.calls:
            raise _StopError(
                f"A program may make {self.runner.sandbox.calls:,} calls, and this one made more."
            )
        return range(self.made - count + 1, self.made + 1)

    async def _values(self, named: list[tuple[str, Result]]) -> list[object]:
        self.notes += (result["note"] for _, result in named if "note" in result and "aside" not in result)
        for name, result in named:
            if not result["ok"]:
                raise CallFailedError(f"{name} failed: {as_text(result['value'])}")
        return [await offload.whole(self.scope, result) for _, result in named]

    async def _once(
        self, nth: int, tool: Tool[..., Any], args: dict[str, Any], is_catching_up: bool
    ) -> Result:
        """The call's result, from the journal if it is there."""
        scope, namespaces, asked = self.scope, pregel.namespaces(), digest(tool.name, args)
        entry = await self._read(nth) if is_catching_up else None
        if entry and entry["asked"] != asked:
            raise _StopError("The program took another path when it was resumed, so it was stopped.")
        action_id = digest(self.action["id"], nth, asked)
        (task := Task.current().owner).count_action(action_id)
        if entry:
            restore_traces(task, entry)
            namespaces.used = entry["namespaces"]  # so that the next child is saved where it was before
            result: Result = entry["result"]
            return result
        self.is_catching_up = False
        place = f"Call {nth} of this program:\n{shorten(self.code, 2000)}"
        action: Action = {
            "id": action_id,
            "nth": nth,
            "name": tool.name,
            "args": args,
            "tool_call_id": self.action["tool_call_id"],
            "reason": f"{self.action['reason']}\n{place}".strip(),
        }
        if tool.agent and (halted_child := await self._read(action["id"])):
            action["continues"] = halted_child
        with task.noting_inner_calls() as inner:
            result = await call_tool(Invocation(scope, action, program=self.action.get("nth", 0)))
        if "halted" in result:
            await self._write(action["id"], result.get("child_ns"))
            raise Halt("cancelled" if scope.session.cancelled else "budget", result["halted"])
        entry = {"asked": asked, "result": result, "namespaces": namespaces.used}
        await self._write(nth, entry | traces_of(task, inner))
        return result

    async def _settled(self, name: str, value: str) -> str:
        """What was first written under this name: `value`, unless the program has run before."""
        await self._write(f"value of {name}", value)
        first: str = await self._read(f"value of {name}")
        return first

    async def _read(self, key: object) -> Any:
        session = self.scope.session
        return await session.db.call(results.get, session.db, session.thread_id, self._entry_id(key), True)

    async def _write(self, key: object, value: Any) -> None:
        session = self.scope.session
        await session.db.call(
            results.put, session.db, session.thread_id, self._entry_id(key), to_json(value), True
        )

    def _entry_id(self, key: object) -> str:
        return digest(self.action["id"], self.code, key)

    def _done(self) -> str:
        if not self.effects:
            return ""
        listed = shorten("; ".join(self.effects), 8000)
        return f"These {len(self.effects)} call(s) had run; do not repeat them: {listed}"


def _functions(toolbox: Toolbox, taken: Collection[str]) -> dict[str, Tool[..., Any]]:
    """Without the tools that steer the conversation, which only work as calls of their own."""
    functions: dict[str, Tool[..., Any]] = {}
    usable = [(n, t) for t, n in toolbox.wire_names.items() if not (t.drive or t.pinned or t.ends_loop)]
    for wire_name, tool in sorted(usable, key=lambda pair: pair[0] != pair[1].name or "-" in pair[0]):
        name = re.sub(r"\W|^(?=\d)", "_", wire_name)
        while name in functions or name in taken or is_taken(name):
            name += "_"
        functions[name] = tool
    return functions


def _function_named(name: str) -> Any:
    """For a tool that is passed as a value. The sandbox keeps only its name, and calls us with that."""

    def stand_in() -> None: ...

    stand_in.__name__ = name
    return stand_in


def _shown(ending: Ending) -> Any:
    if ending.value is None:
        return ending.printed or "The program ended, and printed nothing."
    return {"printed": ending.printed, "value": ending.value} if ending.printed else ending.value
