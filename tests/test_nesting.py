"""Any pattern can be any other's child."""

import signal

import pytest

from planloom import Budget, Inbox, plan_execute, react, reflexion, tool
from planloom.testing import ScriptedModel, call
from tests.support.agents import PATTERNS, ask, build, echo, one_call_model, payments, results, thread
from tests.support.bank import Bank
from tests.support.processes import Child, lapse_leases


def goal(task):
    return {"steps": [{"id": "g", "goal": "Work."}]}


PLACES = {
    "executor": lambda child, **o: plan_execute(
        ScriptedModel(lambda sent: "done"), planner=goal, executor=child, **o
    ),
    "actor": lambda child, **o: reflexion(
        ScriptedModel(), actor=child, verify=lambda task, answer: True, **o
    ),
    "tool": lambda child, **o: react(one_call_model(child.name, goal="Work."), [tool(child)], **o),
}
PARENT_STEPS = {"executor": 1, "actor": 0, "tool": 2}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("pattern", PATTERNS)
def test_approvals_budget_streaming_and_cancel_reach_the_child(pattern, place, db):
    look, looked = payments(effect="read")
    model = one_call_model("pay", to="ann")
    agent = PLACES[place](build(pattern, model, [look], name="child"), db=db)
    [request] = agent.run("Go.", thread_id="t").pending
    Inbox(db).approve(request.id, by="ops")

    events = list(agent.stream(None, thread(), stream_mode="custom"))

    run = agent.resume("t")
    assert (run.status, run.answer, looked) == ("completed", "done", ["ann"])
    assert run.usage.steps == len(model.calls) + PARENT_STEPS[place]
    started = next(event for event in events if event["event"] == "tool_started")
    assert (started["name"], started["args"], started["agent"]) == ("pay", {"to": "ann"}, "child")

    calls_before_cancel = agent.run("Again.", thread_id="t").pending and len(model.calls)
    agent.cancel("t")
    assert (agent.resume("t").status, len(model.calls), looked) == ("cancelled", calls_before_cancel, ["ann"])
    assert agent.run("Once more.", budget=Budget(steps=1)).usage.steps <= 1


def look_and_die(pattern, db, bank, dies):
    @tool(effect="read")
    def look():
        if dies:
            signal.raise_signal(signal.SIGKILL)
        return bank.pay("a look")

    agent = PLACES["executor"](build(pattern, one_call_model("look"), [look]), db=db)
    return agent.run("Go.", thread_id="t") if dies else agent.resume("t")


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_killed_child_goes_on_from_where_it_was(pattern, db, tmp_path):
    bank = Bank(tmp_path / "bank")
    unharmed = PLACES["executor"](build(pattern, one_call_model("echo", value=1), [echo])).run("Go.")
    assert Child(look_and_die, pattern, db, bank, True).result() == signal.SIGKILL
    lapse_leases(db)

    run = look_and_die(pattern, db, bank, False)

    assert (run.status, run.usage.steps, len(bank.payments)) == ("completed", unharmed.usage.steps, 1)


def test_a_child_gets_its_brief_and_nothing_else_and_returns_a_bounded_result():
    brief = {
        "goal": "Sum it.",
        "why": "Tax.",
        "constraints": ["In euros."],
        "decisions": ["2025."],
        "done_when": "Summed.",
    }
    model = ScriptedModel(["x" * 100_000])
    run = react(ScriptedModel([call("react", **brief), "ok"]), [tool(react(model))]).run(
        "A secret of the parent's."
    )

    assert all(words in model.calls[0].text for words in ("Sum it.", "Tax.", "In euros.", "2025.", "Summed."))
    assert "secret" not in model.calls[0].text
    assert results(run.state)[0].startswith('{"status": "completed"')
    assert len(results(run.state)[0]) < 6000


def test_a_childs_tokens_stream_and_its_state_can_be_inspected(sqlite):
    child = react(ScriptedModel([["One moment.", call("pay", to="ann")]]), [payments()[0]])
    agent = PLACES["actor"](child, db=sqlite)

    chunks = [
        chunk for _, (chunk, _) in agent.stream(ask(), thread(), stream_mode="messages", subgraphs=True)
    ]

    assert "".join(chunk.text for chunk in chunks) == "One moment."
    assert agent.get_state(thread(), subgraphs=True).tasks[0].state.next == ("act",)


def test_a_child_uses_its_parents_database(sqlite, tmp_path):
    child = react(one_call_model("pay", to="ann"), [payments()[0]], db=f"sqlite:///{tmp_path}/unused.db")
    run = PLACES["tool"](child, db=sqlite).run("Go.")

    assert (Inbox(sqlite).pending(), (tmp_path / "unused.db").exists()) == (run.pending, False)


def test_a_child_called_by_a_plan_step_goes_on_with_a_larger_budget(sqlite):
    pay, paid = payments(approval=False)
    child = react(ScriptedModel([call("pay", to="a"), "So far.", call("pay", to="b"), "Both."]), [pay])
    steps = {"steps": [{"id": "s", "tool": "react", "args": {"goal": "Pay."}}]}
    agent = plan_execute(
        ScriptedModel(lambda sent: "done"), [tool(child)], planner=lambda task: steps, db=sqlite
    )
    assert agent.run("Go.", thread_id="t", budget=Budget(steps=3)).status == "budget"

    assert (agent.resume("t", budget=Budget(steps=9)).status, paid) == ("completed", ["a", "b"])
    assert child.agent_config.model.chat.calls[2].messages[3].text == "paid a"


def test_a_childs_daily_ceiling_holds(sqlite):
    agent = PLACES["actor"](
        react(ScriptedModel(lambda sent: "ok"), db=sqlite, daily=Budget(steps=1)), db=sqlite
    )

    assert [agent.run("Go.").status for _ in range(2)] == ["completed", "budget"]
