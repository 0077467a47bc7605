import asyncio
from datetime import timedelta
from itertools import product

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.types import Command

from planloom import Inbox, create_agent, current_run, react, teams, tool
from planloom.testing import ScriptedModel, call
from tests.operate.test_workers import sweep
from tests.support.agents import WRITING_PATTERNS, build, decide, one_call_model, payments, thread
from tests.support.system import wait_for


class Heard(list):
    def hook(self, request, decision):
        self.append((request, decision.type, decision.by))


def paying(db, hook, pattern="react", **conduct):
    return build(pattern, one_call_model("pay", to="ann"), [payments(**conduct)[0]], db=db, on_decision=hook)


@pytest.mark.parametrize("pattern", WRITING_PATTERNS)
def test_it_is_called_once_with_the_request_and_its_decision(db, pattern):
    agent = paying(db, (heard := Heard()).hook, pattern)
    [request] = agent.run("Pay.", thread_id="t").pending
    agent.resume("t")
    assert not heard

    decide(agent, request)
    agent.resume("t")

    assert heard == [(request, "approve", "ops")]


def test_a_worker_awaits_it_after_a_decision_in_the_inbox(db):
    async def hook(request, decision):
        await asyncio.sleep(0)
        heard.hook(request, decision)

    agent, heard = paying(db, hook), Heard()
    agent.submit("Pay.")
    sweep(agent)
    [request] = Inbox(db).pending()
    Inbox(db).reject(request.id, by="ops")

    assert sweep(agent) == sweep(agent) == ["completed"]
    assert heard == [(request, "reject", "ops")]


def test_it_hears_of_an_expiry(db):
    agent = paying(db, (heard := Heard()).hook, expires=timedelta(milliseconds=50))
    [request] = agent.run("Pay.").pending
    wait_for(lambda: not Inbox(db).pending())

    assert sweep(agent) == ["completed"]
    assert heard == [(request, "reject", "expiry")]


def test_it_waits_for_the_last_approver(db):
    agent = paying(db, (heard := Heard()).hook, approvers=2)
    [request] = agent.run("Pay.").pending

    for name in ("ann", "bob"):
        decide(agent, request, {"type": "approve", "by": name})

    assert heard == [(request, "approve", "bob")]


@pytest.mark.parametrize(
    ("whose", "how"), [*product(["parent", "child"], ["member", "tool"]), ("parent", "call_agent")]
)
def test_it_hears_of_a_childs_request(db, whose, how):
    heard = Heard()
    hooks = {"parent": {}, "child": {}} | {whose: {"on_decision": heard.hook}}
    child = react(one_call_model("pay", to="ann"), [payments()[0]], name="clerk", **hooks["child"])

    @tool(effect="read")
    def clerk(goal: str):
        """Ask the clerk."""
        return current_run().call_agent(child, goal).answer

    if how == "member":
        agent = teams.pipeline([child], db=db, **hooks["parent"])
    else:
        tools = [child if how == "tool" else clerk]
        agent = react(one_call_model("clerk", goal="Pay."), tools, db=db, **hooks["parent"])
    [request] = agent.run("Pay.", thread_id="t").pending

    decide(agent, request)
    agent.resume("t")

    assert heard == [(request, "approve", "ops")]


def test_it_hears_of_each_action_of_the_middleware(db):
    model = ScriptedModel([[call("pay", to="ann"), call("pay", to="bob")], "Done."])
    review, heard = [HumanInTheLoopMiddleware({"pay": True})], Heard()
    agent = create_agent(
        model, [payments(approval=False)[0]], middleware=review, db=db, on_decision=heard.hook
    )
    first, second = agent.run("Pay.", thread_id="t").pending

    agent.invoke(Command(resume={"decisions": [{"type": "approve"}, {"type": "reject"}]}), thread())
    agent.resume("t")

    assert heard == [(first, "approve", None), (second, "reject", None)]


def test_a_failure_stops_nothing_and_the_next_resume_calls_it_again(db):
    def hook(request, decision):
        heard.append(request.id)
        assert len(heard) > 1, "the pager is down"

    agent, heard = paying(db, hook), []
    [request] = agent.run("Pay.", thread_id="t").pending

    assert decide(agent, request)["outcome"]["status"] == "completed"
    agent.resume("t")
    agent.resume("t")

    assert heard == [request.id] * 2
