"""What holds on every provider's real client, streamed and not."""

import asyncio
import json

import pytest
from langchain_core.messages import AIMessage, ToolMessage
from pydantic import BaseModel

from planloom import Budget, Model, react, reasoning, tool
from planloom.errors import ConfigError, ModelCallError
from planloom.testing import ScriptedModel
from tests.providers.agents import PAY, outcome, payer
from tests.providers.server import BAD_ENDINGS, CLIENTS, Failure, Reply, serve

PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
PDF = "JVBERi0xLjQKJSVFT0YK"
SEES_PDFS = {"openai", "responses", "azure", "anthropic", "gemini", "bedrock", "openrouter"}
WITH_EYES = {"groq": {"model": "qwen/qwen3.6-27b"}, "deepseek": {"model": "deepseek-flash"}}


def test_a_loop_with_reasoning_pays_once_and_is_counted(client, streamed):
    with serve(client, Reply("I will.", calls=PAY, thinking="Hm."), Reply("Done.", thinking="So.")) as server:
        agent, paid = payer(server.chat())
        run = outcome(agent, streamed)

    assert (run.status, run.answer, paid, server.refusals) == ("completed", "Done.", [249], [])
    assert (run.usage["input_tokens"], run.usage["output_tokens"]) == (200, 20)
    assert (
        all(request.get("stream") for request in server.requests)
        or not streamed
        or "tream" in server.paths[0]
    )
    assert (run.usage["usd"] > 0) == (client != "ollama")


def test_an_async_caller_is_guarded_too(client):
    async def stream(agent):
        return [part async for part in agent.astream({"messages": ["Pay."]}, stream_mode="messages")]

    with serve(client, Reply(calls=PAY, broken=True), Reply(calls=PAY), Reply("Done.")) as server:
        agent, paid = payer(server.chat())
        asyncio.run(stream(agent))

    assert (paid, server.replies, server.refusals) == ([249], [], [])


def test_a_reply_that_breaks_off_is_asked_for_again(client, streamed):
    replies = (
        Reply(calls=PAY, broken=True),
        Reply(calls=PAY),
        Reply("Half of it", broken=True),
        Reply("Done."),
    )
    with serve(client, *replies) as server:
        agent, paid = payer(server.chat())
        run = outcome(agent, streamed)

    assert (run.status, run.answer, run.usage["steps"], paid) == ("completed", "Done.", 2, [249])


@pytest.mark.parametrize(
    "client", sorted(set(CLIENTS) - {"gemini", "ollama"})
)  # these send objects, not text
def test_unfinished_arguments_under_a_good_ending_do_not_run(client):
    with serve(client, Reply(calls=[("pay", '{"dollars": 24')]), Reply(calls=PAY), Reply("Done.")) as server:
        agent, paid = payer(server.chat())
        run = outcome(agent, streamed=True)

    assert (run.status, paid, server.refusals) == ("completed", [249], [])


def test_nothing_of_a_reply_with_a_bad_ending_is_acted_on(client, streamed):
    with serve(client) as server:
        agent, paid = payer(server.chat())
        for ending, kind in BAD_ENDINGS[client].items():
            for calls in (PAY, ()):
                server.replies[:] = Reply("Half", calls=calls, thinking="Hm.", ending=ending), Reply(" more.")
                run = outcome(agent, streamed)

                gave_up = kind == "refused" or (kind == "failed" and client == "gemini")  # for no known cause
                answer = None if gave_up else "Half more." if kind == "paused" and not calls else " more."
                assert (ending, paid, server.refusals) == (ending, [], [])
                assert (ending, run.answer, len(server.replies)) == (ending, answer, gave_up)
                assert run.status == ("incomplete" if gave_up else "completed")
                assert not gave_up or ending in run.reason


def test_an_empty_refusal_is_sent_once_and_the_thread_goes_on(client, streamed):
    for ending in [word for word, kind in BAD_ENDINGS[client].items() if kind == "refused"][:1]:
        with serve(client, Reply(ending=ending), Reply("Hello.")) as server:
            agent, _ = payer(server.chat())
            refused = outcome(agent, streamed)
            assert (refused.status, len(server.requests)) == ("incomplete", 1)
            assert outcome(agent, streamed, said=[*refused.messages, "Hello?"]).answer == "Hello."


def test_a_passing_failure_is_retried_and_then_the_fallback_answers(client, streamed):
    with serve(client) as server:
        own_retries = {"max_retries": 3} if client not in ("bedrock", "groq", "ollama") else {}
        agent = react(Model(server.chat(**own_retries), fallbacks=[ScriptedModel(lambda sent: "Second.")]))
        for kind in ("rate_limit", "overloaded", "server_error", "overloaded_in_stream"):
            server.replies[:] = [Failure(kind)] * 4

            assert (kind, outcome(agent, streamed).answer, len(server.replies)) == (kind, "Second.", 1)


def test_a_lasting_failure_is_sent_once_and_names_its_fix(client, streamed):
    with serve(client) as server:
        agent = react(server.chat())
        for kind, error, fix in [
            ("no_credit", ModelCallError, "no credit left"),
            ("bad_key", ConfigError, "no valid key"),
            ("no_such_model", ConfigError, "Check its name"),
            ("too_long", ModelCallError, "Shorten it"),
        ]:
            server.replies[:] = [Failure(kind)] * 2
            with pytest.raises(error, match=fix):
                outcome(agent, streamed)
            assert (kind, len(server.replies)) == (kind, 1)


def test_media_from_a_tool_is_shown_or_named_on_every_later_turn(client, streamed):
    def scan() -> list:
        """Scan."""
        files = [
            ("image", "image/png", PNG),
            ("file", "application/pdf", PDF),
            ("file", "application/zip", "UEs="),
        ]
        blocks = [{"type": kind, "mime_type": mime_type, "base64": data} for kind, mime_type, data in files]
        return [{"type": "text", "text": "Scanned."}, *blocks]

    replies = Reply(calls=[("scan", {}), ("scan", {})]), Reply(calls=PAY), Reply("Done.")
    with serve(client, *replies) as server:
        run = outcome(payer(server.chat(**WITH_EYES.get(client, {})), tool(scan, effect="read"))[0], streamed)

    sent = json.dumps(server.requests[-1])
    assert (run.answer, server.refusals) == ("Done.", [])
    assert (sent.count(PNG[:20]), sent.count(PDF)) == (2, 2 * (client in SEES_PDFS))
    assert "application/zip, which this model cannot be shown" in sent


def test_media_that_is_refused_does_not_block_the_thread(client):
    broken = tool(
        lambda: [{"type": "image", "mime_type": "image/png", "base64": PNG}], name="scan", effect="read"
    )
    with serve(client, Reply(calls=[("scan", {})]), Failure("invalid"), Reply("I cannot see it.")) as server:
        run = outcome(react(server.chat(), [broken]), streamed=False)

    assert (run.status, PNG[:20] in json.dumps(server.requests[-1])) == ("completed", False)


@pytest.mark.filterwarnings("ignore:Tool messages were passed")  # Bedrock's client then sends them as text
def test_a_budget_note_and_an_invented_name_leave_a_history_that_is_taken(client, streamed):
    with serve(client, Reply(calls=[("a.b", {})]), Reply(calls=PAY), Reply("Partly.")) as server:
        run = outcome(payer(server.chat(), budget=Budget(steps=3))[0], streamed)

    assert (run.status, run.answer, server.refusals) == ("budget", "Partly.", [])
    assert "last step of your budget" in json.dumps(server.requests[-1])


@pytest.fixture(scope="module")
def turns_of_all():
    turns = [
        AIMessage("", tool_calls=[{"name": "pay", "args": {}, "id": "x." * 40}]),
        ToolMessage("No.", tool_call_id="x." * 40),
    ]
    messages = ["Pay.", *turns, AIMessage("I cannot.")]
    for client in CLIENTS:
        for streamed in (False, True):
            with serve(
                client, Reply("I will.", calls=PAY, thinking="Hm."), Reply("Done.", thinking="So.")
            ) as server:
                messages += outcome(payer(server.chat())[0], streamed).messages
    return messages


def test_a_history_that_all_the_others_wrote_is_taken(client, turns_of_all):
    with serve(client, Reply("Hello.")) as server:
        run = outcome(payer(server.chat())[0], False, said=[*turns_of_all, "Hello?"])

    assert (run.answer, server.refusals) == ("Hello.", [])
    assert json.dumps(server.requests[0]).count("Paid.") == 2 * len(CLIENTS)


def test_effort_reaches_the_provider_along_with_tools(client, streamed):
    with serve(client, Reply(calls=PAY, thinking="Hm."), Reply("Done.")) as server:
        run = outcome(payer(server.chat(), build=reasoning, effort="high")[0], streamed)

    assert (run.answer, server.refusals) == ("Done.", [])
    assert ('"think": true' if client == "ollama" else '"high"') in json.dumps(server.requests[-1]).lower()


class Order(BaseModel):
    dollars: int


HELD_WITH_TOOLS = {"openai", "responses", "anthropic", "gemini", "bedrock"}


@pytest.mark.parametrize("has_tools", [False, True])
def test_output_is_native_where_that_is_safe(client, streamed, has_tools):
    with serve(client, *[Reply(calls=PAY)] * has_tools, Reply('{"dollars": 249}')) as server:
        agent = payer(server.chat(), output=Order)[0] if has_tools else react(server.chat(), output=Order)
        run = outcome(agent, streamed)

    settings = {key: value for key, value in server.requests[-1].items() if key != "messages"}
    is_native = any(
        f'"{key}"' in json.dumps(settings)
        for key in ("response_format", "format", "responseJsonSchema", "textFormat")
    )
    assert (run.answer, server.refusals) == ({"dollars": 249}, [])
    assert is_native == (client in HELD_WITH_TOOLS or not has_tools)
