"""What a caller or a parent graph sends with a run, and what is left of it after a pause or a cancel."""

import asyncio
import operator
from dataclasses import dataclass
from typing import Annotated, Any, TypedDict

import pytest
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import SecretStr

from planloom import Inbox, ToolContext, create_agent, from_graph, react, tool
from planloom.errors import InputError
from planloom.storage import ledger
from planloom.storage.connect import connect
from planloom.storage.leases import Lease
from planloom.testing import ScriptedModel, call
from tests.once.test_fencing import everything_in
from tests.support.agents import APPROVE, PATTERNS, ask, build, one_call_model, thread
from tests.support.bank import OWN_SHAPES, SHAPES, paying_agent
from tests.support.system import wait_for


class Office(MessagesState):
    run: int
    checks: Annotated[list[str], operator.add]
    summary: str
    exposure: float
    plan: str
    results: Annotated[list[str], operator.add]
    lessons: str
    outcome: str


OWN = {
    "lessons": "piano",
    "run": 7,
    "checks": ["id"],
    "summary": "s",
    "exposure": 0.5,
    "plan": "gold",
    "outcome": "open",
}
WRAPPED = {
    "as it is": lambda agent: agent,
    "with_retry": lambda agent: agent.with_retry(),
    "with_fallbacks": lambda agent: agent.with_fallbacks([agent]),
    "last of a chain": lambda agent: RunnableLambda(lambda state: state) | agent,
}


def parent_of(node, state=Office):
    return StateGraph(state).add_node("agent", node).add_edge(START, "agent")


def any_agent(kind, tools=(), **options):
    model = one_call_model("look")
    return (
        create_agent(model, tools, **options)
        if kind == "create_agent"
        else build(kind, model, tools, **options)
    )


@pytest.mark.parametrize("compiled", [StateGraph.compile, from_graph])
@pytest.mark.parametrize(
    ("kind", "wrapped"),
    [*((kind, "as it is") for kind in (*PATTERNS, "create_agent")), *(("react", w) for w in [*WRAPPED][1:])],
)
def test_a_node_leaves_its_parents_keys_alone(kind, wrapped, compiled):
    look = tool(lambda: "seen", name="look", effect="read")
    graph = compiled(parent_of(WRAPPED[wrapped](any_agent(kind, [look]))))

    async def streamed():
        return [event async for event in graph.astream_events(ask() | OWN, version="v2")][-1]["data"][
            "output"
        ]

    for state in (graph.invoke(ask() | OWN), asyncio.run(streamed())):
        assert state.pop("messages")[-1].text == "done"
        assert state == OWN | {"results": []}


def test_a_parent_that_leaves_room_for_the_outcome_gets_each_one_and_a_nodes_code_gets_everything():
    first, second = (react(ScriptedModel(lambda sent, said=said: said)) for said in ("One.", "Two."))
    state = TypedDict("State", {"messages": list, "outcome": dict})  # noqa: UP013
    graph = parent_of(first, state).add_node("second", second).add_edge("agent", "second").compile()
    calling = parent_of(lambda state: {"plan": first.invoke(state)["outcome"]["answer"]}).compile()

    assert graph.invoke(ask())["outcome"]["answer"] == "Two."
    assert "outcome" not in parent_of(first).compile().invoke(ask())  # it is text there
    assert calling.invoke(ask() | OWN)["plan"] == "One."


@pytest.mark.parametrize(
    ("pattern", "keys"),
    [
        ("plan_execute", ["plan", "results"]),
        ("tree_of_thoughts", ["tree", "best_path"]),
        ("reflexion", ["attempts", "lessons"]),
    ],
)
def test_a_parent_that_names_a_patterns_public_keys_gets_them_each_time(pattern, keys):
    agent = any_agent(pattern, [tool(lambda: "seen", name="look", effect="read")])
    state = TypedDict("State", dict.fromkeys(["messages", *keys], Any))
    graph = parent_of(agent, state).add_node("again", agent).add_edge("agent", "again").compile()

    updates = [update for chunk in graph.stream(ask()) for update in chunk.values()]

    assert [update.keys() for update in updates] == [{"messages", *keys}] * 2


def spy():
    seen = []

    def pay(to: str, config: RunnableConfig, context: ToolContext):
        seen.append((config["configurable"], context.context))

    return tool(pay, approval=True), seen


def approve_all(db):
    for request in Inbox(db).pending():
        Inbox(db).approve(request.id, by="ops")


@pytest.mark.parametrize("shape", [*SHAPES, *OWN_SHAPES])
def test_plain_values_under_configurable_come_back_after_a_pause_and_secrets_are_not_stored(shape, db):
    pay, seen = spy()
    plain = {"region": "eu", "limits": {"daily": [1, 2.5, None]}}
    secrets = {"__token": "hunter2", "key": SecretStr("hunter2"), "client": object()}
    paying_agent(shape, pay, db).invoke(ask(), {"configurable": {"thread_id": "t"} | plain | secrets})
    approve_all(db)

    assert paying_agent(shape, pay, db).resume("t").status == "completed"

    [(conf, _)] = seen
    assert {key: conf[key] for key in (*plain, *secrets) if key in conf} == plain
    assert "hunter2" not in str(everything_in(db))


@pytest.mark.filterwarnings("ignore:.*no db=")
@pytest.mark.parametrize("has_db", [True, False])
def test_a_resumes_own_keys_beat_the_saved_ones_which_beat_the_agents_defaults(has_db, sqlite):
    pay, seen = spy()
    model = ScriptedModel([call("pay", to="a"), call("pay", to="b"), "Paid.", call("pay", to="c"), "Paid."])
    agent = react(model, [pay], **{"db": sqlite} if has_db else {"checkpointer": InMemorySaver()})
    agent = agent.with_config(configurable={"region": "us", "tier": "free"})

    def send(given, **keys):
        agent.invoke(given, {"configurable": {"thread_id": "t", **keys}})

    send(ask(), region="eu", tier="gold")
    send(Command(resume=APPROVE), tier="silver")
    send(Command(resume=APPROVE))
    send(ask())
    send(Command(resume=APPROVE))

    assert [(conf["region"], conf["tier"]) for conf, _ in seen] == [("eu", "silver")] * 2 + [("us", "free")]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_uses_the_context_keyword_after_a_pause_too(pattern, sqlite):
    seen = []

    @tool(effect="read", approval=True)
    def look(context: ToolContext):
        seen.append(context.context)

    agent = any_agent(pattern, [look], db=sqlite)
    agent.invoke(ask(), thread(), context={"account": 7})
    approve_all(sqlite)

    assert (agent.resume("t").status, seen) == ("completed", [{"account": 7}])


def test_a_node_has_its_parents_context_which_as_in_langgraph_is_not_stored(sqlite):
    pay, seen = spy()
    agent = paying_agent("react", pay, sqlite)
    graph = parent_of(agent, MessagesState).compile(checkpointer=agent.checkpointer)
    graph.invoke(ask(), thread(), context={"key": "first"})

    graph.invoke(Command(resume=APPROVE), thread(), context={"key": "second"})

    assert seen[0][1] == {"key": "second"}
    assert "first" not in str(
        [
            saved.checkpoint["channel_values"].get("run", {}).get("context")
            for saved in agent.checkpointer.list(thread())
        ]
    )


def test_a_context_that_cannot_be_saved_is_asked_for_again(sqlite):
    @dataclass
    class Client:
        port: int

    pay, seen = spy()
    agent = paying_agent("react", pay, sqlite)
    agent.invoke(ask(), thread(), context=Client(1))
    approve_all(sqlite)

    with pytest.raises(InputError, match="Give it again"):
        agent.resume("t")
    assert (agent.resume("t", context=Client(2)).status, seen[0][1]) == ("completed", Client(2))


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_refuses_other_input_keys_but_takes_its_own_result_back(pattern, sqlite):
    agent = any_agent(pattern, [tool(lambda: "seen", name="look", effect="read")], db=sqlite)

    for send in (agent.invoke, agent.run, agent.submit):
        with pytest.raises(InputError, match=r"\['account'\].*context="):
            send(ask() | {"account": 7})

    assert connect(sqlite).query("SELECT * FROM planloom_runs") == []
    assert agent.invoke(agent.invoke(ask()) | ask("Again."))["outcome"]["status"] == "completed"


@pytest.mark.parametrize("cancels", ["during the write", "after it"])
@pytest.mark.parametrize("constructor", [react, create_agent])
def test_after_its_client_has_gone_and_a_cancel_the_model_gets_the_writes_result(constructor, cancels, db):
    model = ScriptedModel([call("pay", to="ann"), call("mail")])

    async def main():
        started, release = asyncio.Event(), asyncio.Event()

        @tool(untrusted=True, private=True)
        async def pay(to: str):
            started.set()
            await release.wait()
            return f"paid {to}"

        agent = constructor(model, [pay, tool(lambda: None, name="mail")], db=db)
        client = asyncio.create_task(agent.arun("Pay.", thread_id="t"))
        await started.wait()
        client.cancel()
        if cancels == "during the write":
            await agent.acancel("t")
        release.set()
        await asyncio.to_thread(wait_for, lambda: not connect(db).query("SELECT 1 FROM planloom_leases"))
        await agent.acancel("t")
        return await agent.arun("Did it go through?", thread_id="t")

    [request] = asyncio.run(main()).pending

    assert [message.text for message in model.calls[1].messages if message.type == "tool"] == ["paid ann"]
    assert "Rule of Two" in request.warnings[0]


def test_a_namespace_holds_neither_its_numbered_siblings_nor_those_that_start_alike(db):
    (lease := Lease(connect(db), "t", "")).acquire()
    places = ["x", "x|act:a", "x|1", "x|1|act:b", "x|1|act:b|2|act:c", "x|10|act:d", "x|1st:e", "xy|act:f"]
    for ns in places:
        ledger.claim(lease, ledger.Entry(ns, "run", ns, "", "agent", "pay", {}, ""))
    lease.release()

    def within(ns):
        return [entry.ns for entry in ledger.of_run(connect(db), "t", "run", ns)]

    assert within("x|1") == ["x|1", "x|1|act:b", "x|1|act:b|2|act:c"]
    assert within("x") == ["x", "x|act:a", "x|1st:e"]
    assert within("") == places
