"""Propose the thoughts that could follow one, and draw lessons for that from paths that failed."""

import functools
from typing import Any

from langchain_core.messages import SystemMessage
from pydantic import BaseModel, Field, create_model

from planloom.authoring import PatternRun, Prompt, UnreadableError, Update
from planloom.nodes.search.branch import Job, branch, steps_so_far, the_task
from planloom.nodes.search.strategies import Search
from planloom.plumbing.arguments import wrong_shape
from planloom.plumbing.data import as_text, clean, shorten
from planloom.state.brief import bullets
from planloom.state.structured import schema_of
from planloom.state.tree import ROOT, Finding, Tree, TreeState, path

INSTRUCTIONS = (
    "You solve a task one step at a time, by proposing alternatives for the next step. Each proposal is one "
    "short, complete step that follows from the steps so far, and differs from the others. A step that "
    'finishes the task starts with "Answer:" and gives the whole answer.'
)
_ACT = (
    "You solve a task one action at a time. Call one tool to find out what you need next. "
    "Once you know enough, reply with the answer alone."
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
    parent = job["ids"][0]
    if search.propose:
        texts = await run.call_hook("propose", search.propose, run.task, path(tree, parent))
        if not (isinstance(texts, list | tuple) and all(isinstance(text, str) for text in texts)):
            raise wrong_shape("propose", "a list of strings", texts)
        return [{"id": parent, "children": [{"text": clean(text)} for text in texts]}]
    question = f"{the_task(run)}\n\nSteps so far:\n{steps_so_far(tree, parent)}"
    if lessons := [thought["reflection"] for thought in tree.values() if thought.get("reflection")]:
        question += f"\n\nLessons from paths that failed:\n{bullets(lessons[-5:])}"
    if output := run.output:
        question += f"\n\nThe answer must be JSON that fits: {as_text(schema_of(output))}"
    is_last = tree[parent]["depth"] + 1 == search.depth
    failed = any(thought.get("passed") is False for thought in tree.values())
    if search.acts:
        return [{"id": parent, "children": await _sample_action(run, question, job, is_last, failed)}]
    wanted = 'final answers, each starting with "Answer:"' if is_last else "different next steps"
    question += f"\n\nPropose up to {search.breadth} {wanted}."
    return [
        {
            "id": parent,
            "children": [_thought(t) for t in await _ask(run, search, question, failed) if t.strip()],
        }
    ]


async def _ask(run: PatternRun, search: Search, question: str, failed: bool) -> list[str]:
    if not search.researcher:
        system, model = f"{run.prompt}\n\n{INSTRUCTIONS}", run.stronger_if(failed)
        return (
            await run.ask_json(
                "proposer", at_most(search.breadth), system, run.with_attachments(question), model=model
            )
        ).thoughts
    report = await run.delegate(
        search.researcher, run.with_attachments(question), reserve=0, escalated=failed
    )
    if isinstance(report.answer, dict):
        return Thoughts.model_validate(report.answer).thoughts
    raise report.halt or UnreadableError(f"the proposer stopped ({report.status}: {report.reason})")


async def _sample_action(
    run: PatternRun, question: str, job: Job, is_last: bool, failed: bool
) -> list[dict[str, Any]]:
    ask = "Give your answer now." if is_last else f"This is try {job['sample'] + 1} at the next action."
    messages = [
        SystemMessage(f"{run.prompt}\n\n{_ACT}".strip()),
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
    return [_thought(reply.text) | {"final": True}] if reply.text.strip() else []


def _thought(text: str) -> dict[str, Any]:
    text = text.strip()
    return {"text": text[7:].strip(), "final": True} if text.lower().startswith("answer:") else {"text": text}


_REFLECT = "This path failed to solve the task. In two sentences, say why, and what to try instead."


async def reflect(run: PatternRun, state: TreeState) -> Update:
    tip = state["tree"][state["failed_path"] or ROOT]
    question = (
        f"{the_task(run)}\n\nSteps:\n{steps_so_far(state['tree'], tip['id'])}\n\n{tip.get('feedback', '')}"
    )
    lesson = shorten(await run.ask_text("model", _REFLECT, run.with_attachments(question.strip())), 1000)
    run.publish({"event": "lesson_learned", "lesson": lesson})
    return {"tree": {tip["id"]: tip | {"reflection": lesson}}, "failed_path": None}
