"""What LangGraph users also do to a graph: retry, wrap, cache, edit, and route from the start."""

import asyncio
import itertools
import sqlite3

import pytest
from langchain_core.language_models import FakeListLLM
from langchain_core.runnables import RunnableLambda
from langgraph.cache.memory import InMemoryCache
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import CachePolicy, Command, RetryPolicy, interrupt

from planloom import Budget, Inbox, current_run, from_graph
from planloom.testing import ScriptedModel
from tests.own.graphs import Log, chain
from tests.support.agents import payments, thread

AT_ONCE = RetryPolicy(initial_interval=0, jitter=False)


def changeable():
    """It never gives the same name twice."""
    numbers = itertools.count(1)
    return ScriptedModel(lambda sent: f"payee {next(numbers)}")


def paying_then(ending):
    def node(state):
        current_run().call_tool("pay", {"to": current_run().call_model("Whom?").text})
        return {"log": [ending()]}

    return node


def logs(text):
    return lambda state: {"log": [text]}


@pytest.mark.parametrize("is_invoked", [False, True])
def test_a_retried_subgraph_goes_on_from_where_it_was(is_invoked, sqlite):
    (pay, paid), failures = payments(approval=False), [ConnectionError()]

    def fail_once():
        if failures:
            raise failures.pop()

    inner = chain(paying_then(fail_once)).compile()
    builder = chain((lambda state: inner.invoke(state)) if is_invoked else inner, retry_policy=AT_ONCE)
    run = from_graph(builder, model=changeable(), tools=[pay], db=sqlite).run({"log": []})

    assert (run.status, run.usage.steps, paid) == ("completed", 1, ["payee 1"])


@pytest.mark.parametrize("nested", [False, True])
def test_a_node_whose_state_was_edited_in_its_pause_makes_no_second_write_without_a_person(nested, db):
    pay, paid = payments(approval=False)
    builder = chain(logs("first"), paying_then(lambda: interrupt("Go on?")))
    agent = from_graph(
        chain(builder.compile()) if nested else builder, model=changeable(), tools=[pay], db=db
    )
    agent.invoke({"log": []}, thread())
    state = agent.get_state(thread(), subgraphs=True)

    agent.update_state(state.tasks[0].state.config if nested else thread(), {"log": ["edited"]})
    agent.invoke(Command(resume="Yes."), thread())

    [request] = Inbox(db).pending()
    assert (request.args, "payee 1" in request.warnings[0], paid) == ({"to": "payee 2"}, True, ["payee 1"])


def test_an_edit_of_a_paused_subgraph_and_an_edit_past_the_pause_work_as_in_langgraph(sqlite):
    def play(compile):
        asking = chain(logs("first"), lambda state: {"log": [interrupt("?")]})
        outer, flat = compile(chain(asking.compile())), compile(asking)
        outer.invoke({"log": []}, thread())
        outer.update_state(
            outer.get_state(thread(), subgraphs=True).tasks[0].state.config, {"log": ["edited"]}
        )
        flat.invoke({"log": []}, thread("u"))
        flat.update_state(thread("u"), {"log": ["skipped"]}, as_node="lambda1")
        return outer.invoke(Command(resume="Yes."), thread())["log"], flat.invoke({"log": []}, thread("u"))[
            "log"
        ]

    assert play(lambda builder: from_graph(builder, db=sqlite)) == play(
        lambda builder: builder.compile(InMemorySaver())
    )
    assert [request.thread_id for request in Inbox(sqlite).pending()] == ["u"]


def test_a_router_on_the_start_is_under_the_budget_and_can_pause(db):
    (pay, paid), model = payments(), changeable()

    def route(state):
        current_run().call_tool("pay", {"to": current_run().call_model("Whom?").text})
        return model.invoke("Where?") and "only"

    builder = StateGraph(Log).add_node("only", logs("routed")).add_conditional_edges(START, route)
    agent = from_graph(builder, model=model, tools=[pay], db=db, budget=Budget(steps=1))
    Inbox(db).approve(agent.run({"log": []}, thread_id="t").pending[0].id, by="ops")

    assert [agent.resume("t").status, agent.resume("t").status, len(model.calls)] == ["budget", "budget", 1]
    run = agent.resume("t", budget=Budget(steps=2))
    assert (run.answer, run.usage.steps, paid) == ({"log": ["routed"]}, 2, ["payee 1"])


def test_a_cached_ending_keeps_its_status():
    builder = chain(lambda state: current_run().end("No.", status="incomplete"), cache_policy=CachePolicy())
    agent = from_graph(builder, cache=InMemoryCache())

    assert [agent.run({"log": []}).status for _ in range(2)] == ["incomplete"] * 2


@pytest.mark.parametrize(
    "wrap",
    [
        lambda graph: RunnableLambda(lambda state: state) | graph,
        lambda graph: graph.with_retry(),
        lambda graph: graph.with_fallbacks([RunnableLambda(logs("fell back"))]),
    ],
)
def test_a_subgraph_may_be_piped_or_wrapped(wrap):
    assert from_graph(chain(wrap(chain(logs("inner")).compile()))).run({"log": []}).answer == {
        "log": ["inner"]
    }


def test_a_sync_node_runs_on_the_callers_thread(sqlite):
    connection = sqlite3.connect(":memory:")
    agent = from_graph(chain(lambda state: {"log": [*connection.execute("SELECT 7").fetchone()]}), db=sqlite)

    assert agent.run({"log": []}).answer == {"log": [7]}


def test_astream_events_are_langgraphs():
    async def events(graph):
        return [(event["event"], event["name"]) async for event in graph.astream_events({"log": []})]

    builder = chain(logs("only"))

    assert asyncio.run(events(from_graph(builder))) == asyncio.run(events(builder.compile()))


def test_a_text_completion_model_is_under_the_budget():
    model = FakeListLLM(responses=list("abcd"))
    agent = from_graph(
        chain(lambda state: {"log": [model.invoke("?") for _ in range(3)]}), budget=Budget(steps=2)
    )

    assert (agent.run({"log": []}).status, model.i) == ("budget", 2)
