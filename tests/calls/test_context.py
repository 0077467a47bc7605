from itertools import count

import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st
from langchain_core.exceptions import ContextOverflowError
from langchain_core.messages import AIMessage

from planloom import Budget, Model, react, tool
from planloom.errors import ModelCallError
from planloom.testing import ScriptedModel, call
from tests.support.agents import PATTERNS, build, one_call_model


@tool(effect="read")
def read(n: int, size: int = 2000) -> str:
    return f"page {n} ".ljust(size, ".")


def assert_calls_are_whole(sent):
    asked = [c["id"] for message in sent.messages if message.type == "ai" for c in message.tool_calls]
    assert asked == [message.tool_call_id for message in sent.messages if message.type == "tool"]


def summariser():
    numbers = count()
    return ScriptedModel(lambda sent: f"Summary {next(numbers)}.")


def test_500_steps_fit_in_an_8000_token_window_and_the_history_stays_whole(sqlite):
    model, shortener = ScriptedModel([*(call("read", n=n) for n in range(499)), "All read."]), summariser()
    agent = react(
        Model(model, window=8000),
        [read],
        summariser=shortener,
        db=sqlite,
        budget=Budget(steps=1000, tokens=None),
    )
    run = agent.run("Read the book.", thread_id="t")

    assert (run.answer, run.usage.steps) == ("All read.", 500 + len(shortener.calls))
    assert max(len(sent.text) for sent in model.calls + shortener.calls) < 8000 * 3
    assert "Read the book." in model.calls[-1].text
    assert f"Summary {len(shortener.calls) - 1}." in model.calls[-1].text
    assert len(agent.resume("t").state["messages"]) == 1000


@seed(24)
@settings(max_examples=15, deadline=None, database=None)
@given(st.lists(st.lists(st.integers(10, 700), min_size=1, max_size=4), min_size=6, max_size=14))
def test_no_cut_splits_a_call_from_its_result(turns):
    numbers = count()
    model = ScriptedModel(
        [*([call("read", n=next(numbers), size=size) for size in turn] for turn in turns), "ok"]
    )

    assert react(Model(model, window=2000), [read], summariser=summariser()).run("Go.").answer == "ok"
    for sent in model.calls:
        assert_calls_are_whole(sent)


def test_when_the_summary_fails_the_history_is_unchanged():
    model = ScriptedModel([*(call("read", n=n, size=700) for n in range(9)), "ok"])
    run = react(Model(model, window=2000), [read], summariser=ScriptedModel(lambda sent: ValueError())).run(
        "Go."
    )

    assert model.calls[-1].messages[1:] == run.state["messages"][:-1]


def test_an_overflow_compacts_and_retries_once():
    def overflowing(*last):
        model = ScriptedModel([*(call("read", n=n) for n in range(4)), ContextOverflowError(), *last])
        return model, react(model, [read], summariser=summariser())

    model, agent = overflowing("ok")
    assert agent.run("Go.").answer == "ok"
    assert len(model.calls[-1].text) < len(model.calls[-2].text) / 2

    with pytest.raises(ModelCallError, match="too long"):
        overflowing(ContextOverflowError())[1].run("Go.")


def test_each_prompt_starts_with_the_whole_of_the_last():
    model = ScriptedModel([*[call("read", n=1)] * 4, "wrong", "right"])
    react(model, [read], verify=lambda task, answer: answer == "right", budget=Budget(steps=6)).run("Go.")

    for earlier, later in zip(model.calls, model.calls[1:], strict=False):
        assert later.messages[: len(earlier.messages)] == earlier.messages


def test_a_wide_turn_shares_the_window():
    model = ScriptedModel([[call("read", n=n, size=2800) for n in range(10)], "ok"])
    react(Model(model, window=8000), [read]).run("Go.")

    assert len(model.calls[1].text) < 8000 * 3 / 2


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_long_thread_stays_inside_the_window(pattern, sqlite):
    model, shortener = one_call_model("read", n=1, size=10), summariser()
    agent = build(pattern, Model(model, window=4000), [read], summariser=shortener, db=sqlite)

    assert {agent.run(f"{turn} " * 1000, thread_id="t").status for turn in range(9)} == {"completed"}
    assert max(len(sent.text) for sent in model.calls) < 4000 * 3
    assert 0 < len(shortener.calls) < 9


def test_a_summary_that_is_cut_off_is_not_used():
    cut = ScriptedModel(lambda sent: AIMessage("The user wa", response_metadata={"finish_reason": "length"}))
    model = ScriptedModel([*(call("read", n=n, size=700) for n in range(8)), "ok"])
    react(Model(model, window=2000), [read], summariser=cut).run("Go.")

    assert "cut off" in cut.calls[1].text
    assert "The user wa" not in model.calls[-1].text
