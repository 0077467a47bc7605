"""Three judges' recorded verdicts on LLMBar's pairs, which its authors labelled."""

import pytest

from planloom import react, teams
from planloom.evals import calibrate
from planloom.testing import ScriptedModel
from tests.support.recordings import recording

# Right as given, right swapped, flips, right where both orders agree, and picks of the first of 600.
TABLE = {
    "gpt-4": (246, 253, 21, 239, 309),
    "gpt-3.5-turbo": (118, 114, 102, 65, 390),
    "llama-2-70b-chat": (128, 126, 75, 90, 339),
}


def recorded(pairs, judge):
    """What it said of each task and two answers in that order: "A", "B", or None for a refusal."""
    said = {}
    for pair in pairs:
        for order, (a, b) in {"original": (1, 2), "swapped": (2, 1)}.items():
            shown = pair["instruction"], pair[f"output_{a}"], pair[f"output_{b}"]
            said[shown] = {a: "A", b: "B", None: None}[pair["verdicts"][judge][order]["winner"]]
    return said


def as_model(said):
    asked = {"Task:\n{}\n\nAnswer A:\n{}\n\nAnswer B:\n{}".format(*shown): v for shown, v in said.items()}
    by_words = {tuple(question.split()): verdict for question, verdict in asked.items()}

    def reply(sent):
        better = by_words[tuple(sent.messages[1].text.split())]
        return {"better": better} if better else "I cannot help with that."

    return ScriptedModel(reply)


@pytest.mark.parametrize("name", TABLE)
def test_calibrate_gives_the_table(name):
    pairs = recording("llmbar-judges/pairs.jsonl")
    said = recorded(pairs, name)
    has_refusals = None in said.values()

    found = calibrate(as_model(said) if has_refusals else lambda *shown: said[shown], pairs)

    given, swapped, flips, steadily_right, first = TABLE[name]
    assert found.agreement_by_order == pytest.approx((given / 300, swapped / 300))
    assert (found.flips, found.picks_first) == pytest.approx((flips / 300, first / 600))
    assert found.agreement_without_flips == pytest.approx(steadily_right / (300 - flips))
    assert found.interval[0] < found.agreement == pytest.approx((given + swapped) / 600)
    assert found.kappa == pytest.approx(2 * found.agreement - 1, abs=0.005)  # the labels are balanced
    assert found.no_verdict == 2 * has_refusals


@pytest.mark.parametrize("name", TABLE)
def test_both_orders_makes_a_tie_of_each_flip(name):
    pairs = recording("llmbar-judges/pairs.jsonl")
    attempts = react(ScriptedModel([pair[f"output_{n}"] for pair in pairs for n in (1, 2)]))
    judge = as_model(recorded(pairs, name))
    agent = teams.best_of(attempts, 2, judge=judge, both_orders=True, concurrency=1)

    runs = [(agent.run(pair["instruction"]), pair) for pair in pairs]

    decided = [(run, pair) for run, pair in runs if run.reason == "chosen by a judge"]
    right = sum(run.answer.strip() == pair[f"output_{pair['label']}"].strip() for run, pair in decided)
    _, _, flips, steadily_right, _ = TABLE[name]
    assert (len(decided), right) == (300 - flips, steadily_right)
