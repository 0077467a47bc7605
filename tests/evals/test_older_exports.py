"""Runs whose requests have since changed still replay.

The fixtures were written by running this file at commit 306596f. Never rewrite them.
"""

import gzip
import sqlite3
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest
from langchain_core.messages import AIMessage
from langchain_core.tools import Tool

from planloom import Inbox, Threads, react, tool
from planloom.testing import ReplayError, ScriptedModel, call, replay

FOLDER = Path(__file__).parents[1] / "fixtures/first-release"
WAITING = FOLDER / "waiting-calls.sqlite.gz"
KEYED = {
    "properties": {"to": {"type": "string"}, "idempotency_key": {"type": "string"}},
    "additionalProperties": False,
}


def send(to: str, api_key: str) -> str:
    """Send."""
    return "Sent."


def total(amounts: list[int]) -> int:
    """Add up."""
    return sum(amounts)


CASES = {
    "bound-argument": (tool(partial(send, api_key="none"), name="send"), [call("send", to="ann")]),
    "bound-argument-sent": (
        tool(partial(send, api_key="none"), name="send"),
        [call("send", to="ann", api_key="none")],
    ),
    "one-input": (tool(Tool("shout", lambda text: text.upper(), "Shout.")), [call("shout", tool_input="a")]),
    "one-input-as-shown": (
        tool(Tool("shout", lambda text: text.upper(), "Shout.")),
        [call("shout", args=["a"]), call("shout", args=["a"], config={})],
    ),
    "json-text": (tool(total), [call("total", amounts="[1, 2]"), call("total", amounts=[1, 2])]),
    "own-key": (
        tool(lambda **args: "Paid.", name="pay", schema=KEYED),
        [call("pay", to="ann", idempotency_key="k1")],
    ),
    "filtered": (tool(total), [AIMessage("Done.", response_metadata={"finish_reason": "content_filter"})]),
    "ollama-length": (tool(total), [AIMessage("Done.", response_metadata={"done_reason": "length"})]),
    "cut-off": (tool(total), [AIMessage("Do", response_metadata={"finish_reason": "length"})]),
}


@pytest.mark.parametrize("name", CASES)
def test_it_replays_with_the_default_options(name):
    assert replay(FOLDER / f"{name}.json", react(ScriptedModel(), [CASES[name][0]])).answer == "Done."


def test_a_new_export_still_notices_a_change_to_a_partly_hidden_tool(sqlite, tmp_path):
    export("bound-argument", sqlite, file := tmp_path / "run.json")
    reworded = tool(CASES["bound-argument"][0], description="Send it twice.")

    with pytest.raises(ReplayError, match="other tools"):
        replay(file, react(ScriptedModel(), [reworded]))


def test_a_new_export_of_a_filtered_reply_replays_as_incomplete(sqlite, tmp_path):
    export("filtered", sqlite, file := tmp_path / "run.json")

    assert replay(file, react(ScriptedModel(), [total])).status == "incomplete"


@pytest.fixture
def waiting(tmp_path):
    """A database in which each thread of `leave_waiting` has had its request approved."""
    with closing(sqlite3.connect(tmp_path / "old.db")) as connection:
        connection.executescript(gzip.decompress(WAITING.read_bytes()).decode())
    inbox = Inbox(db := f"sqlite:///{tmp_path}/old.db")
    for request in inbox.pending():
        inbox.approve(request.id, by="ops")
    return db


def test_a_stored_call_that_repeats_a_bound_value_runs(waiting):
    declared = tool(CASES["bound-argument-sent"][0], approval=True)
    react(model := ScriptedModel(["Done."]), [declared], db=waiting).resume("bound")

    assert model.calls[-1].messages[-1].text == "Sent."


def test_a_call_that_went_out_with_the_models_key_goes_again_with_that_key(waiting):
    declared = tool(lambda **args: args["idempotency_key"], name="pay", schema=KEYED)
    react(model := ScriptedModel(["Done."]), [declared], db=waiting).resume("keyed")

    assert model.calls[-1].messages[-1].text == "k1"


def leave_waiting(file):
    def time_out(**args):
        raise TimeoutError

    for thread, declared, case in [
        ("bound", tool(CASES["bound-argument-sent"][0], approval=True), "bound-argument-sent"),
        ("keyed", tool(time_out, name="pay", schema=KEYED), "own-key"),
    ]:
        react(ScriptedModel(CASES[case][1]), [declared], db=f"sqlite:///{file}").run("Go.", thread_id=thread)
    with closing(sqlite3.connect(file)) as connection:
        WAITING.write_bytes(gzip.compress("\n".join(connection.iterdump()).encode()))


def export(name, db, file):
    declared, calls = CASES[name]
    react(ScriptedModel([*calls, "Done."]), [declared], db=db).run("Go.", thread_id=name)
    Threads(db).export(name, file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            if not (FOLDER / f"{case}.json").exists():
                export(case, f"sqlite:///{folder}/threads.db", FOLDER / f"{case}.json")
        if not WAITING.exists():
            leave_waiting(f"{folder}/waiting.db")
