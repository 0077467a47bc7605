import pytest
from langchain_core.messages import HumanMessage

from planloom import react
from planloom.testing import ScriptedModel, ScriptExhaustedError, call


def find(name: str):
    """Find it."""


def test_binds_tools_reports_usage_and_records_what_it_was_sent():
    model = ScriptedModel([["Looking.", call("find", name="x")]])
    reply = model.bind_tools([find]).invoke("Find x.")

    assert (reply.text, reply.tool_calls[0]["args"]) == ("Looking.", {"name": "x"})
    assert reply.usage_metadata["input_tokens"] > 0
    assert (model.calls[0].tools, model.calls[0].messages) == (["find"], [HumanMessage("Find x.")])


def test_streams_the_same_reply_in_pieces():
    first, *rest = ScriptedModel([["One two three.", call("find", name="x")]]).stream("Go.")
    whole = sum(rest, first)

    assert (first.text, whole.text, whole.tool_calls[0]["args"]) == ("One ", "One two three.", {"name": "x"})
    assert whole.usage_metadata["output_tokens"] > 0


def test_fails_when_its_script_runs_out():
    with pytest.raises(ScriptExhaustedError, match="call 1, which ended: 'Hello'"):
        react(ScriptedModel([])).run("Hello")
