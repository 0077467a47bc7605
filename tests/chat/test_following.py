"""`join_stream`, and the events that it and `stream` give."""

import asyncio
import signal

import pytest
from langchain.agents.middleware import ModelRetryMiddleware
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

from planloom import (
    Budget,
    Inbox,
    Threads,
    Verdict,
    create_agent,
    current_run,
    from_graph,
    guards,
    react,
    teams,
)
from planloom.errors import InputError, UnknownThreadError
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from tests.chat.writers import KINDS, Writer, kinds, shown, work
from tests.own.graphs import chain
from tests.support.agents import PATTERNS, ask, build, echo, one_call_model, payments, thread
from tests.support.processes import Child, lapse_leases
from tests.support.system import wait_for
from tests.test_teams import TEAMS


def writing(kind, db, folder):
    return kind(Writer(["One two HOLD three."], folder=folder), db=db)


def work_on_writing(*args):
    work(writing(*args))


def up_to_text(events, text):
    seen = []
    while shown(seen) != [text]:
        seen.append(next(events))
    return seen


@pytest.mark.parametrize("kind", KINDS)
def test_text_arrives_from_another_process_as_it_is_written_and_a_client_picks_up_where_it_left(
    kind, db, tmp_path
):
    (agent := writing(kind, db, tmp_path)).submit("Go.", thread_id="t")
    worker = Child(work_on_writing, kind, db, tmp_path)

    before = up_to_text(following := agent.join_stream("t"), "One two ")
    following.close()
    (tmp_path / "go").touch()
    after = list(agent.join_stream("t", after=before[-1]["seq"]))

    assert worker.result() is None
    assert before + after == list(agent.join_stream("t"))
    assert (shown(before + after), after[-1]["status"]) == (["One two three."], "completed")


@pytest.mark.parametrize("kind", KINDS)
def test_what_a_killed_process_had_written_is_taken_back(kind, postgres, tmp_path):
    (agent := writing(kind, postgres, tmp_path)).submit("Go.", thread_id="t")
    worker = Child(work_on_writing, kind, postgres, tmp_path)
    seen = up_to_text(following := agent.join_stream("t"), "One two ")

    worker.signal(signal.SIGKILL)
    worker.result()
    lapse_leases(postgres)
    (tmp_path / "go").touch()
    agent.resume("t")

    assert shown([*seen, *following]) == ["One two three."]


@pytest.mark.parametrize("kind", KINDS)
def test_events_go_on_across_a_pause_and_runs_and_any_seq_resumes_them(kind, db):
    script = [["I will pay.", call("pay", to="ann") | {"id": "c1"}], "Paid.", "Welcome."]
    agent = kind(ScriptedModel(script), [payments()[0]], db=db)
    [request] = agent.run("Pay.", thread_id="t").pending
    *opening, waiting = agent.join_stream("t")
    Inbox(db).approve(request.id, by="ops")
    agent.resume("t")
    rest = list(agent.join_stream("t", after=waiting["seq"]))
    agent.run("Thanks.", thread_id="t")
    whole = [*opening, *rest, *agent.join_stream("t")]

    assert (kinds(opening), waiting["status"]) == (["text", "model_called", "request_opened"], "waiting")
    assert opening[-1]["request"]["id"] == rest[0]["request_id"] == request.id
    assert kinds(rest) == [
        "request_decided",
        "tool_started",
        "tool_finished",
        "text",
        "model_called",
        "run_ended",
    ]
    assert [event["tool_call_id"] for event in rest[:3]] == ["c1"] * 3
    assert shown(whole) == ["I will pay.", "Paid.", "Welcome."]
    seqs = [event["seq"] for event in whole]
    assert seqs == sorted(set(seqs))
    for at, seq in enumerate(seqs):
        assert list(agent.join_stream("t", after=seq)) == whole[at + 1 :]


def test_a_resume_that_leaves_a_request_open_does_not_open_it_again(sqlite):
    script = [[call("pay", to="ann"), call("pay", to="bob")], "Paid."]
    agent = react(ScriptedModel(script), [payments()[0]], db=sqlite)
    for request in agent.run("Pay.", thread_id="t").pending:
        agent.resume("t")
        Inbox(sqlite).approve(request.id, by="ops")
        agent.resume("t")

    sent = kinds(agent.join_stream("t"))

    assert [sent.count(each) for each in ("request_opened", "request_decided", "tool_finished")] == [2, 2, 2]


def test_a_long_run_is_read_whole(sqlite):
    model = ScriptedModel([*(call("echo", value=n) for n in range(120)), "Done."])
    (agent := react(model, [echo], db=sqlite, budget=Budget(steps=None))).run("Go.", thread_id="t")

    previews = [event["preview"] for event in agent.join_stream("t") if event["event"] == "tool_finished"]

    assert previews == list(map(str, range(120)))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_says_its_answer_once_and_none_of_its_workings(pattern, sqlite):
    agent = build(pattern, one_call_model("echo", value=1), [echo], db=sqlite)
    work(agent, agent.submit("Go.", thread_id="t"))

    assert [text for text in shown(agent.join_stream("t")) if text != "I need this."] == ["done"]


@pytest.mark.parametrize("team", TEAMS)
def test_so_does_a_team(team, sqlite):
    agent = TEAMS[team](react(ScriptedModel(lambda sent: "done"), name="clerk"), db=sqlite)
    work(agent, agent.submit("Go.", thread_id="t"))

    assert [text for text in shown(agent.join_stream("t")) if text != "I need this."] == ["done"]


def test_handoffs_stream_tokens():
    desk = react(ScriptedModel([call("transfer_to_billing")]), name="desk")
    team = teams.handoffs([desk, react(ScriptedModel(["It is paid."]), name="billing")])

    chunks = [message for message, _ in team.stream(ask(), stream_mode="messages")]

    assert [chunk.text for chunk in chunks if chunk.text and chunk.type != "tool"] == ["It ", "is ", "paid."]


@pytest.mark.parametrize("retries", ["ours", "middleware's"])
def test_the_text_of_a_reply_that_broke_is_discarded(retries, sqlite):
    def agent():
        model, retry = Writer(["One BREAK", "One two."]), ModelRetryMiddleware(initial_delay=0)
        return (
            react(model, db=sqlite)
            if retries == "ours"
            else create_agent(model, middleware=[retry], db=sqlite)
        )

    work(first := agent(), first.submit("Go.", thread_id="t"))
    streamed = [
        chunk if mode == "custom" else {"event": "text", "message_id": chunk[0].id, "text": chunk[0].text}
        for mode, chunk in agent().stream(ask(), thread("other"), stream_mode=["messages", "custom"])
    ]

    for events in (list(first.join_stream("t")), streamed):
        assert (kinds(events).count("text_discarded"), shown(events)) == (1, ["One two."])


def test_an_answer_that_a_guard_changes_is_never_shown_as_it_was(sqlite):
    agent = react(Writer(["Write to ann@example.com."]), guards=[guards.redact()], db=sqlite)
    work(agent, agent.submit("Go.", thread_id="t"))

    events = list(agent.join_stream("t"))

    assert shown(events) == [events[-1]["answer"]]
    assert "ann@" not in str(events)


def test_a_fake_with_a_stream_of_its_own_keeps_its_tool_calls_under_a_worker(sqlite):
    replies = iter([AIMessage("", tool_calls=[call("pay", to="ann") | {"id": "1"}]), "Paid."])

    class Fake(GenericFakeChatModel):
        def bind_tools(self, *args, **kwargs):
            return self

    pay, paid = payments(approval=False)
    work(agent := react(Fake(messages=replies), [pay], db=sqlite), agent.submit("Go.", thread_id="t"))

    assert paid == ["ann"]


def test_a_users_own_events_are_kept(sqlite):
    agent = from_graph(chain(lambda state: current_run().emit("found", pages={1})), db=sqlite)
    agent.run({"log": []}, thread_id="t")

    assert next(event for event in agent.join_stream("t") if event["event"] == "found")["pages"] == [1]


@pytest.mark.parametrize("kind", KINDS)
def test_an_abandoned_stream_says_so_and_can_be_resumed(kind, db):
    agent = kind(ScriptedModel(lambda sent: "One two three."), db=db)

    async def leave_early():
        stream = agent.astream(ask(), thread(), stream_mode="values")
        await anext(stream)
        await stream.aclose()

    asyncio.run(leave_early())

    assert Threads(db).runs()[0].reason == "Its caller left before it ended. Resume the thread to go on."
    assert list(agent.join_stream("t"))[-1]["reason"] == Threads(db).runs()[0].reason
    assert agent.resume("t").answer == "One two three."
    assert shown(agent.join_stream("t")) == ["One two three."]


def test_a_follower_is_told_when_a_run_is_cancelled_withdrawn_blocked_or_dead(sqlite):
    agent = react(one_call_model("pay", to="ann"), [payments()[0]], db=sqlite)

    def ending():
        return list(agent.join_stream("t"))[-1]["status"]

    agent.run("Pay.", thread_id="t")
    agent.submit("And then?", thread_id="t")
    assert ending() == "queued"
    agent.cancel("t")
    assert ending() == "cancelled"
    connect(sqlite).query("UPDATE planloom_runs SET status = 'running', seen_at = 0")
    assert ending() == "failed"


def test_stream_ends_with_an_event_and_never_shows_our_notes():
    model = ScriptedModel([call("echo", value=1), "Done."])
    chunks = list(
        react(model, [echo], budget=Budget(steps=2)).stream(ask(), stream_mode=["messages", "custom"])
    )

    assert model.calls[-1].messages[-1].type == "human"
    assert "human" not in [chunk[0].type for mode, chunk in chunks if mode == "messages"]
    assert (chunks[-1][1]["event"], chunks[-1][1]["answer"]) == ("run_ended", "Done.")


def test_bad_input_names_the_fix(sqlite):
    agent = react(ScriptedModel(), db=sqlite)

    with pytest.raises(UnknownThreadError, match="Start or submit one"):
        next(agent.join_stream("t"))
    with pytest.raises(InputError, match="seq of an event"):
        next(agent.join_stream("t", after="3"))


@pytest.mark.parametrize("kind", KINDS)
def test_what_an_abandoned_stream_had_written_is_taken_back(kind, sqlite, tmp_path):
    agent = kind(Writer(["One two HOLD three.", "One two three."], folder=tmp_path), db=sqlite)
    stream = agent.stream(ask(), thread(), stream_mode="messages")
    next(chunk for chunk, _ in stream if chunk.text == "two ")
    (tmp_path / "go").touch()
    stream.close()
    wait_for(lambda: Threads(sqlite).runs()[0].status != "running")

    agent.resume("t")

    assert shown(agent.join_stream("t")) == ["One two three."]


@pytest.mark.parametrize("answers", [["Wrong.", "Right."], ["Nearly.", *["Wrong."] * 4]])
def test_an_answer_that_fails_its_check_is_in_neither_the_stream_nor_the_history(answers, sqlite):
    def verify(task, answer):
        return Verdict(answer == "Right.", score=float(answer != "Wrong."))

    run = (agent := react(ScriptedModel(answers), verify=verify, db=sqlite)).run("Go.", thread_id="t")

    assert run.answer in ("Right.", "Nearly.")
    assert shown(agent.join_stream("t")) == [run.answer]
    assert [message.text for message in Threads(sqlite).messages("t")] == ["Go.", run.answer]


@pytest.mark.parametrize("kind", KINDS)
def test_a_client_that_saw_a_pause_is_told_of_the_cancel(kind, sqlite):
    agent = kind(ScriptedModel([call("pay", to="ann")]), [payments()[0]], db=sqlite)
    agent.run("Pay.", thread_id="t")
    *_, waiting = agent.join_stream("t")
    agent.submit("Well?", thread_id="t")
    [queued] = agent.join_stream("t", after=waiting["seq"])

    agent.cancel("t")

    assert waiting["seq"] < queued["seq"]
    assert list(agent.join_stream("t", after=queued["seq"]))[-1]["status"] == "cancelled"


def test_an_agent_that_is_a_tool_is_seen_to_start(sqlite):
    clerk = react(ScriptedModel(["Found."]), name="clerk", description="Finds things.")
    agent = react(ScriptedModel([call("clerk", goal="Find it."), "Done."]), [clerk], db=sqlite)
    agent.run("Go.", thread_id="t")

    of_tools = [(e["event"], e["name"]) for e in agent.join_stream("t") if "tool_call_id" in e]

    assert of_tools == [("tool_started", "clerk"), ("tool_finished", "clerk")]
