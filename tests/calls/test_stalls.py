from itertools import count, cycle

import pytest

from planloom import plan_execute, react, tool
from planloom.testing import ScriptedModel, call
from tests.support.agents import echo


@pytest.mark.parametrize(
    ("turns", "nudged_after", "steps", "reason"),
    [
        (cycle([call("echo", value=1)]), 3, 5, "the same call to echo gave the same result 5 times"),
        (
            cycle([call("echo", value=1), call("echo", value=2)]),
            6,
            10,
            "the same cycle of calls (echo, echo)",
        ),
        ((call(f"tool_{n}") for n in count()), 3, 5, "5 turns in a row ended in errors; the last: tool_4"),
        (cycle([""]), 3, 5, "Your reply was empty"),
    ],
)
def test_a_stall_is_nudged_the_third_time_and_ended_the_fifth(turns, nudged_after, steps, reason):
    model = ScriptedModel(turns)
    run = react(model, [echo]).run("Go.")

    assert (run.status, run.usage.steps) == ("stalled", steps)
    assert reason in run.reason
    assert ["stuck" in sent.text for sent in model.calls].index(True) == nudged_after


def test_polling_whose_result_changes_is_no_stall():
    progress = count()
    poll = tool(lambda: next(progress), name="poll", effect="read")

    assert react(ScriptedModel([*[call("poll")] * 12, "Ready."]), [poll]).run("Go.").status == "completed"


def test_each_run_counts_afresh(sqlite):
    agent = react(ScriptedModel([*[call("echo", value=1)] * 4, "ok"] * 2), [echo], db=sqlite)

    assert [agent.run("Go.", thread_id="t").status for _ in range(2)] == ["completed"] * 2


def test_a_plans_tool_steps_never_count():
    steps = [
        {"id": f"s{n}", "tool": "echo", "args": {"value": 1}, "after": [f"s{n - 1}"][:n]} for n in range(8)
    ]

    assert plan_execute(ScriptedModel([{"steps": steps}, "ok"]), [echo]).run("Go.").status == "completed"
