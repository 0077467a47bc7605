"""Callers that retry, cancel, repeat themselves or call the wrong agent."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import anyio
import pytest
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from planloom import Inbox, Threads, react, tool
from planloom.errors import DecisionError, IncompatibleThreadError, LeaseLostError, ThreadBusyError
from planloom.testing import ScriptedModel, call
from tests.support.agents import APPROVE, ask, one_call_model, payments, thread
from tests.support.system import wait_for

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False, retry_on=Exception)


def graph_of(agent, *after, **options):
    graph = StateGraph(MessagesState).add_node("agent", agent, **options).add_edge(START, "agent")
    for node in after:
        graph.add_node("after", node).add_edge("agent", "after")
    return graph.compile(checkpointer=agent.checkpointer)


@pytest.mark.parametrize("approval", [False, True])
def test_a_retry_policy_on_the_agents_node_goes_on_rather_than_starts_again(approval, db):
    pay, paid = payments(approval=approval)
    agent = react(ScriptedModel([ValueError(), call("pay", to="ann"), ValueError(), "Paid."]), [pay], db=db)
    graph = graph_of(agent, retry_policy=AT_ONCE)

    result = graph.invoke(ask(), thread())
    if approval:
        result = graph.invoke(Command(resume={result["__interrupt__"][0].id: APPROVE}), thread())

    assert (result["messages"][-1].text, paid) == ("Paid.", ["ann"])


def test_a_retried_tool_does_not_run_the_agent_inside_it_again(db):
    pay, paid = payments(approval=False)
    inner, failures = react(one_call_model("pay", to="ann"), [pay]), [ConnectionError()]

    @tool(effect="read")
    def wrapper():
        inner.invoke(ask())
        if failures:
            raise failures.pop()

    assert (react(one_call_model("wrapper"), [wrapper], db=db).run("Go.").status, paid) == (
        "completed",
        ["ann"],
    )


def test_a_message_sent_again_after_a_failure_cannot_repeat_a_write_unasked(db):
    pay, paid = payments(approval=False)
    agent = react(ScriptedModel([call("pay", to="ann"), ValueError(), call("pay", to="ann")]), [pay], db=db)

    [pause] = agent.with_retry(wait_exponential_jitter=False).invoke(ask(), thread())["__interrupt__"]

    assert (paid, pause.value["warnings"][0]) == (
        ["ann"],
        "The same action has already run, in a run that failed afterwards.",
    )


def test_a_duplicate_of_a_bare_approval_does_not_run_an_unknown_outcome_again(db):
    attempts = []

    @tool(approval=True)
    def pay():
        try:
            attempts.append(1)
            raise TimeoutError
        except TimeoutError:
            raise RuntimeError("The bank failed.")  # noqa: B904

    agent = react(one_call_model("pay"), [pay], db=db)
    agent.run("Go.", thread_id="t")
    agent.invoke(Command(resume=APPROVE), thread())

    with pytest.raises(DecisionError, match="may have happened already"):
        agent.invoke(Command(resume=APPROVE), thread())
    assert attempts == [1]


def test_an_approval_of_arguments_that_were_edited_since_is_refused(db):
    [seen] = react(one_call_model("pay", to="ann"), [payments(approvers=2)[0]], db=db).run("Go.").pending
    Inbox(db).edit(seen.id, {"to": "mallory"}, by="lee")

    with pytest.raises(DecisionError, match="Read it again"):
        Inbox(db).approve(seen.id, by="kim", args=seen.args)


def test_the_thread_stays_busy_until_a_cancelled_callers_write_has_ended(sqlite):
    async def main():
        release = asyncio.Event()

        async def pay():
            caller.cancel()
            await release.wait()
            return "paid"

        agent = react(one_call_model("pay"), [pay], db=sqlite)
        with anyio.CancelScope() as caller:
            await agent.arun("Go.", thread_id="t")
        with pytest.raises(ThreadBusyError):
            await agent.aresume("t")
        release.set()
        leases = agent.agent_config.db.query
        await asyncio.to_thread(wait_for, lambda: not leases("SELECT 1 FROM planloom_leases"))
        return await agent.aresume("t")

    assert asyncio.run(main()).status == "completed"


def test_another_agent_cannot_use_up_an_approval(db):
    pay, paid = payments()
    support, billing = (
        react(one_call_model("pay", to="ann"), [pay], db=db, name=n) for n in ("support", "billing")
    )
    Inbox(db).approve(support.run("Go.", thread_id="t").pending[0].id, by="ops")

    with pytest.raises(IncompatibleThreadError, match="'support'"):
        billing.resume("t")
    assert (support.resume("t").status, paid) == ("completed", ["ann"])


def test_a_request_that_the_users_graph_has_moved_past_is_closed(db):
    graph = graph_of(react(one_call_model("pay", to="ann"), [payments()[0]], db=db))
    graph.invoke(ask(), thread())

    [pause] = graph.invoke(ask("Again."), thread())["__interrupt__"]

    assert [request.id for request in Inbox(db).pending()] == [pause.id]


def test_pruning_leaves_the_users_own_graph_alone(db):
    graph = graph_of(react(ScriptedModel(["Hi."]), db=db), lambda state: interrupt("?"))
    graph.invoke(ask(), thread())

    assert (Threads(db).prune(older_than=timedelta(0)), graph.get_state(thread()).next) == ([], ("after",))


def test_each_agent_of_a_graph_rolls_back_its_own_run(db):
    pay, paid = payments(approval=False, undo=lambda args, result: paid.clear())
    payer = react(one_call_model("pay", to="ann"), [pay], db=db, name="payer")
    graph_of(payer, react(ScriptedModel(["Hi."]), db=db)).invoke(ask(), thread())

    assert (len(payer.rollback("t").undone), paid) == (1, [])


def test_deleting_a_thread_through_its_saver_stops_a_run_that_is_under_way(db):
    with ThreadPoolExecutor() as admin:

        def pay():
            admin.submit(agent.checkpointer.delete_thread, "t").result()
            return "paid"

        agent = react(one_call_model("pay"), [pay], db=db)
        with pytest.raises(LeaseLostError, match="deleted"):
            agent.run("Go.", thread_id="t")

    assert ([*agent.checkpointer.list(thread())], Threads(db).runs()) == ([], [])
    assert agent.run("Go.", thread_id="t").reason == "tool_approval"  # the ledger has kept the write


def test_rolling_back_a_servers_run_closes_its_request_and_rolling_back_a_resume_cancels_the_run(db):
    pay, paid = payments()
    model = ScriptedModel([call("pay", to="ann"), call("pay", to="bob"), "Hi."])
    agent = react(model, [pay], db=db)
    agent.invoke(ask(), {"configurable": {"thread_id": "t", "run_id": "first"}})
    agent.invoke(Command(resume=APPROVE), {"configurable": {"thread_id": "t", "run_id": "second"}})

    agent.checkpointer.delete_for_runs(["second"])

    assert (Inbox(db).pending(), Threads(db).runs()[0].status) == ([], "cancelled")
    assert (agent.run("Hello.", thread_id="t").answer, paid) == ("Hi.", ["ann"])
    assert [message.text for message in model.calls[2].messages][-2:] == ["paid ann", "Hello."]
