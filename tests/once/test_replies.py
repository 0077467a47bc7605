"""A person's reply to a request for approval is not the tool's success."""

from langchain_core.tools import StructuredTool

from planloom import Inbox, plan_execute, react, tool
from planloom.testing import ScriptedModel, call
from tests.support.agents import echo


def test_a_plan_makes_no_write_that_rests_on_a_reply(sqlite):
    done = []
    charge = tool(lambda: done.append("charge") or "r1", name="charge", approval=True)
    ship = tool(lambda receipt: done.append(f"ship {receipt}"), name="ship")
    steps = [
        {"id": "a", "tool": "charge", "args": {}},
        {"id": "b", "tool": "echo", "args": {"value": "${a}"}},
        {"id": "c", "tool": "ship", "args": {"receipt": "${b}"}},
    ]
    model = ScriptedModel([{"steps": steps}, {"steps": steps}, "Shipped."])
    agent, inbox = plan_execute(model, [charge, echo, ship], db=sqlite), Inbox(sqlite)

    inbox.respond(agent.run("Ship.", thread_id="t").pending[0].id, "Ask for the address first.", by="ops")
    asked_again = agent.resume("t")
    assert (done, "Ask for the address first." in model.calls[1].text) == ([], True)

    inbox.approve(asked_again.pending[0].id, by="ops")
    assert (agent.resume("t").answer, done) == ("Shipped.", ["charge", "ship r1"])


def test_a_reply_is_not_a_direct_tools_answer(sqlite):
    direct = StructuredTool.from_function(lambda: "Paid.", name="pay", description="Pay.", return_direct=True)
    agent = react(ScriptedModel([call("pay"), "Send the receipt."]), [tool(direct, approval=True)], db=sqlite)
    Inbox(sqlite).respond(agent.run("Pay.", thread_id="t").pending[0].id, "Receipt first.", by="ops")

    assert agent.resume("t").answer == "Send the receipt."
