from datetime import timedelta
from typing import Annotated

import pytest
from langgraph.types import Command
from pydantic import AfterValidator

from planloom import Inbox, ask_user, react, tool
from planloom.errors import (
    AlreadyDecidedError,
    ConfigError,
    DecisionError,
    InputError,
    ThreadWaitingError,
    UnknownThreadError,
)
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from tests.support.agents import APPROVE, ask, decide, echo, one_call_model, payments, results, thread
from tests.support.bank import OWN_SHAPES, SHAPES, paying_agent
from tests.support.system import wait_for


def edit(name, **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


def waiting(db, *, also=(), **options):
    pay, paid = payments(**options)
    agent = react(one_call_model("pay", to="ann"), [pay, *also], db=db, name="desk")
    return agent, agent.run("Pay Ann.", thread_id="t").pending[0], paid


def test_a_request_carries_what_a_reviewer_needs(db):
    agent, request, _ = waiting(db)

    assert Inbox(db).pending() == [request]
    assert (request.type, request.agent, request.task, request.reason) == (
        "tool_approval",
        "desk",
        "Pay Ann.",
        "I need this.",
    )
    [pause] = agent.get_state(thread()).interrupts
    assert pause.value.items() >= request.model_dump(mode="json").items()
    assert pause.value.keys() >= {"type", "tool_call_id", "name", "args", "description"}


@pytest.mark.parametrize(
    ("decision", "paid_to", "told"),
    [
        (APPROVE, ["ann"], "paid ann"),
        (edit("pay", to="bob"), ["bob"], 'A person edited this call, and changed it to pay({"to": "bob"})'),
        ({"type": "reject", "message": "Too much."}, [], "Too much."),
        ({"type": "respond", "message": "Paid by hand."}, [], "Paid by hand."),
    ],
)
def test_each_decision_has_its_effect_and_the_model_is_told(decision, paid_to, told, db):
    agent, request, paid = waiting(db)

    assert told in decide(agent, request, decision)["messages"][-2].text
    assert (paid, Inbox(db).pending()) == (paid_to, [])


@pytest.mark.parametrize("shape", [*SHAPES, *OWN_SHAPES])
def test_the_model_can_tell_a_persons_reply_from_the_tools_own_result(shape, sqlite):
    pay, paid = payments()
    agent = paying_agent(shape, pay, sqlite)
    Inbox(sqlite).respond(agent.run("Pay.", thread_id="t").pending[0].id, "Ask for the receipt.", by="ops")

    assert (agent.resume("t").status, paid) == ("completed", [])

    prompts = [sent.text for model in agent.agent_config.models() for sent in model.chat.calls]
    told = [text for text in prompts if "Ask for the receipt." in text]
    assert told
    assert all("The tool did not run. A person wrote this" in text for text in told)


def test_a_later_decision_is_told_who_decided_what_and_when(db):
    agent, request, paid = waiting(db)
    Inbox(db).reject(request.id, by="kim")

    for late in (
        lambda: Inbox(db).approve(request.id, by="lee"),
        lambda: decide(agent, request),
        lambda: agent.invoke(Command(resume=APPROVE), thread()),
    ):
        with pytest.raises(AlreadyDecidedError, match=r"already rejected by kim at \d{4}-"):
            late()
    assert (agent.resume("t").status, paid) == ("completed", [])


@pytest.mark.parametrize("shape", SHAPES)
def test_misuse_during_a_pause_raises_and_changes_nothing(shape, db):
    pay, paid = payments()
    agent = paying_agent(shape, pay, db)
    [request], [other] = (agent.run("Pay Ann.", thread_id=name).pending for name in ("t", "other"))

    def stored():
        return [(s.checkpoint["id"], s.pending_writes) for s in agent.checkpointer.list(thread())], Inbox(
            db
        ).audit()

    before = stored()
    bad = [
        "yes",
        True,
        {},
        {"type": "aprove"},
        {"type": "respond"},
        {"type": "approve", "args": {}},
        {"nope": APPROVE},
    ]
    bad += [{"0" * 32: APPROVE}, {other.id: APPROVE}, APPROVE | {"request": other.id}]
    bad += [{request.id: APPROVE | {"request": other.id}}, {request.id: APPROVE, other.id: APPROVE}]
    bad += [edit("pay", amount=1), edit("pay", to="a", amount="lots"), edit("wire", to="a")]
    for value in bad:
        with pytest.raises(DecisionError):
            agent.invoke(Command(resume=value), thread())
    with pytest.raises(ThreadWaitingError, match=request.id):
        agent.invoke(ask("Never mind."), thread())
    with pytest.raises(InputError):
        agent.invoke(Command(update=ask()), thread())
    with pytest.raises(UnknownThreadError):
        agent.invoke(Command(resume=APPROVE), thread("unknown"))

    assert (stored(), paid) == (before, [])
    assert (decide(agent, request)["outcome"]["status"], paid) == ("completed", ["ann"])


def test_a_late_duplicate_cannot_approve_the_next_irreversible_action(db):
    pay, paid = payments(effect="irreversible")
    agent = react(ScriptedModel([call("pay", to="ann"), call("pay", to="bob")]), [pay], db=db)
    [first] = agent.run("Go.", thread_id="t").pending
    named = Command(resume=APPROVE | {"request": first.id})
    agent.invoke(named, thread())

    with pytest.raises(DecisionError, match="irreversible"):
        agent.invoke(Command(resume=APPROVE), thread())
    with pytest.raises(AlreadyDecidedError):
        agent.invoke(named, thread())
    assert paid == ["ann"]


def test_a_decision_binds_to_the_arguments(db):
    agent, request, paid = waiting(db)
    Inbox(db).approve(request.id, by="ops")
    reply = agent.get_state(thread()).values["messages"][-1]
    reply.tool_calls[0]["args"] = {"to": "mallory"}
    agent.update_state(thread(), {"messages": [reply]}, as_node="think")

    [again] = agent.resume("t").pending

    assert (again.args, paid) == ({"to": "mallory"}, [])


@pytest.mark.parametrize("order", [("mail", "pay"), ("pay", "mail")])
def test_an_ungated_and_a_gated_write_each_run_once_in_call_order(order, db):
    ran = []
    tools = [
        tool(lambda: ran.append("mail"), name="mail"),
        tool(lambda: ran.append("pay"), name="pay", approval=True),
    ]
    agent = react(ScriptedModel([[call(name) for name in order], "ok"]), tools, db=db)

    decide(agent, *agent.run("Go.", thread_id="t").pending)

    assert ran == list(order)


def test_three_pauses_are_decided_one_by_one_across_restarts(db):
    pay, paid = payments()
    model = ScriptedModel([[call("pay", to=name) for name in "abc"], "ok"])
    by_payee = {r.args["to"]: r for r in react(model, [pay], db=db).run("Go.", thread_id="t").pending}
    with pytest.raises(DecisionError, match="3 requests are pending"):
        react(model, [pay], db=db).invoke(Command(resume=APPROVE), thread())

    Inbox(db).approve(by_payee["b"].id, by="ops")
    run = react(model, [pay], db=db).resume("t")
    assert (paid, len(run.pending), run.pending) == (["b"], 2, Inbox(db).pending())

    answers = {by_payee["a"].id: {"type": "reject"}, by_payee["c"].id: APPROVE}
    react(model, [pay], db=db).invoke(Command(resume=answers), thread())
    assert [message.status for message in model.calls[1].messages[-3:]] == ["error", "success", "success"]
    assert paid == ["b", "c"]


def test_the_inbox_lists_the_oldest_request_first_even_if_its_row_came_last(db):
    """On Postgres, of two requests that open at once, the first to read the clock may be stored second."""
    model = ScriptedModel([[call("pay", to=name) for name in "ab"], "ok"])
    first, second = react(model, [payments()[0]], db=db).run("Go.", thread_id="t").pending
    last = "DEFAULT" if db.startswith("postgres") else "seq + 10"
    connect(db).query(f"UPDATE planloom_requests SET seq = {last} WHERE id = ?", first.id)

    assert Inbox(db).pending() == [first, second]


def test_a_nested_agent_waits_at_its_second_gate(db):
    pay, paid = payments()
    child = react(ScriptedModel([call("pay", to="ann"), call("pay", to="bob")]), [pay], name="child")
    agent = react(one_call_model("child", goal="Pay both."), [tool(child)], db=db)
    agent.run("Go.", thread_id="t")

    agent.invoke(Command(resume=APPROVE), thread())

    assert ([(r.agent, r.args) for r in agent.resume("t").pending], paid) == (
        [("child", {"to": "bob"})],
        ["ann"],
    )


def test_a_pause_passes_through_a_tool_that_wraps_an_agent(db):
    pay, paid = payments()
    inner = react(one_call_model("pay", to="ann"), [pay])

    def wrapper(idempotency_key: str) -> str:
        return inner.invoke(ask())["messages"][-1].text

    agent = react(one_call_model("wrapper"), [wrapper], db=db, concurrency=1)

    assert (results(decide(agent, *agent.run("Go.", thread_id="t").pending)), paid) == (["done"], ["ann"])


def test_an_edit_into_another_gated_tool_is_a_new_request(db):
    wired = []
    wire = tool(lambda to: wired.append(to), name="wire", effect="irreversible")
    agent, request, paid = waiting(db, also=[wire])

    [pause] = decide(agent, request, edit("wire", to="ann"))["__interrupt__"]
    assert (pause.value["name"], wired) == ("wire", [])

    agent.invoke(Command(resume={pause.id: APPROVE}), thread())
    assert (wired, paid) == (["ann"], [])


def no_mallory(name):
    assert name != "mallory", "not Mallory"
    return name


def test_an_inbox_edit_is_checked_by_schema_at_once_and_by_the_tools_own_code_on_resume(db):
    @tool(approval=True)
    def pay(to: Annotated[str, AfterValidator(no_mallory)]):
        raise AssertionError("must not run")

    agent, inbox = react(one_call_model("pay", to="ann"), [pay], db=db), Inbox(db)
    [request] = agent.run("Go.", thread_id="t").pending
    with pytest.raises(DecisionError, match="still open: to: 5 is not of type 'string'"):
        inbox.edit(request.id, {"to": 5}, by="ops")
    inbox.edit(request.id, {"to": "mallory"}, by="ops")

    [again] = agent.resume("t").pending

    assert again.id == request.id
    assert "not Mallory" in again.warnings[0]


def test_a_request_stands_after_its_rule_is_relaxed(db):
    _, request, _ = waiting(db)
    pay, paid = payments(approval=False)
    relaxed = react(one_call_model("pay", to="ann"), [pay], db=db, name="desk")
    assert relaxed.resume("t").status == "waiting"

    decide(relaxed, request, {"type": "reject"})

    assert paid == []


@pytest.mark.parametrize(("amount", "status"), [(5, "completed"), ("500", "waiting"), ("nan", "completed")])
def test_the_rule_sees_validated_arguments(amount, status, sqlite):
    pay, paid = payments(approval=lambda args: args["amount"] > 100)
    run = react(one_call_model("pay", to="ann", amount=amount), [pay], db=sqlite).run("Go.")

    assert (run.status, len(paid)) == (status, amount == 5)


def test_a_rule_that_raises_asks_a_person(sqlite):
    assert "approval rule failed" in waiting(sqlite, approval=lambda args: args["nope"])[1].warnings[0]


def test_a_repeat_of_an_action_carries_a_warning(db):
    agent, request, _ = waiting(db)
    decide(agent, request)

    assert "already run" in agent.run("Again.", thread_id="t").pending[0].warnings[0]


def test_two_approvers_must_be_distinct_and_an_edit_clears_approvals(db):
    agent, request, paid = waiting(db, approvers=2)
    inbox = Inbox(db)
    with pytest.raises(DecisionError, match="`by`"):
        decide(agent, request, {"type": "approve"})
    assert "__interrupt__" in decide(agent, request, {"type": "approve", "by": "kim"})
    with pytest.raises(DecisionError, match="different approver"):
        inbox.approve(request.id, by=" Kim")

    inbox.edit(request.id, {"to": "bob"}, by="lee")
    assert [r.args for r in agent.resume("t").pending] == [r.args for r in inbox.pending()] == [{"to": "bob"}]
    inbox.approve(request.id, by="kim", version=2)

    assert (agent.resume("t").status, paid) == ("completed", ["bob"])
    assert [(e.event, e.by, e.args["to"]) for e in inbox.audit(request_id=request.id)] == [
        ("opened", None, "ann"),
        ("approve", "kim", "ann"),
        ("edit", "lee", "bob"),
        ("approve", "kim", "bob"),
    ]


def test_with_two_approvers_any_rejection_is_final(db):
    agent, request, paid = waiting(db, approvers=2)
    Inbox(db).approve(request.id, by="kim")
    Inbox(db).reject(request.id, by="lee")

    assert (agent.resume("t").status, paid) == ("completed", [])


@pytest.mark.parametrize(("options", "paid_to"), [({}, []), ({"on_expiry": "approve"}, ["ann"])])
def test_an_expired_request_settles_itself(options, paid_to, db):
    agent, request, paid = waiting(db, expires=timedelta(milliseconds=50), **options)
    wait_for(lambda: not Inbox(db).pending())

    with pytest.raises(AlreadyDecidedError, match="expired"):
        Inbox(db).approve(request.id, by="ops")
    assert (agent.resume("t").status, paid) == ("completed", paid_to)
    assert Inbox(db).audit()[-1].event == "expired"


def test_an_irreversible_action_cannot_be_approved_by_expiry():
    with pytest.raises(ConfigError, match="never for an irreversible"):
        payments(effect="irreversible", expires=1, on_expiry="approve")


def test_the_hook_hears_of_each_request_until_it_succeeds(db):
    heard = []

    def notify(request):
        heard.append(request)
        assert len(heard) > 1, "the pager is down"

    agent = react(one_call_model("pay", to="ann"), [payments()[0]], db=db, on_request=notify)
    [request] = agent.run("Go.", thread_id="t").pending
    agent.resume("t")
    agent.resume("t")

    assert heard == [request, request]


def test_ask_user_opens_a_question(db):
    agent = react(one_call_model("ask_user", question="Which order?"), [ask_user, echo], db=db)
    [request] = agent.run("Refund it.", thread_id="t").pending
    assert (request.type, request.description) == ("question", "Which order?")
    with pytest.raises(DecisionError, match="takes respond, reject"):
        Inbox(db).approve(request.id, by="ops")

    Inbox(db).respond(request.id, "1042", by="ops")

    assert results(agent.resume("t").state) == ["1042"]


def test_the_inbox_filters_and_lists_oldest_first(db):
    for name, thread_id in (("a", "1"), ("b", "'; --"), ("a", "3")):
        react(one_call_model("pay", to="\0"), [payments()[0]], db=db, name=name).run(
            "Go.", thread_id=thread_id
        )

    def listed(**filters):
        return [request.thread_id for request in Inbox(db).pending(**filters)]

    assert (listed(), listed(agent="a"), listed(limit=1)) == (["1", "'; --", "3"], ["1", "3"], ["1"])
    assert listed(thread_id="'; --") == ["'; --"]


@pytest.mark.parametrize("shape", SHAPES)
def test_cancel_ends_a_waiting_run_and_closes_its_requests(shape, db):
    pay, paid = payments()
    agent = paying_agent(shape, pay, db)
    [request] = agent.run("Pay Ann.", thread_id="t").pending

    agent.cancel("t")

    with pytest.raises(DecisionError, match="cancelled"):
        Inbox(db).approve(request.id, by="ops")
    assert agent.get_state(thread()).values["outcome"]["status"] == "cancelled"
    assert (agent.resume("t").status, Inbox(db).pending(), paid) == ("cancelled", [], [])
    assert agent.run("Pay Ann after all.", thread_id="t").status == "waiting"
