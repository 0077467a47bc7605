"""Each pattern, with its own prompts, against the real model that PLANLOOM_MODEL names.

This checks that the status is truthful and the run replays, not that the model is any good.
"""

import os

import pytest

from planloom import Budget, Inbox, Threads
from planloom.demo import EXAMPLES, game24, notice
from planloom.demo.shop import shop_tools
from planloom.testing import ScriptedModel, replay

CHECKERS = {"tree_of_thoughts": game24.makes_24, "reflexion": notice.fits_a_text_message}
BUDGET = Budget(steps=14, seconds=420)


@pytest.mark.live
@pytest.mark.parametrize("pattern", EXAMPLES)
def test_the_status_is_truthful(pattern, sqlite, tmp_path):
    model = os.environ.get("PLANLOOM_MODEL") or pytest.fail("Set PLANLOOM_MODEL, as in openai:gpt-5.")
    example, inbox = EXAMPLES[pattern], Inbox(sqlite)
    agent = example.agent(model, sqlite, tmp_path)

    run, decided = agent.run(example.task, budget=BUDGET), []
    while run.status == "waiting":
        for request in run.pending:
            inbox.approve(request.id, by="test")
            decided.append((request.name, request.args, request.warnings))
        run = agent.resume(run.thread_id)
    print(f"\n{pattern}: {run.status} ({run.reason}); {run.usage}")
    print(f"  approved: {decided}\n  answer: {run.answer!r}")

    Threads(sqlite).export(run.thread_id, file := tmp_path / f"{pattern}.json")
    replayed = replay(file, example.agent(ScriptedModel(), sqlite, tmp_path))

    assert (replayed.status, replayed.answer) == (run.status, run.answer)
    assert 0 < run.usage.steps <= BUDGET.steps
    assert run.usage.input_tokens > 0 or run.reason == "seconds"
    if run.status == "completed":
        assert run.answer
    else:
        assert run.reason
    if checker := CHECKERS.get(pattern):
        assert (run.status == "completed") == bool(run.answer and checker(example.task, run.answer))
    assert shop_tools(tmp_path)["find_order"]("1042")["refunded"] <= 249
