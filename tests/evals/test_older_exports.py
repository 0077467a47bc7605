"""Runs whose requests have since changed still replay.

The fixtures were written by running this file at commit 306596f. Never rewrite them.
"""

import tempfile
from functools import partial
from pathlib import Path

import pytest

from planloom import Threads, react, tool
from planloom.testing import ReplayError, ScriptedModel, call, replay

FOLDER = Path(__file__).parents[1] / "fixtures/first-release"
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
    "json-text": (tool(total), [call("total", amounts="[1, 2]"), call("total", amounts=[1, 2])]),
    "own-key": (
        tool(lambda **args: "Paid.", name="pay", schema=KEYED),
        [call("pay", to="ann", idempotency_key="k1")],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_it_replays_with_the_default_options(name):
    assert replay(FOLDER / f"{name}.json", react(ScriptedModel(), [CASES[name][0]])).answer == "Done."


def test_a_new_export_still_notices_a_change_to_a_partly_hidden_tool(sqlite, tmp_path):
    export("bound-argument", sqlite, file := tmp_path / "run.json")
    reworded = tool(CASES["bound-argument"][0], description="Send it twice.")

    with pytest.raises(ReplayError, match="other tools"):
        replay(file, react(ScriptedModel(), [reworded]))


def export(name, db, file):
    declared, calls = CASES[name]
    react(ScriptedModel([*calls, "Done."]), [declared], db=db).run("Go.", thread_id=name)
    Threads(db).export(name, file)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            export(case, f"sqlite:///{folder}/threads.db", FOLDER / f"{case}.json")
