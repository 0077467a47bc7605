import asyncio

import pytest

from planloom import prompts, react
from planloom.errors import ModelCallError
from planloom.evals import Case, Trial, contains, evaluate, exact, numeric, pairwise, rubric, trajectory
from planloom.testing import ScriptedModel
from tests.support.agents import one_call_model, payments


def trial(answer="", **fields):
    return Trial(agent="a", case="c", number=1, status="completed", reason="", answer=answer, **fields)


@pytest.mark.parametrize(
    ("scorer", "expected", "passing", "failing"),
    [
        (exact(), "New York", [" new  york\n"], ["New York.", None]),
        (exact(), "007", ["007"], ["7"]),
        (exact(), 42, ["42", "42.0"], ["42 apples"]),
        (exact(), '{"a": 1, "b": 2}', [{"b": 2, "a": 1}], [{"a": 1}]),
        (exact(), "null", ["null"], [None]),
        (contains(), ["refund", "$4"], ["A Refund of $4."], ["A refund of $4.50", "$4", "nonrefundable, $4"]),
        (exact(), 1, ["1.0"], ["true"]),
        (exact(), "é", ["e\u0301"], ["e"]),
        (contains(), '["caf", "5"]', ["caf 5", "5-star caf"], ["café 5", "caf -5", "-5 caf"]),
        (numeric(), 5, ["1, 5."], ["3,5", "1/5", "5/6", "\u20135"]),
        (contains(), "東京", ["首都は東京です"], ["京都"]),
        (numeric(), "1234.5", ["2 items: $1,234.50.", {"total": 1234.5}], ["1234.5 or 7", "none", None]),
        (numeric(), -3, ["It is -3", "\u22123", "-$3"], ["3", "1-3"]),
        (numeric(tolerance=0.01), 0.333, [".33", "3.3e-1"], ["0.3"]),
    ],
)
def test_answers(scorer, expected, passing, failing):
    case = Case(task="t", expected=expected)

    assert [answer for answer in [*passing, *failing] if scorer(case, trial(answer))] == passing


@pytest.mark.parametrize(
    ("tools", "tried", "feedback"),
    [
        (["find", "log", "pay"], [], ""),
        (["pay", "find", "log"], [], "Expected this order: find, pay."),
        (["find", "pay"], ["log", "mail"], "log was required. mail was forbidden."),
    ],
)
def test_trajectory(tools, tried, feedback):
    case = Case(task="t", required=["log"], forbidden=["mail"], ordered=["find", "pay"])

    verdict = trajectory()(case, trial(tools=tools, tried=tools + tried))

    assert (verdict.passed, verdict.feedback) == (not feedback, feedback)


def test_a_rubric_judge_reads_the_cases_standard_and_one_that_gives_no_verdict_is_an_error():
    model = ScriptedModel([{"passed": False, "feedback": "Rude."}, "Hm.", "Hm.", "Hm."])
    case, scorer = Case(task="Greet.", rubric="It is polite."), rubric(model, "It is short.")

    assert asyncio.run(scorer(case, trial("What?"))).feedback == "Rude."
    assert "It is polite." in model.calls[0].text and "What?" in model.calls[0].text
    with pytest.raises(ModelCallError, match="no verdict"):
        asyncio.run(scorer(case, trial("What?")))


@pytest.mark.parametrize(
    ("approve", "shown"), [(["pay"], "gave: paid ann"), ([], 'pay {"to": "ann"} FAILED')]
)
def test_a_rubric_judge_sees_the_calls(approve, shown):
    judge = ScriptedModel(lambda sent: {"passed": True})
    agents = {
        "pays": react(one_call_model("pay", to="ann"), [payments()[0]]),
        "talks": react(ScriptedModel(["Paid."])),
    }
    options = {"approve": approve, "allow_writes": True, "concurrency": 1}

    evaluate([{"task": "Pay Ann."}], agents, scorers=[rubric(judge, "It is true.")], **options)

    assert shown in judge.calls[0].text
    assert "Tool calls:\n(none)" in judge.calls[1].text
    assert all(prompts.evidence in sent.text for sent in judge.calls)


@pytest.mark.parametrize(
    ("judge", "passed"),
    [
        (lambda text: "A" if "A:\nours" in text else "B", True),
        (lambda text: "B" if "A:\nours" in text else "A", False),
        (lambda text: "tie", True),
        (lambda text: "A", False),
        (lambda text: "B", False),
    ],
    ids=["prefers ours", "prefers theirs", "a tie", "prefers the first place", "prefers the second"],
)
def test_a_pairwise_judge_is_asked_in_both_orders(judge, passed):
    scorer = pairwise(ScriptedModel(lambda sent: {"better": judge(sent.text)}))

    assert asyncio.run(scorer(Case(task="t", expected="theirs"), trial("ours"))).passed is passed
