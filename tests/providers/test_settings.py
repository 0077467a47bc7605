"""Effort, caching, and models as LangChain lets users wrap them."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from langchain.chat_models import init_chat_model
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import ConfigurableField

from planloom import Model, plan_execute, react, reasoning
from planloom.errors import ConfigError
from planloom.testing import ScriptedModel
from tests.providers.agents import PAY, outcome, payer
from tests.providers.server import Failure, Reply, serve

HAIKU = "claude-haiku-4-5"
WEB_SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def pays(client, make, **options):
    with serve(client, Reply(calls=PAY, thinking="Hm."), Reply("Done.")) as server:
        agent, paid = payer(make(server), **options)
        assert (agent.run("Pay.").answer, paid) == ("Done.", [249])
    return server


@pytest.mark.parametrize(
    ("client", "model", "effort", "sent"),
    [
        ("anthropic", HAIKU, "low", '"thinking": {"type": "enabled", "budget_tokens": 1024}'),
        ("anthropic", "claude-sonnet-4-5-20250929", "low", '"budget_tokens": 1024'),
        ("bedrock", f"us.anthropic.{HAIKU}-20251001-v1:0", "high", '"budget_tokens": 16384'),
        ("bedrock", "openai.gpt-oss-120b-1:0", "low", '"reasoning_effort": "low"'),
        ("gemini", "gemini-2.5-pro", "medium", 'udget": 4096'),
        ("ollama", "gpt-oss:20b", "low", '"think": "low"'),
        ("ollama", "qwen3", "none", '"think": false'),
        ("deepseek", "deepseek-v4-pro", "none", '"thinking": {"type": "disabled"}'),
    ],
)
def test_effort_is_sent_as_each_model_takes_it(client, model, effort, sent):
    server = pays(client, lambda server: Model(server.chat(model=model), effort=effort))

    assert (sent in json.dumps(server.requests[-1]), server.refusals) == (True, [])


@pytest.mark.parametrize(
    ("client", "options", "effort", "fix"),
    [
        ("anthropic", {"model": HAIKU, "max_tokens": 1024}, "low", "max_tokens=1024 must exceed"),
        ("anthropic", {"model": HAIKU, "temperature": 0}, "low", "no temperature"),
        ("anthropic", {"model": HAIKU}, "max", "Valid: high, low, medium"),
        ("anthropic", {"model": "claude-3-5-haiku-latest"}, "low", "Leave effort= out"),
        ("bedrock", {"model": "deepseek.v3.2"}, "low", "Leave effort= out"),
        ("gemini", {"model": "gemini-2.5-pro"}, "none", "Valid: high, low, medium"),
        ("gemini", {"model": "gemini-2.0-flash"}, "low", "Leave effort= out"),
        ("groq", {"model": "llama-3.3-70b-versatile"}, "low", "Leave effort= out"),
        ("mistral", {}, "low", "Valid: high, none"),
    ],
)
def test_an_effort_that_would_be_refused_is_an_error_up_front(client, options, effort, fix):
    with serve(client) as server, pytest.raises(ConfigError, match=fix):
        reasoning(server.chat(**options), effort=effort)


@pytest.mark.parametrize(
    ("make", "api"),
    [
        (lambda server: Model(server.chat(model="gpt-5.4"), effort="low"), "responses"),
        (lambda server: server.chat(model="gpt-5.5", reasoning_effort="low"), "responses"),
        (lambda server: Model(server.chat().bind(model="gpt-5.4"), effort="low"), "responses"),
        (lambda server: server.chat(model="gpt-5.6"), "responses"),
        (lambda server: server.chat(model="gpt-5.4"), "completions"),
        (lambda server: Model(server.chat(model="gpt-5.6"), effort="none"), "completions"),
    ],
)
def test_newer_gpts_reason_with_tools_on_the_responses_api(make, api):
    server = pays("openai", make)

    assert ([path.rpartition("/")[2] for path in server.paths], server.refusals) == ([api] * 2, [])


def test_an_azure_deployment_of_one_is_known_by_its_first_refusal(monkeypatch):
    monkeypatch.setattr("tests.providers.completions.Azure.deployed", "gpt-5.4-2026-03-05")
    server = pays("azure", lambda server: Model(server.chat(), effort="low"))

    assert [path.rpartition("/")[2] for path in server.paths] == ["completions", "responses", "responses"]


@pytest.mark.parametrize(
    ("client", "options", "marker"),
    [
        ("anthropic", {}, "cache_control"),
        ("openrouter", {}, "cache_control"),
        ("bedrock", {}, "cachePoint"),
        ("bedrock", {"model": "us.meta.llama4-scout-17b-instruct-v1:0"}, None),
        ("openrouter", {"model": "openai/gpt-5"}, None),
    ],
)
def test_claude_is_asked_to_cache_wherever_it_is_served(client, options, marker):
    sent = json.dumps(pays(client, lambda server: server.chat(**options)).requests[-1])

    assert [each for each in ("cache_control", "cachePoint") if each in sent] == [marker] * bool(marker)


def test_a_reply_from_the_models_cache_is_free_and_a_broken_one_is_not_kept():
    with serve("azure", Reply("Half", broken=True), Reply("Hello.")) as server:
        agent = react(server.chat(cache=InMemoryCache()))
        first, second = outcome(agent, streamed=True), outcome(agent, streamed=False)

    assert (first.answer, second.answer, len(server.requests)) == ("Hello.", "Hello.", 2)
    assert first.usage["usd"] > second.usage["usd"] == 0


def test_with_retry_takes_the_place_of_our_retries():
    def retrying(server):
        server.replies[:0] = [Failure("no_such_model")] * 4  # which we would never retry
        return server.chat().with_retry(stop_after_attempt=5, wait_exponential_jitter=False)

    assert len(pays("openai", retrying).requests) == 6


def test_with_config_adds_its_callbacks_to_those_of_the_run():
    class Listener(BaseCallbackHandler):
        def __init__(self):
            self.heard = []

        def on_chat_model_start(self, serialized, messages, *, tags, **kwargs):
            self.heard.append("mine" in tags)

    own, runs = Listener(), Listener()
    model = ScriptedModel([ValueError()]).with_fallbacks([ScriptedModel(["Hello."])])
    agent = payer(model.with_config(callbacks=[own], tags=["mine"]))[0]

    assert outcome(agent, streamed=True, callbacks=[runs]).answer == "Hello."
    assert own.heard == runs.heard == [True, True]


@pytest.mark.parametrize(
    "make",
    [
        lambda server: server.chat().configurable_fields(model_name=ConfigurableField("model")),
        lambda server: server.chat().configurable_fields(model_name=ConfigurableField("model")).with_retry(),
        lambda server: init_chat_model(model_provider="openai", base_url=f"{server.url}/v1", api_key="none"),
    ],
)
def test_a_configurable_model_is_chosen_and_priced_for_each_run(make):
    with serve("openai", *[Reply(calls=PAY), Reply("Done.")] * 2) as server:
        agent, paid = payer(make(server))
        dear, cheap = (outcome(agent, False, model=m) for m in ("gpt-5", "gpt-5-mini"))

    assert [request["model"] for request in server.requests] == ["gpt-5"] * 2 + ["gpt-5-mini"] * 2
    assert (paid, dear.usage["usd"]) == ([249, 249], pytest.approx(5 * cheap.usage["usd"]))


@pytest.mark.parametrize(
    ("client", "own", "sent"),
    [
        ("anthropic", WEB_SEARCH, "web_search_20250305"),
        ("openai", {"type": "web_search"}, "web_search"),
        ("gemini", {"google_search": {}}, "googleSearch"),
    ],
)
@pytest.mark.parametrize("is_bound", [False, True])
def test_a_providers_own_tool_goes_along_with_ours(client, own, sent, is_bound):
    with serve(client, Reply(calls=PAY), Reply("Done.")) as server:
        agent, paid = payer(server.chat().bind_tools([own])) if is_bound else payer(server.chat(), own)
        agent.run("Pay.")

    tools = json.dumps(server.requests[-1]["tools"])
    assert (paid, sent in tools, "dollars" in tools, server.refusals) == ([249], True, True, [])


def test_a_function_given_as_a_dict_is_refused():
    with pytest.raises(ConfigError, match="provider's own tool"):
        plan_execute(ScriptedModel(), [{"name": "pay", "parameters": {"type": "object"}}])


def test_a_paused_turn_is_sent_back_as_it_is_and_answers_as_one():
    searching = [
        {"type": "text", "text": "It is "},
        {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "rate"}},
    ]
    with serve("anthropic", Reply(ending="pause_turn", extra={"content": searching}), Reply("5%.")) as server:
        run = react(server.chat(), [WEB_SEARCH]).run("What is the rate?")

    assert (run.status, run.answer, run.usage.steps, server.refusals) == ("completed", "It is 5%.", 2, [])
    assert server.requests[1]["messages"][-1] == {"role": "assistant", "content": searching}


def test_runs_that_are_refused_side_by_side_all_move_to_the_responses_api(monkeypatch):
    monkeypatch.setattr("tests.providers.completions.Azure.deployed", "gpt-5.4-2026-03-05")
    with serve("azure", *[Reply("Hello.")] * 4) as server, ThreadPoolExecutor(4) as pool:
        agent, _ = payer(Model(server.chat(), effort="low"))

        assert [run.answer for run in pool.map(agent.run, "abcd")] == ["Hello."] * 4


def test_a_gateways_error_inside_a_reply_is_retried():
    with serve(
        "openai", Reply(extra={"error": {"message": "Busy.", "code": 429}}), Reply("Hello.")
    ) as server:
        assert react(server.chat()).run("Hi.").answer == "Hello."
