"""Putting the task, each tool result and the answer through the user's guards. They fail closed."""

import asyncio
import json
import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage

from planloom.errors import BlockedError, HookError
from planloom.harness import aside
from planloom.harness.hooks import wrong_shape
from planloom.harness.scope import Scope, fits
from planloom.harness.setup import Harness
from planloom.plumbing import pregel, threads
from planloom.plumbing.data import as_text, clean, plain
from planloom.state.actions import Result, failure, success
from planloom.state.agent import Update
from planloom.state.guard import Guard
from planloom.state.messages import has_media
from planloom.state.verdict import Verdict
from planloom.tools.tool import Tool

# Not the run's deadline: a finished write's result and a partial answer are screened after that too.
GUARD_SECONDS = 120

Checks = list[Callable[[str], Any]]
log = logging.getLogger("planloom")


async def screen_task(harness: Harness, text: str) -> str:
    return await _screen("task", [guard.task for guard in harness.guards if guard.task], text)


async def screen_messages(harness: Harness, messages: list[BaseMessage]) -> list[BaseMessage]:
    if not (checks := [guard.task for guard in harness.guards if guard.task]):
        return messages
    return [
        message.model_copy(update={"content": await _screen_content("task", checks, message.content)})
        if message.type == "human"
        else message
        for message in messages
    ]


def result_guards(scope: Scope) -> list[Guard]:
    """A parent's guards see its children's results too."""
    return list(dict.fromkeys(g for harness in scope.harnesses() for g in harness.guards if g.result))


async def screened_result(scope: Scope, tool: Tool[..., Any], value: Any) -> Result:
    """A tool's return value as a result: guarded before any of it is stored, and of bounded size."""
    try:
        value = await _screen_result(scope, tool, plain(value))
    except BlockedError as blocked:
        if tool.writes:  # it happened, and a failure would invite the model to do it again
            return success(f"{tool.name} ran. {blocked}")
        hint = "It ran, and may have acted. Do not repeat it." if tool.agent else "Go on without it."
        return failure("blocked", str(blocked), hint)
    return await aside.bounded(scope, value)


async def screened_error(scope: Scope, tool: Tool[..., Any], result: Result) -> Result:
    error = result["value"]
    try:
        texts = {key: await _screen_result(scope, tool, error[key]) for key in ("error", "hint")}
    except BlockedError as blocked:
        texts = {"error": str(blocked), "hint": ""}
    return failure(error["type"], **texts)


async def screen_answer(scope: Scope, update: Update) -> Update:
    """The update that ends a run, with the guards' version of its answer in the outcome and the message."""
    outcome = update["outcome"]
    checks = [guard.answer for guard in scope.harness.guards if guard.answer]
    if not checks or outcome["answer"] is None:
        return update
    status, reason = outcome["status"], outcome["reason"]
    try:
        answer = await _screen_value("answer", checks, outcome["answer"])
        if answer == outcome["answer"]:
            return update
        if scope.harness.output and not fits(scope.harness.output, answer):
            raise BlockedError("A guard rewrote the answer into a form that output= does not accept.")
    except BlockedError as blocked:
        status, reason, answer = "incomplete", str(blocked), None
    ending = scope.end(status, reason, answer)
    *earlier, said = update.get("messages") or pregel.read_state("messages")[-1:]
    ending["messages"][0].id = said.id
    return update | ending | {"messages": [*earlier, *ending["messages"]]}


async def _screen_result(scope: Scope, tool: Tool[..., Any], value: Any) -> Any:
    if not (checks := [partial(g.result, tool.name) for g in result_guards(scope) if g.result]):
        return value
    try:
        return await _screen_value("result", [*checks], value)
    except HookError as error:
        log.warning("The result of %s is withheld: %s", tool.name, error)
        raise BlockedError("A guard failed, so the result is withheld.") from error


async def _screen_value(what: str, checks: Checks, value: Any) -> Any:
    """Data is screened as its JSON text, and stays data if that is still JSON."""
    if isinstance(value, str) or has_media(value):
        return await _screen_content(what, checks, value)
    screened = await _screen(what, checks, text := as_text(value))
    try:
        return value if screened == text else plain(json.loads(screened))
    except ValueError:
        return screened


async def _screen_content(what: str, checks: Checks, content: Any) -> Any:
    if isinstance(content, str):
        return await _screen(what, checks, content)
    if isinstance(content, list):
        return [await _screen_content(what, checks, block) for block in content]
    has_text = isinstance(content.get("text"), str)
    return content | {"text": await _screen(what, checks, content["text"])} if has_text else content


async def _screen(what: str, checks: Iterable[Callable[[str], Any]], text: str) -> str:
    for check in checks:
        try:
            async with asyncio.timeout(GUARD_SECONDS):
                verdict = await threads.call(check, text)
        except Exception as error:
            # The error's own text may quote what the guard was meant to hide.
            raise HookError(
                f"The {what} guard raised {type(error).__name__}. Mend it, and try again."
            ) from error
        if isinstance(verdict, str):
            text = clean(verdict)
        elif not isinstance(verdict, bool | Verdict):
            raise wrong_shape(f"{what} guard", "text, a bool or a Verdict", verdict)
        elif not verdict:
            why = clean(str(getattr(verdict, "feedback", "")))
            raise BlockedError(f"A guard blocked the {what}. {why}".strip())
    return text
