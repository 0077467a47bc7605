"""GPT-4o's airline episodes from tau-bench, through `react` on Postgres."""

import json

from langchain_core.messages import AIMessage

from planloom import Budget, Inbox, react, tool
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


def test_every_call_runs_once_in_order_and_every_write_pauses(postgres):
    domain, inbox = recording("tau-airline/domain.json"), Inbox(postgres)
    calls = pauses = 0
    for episode in recording("tau-airline/episodes.jsonl"):
        messages, ran = episode["messages"], []
        replies = [as_reply(m) for m in messages if m["role"] == "assistant"]
        tools = recorded_tools(domain, [m["content"] for m in messages if m["role"] == "tool"], ran)
        model = ScriptedModel([*replies, "Goodbye."])
        agent = react(model, tools, prompt=domain["policy"], db=postgres, budget=Budget(steps=100))

        for said in (m["content"] for m in messages if m["role"] == "user"):
            run = agent.run(said, thread_id=episode["id"])
            while run.status == "waiting":
                [request] = run.pending
                inbox.approve(request.id, by="test")
                run, pauses = agent.resume(episode["id"]), pauses + 1
            assert run.status == "completed"

        assert ran == [(c["name"], c["args"]) for reply in replies for c in reply.tool_calls]
        calls += len(ran)

    assert (calls, pauses) == (806, 164)
