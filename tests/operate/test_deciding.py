"""Nobody approves what they have not seen, and nothing that they type is lost."""

from datetime import date
from decimal import Decimal

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.tools import tool as langchain_tool
from langgraph.types import Command

from planloom import Inbox, ask_user, create_agent, plan_execute, react
from planloom.errors import DecisionError
from planloom.testing import ScriptedModel, call
from tests.operate.wires import ARGS, Address, wiring
from tests.support.commands import planloom
from tests.support.forms import Tab, value_of
from tests.tutorials.graphs import example, task


def paused(db, args=ARGS, **options):
    wire, sent = wiring(**options)
    agent = react(ScriptedModel([call("wire", **args), "Done."]), [wire], db=db)
    [request] = agent.run("Pay.", thread_id="t").pending
    return agent, request, sent


def editing(db, request, name="kim"):
    return Tab(db, name).open(f"/requests/{request.id}?edit=1")


def by_inbox(db, agent, request, **seen):
    Inbox(db).approve(request.id, by="kim", **seen)


def by_command(db, agent, request, **seen):
    decision = {"type": "approve", "by": "kim", **seen}
    agent.invoke(Command(resume={request.id: decision}), {"configurable": {"thread_id": "t"}})


def by_api(db, agent, request, **seen):
    answer = Tab(db).client.post(f"/api/requests/{request.id}", json={"type": "approve", **seen})
    if answer.status_code == 422:
        raise DecisionError(answer.json()["error"])


def by_cli(db, agent, request, **seen):
    flags = [f"--{name}={value}" for name, value in seen.items()]
    if (done := planloom("inbox", "approve", request.id, "--by", "kim", "--db", db, *flags)).returncode:
        raise DecisionError(done.stderr)


@pytest.mark.parametrize("approve", [by_inbox, by_command, by_api, by_cli])
def test_nobody_approves_an_edit_that_they_have_not_seen(db, approve):
    agent, request, sent = paused(db, approvers=2)
    Inbox(db).edit(request.id, ARGS | {"amount": 50_000}, by="lee", version=request.version)

    for seen in ({}, {"version": request.version}):
        with pytest.raises(DecisionError, match="lee has edited"):
            approve(db, agent, request, **seen)
    [edited] = Inbox(db).pending()
    approve(db, agent, request, version=edited.version)

    assert (request.version, edited.version, agent.resume("t").status) == (1, 2, "completed")
    assert [each["amount"] for each in sent] == [50_000]


def test_every_decision_is_refused_when_stale_and_a_blind_rejection_stands(sqlite):
    _, request, _ = paused(sqlite, approvers=2)
    (inbox := Inbox(sqlite)).edit(request.id, ARGS | {"amount": 1}, by="lee")

    for decide, more in ((inbox.edit, [ARGS]), (inbox.reject, []), (inbox.respond, ["No."])):
        with pytest.raises(DecisionError, match="at version 2"):
            decide(request.id, *more, by="kim", version=1)
    inbox.reject(request.id, by="kim")

    assert [entry.event for entry in inbox.audit()] == ["opened", "edit", "reject"]


def test_the_page_shows_every_value_that_will_run(sqlite):
    _, request, _ = paused(sqlite, ARGS | {"address": {"city": "Oslo"}})

    assert Tab(sqlite).open(f"/requests/{request.id}").shown == ARGS | {
        "on": "2030-01-02",
        "speed": "slow",
        "copies": 1,
        "address": {"city": "Oslo", "zip_code": "00000", "lines": []},
    }


def test_an_edit_counts_only_after_its_difference_and_keeps_its_digits(db):
    agent, request, sent = paused(db, ARGS | {"copies": "2", "memo": "rent"})
    tab = editing(db, request).type("12345678901234567.10", "amount").type('"fast"', "speed")
    assert "Approve" not in [button.text for button in tab.page.find_all("button")]

    tab.press("Use null: memo").press("Review the changes")

    assert tab.changes == [
        "amount Was 5000 Now 12345678901234567.10",
        "memo Was rent Now null",
        "speed Was slow Now fast",
    ]
    assert len(Inbox(db).audit()) == 1
    tab.press("Approve with these changes")
    agent.resume("t")
    assert Inbox(db).audit()[-1].args == {
        "to": "ann",
        "amount": "12345678901234567.10",
        "memo": None,
        "speed": "fast",
        "copies": "2",
    }
    assert sent[0]["amount"] == Decimal("12345678901234567.10")


@pytest.mark.parametrize(
    ("field", "typed", "said"),
    [
        ("on", "2030-02-30", "day value is outside expected range"),
        ("amount", "1,000", "Enter a number"),
        ("amount", "-5", "greater than 0"),
        ("amount", "0.001", "2 decimal places"),
        ("amount", "NaN", "Enter a number"),
        ("copies", "", "Enter a number"),
        ("copies", "1.5", "not of type 'integer'"),
        ("copies", "1e999999999", "Enter a number"),
    ],
)
def test_a_bad_value_is_refused_at_its_field_and_all_text_stays_as_typed(sqlite, field, typed, said):
    _, request, _ = paused(sqlite)

    tab = editing(sqlite, request).type("\na\nb ", "to").type(typed, field).press("Review the changes")
    tab.press("Review the changes")

    assert (tab.response.status_code, len(tab.faults)) == (422, 1)
    assert said in tab.control(field).select_one(".fault").text
    assert [value_of(tab.control(name).select_one("[name^=f]")) for name in ("to", field)] == [
        "\na\nb ",
        typed,
    ]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (
            {"address": {"city": "Oslo", "zipcode": "1"}},
            "address.zipcode: there is no such field. Did you mean",
        ),
        ({"on": "2030-02-30"}, "on: '2030-02-30'"),
        ({"amount": "ten"}, "amount: 'ten'"),
    ],
)
def test_the_inbox_refuses_what_the_tool_would_drop_or_refuse(sqlite, change, said):
    _, request, _ = paused(sqlite)

    with pytest.raises(DecisionError, match=said):
        Inbox(sqlite).edit(request.id, ARGS | change, by="kim")

    assert len(Inbox(sqlite).audit()) == 1


def test_a_langchain_tool_under_its_middleware_gets_the_same_form(sqlite):
    @langchain_tool
    def ship(address: Address, on: date, cost: Decimal = Decimal("4.50")) -> str:
        """Ship it."""
        return f"{address.city} {on} {cost}"

    model = ScriptedModel([call("ship", address={"city": "Oslo", "floor": 2}, on="2030-01-02"), "Done."])
    agent = create_agent(model, [ship], middleware=[HumanInTheLoopMiddleware({"ship": True})], db=sqlite)
    [request] = agent.run("Ship.", thread_id="t").pending
    assert "floor not read by the tool" in Tab(sqlite).open(f"/requests/{request.id}").text

    tab = editing(sqlite, request).type("Bergen", "address", "city").type("5.10", "cost")
    tab.press("Review the changes").press("Approve with these changes")

    assert "Bergen 2030-01-02 5.10" in agent.resume("t").state["messages"][2].text


def test_control_characters_survive_an_edit_and_pasted_ones_are_spelt_out(sqlite):
    _, request, _ = paused(sqlite, ARGS | {"to": "a\r\nb", "memo": ""})
    tab = editing(sqlite, request)

    tab.type(value_of(tab.control("to").textarea).replace("b", "c"), "to").type("x\u202ey", "memo")
    tab.press("Review the changes").press("Go on editing").press("Review the changes")

    assert "x\\u202ey" in tab.text
    tab.press("Approve with these changes")
    assert Inbox(sqlite).audit()[-1].args == ARGS | {"to": "a\r\nc", "memo": "x\u202ey"}


def test_what_is_removed_or_reshaped_can_be_put_back(sqlite):
    _, request, _ = paused(sqlite, ARGS | {"memo": "rent", "address": {"city": "Oslo", "lines": ["a", "b"]}})
    tab = editing(sqlite, request).type("April rent", "memo").type("c", "address", "lines", "item 2")

    for button in ("Use null: memo", "Remove: address", "Put back: address", "Use text: memo"):
        tab.press(button)
    tab.press("Remove: address \u203a lines \u203a item 1").press("Review the changes")

    assert (tab.shown["memo"], tab.shown["address"]["lines"]) == ("April rent", ["c"])


def test_an_edit_that_the_tool_itself_refuses_comes_back_to_be_mended(sqlite):
    agent, request, sent = paused(sqlite)
    Inbox(sqlite).edit(request.id, ARGS | {"to": "mallory", "memo": "a long memo"}, by="kim")
    [reopened] = agent.resume("t").pending

    tab = editing(sqlite, request)

    assert (reopened.version, reopened.args, "that account is frozen" in tab.text) == (3, ARGS, True)
    tab.type("bob", "to").press("Review the changes").press("Approve with these changes")
    agent.resume("t")
    assert [(each["to"], each["memo"]) for each in sent] == [("bob", "a long memo")]


def test_a_second_approver_sees_the_edit_and_who_is_still_needed(db):
    _, request, _ = paused(db, approvers=2)
    mine = editing(db, request).type("bob", "to").press("Review the changes")
    Inbox(db).edit(request.id, ARGS | {"amount": 50_000}, by="lee")

    mine.press("Approve with these changes")

    assert "lee has edited it" in mine.text
    assert mine.changes == ["amount Was 5000 Now 50000", "to Was ann Now bob", "amount Was 50000 Now 5000"]
    lees = Tab(db, "lee").open(f"/requests/{request.id}")
    assert "Approved so far by lee. It needs one more approver, other than you." in lees.text
    assert "Approve" not in [button.text for button in lees.page.find_all("button")]


def test_losing_a_race_says_who_decided_and_keeps_the_text(db):
    _, request, _ = paused(db)
    rejecting, edit = Tab(db).open(f"/requests/{request.id}"), editing(db, request).type("bob", "to")
    Inbox(db).approve(request.id, by="lee")

    rejecting.press("Reject this", message="Wrong account.")
    edit.press("Review the changes")

    for tab, typed in ((rejecting, "Wrong account."), (edit, "to bob")):
        assert ("Approved by lee" in tab.text, f"What you typed {typed}" in tab.text) == (True, True)
        assert "approvers" not in tab.text


def test_a_form_that_has_expired_gives_its_text_back_and_decides_nothing(sqlite):
    _, request, _ = paused(sqlite)
    tab = Tab(sqlite).open(f"/requests/{request.id}")
    tab.client.cookies.clear()

    assert tab.press("Reject this", message="One\ntwo").response.status_code == 403
    tab.press("Go back to what you typed")

    assert value_of(tab.page.select_one("details[open] textarea")) == "One\ntwo"
    assert len(Inbox(sqlite).audit()) == 1


@pytest.mark.parametrize("sent", [{"draft": "{"}, {"button": "use:f-99:0"}, {"seen": "x"}, {"kept": "[1]"}])
def test_a_damaged_form_is_refused(sqlite, sent):
    _, request, _ = paused(sqlite)

    tab = editing(sqlite, request).type("bob", "to").press("Review the changes", **sent)

    assert (tab.response.status_code, len(Inbox(sqlite).audit())) == (422, 1)


def test_arguments_too_large_for_a_form_are_refused_before_any_typing(sqlite):
    _, request, _ = paused(sqlite, ARGS | {"memo": "x" * 600_000})

    assert "too large for a form" in editing(sqlite, request).text


def test_a_question_takes_no_empty_answer(sqlite):
    agent = react(ScriptedModel([call("ask_user", question="Which?")]), [ask_user], db=sqlite)
    [request] = agent.run("Go.").pending

    with pytest.raises(DecisionError, match="empty"):
        Inbox(sqlite).respond(request.id, " \n", by="kim")

    assert "empty" in Tab(sqlite).open(f"/requests/{request.id}").press("Send", message=" ").text


def planned(db):
    wire, _ = wiring()

    def balance(account: str) -> int:
        """Look up a balance."""
        return 70

    steps = [
        {"id": "a", "tool": "balance", "args": {"account": "ann"}},
        {"id": "b", "tool": "wire", "args": ARGS | {"amount": "${a}"}},
    ]
    agent = plan_execute(
        ScriptedModel(["Done."]), [balance, wire], planner=lambda task: {"steps": steps}, review=True, db=db
    )
    [request] = agent.run("Pay.", thread_id="t").pending
    return agent, request, steps


def test_a_plan_is_edited_step_by_step_and_checked_against_each_tool(db):
    agent, request, steps = planned(db)
    tab = editing(db, request).type("many", "steps", "step 2", "args", "copies").press("Review the changes")
    assert tab.faults[0].startswith("steps \u203a step 2 \u203a args \u203a copies: Enter a number")

    tab.type("3", "steps", "step 2", "args", "copies").press("Add a step: steps")
    tab.press("balance: steps \u203a step 3").type("c", "steps", "step 3", "id")
    tab.type("${a}", "steps", "step 3", "args", "account").press("Remove: steps \u203a step 1")
    assert "undefined reference to 'a'" in tab.press("Review the changes").faults[0]
    tab.press("Put back: steps \u203a step 1").press("Review the changes").press("Approve with these changes")

    steps[1]["args"]["copies"] = 3
    assert Inbox(db).audit()[-1].args["steps"] == [
        *steps,
        {"id": "c", "tool": "balance", "args": {"account": "${a}"}},
    ]
    assert agent.resume("t").pending[0].args["amount"] == 70


def test_a_plan_edited_in_the_inbox_is_checked_against_each_tool(sqlite):
    _, request, steps = planned(sqlite)

    def edit(**args):
        step = steps[1] | {"args": steps[1]["args"] | args}
        Inbox(sqlite).edit(request.id, {"steps": [steps[0], step]}, by="kim")

    with pytest.raises(DecisionError, match=r"steps\.1\.args\.speed: 'soon' is not one of"):
        edit(speed="soon")
    edit(copies="2", on="${a.day}")

    assert Inbox(sqlite).pending() == []


def test_an_answer_with_a_schema_has_a_form(sqlite):
    agent = example("sign_off", db=sqlite)
    [request] = agent.run(task("sign_off"), thread_id="t").pending
    tab = Tab(sqlite).open(f"/requests/{request.id}")

    assert tab.press("Send").faults == ["accepted: Choose a value."]
    tab.type("true", "accepted").press("Send")

    assert agent.resume("t").status == "completed"


def test_a_program_can_post_an_edit_as_numbered_fields(sqlite):
    _, request, _ = paused(sqlite, ARGS | {"to": "a\r\nb", "speed": "fast", "copies": "2"})
    tab = Tab(sqlite).open(f"/requests/{request.id}")
    edit = {"type": "edit", "arg0": '"a\\r\\nc"', "arg1": "70", "arg2": "One\ntwo", "arg5": "2"}

    assert "amount: This is not JSON" in tab.press("Approve", **edit | {"arg1": "ten"}).text
    tab.press("Approve", **edit)

    assert Inbox(sqlite).audit()[-1].args == {"to": "a\r\nc", "amount": 70, "memo": "One\ntwo", "copies": "2"}
