"""A request's evidence is what its run had seen and done when it opened, whole, and never changes."""

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.memory import InMemorySaver

from planloom import Inbox, Threads, create_agent, plan_execute, react, tool
from planloom.agents.evidence import evidence
from planloom.pages.templating import TEMPLATES
from planloom.runtime.approvals import inbox
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from tests.support.agents import one_call_model, payments
from tests.support.bank import SHAPES, paying_agent
from tests.tutorials.graphs import example, task

LONG = "<b>word</b> " * 300 + "the end"


@tool(effect="read")
def look(query: str, times: int = 1) -> str:
    """Look something up."""
    return LONG * times


def evidence_of(db, request):
    return evidence(connect(db), inbox.get(connect(db), request.id))


def entries(db, request):
    return [(entry.kind, entry.title, entry.text) for entry in evidence_of(db, request).entries]


def html(db, request):
    return str(TEMPLATES.get_template("timeline.html").module.evidence(evidence_of(db, request)))


BUILDERS = {
    "react": lambda model, db: react(model, [look, payments()[0]], db=db),
    "create_agent": lambda model, db: create_agent(model, [look, payments()[0]], db=db),
    "middleware": lambda model, db: create_agent(
        model,
        [look, payments(approval=False)[0]],
        middleware=[HumanInTheLoopMiddleware({"pay": True})],
        db=db,
    ),
}


@pytest.mark.parametrize("builder", BUILDERS)
def test_it_is_whole_and_stays_as_the_run_and_its_thread_go_on(builder, db):
    script = ["Hello.", call("look", query=LONG), ["So I pay.", call("pay", to="ann")], "Paid.", "Bye."]
    agent = BUILDERS[builder](ScriptedModel(script), db)
    agent.run("Hi.", thread_id="t")
    [request] = agent.run("Pay Ann.", thread_id="t").pending
    expected = [
        ("user", "", "Hi."),
        ("model", "", "Hello."),
        ("user", "", "Pay Ann."),
        ("call", "look", f'{{"query": "{LONG}"}}'),
        ("result", "look", LONG),
        ("model", "", "So I pay."),
        ("call", "pay", '{"to": "ann"}'),
    ]
    shown = html(db, request)
    assert entries(db, request) == expected

    Inbox(db).approve(request.id, by="kim")
    assert agent.resume("t").answer == "Paid."
    agent.run("Thanks.", thread_id="t")

    assert (entries(db, request), html(db, request)) == (expected, shown)
    assert (shown.count("the end"), "<b>word" in shown) == (2, False)


@pytest.mark.parametrize("shape", SHAPES)
def test_it_is_the_same_after_the_run_in_every_shape(shape, sqlite):
    agent = paying_agent(shape, payments()[0], sqlite)
    [request] = agent.run("Pay Ann.", thread_id="t").pending
    before = entries(sqlite, request), html(sqlite, request)

    Inbox(sqlite).approve(request.id, by="kim")
    assert agent.resume("t").status == "completed"

    assert (entries(sqlite, request), html(sqlite, request)) == before
    assert before[0][0] == ("user", "", "Pay Ann.")
    assert '{"to": "ann"}' in before[0][-1][2]


def test_a_result_that_was_stored_aside_and_a_childs_long_answer_are_whole(sqlite):
    reader = react(ScriptedModel([call("look", query="a", times=10), LONG]), [look], name="reader")
    script = [call("reader", goal="Read."), call("pay", to="ann")]
    [request] = react(ScriptedModel(script), [reader, payments()[0]], db=sqlite).run("Go.").pending

    results = {title: text for kind, title, text in entries(sqlite, request) if kind == "result"}

    assert results == {"look": LONG * 10, "reader": f'{{"status": "completed", "answer": "{LONG}"}}'}


def test_a_later_request_shows_the_earlier_decision_and_not_its_own(sqlite):
    agent = plan_execute(one_call_model("pay", to="ann"), [payments()[0]], review=True, db=sqlite)
    [review] = agent.run("Pay.", thread_id="t").pending
    Inbox(sqlite).approve(review.id, by="kim")
    [payment] = agent.resume("t").pending
    Inbox(sqlite).approve(payment.id, by="lee")
    agent.resume("t")

    assert ["by kim" in html(sqlite, request) for request in (review, payment)] == [False, True]
    assert "by lee" not in html(sqlite, payment)


def test_a_graphs_interrupt_shows_its_input_and_what_each_node_wrote(db):
    agent = example("sign_off", db=db)
    [request] = agent.run(task("sign_off"), thread_id="t").pending
    Inbox(db).answer(request.id, {"accepted": True}, by="kim")
    agent.resume("t")

    assert entries(db, request) == [
        ("user", "", '{"subject": "the shop is closed on Monday"}'),
        ("model", "", "Closed on Monday."),
        ("result", "draft", "notice: Closed on Monday."),
    ]


def test_an_agent_with_its_own_checkpointer_shows_what_its_events_say(sqlite):
    model = ScriptedModel([call("look", query="a"), ["So I pay.", call("pay", to="ann")], "Paid."])
    agent = react(model, [look, payments()[0]], db=sqlite, checkpointer=InMemorySaver())
    [request] = agent.run("Pay Ann.", thread_id="t").pending
    Inbox(sqlite).approve(request.id, by="kim")
    agent.resume("t")

    assert entries(sqlite, request) == [
        ("user", "", "Pay Ann."),
        ("call", "look", '{"query": "a"}'),
        ("result", "look", LONG[:199] + "…"),
        ("model", "", "So I pay."),
    ]


def test_an_erased_thread_has_none_even_when_its_id_is_used_again(sqlite):
    agent = paying_agent("react", payments()[0], sqlite)
    [request] = agent.run("Pay Ann.", thread_id="t").pending
    Threads(sqlite).erase("t")
    agent.run("Another matter.", thread_id="t")

    assert entries(sqlite, request) == []
