"""A second message, in each state that a thread can be in."""

import pytest

from planloom import Budget, Inbox, Threads, create_agent, guards, react, tool
from planloom.errors import InputError, UnknownThreadError
from planloom.testing import ScriptedModel, call, replay
from tests.chat.writers import KINDS, shown, work
from tests.support.agents import PATTERNS, build, one_call_model, payments, thread
from tests.support.processes import Child
from tests.test_teams import TEAMS

STEER = "Make it Bob."


def steer(db, message=STEER):
    react(ScriptedModel(), db=db).steer("t", message)


def steering(db, how=steer):
    @tool(effect="read")
    def look() -> str:
        """The user writes while this runs."""
        how(db)
        return "seen"

    return look


def said(agent):
    return [(m.type, m.text) for m in agent.get_state(thread()).values["messages"] if m.text]


@pytest.mark.parametrize("kind", KINDS)
def test_it_is_read_before_the_next_model_call_and_kept_once_in_its_place(kind, db):
    model = ScriptedModel([call("look"), call("pay", to="bob"), "Paid Bob.", "Bye."])
    look = steering(db, lambda db: Child(steer, db).result())
    agent = kind(model, [look, payments(approval=False)[0]], db=db)

    agent.run("Pay Ann.", thread_id="t")
    agent.run("Thanks.", thread_id="t")

    assert model.calls[1].messages[-1].text == STEER
    assert [sent.text.count(STEER) for sent in model.calls] == [0, 1, 1, 1]
    assert said(agent)[:4] == [
        ("human", "Pay Ann."),
        ("tool", "seen"),
        ("human", STEER),
        ("tool", "paid bob"),
    ]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_pattern_reads_it_and_keeps_it(pattern, sqlite):
    inner = one_call_model("look")

    def reply(sent):
        return inner.bind(tools=[{"function": {"name": name}} for name in sent.tools]).invoke(
            [message for message in sent.messages if message.text != STEER], {"callbacks": []}
        )

    agent = build(pattern, model := ScriptedModel(reply), [steering(sqlite)], db=sqlite)

    assert agent.run("Go.", thread_id="t").status == "completed"
    assert STEER in model.calls[-1].text
    assert said(agent).count(("human", STEER)) == 1


@pytest.mark.parametrize("team", TEAMS)
def test_a_teams_member_reads_it(team, sqlite):
    model = ScriptedModel([call("look"), "done", "done"])
    agent = TEAMS[team](react(model, [steering(sqlite)], name="clerk"), db=sqlite)

    agent.run("Go.", thread_id="t")

    assert model.calls[1].messages[-1].text == STEER
    assert said(agent).count(("human", STEER)) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_during_a_pause_it_decides_nothing_and_is_read_after_the_decision(kind, db):
    pay, paid = payments()
    agent = kind(model := ScriptedModel([call("pay", to="ann"), "Done."]), [pay], db=db)
    [request] = agent.run("Pay.", thread_id="t").pending

    agent.steer("t", STEER)

    assert (agent.resume("t").status, paid) == ("waiting", [])
    Inbox(db).reject(request.id, by="ops")
    agent.resume("t")
    assert [message.type for message in model.calls[1].messages[-2:]] == ["tool", "human"]


def test_one_that_comes_during_the_last_model_call_is_not_lost(sqlite):
    def agent():
        return react(model, db=sqlite)

    model = ScriptedModel([lambda sent: steer(sqlite) or "Ann it is.", "Bob it is."] * 2)
    work(agent(), agent().submit("Pay Ann.", thread_id="t"))
    assert [text for _, text in said(agent())] == ["Pay Ann.", "Ann it is.", STEER, "Bob it is."]

    agent().run("Again.", thread_id="t")
    agent().run("Well?", thread_id="t")
    assert model.calls[-1].text.count(STEER) == 2


def test_a_queued_run_reads_it_and_a_cancel_drops_it(sqlite):
    agent = react(model := ScriptedModel(lambda sent: "Done."), db=sqlite)
    agent.submit("First.", thread_id="t")
    agent.steer("t", "Dropped.")
    agent.cancel("t")
    agent.submit("Second.", thread_id="t")
    agent.steer("t", STEER)

    work(agent)

    assert [message.text for message in model.calls[0].messages[1:]] == ["Second.", STEER]


def test_a_submitted_message_waits_behind_a_pause(db):
    agent = react(ScriptedModel([call("pay", to="ann"), "Paid.", "Welcome."]), [payments()[0]], db=db)
    [request] = agent.run("Pay.", thread_id="t").pending
    agent.submit("Thanks.", thread_id="t")
    work(agent)
    assert [run.status for run in Threads(db).runs()] == ["queued", "waiting"]

    Inbox(db).approve(request.id, by="ops")
    work(agent)

    assert shown(agent.join_stream("t", after=0)) == ["Paid.", "Welcome."]


@pytest.mark.parametrize("kind", KINDS)
def test_a_steered_run_replays(kind, sqlite, tmp_path):
    def agent(*script, **options):
        return kind(ScriptedModel(script), [steering(sqlite)], **options)

    agent(call("look"), call("look"), "Done.", db=sqlite).run("Go.", thread_id="t")
    Threads(sqlite).export("t", tmp_path / "run.json")

    assert [m.text for m in replay(tmp_path / "run.json", agent()).state["messages"]].count(STEER) == 2


def test_it_is_screened_like_any_message(sqlite):
    agent = create_agent(model := ScriptedModel(["Done."]), guards=[guards.redact()], db=sqlite)
    agent.submit("Go.", thread_id="t")
    agent.steer("t", "I am ann@example.com.")
    work(agent)

    assert model.calls[0].messages[-1].text.startswith("I am")
    assert "ann@" not in model.calls[0].text


def test_with_no_run_under_way_or_no_words_it_is_refused(sqlite):
    (agent := react(ScriptedModel(["Done."]), db=sqlite)).run("Go.", thread_id="t")

    with pytest.raises(UnknownThreadError, match=r"run\(\) or submit\(\)"):
        agent.steer("t", STEER)
    with pytest.raises(InputError):
        agent.steer("t", " ")
    with pytest.raises(InputError):
        agent.steer("t", [])


@pytest.mark.parametrize("is_queued", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_one_that_came_too_late_goes_before_a_newer_message(kind, is_queued, db):
    def write_meanwhile(sent):
        steer(db)
        if is_queued:
            agent.submit("No, Cy.", thread_id="t")
        return "Ann it is."

    agent = kind(model := ScriptedModel([write_meanwhile, "Cy it is.", "Bye."]), db=db)
    if is_queued:
        work(agent, agent.submit("Pay Ann.", thread_id="t"))
    else:
        agent.run("Pay Ann.", thread_id="t")
        agent.run("No, Cy.", thread_id="t")
    agent.run("Thanks.", thread_id="t")

    in_order = ["Pay Ann.", "Ann it is.", STEER, "No, Cy.", "Cy it is.", "Thanks.", "Bye."]
    assert [message.text for message in model.calls[1].messages[-4:]] == in_order[:4]
    assert [message.text for message in Threads(db).messages("t")] == in_order
    assert model.calls[2].text.count(STEER) == 1


def test_the_run_that_a_late_one_starts_has_the_same_limits(sqlite):
    model = ScriptedModel([lambda sent: steer(sqlite) or "Ann it is.", *[call("pay", to="bob")] * 5])
    agent = create_agent(model, [payments(approval=False)[0]], db=sqlite)

    work(agent, agent.submit("Pay Ann.", thread_id="t", budget=Budget(steps=2)))

    assert ([run.status for run in Threads(sqlite).runs()], len(model.calls)) == (["budget", "completed"], 3)
