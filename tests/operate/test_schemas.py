"""The page is true, and its form works, for schemas as other people's programs write them."""

import math
from datetime import date, datetime
from typing import Annotated

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import StructuredTool
from langchain_core.tools import tool as langchain_tool
from langgraph.types import interrupt
from pydantic import AliasChoices, BaseModel, Field, field_validator

from planloom import Inbox, create_agent, current_run, plan_execute, react, tool
from planloom.errors import DecisionError
from planloom.testing import ScriptedModel, call
from tests.operate.own_graphs import one_node
from tests.support.agents import echo
from tests.support.forms import Tab, value_of

TEXT, WHOLE = {"type": "string"}, {"type": "integer"}


def opened(db, function, **args):
    act = tool(function, name="act", approval=True)
    agent = react(ScriptedModel([call("act", **args), "Done."]), [act], db=db)
    return agent, f"/requests/{agent.run('Act.', thread_id='t').pending[0].id}"


def taking(schema, got, **more):
    whole = {"type": "object", "properties": {"x": schema}, **more}
    return StructuredTool(
        name="act", description="Act.", args_schema=whole, func=lambda **args: got.append(args)
    )


@pytest.mark.parametrize(
    ("schema", "given", "field", "bad", "good", "runs"),
    [
        ({**TEXT, "pattern": r"^\p{L}+$"}, "abc", [], "a1", "é", "é"),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, 0.7, [], "0", "0.5", 0.5),
        (
            {"type": "array", "items": [TEXT, {**WHOLE, "maximum": 5}]},
            ["a", 1],
            ["item 2"],
            "6",
            "2",
            ["a", 2],
        ),
        (
            {"allOf": [{"type": "object", "properties": {"a": TEXT}}, {"properties": {"b": WHOLE}}]},
            {"a": "", "b": 1},
            ["b"],
            "1.5",
            "2",
            {"a": "", "b": 2},
        ),
        ({**TEXT, "oneOf": [{"const": "a", "title": "A"}, {"const": "b"}]}, "a", [], '"c"', '"b"', "b"),
    ],
)
def test_other_dialects_are_checked_at_the_field_and_run(sqlite, schema, given, field, bad, good, runs):
    agent, path = opened(sqlite, taking(schema, got := []), x=given)
    tab = Tab(sqlite).open(f"{path}?edit=1")

    assert tab.type(bad, "x", *field).press("Review the changes").control("x", *field).select(".fault")
    tab.type(good, "x", *field).press("Review the changes").press("Approve with these changes")

    assert (agent.resume("t").status, got) == ("completed", [{"x": runs}])


def test_a_default_is_shown_wherever_the_schema_keeps_it(sqlite):
    parts = [
        {"type": "object", "properties": {"a": TEXT}},
        {"properties": {"b": {"$ref": "#/definitions/B"}}},
    ]
    act = taking({"allOf": parts}, [], definitions={"B": {**WHOLE, "default": 3}})

    assert Tab(sqlite).open(opened(sqlite, act, x={"a": "z"})[1]).shown == {"x": {"a": "z", "b": 3}}


def test_a_null_that_may_stand_for_the_default_shows_the_default(sqlite):
    _, path = opened(sqlite, taking({**WHOLE, "default": 500}, []), x=None)

    assert "null The tool may read this as its default, 500" in Tab(sqlite).open(path).text


def book(name: Annotated[str, Field(pattern=r"^\p{L}+$")], at: datetime, most: float = math.inf):
    """Book a table."""


def test_a_functions_pattern_time_and_endless_default(sqlite):
    _, path = opened(sqlite, book, name="Zoë", at="2030-01-02T19:00:00Z")
    assert Tab(sqlite).open(path).shown["most"] == "inf"

    tab = Tab(sqlite).open(f"{path}?edit=1").type("Z0ë", "name").type("20300103", "at")

    name, at = tab.press("Review the changes").faults
    assert ("does not match" in name, "only a number" in at) == (True, True)


class Letter(BaseModel, populate_by_name=True):
    sender: str = Field("head office", alias="from")
    copies: int = Field(1, validation_alias=AliasChoices("copies", "count"))


def test_a_field_given_under_another_of_its_names_is_shown_in_place_of_its_default(sqlite):
    got, given = [], {"sender": "me", "count": 50}

    def post(letter: Letter):
        """Post it."""
        got.append(letter.model_dump())

    agent, path = opened(sqlite, post, letter=given)
    tab = Tab(sqlite).open(path)
    assert (tab.shown, "not read" in tab.text) == ({"letter": given}, False)

    tab.open(f"{path}?edit=1").type("5", "letter", "count")
    tab.press("Review the changes").press("Approve with these changes")

    assert (agent.resume("t").status, got) == ("completed", [{"sender": "me", "copies": 5}])


def test_a_description_that_quotes_the_old_arguments_is_not_what_will_happen(sqlite):
    @langchain_tool
    def pay(amount: int):
        """Pay."""

    model, review = ScriptedModel([call("pay", amount=5001)]), HumanInTheLoopMiddleware({"pay": True})
    [request] = create_agent(model, [pay], middleware=[review], db=sqlite).run("Pay.").pending
    tab = Tab(sqlite).open(f"/requests/{request.id}?edit=1").type("7", "amount").press("Review the changes")
    confirming = tab.page.select_one("#what").text

    tab.press("Approve with these changes").open(f"/requests/{request.id}")

    assert "5001" in request.description
    assert "5001" not in confirming + tab.page.select_one("#what").text


class Parcel(BaseModel):
    grams: int
    sides: list[int]


def test_a_plans_reference_can_be_edited_at_any_depth(sqlite):
    def ship(parcel: Parcel):
        """Ship it."""

    steps = [
        {"id": "a", "tool": "echo", "args": {"value": "1"}},
        {"id": "b", "tool": "ship", "args": {"parcel": {"grams": "${a}", "sides": ["${a}", 2]}}},
    ]
    agent = plan_execute(ScriptedModel([{"steps": steps}]), [echo, ship], review=True, db=sqlite)
    tab = Tab(sqlite).open(f"/requests/{agent.run('Ship.').pending[0].id}?edit=1")
    parcel = ("steps", "step 2", "args", "parcel")

    tab.type("${a.grams}", *parcel, "grams").type("${a.side}", *parcel, "sides", "item 1")
    tab.press("Review the changes").press("Approve with these changes")

    edited = Inbox(sqlite).audit()[-1].args["steps"][1]["args"]["parcel"]
    assert edited == {"grams": "${a.grams}", "sides": ["${a.side}", 2]}


class Visit(BaseModel):
    on: date
    note: str

    @field_validator("on")
    @classmethod
    def _is_open(cls, on):
        assert on.weekday() < 5, "closed at weekends"
        return on


@pytest.mark.parametrize(
    "ask",
    [
        lambda: interrupt("When?", response_schema=Visit),
        lambda: current_run().ask_person("When?", output=Visit),
    ],
)
def test_an_impossible_answer_is_refused_at_once_and_one_that_the_graph_refuses_comes_back(sqlite, ask):
    agent = one_node(lambda state: {"said": ask().note}, db=sqlite)
    [request] = agent.run({}, thread_id="t").pending
    with pytest.raises(DecisionError, match="day value is outside"):
        Inbox(sqlite).answer(request.id, {"on": "2030-02-30", "note": ""}, by="kim")
    tab = Tab(sqlite).open(f"/requests/{request.id}")

    tab.type("2030-01-05", "on").type("Ring twice.", "note").press("Send")
    tab.open(f"/requests/{agent.resume('t').pending[0].id}")

    assert ("closed at weekends" in tab.text, value_of(tab.control("on").input)) == (True, "2030-01-05")
    tab.type("2030-01-07", "on").press("Send")
    assert agent.resume("t").state["said"] == "Ring twice."
