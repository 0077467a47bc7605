"""One program's calls to its agent's tools, and the journal that lets it go on in another process.

After a pause or a crash the program starts again, and the journal answers each call that it has already made.
A snapshot of the interpreter would do too, but only in the version of Monty that wrote it.
"""

import re
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

from planloom.kits.sandbox import UNDEFINED, CallFailedError, Ending, Sandbox, is_taken
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text, digest, plain, shorten
from planloom.runtime import guards
from planloom.runtime.actions.execute import Invocation
from planloom.runtime.calls import offload
from planloom.runtime.calls.results import result_of_value
from planloom.runtime.calls.tool import call_tool
from planloom.runtime.guards import screened_error
from planloom.runtime.recording import tape
from planloom.runtime.scope import Scope
from planloom.runtime.task import call_hook
from planloom.runtime.tracing import Facts
from planloom.state.budget import Halt
from planloom.state.messages import Action, Result, failure, failure_in
from planloom.storage import results
from planloom.storage.database import to_json
from planloom.tools.tool import Tool
from planloom.tools.toolbox import Call, Toolbox


class _StopError(Exception):
    """Ends the program in a way that it cannot catch."""


@dataclass(frozen=True)
class Runner:
    sandbox: Sandbox
    variables: Mapping[str, Any]

    async def __call__(self, scope: Scope, action: Action, call: Call) -> Result:
        scope.emit(
            {
                "event": "tool_started",
                "tool_call_id": action["tool_call_id"],
                "name": call.tool.name,
                "args": call.args,
            }
        )
        facts: Facts = {
            "tool_call_id": action["tool_call_id"] or action["id"],
            "action_id": action["id"],
            "arguments": call.args,
        }
        async with scope.turns("sandboxes"):
            with scope.span("execute_tool", call.tool.name, facts):
                result = await _Program(self, scope, action, call).run()
                facts["result"] = result["value"]
                if not result["ok"]:
                    facts["error"] = failure_in(result)["type"]
        return result


class _Program:
    def __init__(self, runner: Runner, scope: Scope, action: Action, call: Call) -> None:
        self.runner, self.scope, self.action, self.tool = runner, scope, action, call.tool
        self.code: str = call.validated["code"]
        self.functions = _functions(scope.config.toolbox, runner.variables)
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
            return _function_named(name) if name in self.functions else UNDEFINED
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
        if not (tool := self.functions.get(name)):
            return UNDEFINED
        positional = dict(zip(tool.parameters.schema["properties"], args, strict=False))
        if len(positional) < len(args) or positional.keys() & kwargs.keys():
            raise CallFailedError(f"{name}() was given too many arguments. Pass each once, by name.")
        self.made += 1
        if self.made > self.runner.sandbox.calls:
            raise _StopError(
                f"A program may make {self.runner.sandbox.calls:,} calls, and this one made more."
            )
        result = await self._once(tool, given := positional | kwargs)
        if tool.agent or (tool.writes and result["ok"]):
            self.effects.append(shorten(f"{name}({as_text(given)})", 200))
        if "note" in result and "aside" not in result:
            self.notes.append(result["note"])
        if not result["ok"]:
            raise CallFailedError(f"{name} failed: {as_text(result['value'])}")
        return await offload.whole(self.scope, result)

    async def _once(self, tool: Tool[..., Any], args: dict[str, Any]) -> Result:
        """The call's result, from the journal if it is there."""
        scope, namespaces, asked = self.scope, pregel.namespaces(), digest(tool.name, args)
        entry = await self._read(self.made) if self.is_catching_up else None
        if entry and entry["asked"] != asked:
            raise _StopError("The program took another path when it was resumed, so it was stopped.")
        if entry:
            guards.absorb(scope, entry["exposure"])
            namespaces.used = entry["namespaces"]  # so that the next child is saved where it was before
            result: Result = entry["result"]
            return result
        self.is_catching_up = False
        place = f"Call {self.made} of this program:\n{shorten(self.code, 2000)}"
        action: Action = {
            "id": digest(self.action["id"], self.made, asked),
            "nth": self.made,
            "name": tool.name,
            "args": args,
            "tool_call_id": self.action["tool_call_id"],
            "reason": f"{self.action['reason']}\n{place}".strip(),
        }
        if tool.agent and (halted_child := await self._read(action["id"])):
            action["continues"] = halted_child
        result = await call_tool(Invocation(scope, action))
        if "halted" in result:
            await self._write(action["id"], result.get("child_ns"))
            raise Halt("cancelled" if scope.session.cancelled else "budget", result["halted"])
        entry = {
            "asked": asked,
            "result": result,
            "exposure": scope.session.exposure,
            "namespaces": namespaces.used,
        }
        await self._write(self.made, entry)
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


def _functions(toolbox: Toolbox, variables: Mapping[str, Any]) -> dict[str, Tool[..., Any]]:
    """Without the tools that steer the conversation, which only work as calls of their own."""
    functions: dict[str, Tool[..., Any]] = {}
    usable = [(n, t) for t, n in toolbox.wire_names.items() if not (t.drive or t.pinned or t.ends_loop)]
    for wire_name, tool in sorted(usable, key=lambda pair: pair[0] != pair[1].name or "-" in pair[0]):
        name = re.sub(r"\W|^(?=\d)", "_", wire_name)
        while name in functions or name in variables or is_taken(name):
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
