"""Checking an answer: its shape, then `verify`."""

from collections.abc import Sequence
from contextvars import ContextVar
from typing import Any

from pydantic import BaseModel, Field

from planloom.authoring import Member, PatternRun, UnreadableError
from planloom.plumbing.arguments import asks_for, wrong_shape
from planloom.plumbing.data import as_text, clean, shorten
from planloom.state.agent import Hook
from planloom.state.evidence import Call, listed, with_writes
from planloom.state.structured import Answered, as_written, name_of, read
from planloom.state.verdict import Checked, Verdict

_OWN_CALLS = ContextVar[Sequence[Call]]("planloom_own_calls", default=())


class Judgement(BaseModel):
    feedback: str = Field(default="", description="What is wrong or missing, and how to mend it.")
    passed: bool
    score: float | None = Field(default=None, description="From 0 to 1.")


def with_rules(run: PatternRun, *roles: str, most_bytes: int | None = None) -> str:
    """For a model that looks on at the agent's work, and so is not to take `prompt=` as its own."""
    rules = "" if run.replays_first_release else run.prompt.encode()[:most_bytes].decode(errors="ignore")
    return run.instructions(*roles) + (f"\n\nThe agent was given these rules:\n{rules}" if rules else "")


async def judge(
    run: PatternRun, task: str, answer: Any, standard: str, calls: Sequence[Call] | None, *, reserve: int = 0
) -> Verdict:
    """A model's verdict, reached in a fresh context."""
    roles, made = ["judge"], ""
    if calls is not None and (calls or run.toolbox.names) and not run.replays_first_release:
        roles, made = ["judge", "evidence"], f"Tool calls:\n{listed(calls, 4 * run.longest_result)}\n\n"
    question = run.with_attachments(
        f"Task:\n{task}\n\nStandard:\n{standard}\n\n{made}Answer:\n{as_text(answer)}"
    )
    try:
        judgement = await run.ask_json("judge", Judgement, with_rules(run, *roles), question, reserve=reserve)
    except UnreadableError as error:
        return Verdict(False, f"The judge gave no verdict ({error}).")
    return Verdict(judgement.passed, judgement.feedback, judgement.score)


async def calls_being_checked(run: PatternRun) -> list[Call]:
    """Inside `verify`, so that a ready-made check has them even where a user's function calls it."""
    return with_writes(_OWN_CALLS.get(), await run.writes())


async def check_answer(
    run: PatternRun, verify: Hook | None, answer: Any, calls: Sequence[Call] = ()
) -> Checked:
    """With `output=`, `verify` gets the instance, and an answer of another shape fails as no answer."""
    given, kept = answer, Answered(answer=answer)
    if output := run.output:
        try:
            reading = read(output, as_text(answer))
        except UnreadableError as error:
            return failed(
                None, f"The answer is not a valid {name_of(output)}: {error}. Reply with the JSON only."
            )
        given, kept = reading.value, reading.as_data()
    verdict = await ask_checker(run, verify, given, calls) if verify else Verdict(True)
    return {**kept, "passed": verdict.passed, "feedback": verdict.feedback, "score": verdict.score}


async def ask_checker(run: PatternRun, verify: Hook, answer: Any, calls: Sequence[Call] = ()) -> Verdict:
    """The hook's verdict, as plain data."""
    token = _OWN_CALLS.set(calls)
    try:
        made = await calls_being_checked(run) if asks_for(verify, "calls", after=2) else []
        verdict = await run.call_hook("verify", verify, run.task, answer, calls=made)
    finally:
        _OWN_CALLS.reset(token)
    if not isinstance(verdict, Verdict):
        if verdict not in (True, False):
            raise wrong_shape("verify", "a bool or a Verdict", verdict)
        verdict = Verdict(verdict)
    passed, feedback = bool(verdict), shorten(clean(str(verdict.feedback)), 8000)
    run.publish({"event": "answer_checked", "passed": passed, "feedback": feedback})
    return Verdict(passed, feedback, None if verdict.score is None else float(verdict.score))


async def reshape(run: PatternRun, answer: Any, *, may_ask: bool = True) -> Any:
    """The answer in the form that `output=` asks for, by a model call if need be. None if it cannot be."""
    checked = await check_answer(run, None, answer)
    if checked["passed"] or answer is None or not may_ask or not run.output:
        return as_written(checked)
    question = f"Task:\n{run.task}\n\nAnswer:\n{as_text(answer)}"
    try:
        return await run.ask_output(with_rules(run, "formatter"), question)
    except UnreadableError:
        return None


def passed_on(run: PatternRun, agent: Member, given: Answered) -> Any:
    """A child's answer for this agent's `output=` to read, which must not repeat the child's validators."""
    return as_written(given) if run.output and run.output == agent.output else given["answer"]


def failed(answer: Any, feedback: str) -> Checked:
    return {"answer": answer, "passed": False, "feedback": feedback, "score": None}


def failure_told(answer: object, feedback: str, characters: int) -> str:
    """For the model that tries next."""
    said = "(no answer)" if answer is None else shorten(as_text(answer), characters)
    return f"{said}\n  Why: {feedback}" if feedback else said
