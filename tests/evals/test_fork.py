import pytest

from planloom import Budget, Inbox, Threads, plan_execute, react
from planloom.demo import EXAMPLES
from planloom.errors import InputError
from planloom.testing import ScriptedModel, call, replay
from tests.evals.test_replay import assert_same, finish
from tests.support.agents import PATTERNS, echo, one_call_model, payments, results

SCRIPT = [call("echo", value=1), call("pay", to="ann"), "Paid Ann."]


def test_a_fork_keeps_the_steps_before_it_and_goes_on_with_a_new_message_and_model(db, tmp_path):
    pay, paid = payments()
    agent = react(ScriptedModel(SCRIPT), [echo, pay], db=db)
    original = finish(agent, "Pay Ann.", user="me")
    other = ScriptedModel(["Ann est payée."])

    fork = agent.fork("t", step=3, message="Pay Ann, and answer in French.", model=other)

    assert (fork.answer, fork.usage.steps, paid) == ("Ann est payée.", 3, ["ann"])
    assert [m.text for m in other.calls[0].messages[1:] if m.text] == [
        "Pay Ann, and answer in French.",
        "1",
        "paid ann",
    ]
    assert fork.thread_id != "t" and fork.state["run"]["user"] == "me"
    assert_same(agent.resume("t"), original)
    Threads(db).export(fork.thread_id, tmp_path / "fork.json")
    assert_same(replay(tmp_path / "fork.json", agent), fork)


def test_a_write_that_the_original_made_needs_approval_in_the_fork_and_in_its_forks(sqlite):
    pay, paid = payments(approval=False)
    agent = react(one_call_model("pay", to="ann"), [pay], db=sqlite)
    agent.run("Pay.", thread_id="t")

    fork = agent.fork("t", step=1)
    second = agent.fork(fork.thread_id, step=2)

    assert (fork.status, second.status, paid) == ("waiting", "waiting", ["ann"])
    assert "forked" in second.pending[0].warnings[0]


def test_an_approval_of_a_call_that_has_not_run_is_not_copied(sqlite):
    pay, paid = payments()
    agent = react(one_call_model("pay", to="ann"), [pay], db=sqlite)
    Inbox(sqlite).approve(agent.run("Pay.", thread_id="t").pending[0].id, by="ops")

    assert (agent.fork("t", step=2).status, paid) == ("waiting", [])


@pytest.mark.parametrize("step", [1, 2])
def test_the_originals_plan_review_clears_no_write_of_the_fork(step, sqlite):
    pay, paid = payments(approval=False)
    steps = [
        {"id": "look", "tool": "echo", "args": {"value": 1}},
        {"id": "who", "goal": "Choose.", "after": ["look"]},
        {"id": "pay", "tool": "pay", "args": {"to": "${who}"}},
    ]
    model = ScriptedModel([{"steps": steps}, "ann", "Paid."])
    agent = plan_execute(model, [echo, pay], review=True, db=sqlite)
    finish(agent)

    fork = agent.fork("t", step=step, model=ScriptedModel([{"steps": steps}, "eve"][step - 1 :]))

    assert (fork.pending[0].type, paid) == (["plan_review", "tool_approval"][step - 1], ["ann"])


def test_a_fork_can_start_inside_a_child(sqlite):
    model = ScriptedModel(
        [call("child", goal="Go."), call("echo", value=1), "Old.", "Done.", "New.", "Done."]
    )
    agent = react(model, [react(model, [echo], name="child")], db=sqlite)
    agent.run("Go.", thread_id="t")

    assert "New." in results(agent.fork("t", step=3).state)[0]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_pattern_forks_at_every_step(pattern, sqlite, tmp_path):
    agent = EXAMPLES[pattern].agent(None, sqlite, tmp_path)
    run = finish(agent, EXAMPLES[pattern].task)
    silent = ScriptedModel()

    assert_same(agent.fork("t", step=run.usage.steps + 1, model=silent), run)
    for step in {1, run.usage.steps // 2 + 1, run.usage.steps}:
        assert agent.fork("t", step=step).status in ("completed", "waiting")
    with pytest.raises(InputError, match=f"1 to {run.usage.steps + 1}"):
        agent.fork("t", step=0)


def test_a_fork_keeps_a_limit_that_a_later_resume_did_not_name(sqlite):
    agent = react(ScriptedModel(lambda sent: "Done."), [echo], db=sqlite)
    agent.run("Go.", thread_id="t", budget=Budget(steps=1, tokens=5000))
    agent.resume("t", budget=Budget(steps=5))

    [fork] = Threads(sqlite).runs(thread_id=agent.fork("t", step=1).thread_id)

    assert (fork.budget["steps"], fork.budget["tokens"]) == (5, 5000)
