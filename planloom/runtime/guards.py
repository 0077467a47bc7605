"""What may pass in and out of a run: the user's guards, which fail closed, and the Rule of Two's labels."""

import asyncio
import json
import logging
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage

from planloom.errors import BlockedError, HookError, LeaseLostError
from planloom.plumbing import pregel, threads
from planloom.plumbing.arguments import wrong_shape
from planloom.plumbing.data import as_text, clean, plain
from planloom.runtime.config import AgentConfig
from planloom.runtime.scope import Scope
from planloom.runtime.task import counting_direct_calls
from planloom.runtime.vault import Vault
from planloom.state.agent import Exposure, Outcome, Update
from planloom.state.guard import Guard, ReversibleGuard
from planloom.state.messages import Result, failure, failure_in, has_media
from planloom.state.structured import fits
from planloom.state.verdict import Verdict
from planloom.storage.database import Database
from planloom.tools.tool import Tool

# Not the run's deadline: a finished write's result and a partial answer are screened after that too.
GUARD_SECONDS = 120
Checks = Sequence[Callable[[str], object]]
log = logging.getLogger("planloom")

_STAMP = "planloom_exposure"


async def open_vault(config: AgentConfig, db: Database, thread_id: str) -> Vault | None:
    return await Vault.open(guard, db, thread_id) if (guard := config.reversible_guard) else None


def task_checks(config: AgentConfig, vault: Vault | None) -> Checks:
    """A tool may hand a child the values that it was given, so the top agent's redaction covers its task."""
    own = [_bound(guard, guard.task, vault) for guard in config.guards if guard.task]
    return [vault.hide, *own] if vault and vault.guard not in config.guards else own


async def screen_task(config: AgentConfig, text: str, vault: Vault | None) -> str:
    text = await _screen("task", task_checks(config, vault), text)
    if vault:
        await vault.save()
    return text


async def screen_messages(
    config: AgentConfig, messages: list[BaseMessage], vault: Vault | None
) -> list[BaseMessage]:
    if not ((checks := task_checks(config, vault)) or vault):
        return messages

    async def screen(message: BaseMessage) -> BaseMessage:
        if message.type == "human":
            return message.model_copy(
                update={"content": await _screen_content("task", checks, message.content)}
            )
        # A caller gets the messages with their values, and may send them back.
        return await vault.hide_message(message) if vault else message

    screened = [await screen(message) for message in messages]
    if vault:
        await vault.save()
    return screened


def _bound(guard: Guard, check: Callable[[str], object], vault: Vault | None) -> Callable[[str], object]:
    return partial(vault.hide, guard=guard) if vault and isinstance(guard, ReversibleGuard) else check


def result_guards(scope: Scope) -> list[Guard]:
    """A parent's guards see its children's results too."""
    return list(dict.fromkeys(g for config in scope.configs() for g in config.guards if g.result))


def withholds_tokens(scope: Scope) -> bool:
    """They would reach the reader ahead of the guard."""
    return any(guard.answer for config in scope.configs() for guard in config.guards)


async def screen_answer(scope: Scope, answer: Any) -> Any:
    """The guards' version of an answer that is plain data. Raises `BlockedError`."""
    # One that is reversed would change nothing for the reader. It only keeps the tokens back.
    checks = [g.answer for g in scope.config.guards if g.answer and not isinstance(g, ReversibleGuard)]
    return await _screen_value("answer", checks, answer) if checks and answer is not None else answer


async def screen_outcome(scope: Scope, outcome: Outcome) -> bool:
    """Put the guards' version in its place. Says whether that differs."""
    try:
        if (answer := await screen_answer(scope, outcome["answer"])) == outcome["answer"]:
            return False
        scope.answer = None
        if "source" in outcome:
            answer = await screen_answer(scope, outcome["source"])
        if scope.config.output and not fits(scope.config.output, answer):
            raise BlockedError("A guard rewrote the answer into a form that output= does not accept.")
        scope.end(outcome["status"], outcome["reason"], answer)
    except BlockedError as blocked:
        scope.answer = None
        scope.end("incomplete", str(blocked), None)
    return True


async def screened_error(scope: Scope, name: str, result: Result) -> Result:
    failed = failure_in(result)
    try:
        error, hint = [await screen_result(scope, name, text) for text in (failed["error"], failed["hint"])]
    except BlockedError as blocked:
        error, hint = str(blocked), ""
    return failure(failed["type"], error, hint)


async def screen_result(scope: Scope, name: str, value: Any) -> Any:
    vault = scope.session.vault
    if not (checks := [_bound(g, partial(g.result, name), vault) for g in result_guards(scope) if g.result]):
        return value
    try:
        value = await _screen_value("result", checks, value)
        if vault:
            await vault.save()
        return value
    except (HookError, LeaseLostError) as error:  # a write must still be recorded
        log.warning("The result of %s is withheld: %s", name, error)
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


async def _screen(what: str, checks: Iterable[Callable[[str], object]], text: str) -> str:
    for check in checks:
        try:
            async with asyncio.timeout(GUARD_SECONDS):
                with counting_direct_calls(False):  # a stop here would lose a finished write's result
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


def exposure_from(tool: Tool[..., Any]) -> Exposure:
    return {label: tool.name for label in ("untrusted", "private") if getattr(tool.conduct, label)}


def note_use(scope: Scope, tool: Tool[..., Any]) -> None:
    """Before it runs: it may hand what it finds to an agent, and even its error can tell something."""
    for label, source in exposure_from(tool).items():
        scope.session.exposure.setdefault(label, source)


def absorb(scope: Scope, exposure: Exposure | None) -> None:
    scope.session.exposure = (exposure or {}) | scope.session.exposure


def reasons_to_ask(scope: Scope, tool: Tool[..., Any]) -> list[str]:
    seen = scope.session.exposure
    if not (tool.writes and "untrusted" in seen):
        return []
    read = f"thread has seen untrusted content (from {seen['untrusted']})"
    danger = "The content may have told the model to make this call."
    is_off = scope.session.config.rule_of_two is False and not any(h.rule_of_two for h in scope.configs())
    if "private" in seen and not is_off:
        return [f"Rule of Two: this {read} and private data (from {seen['private']}). {danger}"]
    return [f"This {read}. {danger}"] if any(h.ask_after_untrusted for h in scope.configs()) else []


def with_exposure(scope: Scope, update: Update) -> Update:
    """A pattern's update with the exposure, so that no checkpoint holds what was read without it."""
    exposure = scope.session.exposure
    for message in update.get("messages", ()):
        if isinstance(message, AIMessage) and not message.tool_calls:
            stamp(message, exposure)
    is_saved = exposure.keys() <= (pregel.read_state("exposure") or {}).keys()
    return update if is_saved else update | {"exposure": dict(exposure)}


def stamp(message: BaseMessage, exposure: Exposure) -> None:
    """Let the exposure travel with the conversation, as through a graph that keeps only its messages."""
    if exposure:
        message.response_metadata = message.response_metadata | {_STAMP: dict(exposure)}


def stamped_on(messages: Iterable[BaseMessage]) -> Exposure:
    return merged(message.response_metadata.get(_STAMP) for message in messages)


def merged(exposures: Iterable[Exposure | None]) -> Exposure:
    return {label: source for exposure in exposures for label, source in (exposure or {}).items()}
