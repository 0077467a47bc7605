"""Propose the thoughts that could follow one, and draw lessons for that from paths that failed."""

import functools
import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import SystemMessage
from pydantic import BaseModel, Field, create_model

from planloom.authoring import PatternRun, Prompt, UnreadableError, Update
from planloom.nodes.checks import failure_told, with_rules
from planloom.nodes.search.branch import Job, branch, steps_so_far, the_task
from planloom.nodes.search.strategies import Search
from planloom.plumbing.arguments import wrong_shape
from planloom.plumbing.data import as_text, clean, shorten
from planloom.state.brief import bullets
from planloom.state.evidence import Call
from planloom.state.structured import schema_of
from planloom.state.tree import ROOT, Finding, Tree, TreeState, path

_REFUTED_SHOWN = 5
# "Answer:" in any dress, where a line, a sentence or a conclusion starts; "the final answer is" anywhere.
_FINAL = re.compile(
    r"(?:(?:(?:^|(?<=[.!] ))(?:[\W_]|\d+[.)]|step \d+)*+|\b(?:so|thus|therefore|hence),? )"
    r"(?:(?:the|my) )?(?:(?:correct )?answer|final(?: solution| result)?)"
    r"|(?<!find the )(?<!get the )(?<!for the )\bfinal[ _-]?answer)"
    r"[*_ ]*(?:is\b[*_ ]*:?|[:\uff1a=]|[-\u2013\u2014]\s|\n|(?<= )(?=[-$]?\d\S*$))(?:[*_]+(?=\s))?",
    re.IGNORECASE | re.MULTILINE,
)
_ENCLOSED = re.compile(
    r"(?:\\boxed\{(.+)\}|<answer>((?s:.+))</answer>|^#### *([-$]?\d\S*))[$.\s]*\Z", re.MULTILINE
)
# "The answer is not 12" is a step towards one.
_STILL_OPEN = re.compile(
    r"(?:not|either|obtained|found|given by|somewhere|at (?:least|most))\s", re.IGNORECASE
)


class Thoughts(BaseModel):
    thoughts: list[str]


@functools.cache
def at_most(breadth: int) -> type[Thoughts]:
    """Where a server holds the reply to the schema, this stops a small model from listing for ever."""
    listed = Field(json_schema_extra={"minItems": 1, "maxItems": breadth})
    return create_model("Thoughts", __base__=Thoughts, thoughts=(list[str], listed))


@branch
async def propose(run: PatternRun, tree: Tree, job: Job, search: Search) -> list[Finding]:
    parent, refuted = job["ids"][0], _refuted(run, tree)
    if search.propose:
        texts = await run.call_hook("propose", search.propose, run.task, path(tree, parent), feedback=refuted)
        if not (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)):
            raise wrong_shape("propose", "a list of strings", texts)
        return [{"id": parent, "children": [{"text": clean(text)} for text in texts]}]
    question = f"{the_task(run)}\n\nSteps so far:\n{steps_so_far(tree, parent)}"
    if lessons := [thought["reflection"] for thought in tree.values() if thought.get("reflection")]:
        question += f"\n\nLessons from paths that failed:\n{bullets(lessons[-5:])}"
    if refuted and not run.replays_first_release:
        question += f"\n\nAnswers that failed the check:\n{bullets(refuted)}"
    if output := run.output:
        question += f"\n\nThe answer must be JSON that fits: {as_text(schema_of(output))}"
    is_last = tree[parent]["depth"] + 1 == search.depth
    failed = any(thought.get("passed") is False for thought in tree.values())
    if search.acts:
        return [{"id": parent, "children": await _sample_action(run, question, job, is_last, failed)}]
    wanted = 'final answers, each starting with "Answer:"' if is_last else "different next steps"
    question += f"\n\nPropose up to {search.breadth} {wanted}."
    texts, calls = await _ask(run, search, question, failed)
    children = [_thought(run, text) for text in texts if text.strip()]
    findings: list[Finding] = [{"id": parent, "children": children}]
    if calls:
        findings.insert(0, {"id": parent, "facts": {"calls": [vars(call) for call in calls]}})
    return findings


def _refuted(run: PatternRun, tree: Tree) -> list[str]:
    """A hook's unfinished thoughts are checked too, and fail with nothing to say."""
    failed = (t for t in tree.values() if t.get("passed") is False and (t.get("final") or t["feedback"]))
    told = (failure_told(thought["text"], thought["feedback"], run.longest_result) for thought in failed)
    return list(dict.fromkeys(told))[-_REFUTED_SHOWN:]


async def _ask(
    run: PatternRun, search: Search, question: str, failed: bool
) -> tuple[list[str], Sequence[Call]]:
    asked = run.with_attachments(question)
    if not search.researcher:
        system, model = f"{run.prompt}\n\n{run.instructions('proposer')}", run.stronger_if(failed)
        proposed = await run.ask_json("proposer", at_most(search.breadth), system, asked, model=model)
        return proposed.thoughts, ()
    report = await run.delegate(search.researcher, asked, reserve=0, escalated=failed)
    if isinstance(report.answer, dict):
        return Thoughts.model_validate(report.answer).thoughts, report.calls
    raise report.halt or UnreadableError(f"the proposer stopped ({report.status}: {report.reason})")


async def _sample_action(
    run: PatternRun, question: str, job: Job, is_last: bool, failed: bool
) -> list[dict[str, Any]]:
    ask = "Give your answer now." if is_last else f"This is try {job['sample'] + 1} at the next action."
    messages = [
        SystemMessage(f"{run.prompt}\n\n{run.instructions('action_proposer')}".strip()),
        *run.with_attachments(f"{question}\n\n{ask}"),
    ]
    toolbox = run.toolbox
    found = [tool.name for tool in toolbox if tool.shown == "when found" and tool.name in question]
    tools = run.shown_specs(found, pager=f"call {toolbox.pager_name} with" in question)
    prompt = Prompt(messages, tools, may_call=not is_last, streamed=False)
    reply = await run.ask_whole(run.stronger_if(failed), prompt, "proposer")
    if reply.tool_calls and not is_last:
        name, args = reply.tool_calls[0]["name"], reply.tool_calls[0]["args"]
        return [{"text": f"{name}({as_text(args)})", "call": {"name": name, "args": args}}]
    return [_thought(run, reply.text) | {"final": True}] if reply.text.strip() else []


def _thought(run: PatternRun, text: str) -> dict[str, Any]:
    if (text := text.strip()).lower().startswith("answer:"):
        return {"text": text[7:].strip(), "final": True}
    answer = "" if run.replays_first_release else _answer_in(text)
    return {"text": answer, "final": True} if answer else {"text": text}


def _answer_in(text: str) -> str:
    if enclosed := _ENCLOSED.search(text):
        return "".join(enclosed.groups("")).strip()
    if not (marks := list(_FINAL.finditer(text))):
        return ""
    answer = text[marks[-1].end() :].strip()
    if marks[-1][0].rstrip().lower().endswith("is") and _STILL_OPEN.match(answer):
        return ""
    return answer.removesuffix("**") if answer.count("**") == 1 else answer


async def reflect(run: PatternRun, state: TreeState) -> Update:
    tip = state["tree"][state["failed_path"] or ROOT]
    steps = steps_so_far(state["tree"], tip["id"])
    question = f"{the_task(run)}\n\nSteps:\n{steps}\n\n{tip.get('feedback', '')}".strip()
    said = await run.ask_text("model", with_rules(run, "path_reflector"), run.with_attachments(question))
    lesson = shorten(said, 1000)
    run.publish({"event": "lesson_learned", "lesson": lesson})
    return {"tree": {tip["id"]: tip | {"reflection": lesson}}, "failed_path": None}
