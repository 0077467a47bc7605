"""The real `ChatAnthropic` and `ChatOpenAI`, against recordings of their providers."""

import asyncio
import json
import re

import pytest
from langchain_core.messages import AIMessage, HumanMessage, SystemMessage

from planloom import Inbox, Model, react, reasoning, tool
from planloom.errors import ConfigError, ModelCallError
from planloom.testing import ScriptedModel
from tests.support.provider import provider, secrets_in
from tests.support.recordings import recording


def cassettes():
    return recording("provider-http/cassettes.jsonl") + recording("anthropic-streams/cassettes.jsonl")


def cassette(ending):
    return next(c["exchanges"] for c in cassettes() if c["id"].endswith(ending))


def client(server, first):
    options = {"model": first["request"]["model"], "streaming": "response_sse" in first}
    if first["provider"] == "anthropic":
        return server.anthropic(**options)
    return server.openai(**options, use_responses_api="responses" in first["path"])


def stubs(exchanges, ran, **conduct):
    specs = (
        spec.get("function", spec) for exchange in exchanges for spec in exchange["request"].get("tools", ())
    )
    names = {spec["name"] for spec in specs if "name" in spec}
    return [
        tool(lambda **args: ran.append(args) or "A result.", name=name, **conduct) for name in sorted(names)
    ]


def tool_loops():
    """Each recording's calls, up to its first plain answer."""
    for recorded in cassettes():
        exchanges = recorded["exchanges"]
        ends = [n for n, exchange in enumerate(exchanges, 1) if "tool_call" not in exchange["tags"]]
        loop = exchanges[: ends[0]] if ends else []
        kinds = {
            (e["provider"], e["path"].rpartition("/")[2], e["status"], "response_sse" in e) for e in loop
        }
        if (
            len(kinds) == 1
            and (kind := kinds.pop())[0] in ("anthropic", "openai")
            and kind[1:3] in [(p, 200) for p in ("messages", "completions", "responses")]
        ):
            yield recorded["id"], loop


def test_every_recorded_loop_completes_across_pauses_with_its_signatures_unchanged(sqlite):
    replayed = signed = 0
    for name, loop in tool_loops():
        with provider(loop) as server:
            ran = []
            agent = reasoning(client(server, loop[0]), stubs(loop, ran, approval=True), db=sqlite)
            run = agent.run("Go.")
            while run.pending:
                Inbox(sqlite).edit(run.pending[0].id, {"edited": True}, by="test")
                run = agent.resume(run.thread_id)

        assert (name, run.status, server.refusals, run.usage.steps) == (name, "completed", [], len(loop))
        assert run.usage.usd > 0, name
        assert len(ran) >= len(loop) - 1
        if secrets_in(json.dumps(loop[-1]["request"])) and len(loop) > 1:
            assert secrets_in(json.dumps(server.requests[-1])), name
            signed += 1
        replayed += 1

    assert (replayed, signed) == (61, 5)


def test_signed_thinking_streams_and_survives_compaction():
    thinking, answer = next(
        loop
        for _, loop in tool_loops()
        if {"stream", "thinking_signature", "tool_call"} <= set(loop[0]["tags"])
    )
    with provider([thinking, answer]) as server:
        model = Model(server.anthropic("claude-haiku-4-5"), window=1000)
        agent = reasoning(
            model, stubs([thinking], []), effort="low", summariser=ScriptedModel(lambda sent: "Earlier.")
        )

        async def stream():
            return [
                chunk
                async for chunk, _ in agent.astream({"messages": ["Go. " * 700]}, stream_mode="messages")
            ]

        blocks = [block for chunk in asyncio.run(stream()) for block in chunk.content_blocks]

    assert any(block.get("reasoning") for block in blocks)
    assert "Earlier." in json.dumps(server.requests[1]["messages"][0])
    assert (server.refusals, secrets_in(json.dumps(server.requests[1]))) == (
        [],
        secrets_in(thinking["response_sse"]),
    )


def test_a_stream_that_breaks_runs_none_of_its_calls():
    calling, answer = cassette("test_fixed_version_tool_chain_regression")
    broken = calling | {"response_sse": re.split("event: message_delta", calling["response_sse"])[0]}
    with provider([broken, answer]) as server:
        ran = []
        run = react(client(server, calling), stubs([calling], ran)).run("Go.")

    assert (run.status, ran, len(server.requests)) == ("completed", [], 2)


@pytest.mark.parametrize(
    ("ending", "error", "says"),
    [
        ("suggestion[anthropic]", ConfigError, "Check its name"),
        ("o1_mini_system_role[system]", ModelCallError, "'system'"),
    ],
)
def test_a_recorded_refusal_is_explained_and_not_retried(ending, error, says):
    exchanges = cassette(ending)
    with provider(exchanges) as server, pytest.raises(error, match=says):
        react(client(server, exchanges[0])).run("Go.")

    assert len(server.requests) == 1


@pytest.mark.filterwarnings("ignore:A non-leading")
def test_the_server_refuses_what_the_providers_refuse():
    unanswered = AIMessage("", tool_calls=[{"name": "f", "args": {}, "id": "1"}])
    forged = AIMessage([{"type": "thinking", "thinking": "x", "signature": "y" * 50}])
    with provider([]) as server:
        for messages, settings in [
            ([HumanMessage("a"), unanswered, HumanMessage("b")], {}),
            ([HumanMessage("a"), forged, HumanMessage("b")], {}),
            ([HumanMessage("a"), SystemMessage("late")], {}),
            ([HumanMessage("a")], {"thinking": {"type": "enabled"}, "tool_choice": {"type": "any"}}),
        ]:
            with pytest.raises(Exception, match=r"400|system"):
                server.anthropic().invoke(messages, **settings)

    assert {
        "calls and results do not match",
        "a signature was changed",
        "a forced tool with thinking",
    } <= set(server.refusals)
