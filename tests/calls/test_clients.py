"""What the real provider clients put on the wire."""

import asyncio
import json

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from planloom import Budget, plan_execute, react, reasoning
from planloom.errors import ConfigError, ModelCallError
from tests.support.agents import echo
from tests.support.provider import provider


def claude(*content, stop="end_turn", **usage):
    blocks = [{"type": "text", "text": block} if isinstance(block, str) else block for block in content]
    usage = {"input_tokens": 10, "output_tokens": 5} | usage
    return {
        "response": {
            "type": "message",
            "role": "assistant",
            "content": blocks,
            "stop_reason": stop,
            "usage": usage,
        }
    }


def uses_echo(value):
    return {"type": "tool_use", "id": "same", "name": "echo", "input": {"value": value}}


def gpt(text, **usage):
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": text}}
    return {"response": {"object": "chat.completion", "choices": [choice], "usage": usage or None}}


def gpt_stream(words, usage):
    deltas = [({"role": "assistant", "content": word}, None) for word in words] + [({}, "stop")]
    chunks = [
        {"choices": [{"index": 0, "delta": delta, "finish_reason": end}], "usage": usage}
        for delta, end in deltas
    ]
    return {
        "response_sse": "".join(f"data: {json.dumps(chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n"
    }


def failure(status):
    return {"status": status, "response": {"error": {"type": "error", "message": "No."}}}


@pytest.mark.parametrize("name", ["anthropic", "openai"])
@pytest.mark.parametrize(
    ("status", "error", "requests"),
    [(529, ModelCallError, 3), (400, ModelCallError, 1), (401, ConfigError, 1)],
)
def test_retries_are_ours_alone(name, status, error, requests):
    with provider([failure(status)] * 20) as server:
        agent = react(getattr(server, name)(max_retries=5))
        with pytest.raises(error):
            agent.run("Go.")
        with pytest.raises(error):
            asyncio.run(agent.arun("Go."))

    assert len(server.requests) == 2 * requests


@pytest.mark.parametrize(
    ("model", "effort", "sent"),
    [
        (
            "claude-opus-5",
            "xhigh",
            {"output_config": {"effort": "xhigh"}, "thinking": {"type": "adaptive", "display": "summarized"}},
        ),
        ("claude-sonnet-4-6", "low", {"output_config": {"effort": "low"}, "thinking": {"type": "adaptive"}}),
        ("claude-haiku-4-5", "medium", {"thinking": {"type": "enabled", "budget_tokens": 4096}}),
        ("gpt-5", "low", {"reasoning_effort": "low"}),
    ],
)
def test_effort_maps_to_the_providers_own_setting(model, effort, sent):
    with provider([gpt("ok") if "gpt" in model else claude("ok")]) as server:
        reasoning((server.openai if "gpt" in model else server.anthropic)(model), effort=effort).run("Go.")

    assert {
        k: v for k, v in server.requests[0].items() if k in ("output_config", "thinking", "reasoning_effort")
    } == sent


def test_the_prefix_is_byte_stable_and_marked_for_caching_through_to_the_last_step():
    script = [claude(uses_echo(1)), claude(stop="max_tokens"), claude(uses_echo(2)), claude("Partly.")]
    with provider(script) as server:
        run = react(server.anthropic(), [echo], budget=Budget(steps=4)).run("Go.")

    assert (run.answer, server.refusals) == ("Partly.", [])
    assert [request.get("tool_choice") for request in server.requests] == [None] * 3 + [{"type": "none"}]
    for earlier, later in zip(server.requests, server.requests[1:], strict=False):
        assert later["cache_control"] == {"type": "ephemeral"}
        assert (later["system"], later["tools"]) == (earlier["system"], earlier["tools"])
        assert json.dumps(later["messages"]).startswith(json.dumps(earlier["messages"])[:-1])


def test_a_history_with_an_unanswered_call_and_a_late_system_message_is_accepted():
    unanswered = AIMessage("", tool_calls=[{"name": "echo", "args": {}, "id": "1"}])
    with provider([claude("ok")]) as server:
        react(server.anthropic(), [echo]).invoke(
            {"messages": [("system", "Hi."), "a", unanswered, ("system", "Late."), "b"]}
        )

    assert server.refusals == []
    assert "may or may not have run" in json.dumps(server.requests[0])


class Total(BaseModel):
    dollars: int


def test_output_with_thinking_forces_no_tool():
    with provider([claude('{"dollars": 5}')]) as server:
        run = reasoning(server.anthropic(), [echo], effort="high", output=Total).run("Go.")

    assert (run.answer, "tool_choice" in server.requests[0]) == (Total(dollars=5), False)


def test_a_server_that_refuses_a_reply_schema_is_asked_without_it():
    plan = json.dumps({"steps": [{"id": "a", "tool": "echo", "args": {"value": 1}}]})
    with provider([failure(400), gpt(plan), gpt("ok")]) as server:
        assert plan_execute(server.openai(), [echo]).run("Go.").answer == "ok"

    assert ["response_format" in request for request in server.requests] == [True, False, False]


def test_prices_count_cached_and_reasoning_tokens():
    cached = claude(
        "ok",
        input_tokens=1000,
        output_tokens=100,
        cache_read_input_tokens=10_000,
        cache_creation_input_tokens=2000,
    )
    thought = gpt(
        "ok",
        prompt_tokens=1000,
        completion_tokens=500,
        total_tokens=1500,
        completion_tokens_details={"reasoning_tokens": 400},
    )
    with provider([cached, thought]) as server:
        costs = [react(model).run("Go.").usage.usd for model in (server.anthropic(), server.openai())]

    per_million = [1000 * 3 + 100 * 15 + 10_000 * 0.30 + 2000 * 3.75, 1000 * 1.25 + 500 * 10]
    assert [cost * 1e6 for cost in costs] == pytest.approx(per_million)


def test_streamed_usage_counts_once_or_is_estimated_and_marked():
    usage = {"prompt_tokens": 100, "completion_tokens": 3, "total_tokens": 103}
    with provider([gpt_stream("abc", usage), gpt_stream("abc", None)]) as server:
        repeated, absent = (react(server.openai(streaming=True)).run("Go.").usage for _ in range(2))

    assert (repeated.input_tokens, repeated.output_tokens, repeated.estimated) == (100, 3, False)
    assert absent.input_tokens > 0 and absent.estimated


def test_a_price_is_found_by_the_models_name_behind_any_client():
    with provider([gpt("ok", prompt_tokens=10, completion_tokens=5, total_tokens=15)]) as server:
        assert react(server.openai("claude-sonnet-4-6"), budget=Budget(usd=1)).run("Go.").usage.usd > 0
