"""`output=`: any type, read from the reply and not from its drafts, and validated as if once."""

import json
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, Field, SecretStr, field_validator
from typing_extensions import TypedDict

from planloom import (
    Inbox,
    Verdict,
    create_agent,
    current_run,
    from_graph,
    plan_execute,
    react,
    reflexion,
    teams,
    tool,
    tree_of_thoughts,
)
from planloom.errors import ConfigError
from planloom.guards import redact
from planloom.testing import ScriptedModel, call
from tests.providers.server import Reply, serve


class Order(BaseModel):
    dollars: int


class Cents(BaseModel):
    amount: int
    note: str = ""

    @field_validator("amount")
    @classmethod
    def in_cents(cls, dollars):
        return dollars * 100


class Login(BaseModel):
    password: SecretStr


class Row(TypedDict):
    due: date


@dataclass
class Point:
    x: int


class Mood(Enum):
    GLAD = "glad"


def says(text):
    return ScriptedModel(lambda sent: text)


def graph_of(node, text, output):
    builder = StateGraph(MessagesState).add_node("only", node).add_edge(START, "only")
    return from_graph(builder, model=says(text), output=output)


def passes(task, answer):
    return True


PLAN = {"steps": [{"id": "a", "tool": "look", "args": {}}]}
BUILDERS = {
    "react": lambda text, output: react(says(text), output=output),
    "plan": lambda text, output: plan_execute(
        ScriptedModel([PLAN, text]), [tool(lambda: 1, name="look", effect="read")], output=output
    ),
    "tree": lambda text, output: tree_of_thoughts(
        ScriptedModel([{"thoughts": [f"Answer: {text}"]}]),
        verify=passes,
        evaluate=lambda task, path: 1,
        output=output,
    ),
    "reflexion": lambda text, output: reflexion(says(text), verify=passes, output=output),
    "actor": lambda text, output: reflexion(says(""), actor=react(says(text), output=output), verify=passes),
    "pipeline": lambda text, output: teams.pipeline(
        [react(says(text), output=output), passes], output=output
    ),
    "best_of": lambda text, output: teams.best_of(
        react(says(text), output=output), verify=passes, output=output
    ),
    "handoffs": lambda text, output: teams.handoffs([react(says(text), output=output)], output=output),
    "graph": lambda text, output: graph_of(lambda state: {"messages": [AIMessage(text)]}, text, output),
    "end": lambda text, output: graph_of(
        lambda state: current_run().end(current_run().call_model("Go.", output=output)), text, output
    ),
}


@pytest.mark.parametrize("name", BUILDERS)
@pytest.mark.parametrize(
    ("output", "text", "answer"),
    [
        (list[Order], '[{"dollars": 249}]', [Order(dollars=249)]),
        (list[Order], "[]", []),
        (Annotated[int, Field(ge=0)], "0", 0),
        (Cents, '{"amount": 3}', Cents(amount=3)),
        (list[Cents], '[{"amount": 3}]', [Cents(amount=3)]),
    ],
)
def test_every_agent_gives_what_the_type_makes_of_the_reply(name, output, text, answer):
    run = BUILDERS[name](text, output).run("Go.")

    assert (run.status, run.answer) == ("completed", answer)


@pytest.mark.parametrize(
    ("output", "text", "answer"),
    [
        (Row, '{"due": "2030-01-02"}', {"due": date(2030, 1, 2)}),
        (Point, 'Here: {"x": 1}.', Point(1)),
        (dict[str, float], '```json\n{"a": 0.5}\n```', {"a": 0.5}),
        (Order | Point, '{"x": 1}', Point(1)),
        (Literal["yes", "no"], "yes", "yes"),
        (Mood, '"glad"', Mood.GLAD),
        (bool, "<think>true?</think>\n```json\nfalse\n```", False),
        (str, "Just {words}.", "Just {words}."),
        (Login, '{"password": "s3cret"}', Login(password="s3cret")),
        (Order, '<think>Perhaps {"dollars": 100}.</think>{"dollars": 249}', Order(dollars=249)),
        (Order, 'Perhaps {"dollars": 100}.</think>{"dollars": 249}', Order(dollars=249)),
        (Order, '<Thinking>{"dollars": </Thinking>{"dollars": 249}, so {"dollars": 249}', Order(dollars=249)),
        (Order, '{"dollars": 100}, or {"dollars": <total></think>{"dollars": 249}', Order(dollars=249)),
        (Order, '{"dollars": 100}' + " x[i]" * 300 + '</think>{"dollars": 249}', Order(dollars=249)),
        (Order, 'I removed the <reasoning> tag. {"dollars": 249}', Order(dollars=249)),
        (Cents, '{"amount": 3, "note": "</think>"}', Cents(amount=3, note="</think>")),
    ],
)
def test_the_answer_is_read_from_what_was_said(output, text, answer):
    assert react(says(text), output=output).run("Go.").answer == answer


@pytest.mark.parametrize(
    "unclear", ['<think>{"dollars": 100}', 'Draft: {"dollars": 100}. Final: {"dollars": 249}']
)
def test_a_reply_with_only_a_draft_or_with_two_answers_is_asked_for_again(unclear):
    run = react(ScriptedModel([unclear, {"dollars": 249}]), output=Order).run("Go.")

    assert (run.answer, run.usage.steps) == (Order(dollars=249), 2)


def test_a_validated_answer_is_the_same_everywhere_and_after_a_restart(db):
    def agent(*script):
        actor = react(ScriptedModel(script), [tool(lambda: 1, name="pay", approval=True)], output=Cents)
        return reflexion(says("Lesson."), actor=actor, verify=verify, attempts=2, db=db, guards=[redact()])

    def verify(task, answer):
        seen.append(answer.amount)
        return Verdict(False, score=answer.amount)

    seen = []
    waiting = agent({"amount": 3, "note": "ann@example.com"}, call("pay")).run("Go.", thread_id="t")
    Inbox(db).approve(waiting.pending[0].id, by="ops")
    ended, read_again = agent({"amount": 2}).resume("t"), agent().resume("t")

    assert (seen, ended.answer.amount, ended.state["outcome"]["answer"]["amount"]) == ([300, 200], 300, 300)
    assert read_again.answer == ended.answer
    assert "ann@" not in json.dumps(ended.state["outcome"])


@pytest.mark.parametrize(("output", "answer"), [(Cents, Cents(amount=3)), (Point, Point(1))])
def test_create_agent_gives_langchains_instance(output, answer):
    run = create_agent(ScriptedModel([call(output.__name__, amount=3, x=1)]), output=output).run("Go.")

    assert run.answer == answer


@pytest.mark.parametrize("output", [5, object(), type("Opaque", (), {}), "Order"])
def test_what_pydantic_cannot_read_is_refused(output):
    with pytest.raises(ConfigError, match=r"such as a model class or list\[Order\]"):
        react(ScriptedModel(), output=output)


class Tagged(BaseModel):
    tags: dict[str, int]


def test_claude_is_not_held_to_a_schema_under_which_it_could_not_answer():
    with serve("anthropic", Reply('{"tags": {"a": 1}}')) as server:
        assert react(server.chat(), output=Tagged).run("Go.").answer == Tagged(tags={"a": 1})

    assert "output_config" not in server.requests[0]
