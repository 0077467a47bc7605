"""Misuse gets an error that names the cause and the fix."""

import pytest

import planloom
from planloom import (
    Budget,
    Inbox,
    Model,
    PlanloomError,
    plan_execute,
    react,
    reasoning,
    tool,
    tree_of_thoughts,
)
from planloom.testing import ScriptedModel
from tests.support.agents import echo
from tests.support.system import free_port

MODEL = ScriptedModel()

MISUSES = [
    (lambda: react(MODEL, budgett=Budget()), "no option 'budgett'. Did you mean 'budget'?"),
    (lambda: react(MODEL, review=True), "react() has no option 'review'"),
    (lambda: react(MODEL, budget=5), "Budget(steps=20)"),
    (lambda: react(MODEL, output=5), "such as a model class"),
    (lambda: react(MODEL, verify="42"), "verify= must be a function"),
    (lambda: react(MODEL, echo), "tools must be a list"),
    (lambda: react(MODEL, [echo, tool(echo, description="Another.")]), "Two tools are named 'echo'"),
    (lambda: react(42), "LangChain chat model"),
    (lambda: react("claude"), "'provider:model'"),
    (lambda: react("nosuch:model"), "Cannot load the model 'nosuch:model'"),
    (lambda: react("cohere:command"), "langchain-cohere"),
    (lambda: react("openai:gpt-5"), "Set OPENAI_API_KEY"),
    (lambda: react("anthropic:claude-sonnet-4-6"), "Set ANTHROPIC_API_KEY"),
    (lambda: react(MODEL, db="mysql://x/y"), "sqlite:///path"),
    (lambda: react(MODEL, db="agent.db"), "sqlite:///path"),
    (lambda: Inbox(f"postgresql://127.0.0.1:{free_port()}/x").pending(), "Check that the server is running"),
    (lambda: Inbox("sqlite:////dev/null/x.db").pending(), "a folder that you can write to"),
    (lambda: plan_execute(MODEL, replans=-1), "replans=-1 must be a whole number"),
    (lambda: plan_execute(MODEL, executor=print), "executor= must be an agent"),
    (lambda: tree_of_thoughts(MODEL, search="bean"), "Did you mean 'beam'?"),
    (lambda: reasoning(MODEL, effort="hihg"), "Did you mean 'high'?"),
    (lambda: Budget(steps=0), "steps: Input should be greater than 0"),
    (lambda: Budget(dollars=1), "It takes steps, tokens, usd and seconds"),
    (lambda: Model(MODEL, price=3), "per million tokens"),
    (lambda: tool(print, name="p", effect="reed"), "*args"),
    (lambda: tool(echo, effect="reed"), "Did you mean 'read'?"),
    (lambda: tool(echo, effect="irreversible", approval=False), "always needs approval"),
    (lambda: tool(echo, aproval=True), "Did you mean 'approval'?"),
    (lambda: tool(lambda: 1), "name="),
    (lambda: react(MODEL).run(" "), "There is no task"),
    (lambda: react(MODEL).run("x" * 4_000_001), "the limit is 4,000,000"),
    (lambda: react(MODEL).run("Go.", thread_id="t" * 256), "1 to 255 characters"),
    (lambda: react(MODEL).run("Go.", context={"db": object()}), "plain JSON data"),
    (lambda: react(MODEL).invoke({"input": "Go."}), "{'messages':"),
    (lambda: react(MODEL).resume("t"), "db="),
    (lambda: react(MODEL).cancel("t"), "db="),
]


@pytest.mark.parametrize(("misuse", "says"), MISUSES, ids=[says for _, says in MISUSES])
def test_misuse_is_explained(misuse, says):
    with pytest.raises(PlanloomError) as caught:
        misuse()

    assert says in str(caught.value)


def test_the_package_exports_few_names_and_all_of_them_exist():
    assert len(planloom.__all__) < 30
    assert all(getattr(planloom, name) for name in planloom.__all__)
