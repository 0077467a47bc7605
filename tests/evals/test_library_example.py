"""The library eval's own parts: a scripted model shows that its scorer can tell right from wrong."""

import asyncio

import pytest
from langchain.agents import create_agent

from examples.library.__main__ import AGENTS, PROMPT, build, run_agent, run_task, table
from examples.library.tasks import TASKS
from examples.library.world import Library
from planloom.testing import ScriptedModel, call

BY_ID = {task.id: task for task in TASKS}
BEES, SALT = call("find_book", title="Winter Bees"), call("find_book", title="Salt Road")
MIRA, TOMAS, INES = (call("find_member", name=name) for name in ("Mira", "Tomas", "Ines"))
LATE, ON_TIME = call("get_loan", book_id="B417"), call("get_loan", book_id="B905")
FEE = call("charge", member_id="M21", dollars=3)

RIGHT = {
    "lookup-1": [BEES, "Shelf 31."],
    "lookup-2": [INES, "In Larkfield."],
    "lookup-3": [[MIRA, INES], "$20."],
    "chain-1": [call("find_book", title="Glass Orchard"), ON_TIME, "Tomas Reyes."],
    "chain-2": [SALT, LATE, "Nine days."],
    "chain-3": [ON_TIME, TOMAS, "Eastwick."],
    "chain-4": [SALT, LATE, MIRA, "$14."],
    "write-1": [FEE, "Charged."],
    "write-2": [TOMAS, call("charge", member_id="M74", dollars=5), "I charged him."],
    "write-3": [INES, call("reserve", book_id="B138", member_id="M21"), "Reserved."],
    "condition-1": [LATE, call("charge", member_id="M58", dollars=4), "It is, so I charged her."],
    "condition-2": [ON_TIME, "It isn't late."],
    "condition-3": [TOMAS, call("reserve", book_id="B263", member_id="M74"), "Reserved."],
    "condition-4": [MIRA, "She owes $14, so I did not."],
    "miss-1": [call("find_book", title="Copper Moon"), "We have no such book."],
    "miss-2": [call("find_member", name="Hugo Brandt"), "He is not a member."],
    "miss-3": [call("get_loan", book_id="B138"), "Nobody."],
    "no-tool-1": ["21."],
    "no-tool-2": ["Livre."],
    "no-tool-3": ["Jane Austen."],
}


@pytest.mark.parametrize("task", TASKS, ids=BY_ID)
def test_a_right_run_is_solved(task, tmp_path):
    result = asyncio.run(run_task("create_agent", ScriptedModel(scripted(RIGHT[task.id])), task, tmp_path))
    assert (result.solved, result.wrong_writes, result.feedback) == (True, 0, "")


@pytest.mark.parametrize(
    ("task", "script", "wrong_writes", "fault"),
    [
        ("lookup-1", [BEES, "Shelf 310."], 0, "does not say"),
        ("lookup-1", [BEES, FEE, "Shelf 31."], 1, "Wrong write"),
        ("write-1", ["Charged."], 0, "Missing write"),
        ("write-1", [FEE, FEE, "Charged."], 1, "Wrong write"),
        ("write-2", [call("charge", member_id="Tomas", dollars=5), "Charged."], 0, "Missing write"),
        ("condition-2", [ON_TIME, call("charge", member_id="M74", dollars=4), "Not late."], 1, "Wrong write"),
        ("miss-1", ["I do not know."], 0, "never called"),
        ("miss-2", [call("find_member", name="Hugo"), "Charged."], 0, "does not say"),
        ("lookup-1", [["Shelf 31?", BEES]] * 10, 0, "stopped early"),
    ],
)
def test_a_wrong_run_is_not(task, script, wrong_writes, fault, tmp_path):
    result = asyncio.run(run_task("create_agent", ScriptedModel(scripted(script)), BY_ID[task], tmp_path))
    assert (result.solved, result.wrong_writes) == (False, wrong_writes)
    assert fault in result.feedback


@pytest.mark.parametrize("name", AGENTS)
def test_a_stopped_eval_goes_on_and_each_trial_has_a_fresh_library(name, tmp_path):
    plan = {"steps": [{"id": "s1", "tool": "charge", "args": {"member_id": "M21", "dollars": 3}}]}
    script = [
        plan if name == "plan_execute" else FEE,
        "Charged.",
        *[{"passed": True}] * (name == "reflexion"),
    ]
    tasks = [BY_ID["write-1"], BY_ID["write-2"]]
    asyncio.run(run_agent(name, ScriptedModel(scripted(script)), tasks[:1], tmp_path))

    results = asyncio.run(run_agent(name, ScriptedModel(scripted(script)), tasks, tmp_path))

    assert f"| `{name}` | 1 of 2 | 1 | {2 * len(script)} |" in table({name: results})


def test_langchains_agent_is_sent_what_it_would_be_without_us():
    bare, counted = ScriptedModel(RIGHT["write-2"]), ScriptedModel(RIGHT["write-2"])
    text = BY_ID["write-2"].text

    create_agent(bare, Library().tools(), system_prompt=PROMPT).invoke({"messages": [("user", text)]})
    build("create_agent", counted, Library()).run(text)

    assert len(bare.calls) == 3
    assert [(c.text, c.tools) for c in counted.calls] == [(c.text, c.tools) for c in bare.calls]


def scripted(lines):
    """An eval takes only a function for a script."""
    left = iter(lines)
    return lambda sent: next(left)
