import json

import pytest
from langchain_core.exceptions import ModelInvalidRequestError

from planloom import Verdict
from planloom.errors import ConfigError, HookError, ModelCallError
from planloom.evals import calibrate, exact, pairwise, rubric
from planloom.testing import ScriptedModel

PAIRS = [
    {"task": "1 + 1?", "first": "2", "second": "three", "label": "A"},
    {"task": "2 + 2?", "first": "5", "second": "four", "label": "B"},
    {"task": "3 + 3?", "first": "6", "second": "seven", "label": 1},
    {"task": "4 + 4?", "first": "eleven", "second": "8", "label": "second"},
]
SINGLES = [
    {"task": "1 + 1?", "answer": "2", "label": True},
    {"task": "1 + 1?", "answer": "3", "label": "fail"},
    {"task": "1 + 1?", "answer": "surely two", "label": "pass"},
    {"task": "1 + 1?", "answer": "surely six", "label": 0},
]


async def longer(task, first, second):
    return 1 if len(first) > len(second) else 2


def test_a_judge_that_always_takes_the_first_agrees_only_by_chance():
    found = calibrate(lambda task, first, second: "A", PAIRS)

    assert (found.agreement, found.kappa, found.position_bias, found.flips) == (0.5, 0, 0.5, 1)
    assert found.agreement_without_flips is None


def test_a_judge_that_takes_the_longer_is_found_out():
    found = calibrate(longer, PAIRS)

    assert (found.agreement, found.kappa, found.position_bias, found.length_bias) == (0.25, -0.5, 0, 0.75)
    assert found.disagreements == ["Example 1", "Example 3", "Example 4"]
    assert "25.0% (95% interval 4.6% to 69.9%)" in str(found)  # Wilson's for 1 of 4, not for 2 of 8


def test_a_tie_is_a_verdict_and_a_refusal_is_wrong():
    tied = [{**PAIRS[0], "label": "tie"}]

    assert (calibrate(lambda *shown: "tie", tied).agreement, calibrate(lambda *shown: "tie", tied).flips) == (
        1,
        0,
    )
    refusing = calibrate(lambda *shown: None, tied)
    assert (refusing.agreement, refusing.flips, refusing.no_verdict) == (0, 1, 2)


def test_single_answers_give_false_passes_and_false_fails():
    found = calibrate(lambda task, answer: Verdict(answer == "2" or "surely" in answer), SINGLES)

    assert (found.agreement, found.kappa, found.false_passes, found.false_fails) == (0.75, 0.5, 0.5, 0)
    assert (found.length_bias, found.position_bias) == (0.5, None)
    assert "position" not in str(found)


def test_kappa_is_none_where_nothing_varies():
    assert calibrate(lambda task, answer: True, SINGLES[:1]).kappa is None


@pytest.mark.parametrize("wrap", [lambda model: model, pairwise])
def test_a_model_is_asked_about_each_pair_in_both_orders(wrap):
    model = ScriptedModel(lambda sent: {"better": "B"})

    assert (calibrate(wrap(model), PAIRS).position_bias, len(model.calls)) == (-0.5, 8)


def test_a_model_or_a_scorer_judges_single_answers():
    model = ScriptedModel(lambda sent: {"passed": "Be kind." in sent.text})

    assert calibrate(model, SINGLES).false_fails == 1
    assert calibrate(rubric(model, "Be kind."), SINGLES).false_passes == 1
    assert calibrate(exact(), [{**each, "expected": "2"} for each in SINGLES]).agreement == 0.75


def test_a_model_that_fails_stops_it_rather_than_scoring_badly():
    with pytest.raises(ModelCallError):
        calibrate(ScriptedModel([ModelInvalidRequestError()]), PAIRS, concurrency=1)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", "Our labels\n\nQuestion;Answer A;Answer B;Winner\nWhy?;so;because;b\n"),
        ("a.jsonl", json.dumps({"prompt": "Why?", "chosen": "because", "rejected": "so"})),
        (
            "a.json",
            json.dumps([{"instruction": "Why?", "output_1": "so", "output_2": "because", "label": 2}]),
        ),
    ],
)
def test_files_are_read_under_the_usual_names(name, text, tmp_path):
    (tmp_path / name).write_text(text)

    assert calibrate(longer, tmp_path / name).agreement == 1


def test_a_file_with_only_a_header_is_named(tmp_path):
    (tmp_path / "labels.csv").write_text("task,answer,label\n")

    with pytest.raises(ConfigError, match=r"no labelled examples in .*labels\.csv"):
        calibrate(longer, tmp_path / "labels.csv")


@pytest.mark.parametrize(
    ("judge", "labelled", "error", "said"),
    [
        (longer, [], ConfigError, "no labelled examples"),
        (longer, PAIRS[0], ConfigError, "list of dicts"),
        (longer, [PAIRS[0], {**PAIRS[0], "label": 0}], ConfigError, "Example 2: the label must be"),
        (longer, [{**PAIRS[0], "label": ""}], ConfigError, "there is no label"),
        (longer, [{"task": "Go.", "first": "a", "label": 1}], ConfigError, "there is no second"),
        (longer, PAIRS + SINGLES, ConfigError, "Example 5: pairs and single answers are mixed"),
        (7, PAIRS, ConfigError, "a chat model, a scorer or a function"),
        (exact(), PAIRS, ConfigError, "Use pairwise"),
        (longer, SINGLES, HookError, r"judge\(task, answer\) raised TypeError"),
        (lambda *shown: True, PAIRS, HookError, 'must return "A", "B" or "tie"'),
    ],
)
def test_bad_input_is_refused_with_the_fix(judge, labelled, error, said):
    with pytest.raises(error, match=said):
        calibrate(judge, labelled)
