import csv
import itertools
import threading

import pytest

from planloom import Budget, Model, ask_user, checks, plan_execute, react, reflexion, tool
from planloom.errors import ConfigError, HookError, ModelCallError
from planloom.evals import contains, evaluate, numeric, rubric
from planloom.kits import Memory
from planloom.testing import ScriptedModel, call, replay
from tests.evals.agents import good, lazy
from tests.support.agents import PATTERNS, ask, build, echo, one_call_model, payments

SUMS = [{"id": f"{n}+1", "task": f"{n}+1", "expected": n + 1} for n in range(1, 5)]


def test_all_five_patterns_are_compared_on_quality_and_cost():
    priced = Model(one_call_model("echo", value=1), price={"input": 1_000_000, "output": 1_000_000})
    cases = [
        {"task": "Go.", "expected": "done", "required": ["echo"]},
        {"task": "Go on.", "expected": "more"},
    ]

    report = evaluate(
        cases, [build(pattern, priced, [echo], budget=Budget(usd=None)) for pattern in PATTERNS], trials=2
    )

    assert {name: (each.success, each.steps) for name, each in report.summary.items()} == {
        "react": (0.5, 2),
        "plan_execute": (0.5, 2),
        "tree_of_thoughts": (0.5, 3),
        "reflexion": (0.5, 3),
        "reasoning": (0.5, 2),
    }
    assert all(each.usd == pytest.approx(each.tokens) and each.tokens for each in report.summary.values())


def test_a_flaky_agent_has_a_high_pass_at_k_and_a_low_pass_hat_k_and_its_stops_are_counted():
    replies = itertools.cycle(["2", "2", call("echo", value=1), "?", ValueError("refused")])
    flaky = react(ScriptedModel(replies), [echo], budget=Budget(steps=2))

    summary = evaluate(SUMS[:1], flaky, trials=4, concurrency=1).summary["react"]

    assert (summary.success, summary.pass_at_k, summary.pass_hat_k, summary.usd) == (0.5, 1, 0, None)
    assert summary.stops == {"completed": 2, "budget (steps)": 1, "failed": 1}


def test_trials_run_side_by_side():
    together = threading.Barrier(4, timeout=60)

    report = evaluate(SUMS, react(ScriptedModel(lambda sent: together.wait() * 0 or "2")))

    assert [trial.passed for trial in report.trials] == [True, False, False, False]


def paying(**options):
    pay, paid = payments(**options)
    return react(one_call_model("pay", to="ann"), [pay]), paid


def test_an_agent_that_writes_runs_only_when_the_user_says_so():
    agent, paid = paying(approval=False)

    with pytest.raises(ConfigError, match=r"write \(pay\).*--allow-writes"):
        evaluate(SUMS, {"team": react(ScriptedModel(), [agent])})

    assert paid == []


EDIT = {"type": "edit", "edited_action": {"name": "pay", "args": {"to": "bob"}}}


@pytest.mark.parametrize(
    ("rule", "payees"),
    [
        ({}, []),
        ({"approve": ["p*"]}, ["ann"]),
        ({"approve": lambda r: r.args["to"] == "cy"}, []),
        ({"approve": lambda r: EDIT}, ["bob"]),
    ],
)
def test_approvals_go_by_the_stated_rule_and_are_otherwise_rejected(rule, payees):
    agent, paid = paying(approvers=2)

    [trial] = evaluate([{"task": "Pay.", "required": "pay"}], agent, allow_writes=True, **rule).trials

    assert (paid, trial.passed, trial.tried) == (payees, bool(payees), ["pay"])


def test_an_eval_leaves_no_trace_in_the_agents_database_memory_or_notifications(sqlite):
    told, memory = [], Memory(sqlite, episodes=True, tools=False)
    model = one_call_model("ask_user", question="Which?")
    agent = react(
        model, [ask_user], memory=memory, on_request=told.append, db="postgresql://127.0.0.1:1/never"
    )

    report = evaluate([{"task": "Go.", "expected": "done", "user": "ann"}], agent, approve=["*"])

    assert (report.summary["react"].success, told, memory.recall(user="ann")) == (1, [], [])


@pytest.mark.parametrize(
    ("case", "options", "message"),
    [
        ({}, {}, "Case 1: there is nothing under `expected`"),
        ({"expected": "1,5"}, {"scorers": [numeric()]}, "Case 1: `expected` is '1,5'. Write a plain number"),
        ({"rubric": "Polite."}, {}, "a rubric needs a judge"),
        ({"forbidden": ["ecko"]}, {}, "no tool.*'ecko'|tool named 'ecko'. Did you mean 'echo'"),
        ({"expected": 1}, {"approve": ["ecko"]}, "no tool 'ecko' to approve"),
        ({"expected": 1}, {"scorers": [contains]}, "note the brackets"),
        ({"expected": 1}, {"scorers": [checks.exact("1")]}, "Take scorers from planloom.evals"),
        ({"expected": 1}, {"trails": 2}, "Did you mean 'trials'"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_spent(case, options, message):
    model = ScriptedModel()

    with pytest.raises(ConfigError, match=message):
        evaluate([{"task": "Go.", **case}], react(model, [echo]), **options)

    assert model.calls == []


def test_after_an_outage_or_a_broken_scorer_it_goes_on_without_paying_twice(tmp_path):
    model, judge = (
        ScriptedModel(["2", "3", ConnectionError(), "4", "5"]),
        ScriptedModel([{"passed": True}] * 4),
    )
    agent, judged = react(Model(model, retries=0)), rubric(judge, "Right.")

    def run(scorer):
        return evaluate(SUMS, agent, scorers=[judged, scorer], concurrency=1, out=tmp_path)

    with pytest.raises(ModelCallError):
        run(numeric())
    with pytest.raises(HookError, match="ZeroDivisionError"):
        run(lambda case, trial: 1 / (int(trial.answer) - 4) < 0)

    assert run(numeric()).summary["react"].success == 1
    assert (len(model.calls), len(judge.calls), (tmp_path / "unfinished.jsonl").exists()) == (5, 4, False)


@pytest.mark.parametrize(
    ("change", "reused"),
    [
        ({}, True),
        ({"prompt": "Add."}, False),
        ({"attempts": 1}, False),
        ({"verify": lambda task, answer: 1 > 0 or task}, False),
    ],
)
def test_trials_of_an_agent_that_has_changed_are_not_reused(change, reused, tmp_path):
    def run(script, **change):
        agent = reflexion(
            Model(ScriptedModel(script), retries=0), **{"verify": lambda task, answer: True} | change
        )
        return evaluate(SUMS[:2], agent, concurrency=1, out=tmp_path)

    with pytest.raises(ModelCallError):
        run(["old", ConnectionError()])

    assert (run(["new", "new"], **change).trials[0].answer == "old") is reused


def test_a_write_by_an_agent_that_a_tool_calls_needs_leave_too_and_only_true_approves():
    inner, paid = paying()
    outer = react(one_call_model("look"), [tool(lambda: inner.invoke(ask()), name="look", effect="read")])

    with pytest.raises(ConfigError, match="about to write, with pay"):
        evaluate(SUMS, outer, approve=lambda request: True)
    with pytest.raises(ConfigError, match="it returned 'reject'"):
        evaluate(SUMS, inner, approve=lambda request: "reject", allow_writes=True)

    assert paid == []


def test_a_forbidden_tool_in_a_rejected_plan_counts_as_tried():
    agent = plan_execute(one_call_model("echo", value=1), [echo], review=True)

    assert evaluate([{"task": "Go.", "forbidden": "echo"}], agent).trials[0].feedback == "echo was forbidden."


def test_a_baseline_is_compared_on_the_cases_that_both_have(tmp_path):
    evaluate(SUMS[:2], {"adder": good}, out=tmp_path)
    baseline, worse = tmp_path / "results.json", evaluate(SUMS, {"adder": lazy})

    assert worse.regressions(baseline) == ["adder fell from 100.0% to 50.0% on 2 case(s). Worse: 2+1."]
    assert worse.regressions(baseline, tolerance=0.5) == []
    with pytest.raises(ConfigError, match="no results for other"):
        evaluate(SUMS, {"other": good}).regressions(baseline)
    baseline.write_text(baseline.read_text().replace('"agent": "adder"', '"agent": "Adder"', 1))
    with pytest.raises(ConfigError, match="is damaged"):
        worse.regressions(baseline)


def test_each_failure_is_saved_as_a_run_that_replays_and_text_stays_text_in_the_spreadsheet(tmp_path):
    answers = ["=cmd|' /c calc'!A0", " @SUM(1);=A1", '"a",\r\n-1', "\x1b[2J\ud800é"]
    agent = react(ScriptedModel(answers))

    evaluate(SUMS, agent, concurrency=1, out=tmp_path)

    with (tmp_path / "results.csv").open(encoding="utf-8-sig", newline="") as file:
        cells = [row["answer"] for row in csv.DictReader(file)]
    assert cells == ["'=cmd|' /c calc'!A0", "' @SUM(1);'=A1", '"a",\\r\n\'-1', "\\x1b[2J\ufffdé"]
    assert [replay(file, agent).answer for file in sorted(tmp_path.glob("failures/*"))][:3] == answers[:3]
    evaluate(SUMS, good, out=tmp_path)
    assert list(tmp_path.glob("failures/*")) == []
