"""Images and files reach whoever does the work, and our own words never pass for the user's."""

import asyncio

import pytest

from planloom import Inbox, Threads, plan_execute, react, tool, tree_of_thoughts
from planloom.state.messages import is_note
from planloom.testing import ScriptedModel, call, replay
from planloom.workers.advance import Crew
from tests.chat.test_per_run import KINDS, TOOLS, every_kind, obliging

IMAGE = {"type": "image", "base64": "aGVsbG8=", "mime_type": "image/png"}
FILE = {"type": "file", "base64": "JVBERi0=", "mime_type": "application/pdf", "filename": "bill.pdf"}
TASK = [{"type": "text", "text": "What is this?"}, IMAGE, FILE]


def attached(sent):
    blocks = (block for m in sent.messages if isinstance(m.content, list) for block in m.content)
    return [block for block in blocks if block["type"] != "text"]


@every_kind
def test_every_model_call_has_them_once_and_the_run_replays(build, sqlite, tmp_path):
    model = ScriptedModel(obliging)
    agent = build(model, TOOLS, db=sqlite)

    assert agent.run(TASK, thread_id="t").status == "completed"
    assert [attached(sent) for sent in model.calls] == [[IMAGE, FILE]] * len(model.calls)
    Threads(sqlite).export("t", tmp_path / "t.json")
    assert replay(tmp_path / "t.json", agent).status == "completed"


@pytest.mark.parametrize("kind", sorted(KINDS.keys() - {"map_reduce"}))
def test_an_image_alone_is_a_task(kind):
    model = ScriptedModel(obliging)

    assert KINDS[kind](model, TOOLS).run([IMAGE]).status == "completed"
    assert attached(model.calls[-1]) == [IMAGE]


@pytest.mark.parametrize("options", [{}, {"search": "mcts", "tools": TOOLS, "rollouts": 1, "depth": 2}])
def test_a_search_has_those_of_an_earlier_turn(options, sqlite):
    model = ScriptedModel(obliging)
    agent = tree_of_thoughts(model, db=sqlite, **options)
    agent.run(TASK, thread_id="t")
    agent.run("And its total?", thread_id="t")

    assert [attached(sent) for sent in model.calls] == [[IMAGE, FILE]] * len(model.calls)


def test_they_outlast_a_queue_and_a_pause(db):
    pay = tool(lambda: "paid", name="pay", approval=True)
    steps = [{"id": "s1", "tool": "pay", "args": {}}, {"id": "s2", "goal": "Read the bill.", "after": ["s1"]}]
    model = ScriptedModel([{"steps": steps}, "It is a bill.", "Paid."])
    agent = plan_execute(model, [pay], db=db)
    agent.submit(TASK, thread_id="t")
    asyncio.run(Crew([agent]).advance("t", "plan_execute"))
    Inbox(db).approve(Inbox(db).pending()[0].id, by="boss")
    asyncio.run(Crew([agent]).advance("t", "plan_execute"))

    assert [attached(sent) for sent in model.calls] == [[IMAGE, FILE]] * 3


@pytest.mark.parametrize("kind", ["react", "create_agent", "from_graph"])
def test_an_agent_that_is_a_tool_gets_them_with_its_brief_and_no_more(kind):
    below = ScriptedModel(["A bill."])
    above = ScriptedModel([call("reader", goal="Read it."), "A bill."])
    KINDS[kind](above, [tool(react(below, name="reader"))]).run(TASK)

    assert below.calls[0].messages[1].content == [{"type": "text", "text": "Read it."}, IMAGE, FILE]
    assert "What is this?" not in below.calls[0].text


@every_kind
def test_a_thread_and_its_stream_hold_no_words_of_ours_as_the_users(build, sqlite):
    agent, config = build(ScriptedModel(obliging), TOOLS, db=sqlite), {"configurable": {"thread_id": "t"}}
    streamed = [
        message
        for said in ("One", "Two")
        for _, (message, _) in agent.stream(
            {"messages": said}, config, stream_mode="messages", subgraphs=True
        )
    ]
    kept = agent.get_state(config).values["messages"]

    assert [m.text for m in kept if m.type == "human" and not is_note(m)] == ["One", "Two"]
    assert {m.text for m in streamed if m.type == "human"} <= {"One", "Two"}
