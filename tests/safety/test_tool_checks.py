"""`check=` and `validate_result=`."""

import signal
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

import pytest
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel

from planloom import Inbox, Threads, Verdict, create_agent, react, tool
from planloom.errors import ConfigError, HookError
from planloom.testing import ScriptedModel, call, replay
from tests.support.agents import one_call_model, payments, results
from tests.support.gates import WAYS, agent_calling, told
from tests.support.processes import Child, lapse_leases, signal_self_at


def at_most_100(args, run):
    return Verdict(args["amount"] <= 100, f"{run.user} may pay 100 at most.")


@pytest.mark.parametrize("way", WAYS)
def test_a_failed_check_goes_to_the_model_and_troubles_nobody(way, sqlite):
    pay, paid = payments(check=at_most_100, effect="read" if way == "tree_of_thoughts" else "write")
    agent, model = agent_calling(way, pay, {"to": "ann", "amount": 500}, db=sqlite)

    assert agent.run("Pay.", user="kim").status != "waiting"
    assert "kim may pay 100 at most." in told(model)
    assert (paid, Inbox(sqlite).audit()) == ([], [])


def test_an_edit_is_checked(db):
    pay, paid = payments(check=at_most_100)
    agent = react(one_call_model("pay", to="ann"), [pay], db=db)
    [request] = agent.run("Pay.", thread_id="t").pending
    Inbox(db).edit(request.id, {"to": "ann", "amount": 500}, by="ops")
    state = agent.resume("t").state

    assert (results(state)[0]["type"], paid) == ("check_failed", [])
    assert "which is what was refused" in state["messages"][-2].text


def test_an_approved_call_is_checked_again_and_a_replay_plays_both_verdicts(sqlite, tmp_path):
    frozen = set()

    async def is_open(args):
        return args["to"] not in frozen

    pay, paid = payments(check=is_open)
    agent = react(one_call_model("pay", to="ann"), [pay], db=sqlite)
    Inbox(sqlite).approve(agent.run("Pay.", thread_id="t").pending[0].id, by="ops")
    frozen.add("ann")

    assert (results(agent.resume("t").state)[0]["type"], paid) == ("check_failed", [])
    Threads(sqlite).export("t", tmp_path / "run.json")
    assert replay(tmp_path / "run.json", agent).answer == "done"


def test_a_check_that_is_newer_than_an_export_runs_in_its_replay(sqlite, tmp_path):
    def agent(**options):
        return react(one_call_model("pay", to="ann"), [payments(approval=False, **options)[0]], db=sqlite)

    agent().run("Pay.", thread_id="t")
    Threads(sqlite).export("t", tmp_path / "run.json")

    assert replay(tmp_path / "run.json", agent(check=lambda args: True)).answer == "done"
    with pytest.raises(AssertionError, match="check_failed"):
        replay(tmp_path / "run.json", agent(check=lambda args: False))


@pytest.mark.parametrize("make", [react, create_agent])
def test_a_check_sees_what_earlier_writes_of_its_turn_did(make):
    pay, paid = payments(approval=False, check=lambda args, _: not paid)
    make(ScriptedModel([[call("pay", to="ann"), call("pay", to="bob")], "Done."]), [pay]).run("Pay.")

    assert paid == ["ann"]


@pytest.mark.parametrize("way", ["react", "create_agent", "program", "child"])
@pytest.mark.parametrize("broken", [lambda: 1 / 0, lambda: None])
def test_a_check_with_no_verdict_lets_nothing_run_until_it_is_mended(way, broken, sqlite):
    verdicts = [broken]
    pay, paid = payments(approval=False, check=lambda args: verdicts[-1]())
    agent, _ = agent_calling(way, pay, {"to": "ann"}, db=sqlite)

    with pytest.raises(HookError, match="The check hook"):
        agent.run("Pay.", thread_id="t")
    assert paid == []
    verdicts.append(lambda: True)
    assert (agent.resume("t").status, paid) == ("completed", ["ann"])


def test_a_check_cannot_change_what_runs():
    got = []

    def send(to: list[str]):
        got.extend(to)

    react(one_call_model("send", to=["ann"]), [tool(send, check=lambda args: not args["to"].clear())]).run(
        "Go."
    )

    assert got == ["ann"]


def killed_while_paying(db):
    signal_self_at("after the claim", signal.SIGKILL)
    react(one_call_model("pay", to="ann"), [payments(approval=False)[0]], db=db).run("Pay.", thread_id="t")


def test_a_write_that_a_person_sends_again_after_a_crash_is_checked(sqlite):
    assert Child(killed_while_paying, sqlite).result() == signal.SIGKILL
    lapse_leases(sqlite)
    pay, paid = payments(approval=False, check=lambda args: False)
    agent = react(one_call_model("pay", to="ann"), [pay], db=sqlite)
    Inbox(sqlite).approve(agent.resume("t").pending[0].id, by="ops")

    assert "It was not tried again. A rule refused" in agent.resume("t").state["messages"][-2].text
    assert paid == []


@pytest.mark.parametrize(
    "options", [{"check": True}, {"check": lambda: 1}, {"check": lambda a, b, c: 1}, {"validate_result": int}]
)
def test_a_bad_option_is_refused_when_it_is_declared(options):
    with pytest.raises(ConfigError, match=f"{next(iter(options))}="):
        payments(**options)


class Receipt(BaseModel):
    number: int
    on: date


@dataclass
class Seat:
    row: int


@pytest.mark.parametrize(
    ("kind", "value", "is_valid"),
    [
        (Seat, Seat(1), True),
        (Seat, Seat("front"), False),
        (list[Seat], [Seat(None)], False),
        (Receipt, Receipt(number=1, on=date(2030, 1, 2)), True),
        (Receipt, {"number": 1, "on": "2030-01-02"}, True),
        (Receipt, {"number": 1}, False),
        (Receipt, None, False),
        (Receipt | None, None, True),
        (int, "5", False),
        (float, 5, True),
        (Iterator[int], [1, 2], True),
        (Iterator[int], [1, "x"], False),
    ],
)
@pytest.mark.parametrize("wrap", [lambda function: function, langchain_tool])
def test_a_result_is_held_to_its_type(kind, value, is_valid, wrap):
    def look() -> kind:
        """Look."""
        return value

    declared = tool(wrap(look), effect="read", validate_result=True)
    [result] = results(react(one_call_model("look"), [declared]).run("Look.").state)

    assert isinstance(result, str) if is_valid else result["type"] == "invalid_result"


def test_validation_needs_a_type():
    with pytest.raises(ConfigError, match="needs a return type"):
        tool(lambda: 1, name="one", validate_result=True)


def booking(booked, **options):
    def book(room: str) -> Receipt:
        booked.append(room)
        return {"number": "pending"}

    return tool(book, validate_result=True, **options)


@pytest.mark.parametrize("way", [way for way in WAYS if way != "tree_of_thoughts"])
def test_the_model_is_told_that_a_write_with_an_invalid_result_has_happened(way, sqlite):
    agent, model = agent_calling(way, booking(booked := []), {"room": "12"}, db=sqlite)
    agent.run("Book.")

    assert "book ran, and its action has happened, but its result is invalid" in told(model)
    assert booked == ["12"]


def test_that_write_is_not_run_again_and_can_be_undone(db, tmp_path):
    undone = []
    book = booking(booked := [], undo=lambda args, result: undone.append(result))
    agent = react(ScriptedModel([call("book", room="12"), call("book", room="12"), "Booked."]), [book], db=db)
    errors = results(agent.run("Book.", thread_id="t").state)

    assert ([error["type"] for error in errors], booked) == (["invalid_result", "already_done"], ["12"])
    Threads(db).export("t", tmp_path / "run.json")
    assert replay(tmp_path / "run.json", agent).answer == "Booked."
    assert (agent.rollback("t").not_undone, undone) == ([], [{"number": "pending"}])
