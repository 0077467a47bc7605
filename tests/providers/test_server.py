"""The server is faithful: the bare clients read its replies, and it refuses what the providers refuse."""

import operator
from functools import reduce

import pytest
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage

from tests.providers.server import BAD_ENDINGS, CLIENTS, Failure, Reply, serve

ASK = HumanMessage("Pay the bill.")
PAY = Reply("Paying.", calls=[("pay", {"dollars": 249})], thinking="It is due.")
IMAGE = {"type": "image", "base64": "aGk=", "mime_type": "image/png"}
OBJECT = {"title": "Bill", "type": "object", "properties": {"dollars": {"type": "integer", "minimum": 0}}}
JSON = {"type": "json_schema", "json_schema": {"name": "Bill", "schema": OBJECT}}
THINKING = {"type": "enabled", "budget_tokens": 2000}

every_client = pytest.mark.parametrize("client", CLIENTS)


def pay(dollars: int):
    """Pay a bill."""


def invoke(chat, messages):
    return chat.invoke(messages)


def stream(chat, messages):
    return reduce(operator.add, chat.stream(messages))


def history(name="pay", id="abcdefghi", said="", result="Done."):
    call = {"name": name, "args": {}, "id": id}
    return [ASK, AIMessage(said, tool_calls=[call]), ToolMessage(result, tool_call_id=id)]


@every_client
@pytest.mark.parametrize("ask", [invoke, stream])
def test_a_client_reads_a_reply_and_may_send_it_back(client, ask):
    # With thinking on, DeepSeek wants back the reasoning that its bare client drops.
    options = {"model": "deepseek-chat"} if client == "deepseek" else {}
    with serve(client, PAY, Reply("Paid.")) as server:
        chat = server.chat(**options).bind_tools([pay])
        reply = ask(chat, [ASK])
        [call] = reply.tool_calls
        assert (reply.text, call["name"], call["args"]) == ("Paying.", "pay", {"dollars": 249})
        assert (reply.usage_metadata["input_tokens"], reply.usage_metadata["output_tokens"]) == (100, 10)
        assert ask(chat, [ASK, reply, ToolMessage("Done.", tool_call_id=call["id"])]).text == "Paid."


@every_client
def test_an_ending_reaches_the_client(client):
    ending = next(iter(BAD_ENDINGS[client]))
    with serve(client, Reply("Half", ending=ending)) as server:
        assert repr(ending) in repr(stream(server.chat(), [ASK]).response_metadata)


@pytest.mark.parametrize("client", [client for client in CLIENTS if client != "bedrock"])  # it alone notices
def test_a_broken_stream_ends_quietly(client):
    with serve(client, Reply(calls=PAY.calls, broken=True)) as server:
        reply = stream(server.chat().bind_tools([pay]), [ASK])
    whole = client in ("gemini", "ollama", "mistral", "groq")
    assert reply.tool_calls[0]["args"] == {"dollars": 249 if whole else 24}
    assert not reply.response_metadata.keys() & {"finish_reason", "done_reason"}


@every_client
def test_a_failure_reaches_the_client_once(client):
    with serve(client, Failure("server_error")) as server:
        with pytest.raises(Exception, match=server.provider.errors["server_error"][2]):
            server.chat().invoke([ASK])
        assert len(server.requests) == 1


def refusals(client, messages=(ASK,), bound=None, **options):
    with serve(client, Reply("Fine.")) as server:
        chat = server.chat(**options).bind_tools([pay]).bind(**bound or {})
        with pytest.raises(Exception) as raised:
            chat.invoke(list(messages))
    assert server.refusals, raised.value
    return "\n".join(server.refusals)


@pytest.mark.parametrize("client", [client for client in CLIENTS if client != "ollama"])
def test_a_call_with_no_result_is_refused(client):
    assert "do not match" in refusals(client, [*history()[:2], ASK])


@pytest.mark.parametrize(
    ("client", "messages", "fault"),
    [
        *((client, history(name="a.b"), "bad tool name") for client in ("openai", "responses", "mistral")),
        *(
            (client, history(result=[IMAGE]), "part of a tool message")
            for client in ("azure", "groq", "mistral")
        ),
        ("openai", history(id="x" * 41), "bad call id"),
        ("bedrock", history(id="x" * 65), "bad call id"),
        ("mistral", [*history(), ASK], "cannot follow"),
        ("mistral", [ASK, AIMessage("Well.")], "must end with"),
        ("anthropic", [ASK, AIMessage("Well.")], "must end with"),
        ("anthropic", history(said=[{"type": "thinking", "thinking": "Hm.", "signature": "x"}]), "signature"),
        ("bedrock", history(said=[{"type": "thinking", "thinking": "Hm.", "signature": "x"}]), "signature"),
        ("deepseek", history(), "reasoning_content"),
    ],
)
def test_a_bad_history_is_refused(client, messages, fault):
    assert fault in refusals(client, messages)


@pytest.mark.parametrize(
    ("client", "model", "settings", "fault"),
    [
        ("openai", "gpt-5.4", {"reasoning_effort": "low"}, "only on /v1/responses"),
        ("openai", "gpt-5.6", {}, "only on /v1/responses"),
        ("openai", "gpt-4.1", {"reasoning_effort": "low"}, "effort"),
        ("openai", "gpt-5.2", {"extra_body": {"cache_control": {}}}, "unknown parameter"),
        ("anthropic", "claude-haiku-4-5", {"output_config": {"effort": "low"}}, "effort"),
        ("anthropic", "claude-haiku-4-5", {"thinking": THINKING, "max_tokens": 2000}, "budget_tokens"),
        ("anthropic", "claude-opus-4-7", {"extra_body": {"thinking": THINKING}}, "thinking"),
        (
            "anthropic",
            "claude-sonnet-4-6",
            {"output_config": {"format": {"type": "json_schema", "schema": OBJECT}}},
            "minimum",
        ),
        ("gemini", "gemini-2.5-flash", {"thinking_level": "low"}, "thinking level"),
        ("gemini", "gemini-2.5-flash", {"response_mime_type": "application/json"}, "with tools"),
        ("ollama", "llama3.2", {"reasoning": True}, "think value"),
        ("mistral", "mistral-small-latest", {"reasoning_effort": "low"}, "effort"),
        ("groq", "llama-3.3-70b-versatile", {"reasoning_effort": "low"}, "effort"),
        ("groq", "openai/gpt-oss-120b", {"response_format": JSON}, "with tools"),
    ],
)
def test_a_bad_setting_is_refused(client, model, settings, fault):
    assert fault in refusals(client, bound=settings, model=model)
