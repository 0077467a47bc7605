"""GPT-4o's airline episodes from tau-bench, on Postgres: through `react`, `create_agent` and a graph."""

import json

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from planloom import Budget, Inbox, create_agent, from_graph, react, tool, tool_node
from planloom.testing import ScriptedModel
from tests.support.recordings import recording


def as_reply(message):
    calls = [
        {"id": c["id"], "name": c["function"]["name"], "args": json.loads(c["function"]["arguments"])}
        for c in message.get("tool_calls") or ()
    ]
    return AIMessage(message["content"] or "", tool_calls=calls)


def recorded_tools(domain, outputs, ran):
    def declare(name, description, parameters):
        def run(**args):
            ran.append((name, args))
            return outputs.pop(0)

        conduct = {"approval": True} if name in domain["write_tools"] else {"effect": "read"}
        return tool(run, name=name, description=description, schema=parameters, **conduct)

    return [declare(**spec["function"]) for spec in domain["tools"]]


def as_react(model, tools, domain, **options):
    return react(model, tools, prompt=domain["policy"], **options)


def as_create_agent(model, tools, domain, **options):
    review = HumanInTheLoopMiddleware(dict.fromkeys(domain["write_tools"], True))
    return create_agent(model, tools, system_prompt=domain["policy"], middleware=[review], **options)


def as_graph(model, tools, domain, **options):
    acting = tool_node(tools)
    bound = model.bind_tools(list(acting.tools_by_name.values()))
    graph = StateGraph(MessagesState)
    graph.add_node(
        "chat", lambda state: {"messages": [bound.invoke([("system", domain["policy"]), *state["messages"]])]}
    )
    graph.add_node("tools", acting)
    graph.add_edge(START, "chat").add_conditional_edges("chat", tools_condition).add_edge("tools", "chat")
    return from_graph(graph, **options)


@pytest.mark.parametrize("build", [as_react, as_create_agent, as_graph])
def test_every_call_runs_once_in_order_and_every_write_pauses(build, postgres):
    domain, inbox = recording("tau-airline/domain.json"), Inbox(postgres)
    calls = pauses = 0
    for episode in recording("tau-airline/episodes.jsonl"):
        messages, ran = episode["messages"], []
        replies = [as_reply(m) for m in messages if m["role"] == "assistant"]
        tools = recorded_tools(domain, [m["content"] for m in messages if m["role"] == "tool"], ran)
        proposed = [(c["name"], c["args"]) for reply in replies for c in reply.tool_calls]
        model = ScriptedModel([*replies, "Goodbye."])
        agent = build(model, tools, domain, db=postgres, budget=Budget(steps=100))

        for said in (m["content"] for m in messages if m["role"] == "user"):
            run = agent.run(said, thread_id=episode["id"])
            while run.status == "waiting":
                [request] = run.pending
                assert (request.name, request.args) == proposed[len(ran)]  # and so it is yet to run
                inbox.approve(request.id, by="test")
                run, pauses = agent.resume(episode["id"]), pauses + 1
            assert run.status == "completed"

        assert ran == proposed
        calls += len(ran)

    assert (calls, pauses) == (806, 164)
