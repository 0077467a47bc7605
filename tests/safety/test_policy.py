import pytest

from planloom import Inbox, react, teams, tool
from planloom.errors import ConfigError
from planloom.testing import ScriptedModel, call
from planloom.tools.policy import Policy
from tests.support.agents import PATTERNS, ask, build, decide, echo, one_call_model, payments, results


def reader():
    read = []
    return tool(lambda: read.append(1), name="crm_read", effect="read"), read


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_denied_tool_is_not_shown_and_does_not_run(pattern):
    crm, read = reader()
    model = one_call_model("crm_read")

    build(pattern, model, [crm, echo], policy={"crm_*": "deny"}).run("Go.")

    assert read == []
    assert "crm_read" not in model.calls[0].text + " ".join(model.calls[0].tools)
    assert any("policy does not permit crm_read" in sent.text for sent in model.calls)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_ask_gates_even_a_read_and_says_why(pattern, sqlite):
    crm, read = reader()
    agent = build(pattern, one_call_model("crm_read"), [crm], policy={"*": "ask"}, db=sqlite)

    run = agent.run("Go.")
    assert (read, run.pending[0].warnings) == ([], ["The policy asks for approval of crm_read."])
    decide(agent, run.pending[0])

    assert read == [1]


@pytest.mark.parametrize(
    ("name", "ruling"),
    [
        ("git_log", "allow"),
        ("git_push", "ask"),
        ("git_log_delete", "deny"),  # neither of its two globs is inside the other
        ("git_tag_delete", "allow"),
        ("mail", "deny"),
    ],
)
def test_the_narrower_rule_holds_and_else_the_stricter(name, ruling):
    rules = {"*": "deny", "git_*": "ask", "git_log*": "allow", "*_delete": "deny", "git_tag_delete": "allow"}

    assert Policy(rules).ruling(name) == Policy(dict(reversed(rules.items()))).ruling(name) == ruling


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ({"ecko": "deny"}, "'ecko', which matches no tool. Did you mean 'echo'"),
        ({"mail_*": "ask"}, "matches no tool"),
        ({"echo": "block"}, "Valid: allow, ask, deny"),
        (["echo"], "maps tool names"),
    ],
)
def test_a_rule_that_cannot_work_is_refused_when_the_agent_is_built(policy, message):
    with pytest.raises(ConfigError, match=message):
        react(ScriptedModel(), [echo], policy=policy)


def test_allow_does_not_waive_a_tools_own_approval(sqlite):
    pay, paid = payments()

    run = react(one_call_model("pay", to="ann"), [pay], policy={"pay": "allow"}, db=sqlite).run("Pay.")

    assert (run.status, paid) == ("waiting", [])


@pytest.mark.parametrize(
    ("above", "below", "status"),
    [("deny", "allow", "completed"), ("ask", "allow", "waiting"), ("allow", "deny", "completed")],
)
def test_a_child_can_only_narrow(above, below, status, sqlite):
    pay, paid = payments(approval=False)
    child = react(one_call_model("pay", to="ann"), [pay], policy={"pay": below})

    run = teams.pipeline([child], policy={"pay": above}, db=sqlite).run("Pay.")

    assert (run.status, paid) == (status, [])


def test_the_policy_reaches_an_agent_that_a_tool_calls_by_itself():
    pay, paid = payments(approval=False)
    hidden = react(one_call_model("pay", to="ann"), [pay])
    helper = tool(lambda: hidden.invoke(ask())["outcome"]["answer"], name="helper", effect="read")

    run = react(one_call_model("helper"), [helper], policy={"helper": "allow", "*": "deny"}).run("Go.")

    assert (results(run.state), paid) == (["done"], [])


def test_a_tool_denied_while_its_request_waited_does_not_run(sqlite):
    pay, paid = payments()
    run = react(one_call_model("pay", to="ann"), [pay], db=sqlite).run("Pay.")
    Inbox(sqlite).approve(run.pending[0].id, by="ops")

    run = react(one_call_model("pay"), [pay], db=sqlite, policy={"pay": "deny"}).resume(run.thread_id)

    assert (results(run.state)[0]["type"], paid) == ("denied", [])


def test_a_person_cannot_edit_a_call_into_a_denied_tool(sqlite):
    pay, paid = payments(approval=False)
    model = ScriptedModel([call("echo", value=1), "Done."])
    agent = react(model, [echo, pay], policy={"echo": "ask", "pay": "deny"}, db=sqlite)
    edit = {"type": "edit", "edited_action": {"name": "pay", "args": {"to": "bob"}}}

    state = decide(agent, agent.run("Go.").pending[0], edit)

    assert (results(state)[0]["type"], paid) == ("denied", [])


def test_the_hint_for_an_unknown_tool_leaves_out_denied_ones():
    run = react(one_call_model("crm"), [reader()[0], echo], policy={"crm_read": "deny"}).run("Go.")

    assert results(run.state)[0]["hint"] == "Valid: echo."
