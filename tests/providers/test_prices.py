"""A call is priced by what answered it. Each reply here has 100 tokens in and 10 out."""

import logging

import pytest

from planloom import Budget, Model, create_agent, react
from planloom.errors import ConfigError
from tests.providers.agents import PAY, outcome, payer
from tests.providers.server import Reply, serve

ARN = "arn:aws:bedrock:us-east-1:123456789012"
CACHED = {"usage": {"prompt_tokens_details": {"cached_tokens": 80}}}
GPT_5, GPT_5_MINI, SONNET_ON_AWS = 125 + 100, 25 + 20, 330 + 165


@pytest.mark.parametrize(
    ("client", "make", "reply", "millionths"),
    [
        ("azure", lambda chat: chat(), {"model": "gpt-5-2025-08-07"}, GPT_5),
        ("azure", lambda chat: chat(azure_deployment="gpt-5"), {"model": "gpt-5-mini"}, GPT_5_MINI),
        ("openai", lambda chat: chat(model="team-alias"), {"model": "gpt-5"}, GPT_5),
        ("openai", lambda chat: chat(model="openai/gpt-5"), {}, GPT_5),
        ("openai", lambda chat: chat(model="gpt-5").bind(model="gpt-5-mini"), {}, GPT_5_MINI),
        ("groq", lambda chat: chat().bind(model="llama-3.1-8b-instant"), {}, 5 + 0.8),
        ("openai", lambda chat: chat(model="gpt-5"), {"extra": {"service_tier": "priority"}}, 2 * GPT_5),
        ("responses", lambda chat: chat(model="gpt-5"), {"extra": {"service_tier": "flex"}}, GPT_5 / 2),
        (
            "openai",
            lambda chat: chat(model="gpt-5", service_tier="priority"),
            {"extra": {"service_tier": "default"}},
            GPT_5,
        ),
        (
            "openai",
            lambda chat: chat(model="gpt-5"),
            {"extra": {"service_tier": "priority", **CACHED}},
            2 * (25 + 10 + 100),
        ),
        (
            "openrouter",
            lambda chat: chat(model="openrouter/auto"),
            {"extra": {"usage": {"cost": 0.001}}},
            1000,
        ),
        (
            "bedrock",
            lambda chat: chat(model=f"{ARN}:application-inference-profile/a1", provider="anthropic"),
            {},
            SONNET_ON_AWS,
        ),
        (
            "bedrock",
            lambda chat: chat(
                model=f"{ARN}:foundation-model/anthropic.claude-sonnet-4-6", provider="anthropic"
            ),
            {},
            SONNET_ON_AWS,
        ),
    ],
)
@pytest.mark.parametrize("build", [react, create_agent])
def test_the_price_is_that_of_the_model_and_tier_that_answered(
    build, client, make, reply, millionths, streamed
):
    with serve(client, Reply("Hello.", **reply)) as server:
        run = outcome(build(make(server.chat)), streamed)

    assert run.usage["usd"] * 1e6 == pytest.approx(millionths)


def test_a_dollar_limit_stops_an_azure_deployment():
    with serve("azure", *[Reply(calls=PAY, usage=(100_000, 10))] * 5) as server:
        run = payer(server.chat(), budget=Budget(usd=0.2))[0].run("Pay.")

    assert (run.status, run.reason, run.usage.steps) == ("budget", "usd", 2)


def test_no_price_is_one_warning_under_the_default_limit_and_an_error_under_the_users(caplog):
    with serve("azure", *[Reply("Hello.", model="in-house-7b")] * 4) as server:
        for _ in range(2):
            assert react(server.chat()).run("Hi.").status == "completed"
        with pytest.raises(ConfigError, match="in-house-7b has no known price"):
            react(server.chat(), budget=Budget(usd=1)).run("Hi.")
        priced = react(Model(server.chat(), price={"input": 1, "output": 1}), budget=Budget(usd=1)).run("Hi.")

    [warning] = [record.getMessage() for record in caplog.records if record.levelno == logging.WARNING]
    assert "in-house-7b" in warning and "Model(model, price=" in warning
    assert priced.usage.usd * 1e6 == pytest.approx(110)


@pytest.mark.parametrize("build", [react, create_agent])
def test_a_tier_that_was_asked_for_holds_when_the_reply_names_none(build):
    with serve("openai", Reply("Hello.")) as server:
        run = build(server.chat(model="gpt-5").bind(service_tier="priority")).run("Hi.")

    assert run.usage.usd * 1e6 == pytest.approx(2 * GPT_5)


def test_a_local_model_is_not_charged_at_its_hosted_namesakes_price():
    with serve("ollama", Reply("Hello.")) as server:
        assert react(server.chat(model="deepseek-r1")).run("Hi.").usage.usd == 0
