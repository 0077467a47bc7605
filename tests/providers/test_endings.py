"""A reply that is not whole is not acted on, whoever made the call."""

import copy
from unittest.mock import patch

import pytest
from langchain.agents.structured_output import ToolStrategy
from langchain_core.caches import InMemoryCache
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage, AIMessageChunk
from langchain_core.outputs import ChatGenerationChunk
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from pydantic import BaseModel

from planloom import Model, create_agent, from_graph, react, tool_node
from planloom.testing import ScriptedModel, call
from tests.providers.agents import PAY, outcome, payer
from tests.providers.server import Reply, serve
from tests.support.agents import PATTERNS, build, echo


def hand_written(model, tools):
    bound = model.bind_tools([each.function for each in tools])
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": [bound.invoke(state["messages"])]})
    builder.add_node("tools", tool_node(tools))
    builder.add_edge(START, "model")
    builder.add_conditional_edges("model", tools_condition)
    builder.add_edge("tools", "model")
    return from_graph(builder)


OWN = pytest.mark.parametrize("make", [create_agent, hand_written])


@OWN
@pytest.mark.parametrize("client", ["azure", "deepseek", "anthropic", "gemini", "ollama", "openrouter"])
def test_a_broken_stream_raises_in_a_users_graph(make, client):
    with serve(client, Reply(calls=PAY, broken=True)) as server:
        agent, paid = payer(server.chat(), build=make)
        with pytest.raises(IncompleteStreamError):
            outcome(agent, streamed=True)

    assert paid == []


@pytest.mark.parametrize("make", [react, create_agent, hand_written])
@pytest.mark.filterwarnings("ignore:.*(beta|experimental)")
@pytest.mark.parametrize("reply", [Reply(calls=PAY, broken=True), Reply(calls=[("pay", '{"dollars": 24')])])
def test_the_event_protocol_passes_no_unfinished_call_either(make, reply):
    with serve("azure", reply, Reply("Done.")) as server:
        agent, paid = payer(server.chat(), build=make)
        try:
            list(agent.stream_events({"messages": ["Pay."]}, version="v3").messages)
        except IncompleteStreamError:
            assert make is not react

    assert (paid, server.requests[0]["stream"]) == ([], True)


@OWN
@pytest.mark.parametrize(("client", "ending"), [("anthropic", "max_tokens"), ("ollama", "length")])
def test_a_tool_node_runs_no_call_of_a_bad_reply(make, client, ending, streamed):
    with serve(client, Reply(calls=PAY, ending=ending), Reply(calls=PAY), Reply("Done.")) as server:
        agent, paid = payer(server.chat(), build=make)
        run = outcome(agent, streamed)

    assert (paid, run.answer, server.refusals) == ([249], "Done.", [])
    assert run.messages[2].status == "error" and ending in run.messages[2].text


@OWN
@pytest.mark.parametrize(
    ("client", "reply"),
    [
        ("gemini", Reply("Half", ending="SAFETY")),
        ("anthropic", Reply(calls=PAY, ending="refusal")),
        ("anthropic", Reply("Half", ending="pause_turn")),
        ("openai", Reply("I will pay.", calls=[("pay", '{"dollars": 24')])),
    ],
)
def test_a_users_graph_that_ends_on_half_an_answer_is_incomplete(make, client, reply, streamed):
    with serve(client, reply) as server:
        agent, paid = payer(server.chat(), build=make)
        run = outcome(agent, streamed)

    assert (run.status, paid) == ("incomplete", [])
    assert (reply.ending or "malformed") in run.reason


@pytest.mark.parametrize("make", [react, create_agent, hand_written])
def test_a_server_that_never_sends_an_ending_can_be_declared(make):
    with serve("openai", Reply("Hello, all.", broken=True)) as server:
        run = outcome(payer(server.chat(require_finish_signal=False), build=make)[0], streamed=True)

    assert run.status == "completed"


@pytest.mark.parametrize("pattern", PATTERNS)
def test_no_pattern_completes_on_refusals_or_sends_one_again(pattern):
    model = ScriptedModel(lambda sent: AIMessage("", response_metadata={"stop_reason": "refusal"}))
    run = build(pattern, model, [echo]).run("Go.")

    assert (run.status, "refusal" in run.reason) == ("incomplete", True)
    assert len({sent.text for sent in model.calls}) == len(model.calls)


@pytest.mark.parametrize(
    ("metadata", "runs"),
    [
        ({}, True),
        ({"model_name": "mine", "status": 200}, True),
        ({"finish_reason": "COMPLETE"}, True),
        ({"finish_reason": "FinishReason.TOOL_CALLS", "prompt_feedback": "ok"}, True),
        ({"stopReason": "toolUse"}, True),
        ({"finish_reason": "tool_callstool_calls"}, True),
        ({"finish_reason": "a word of next year's"}, False),
        ({"finish_reason": "tool_calls", "native_finish_reason": "MAX_TOKENS"}, False),
        ({"prompt_feedback": {"block_reason": "PROHIBITED_CONTENT"}}, False),
    ],
)
def test_an_ending_must_be_known_to_be_whole_unless_there_is_none(metadata, runs, streamed):
    reply = AIMessage("", tool_calls=[call("pay", dollars=249) | {"id": "1"}], response_metadata=metadata)
    agent, paid = payer(ScriptedModel([reply, "Done."]))
    outcome(agent, streamed)

    assert paid == [249] * runs


def test_a_call_that_is_only_thought_of_does_not_run():
    thought, meant = (f'{{"name": "pay", "arguments": {{"dollars": {n}}}}}' for n in (100, 249))
    agent, paid = payer(Model(ScriptedModel([f"<think>{thought}</think>{meant}", "Done."]), text_calls=True))
    agent.run("Pay.")

    assert paid == [249]


class Refund(BaseModel):
    dollars: int


@pytest.mark.parametrize("ending", ["max_tokens", "refusal"])
def test_a_structured_response_from_a_bad_reply_is_no_answer(ending):
    with serve("anthropic", Reply(calls=[("Refund", {"dollars": 24})], ending=ending)) as server:
        run = create_agent(server.chat(), response_format=ToolStrategy(Refund)).run("How much?")

    assert (run.status, run.answer) == ("incomplete", None)


class CacheOnDisk(InMemoryCache):
    def update(self, prompt, llm_string, return_val):
        super().update(prompt, llm_string, copy.deepcopy(return_val))


@pytest.mark.parametrize("make", [react, create_agent])
def test_a_cache_does_not_pass_off_unfinished_arguments(make):
    with serve("openai", Reply(calls=[("pay", '{"dollars": 24')]), Reply("No."), Reply("No.")) as server:
        agent, paid = payer(server.chat(cache=CacheOnDisk()), build=make)
        for _ in range(2):
            outcome(agent, streamed=True)

    assert paid == []


@pytest.mark.parametrize("client", ["gemini", "ollama", "groq"])
def test_a_broken_reply_is_asked_for_again_past_a_cache_and_a_retry_wrapper(client):
    with serve(client, Reply("Half", broken=True), *[Reply("Whole.")] * 2) as server:
        chat = server.chat(cache=CacheOnDisk())
        answers = [outcome(agent, streamed=True).answer for agent in [react(chat.with_retry())] * 2]

    assert answers == ["Whole."] * 2


def test_a_stream_that_a_test_has_put_in_a_real_client_needs_no_ending():
    def stream(*args, **kwargs):
        yield ChatGenerationChunk(message=AIMessageChunk("Hello."))

    with serve("groq") as server, patch.object(type(chat := server.chat()), "_stream", stream):
        assert outcome(react(chat), streamed=True).status == "completed"
