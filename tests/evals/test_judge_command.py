"""`planloom eval --judge`, with the providers' own clients against a loopback server."""

import json

import pytest

from planloom.evals.report import read_results
from tests.providers.server import Failure, Reply, serve
from tests.support.commands import planloom

JUDGES = {"openai": "openai:gpt-4.1", "anthropic": "anthropic:claude-sonnet-4-6"}


def saying(**verdict):
    return Reply(json.dumps(verdict), usage=(50_000, 10))


@pytest.fixture
def judged(tmp_path):
    (cases := tmp_path / "cases.csv").write_text(
        "task,expected,rubric\n1+1,two,Is short\n2+2,four,Is in words\n"
    )

    def run(server, *options, judge=JUDGES["openai"], key="none"):
        return planloom(
            *("eval", str(cases), "tests.evals.agents:good", "--judge", judge, *options),
            *("--concurrency", "1", "--out", str(tmp_path)),
            EVAL_LOG=str(tmp_path / "log"),
            OPENAI_BASE_URL=f"{server.url}/v1",
            OPENAI_API_KEY=key,
            ANTHROPIC_BASE_URL=server.url,
            ANTHROPIC_API_KEY=key,
        )

    return run


@pytest.mark.parametrize("client", JUDGES)
def test_a_judge_scores_each_answer_by_its_rubric_at_no_cost_to_the_agent(client, judged, tmp_path):
    with serve(client, saying(passed=True), saying(passed=False, feedback="It is a digit.")) as server:
        done = judged(server, judge=JUDGES[client])

    assert (done.returncode, done.stderr, server.refusals) == (0, "", [])
    for request, rubric in zip(server.requests, ("Is short", "Is in words"), strict=True):
        assert rubric in json.dumps(request)
    report = read_results(tmp_path / "results.json")
    assert [(t.passed, t.feedback) for t in report.trials] == [(True, ""), (False, "It is a digit.")]
    assert all(trial.usage.tokens < 1000 for trial in report.trials)
    assert "50% (" in done.stdout and "It is a digit." in (tmp_path / "report.html").read_text()


def test_a_pairwise_judge_is_asked_in_both_orders(judged, tmp_path):
    with serve("openai", *(saying(better=better) for better in ("A", "tie", "A", "A"))) as server:
        done = judged(server, "--scorer", "pairwise")

    assert (done.returncode, done.stderr, server.refusals) == (0, "", [])
    for request, (a, b) in zip(server.requests[:2], (("2", "two"), ("two", "2")), strict=True):
        assert json.dumps(f"Answer A:\n{a}\n\nAnswer B:\n{b}")[1:-1] in json.dumps(request)
    assert [trial.passed for trial in read_results(tmp_path / "results.json").trials] == [True, False]


def test_a_judge_that_is_refused_stops_the_eval_and_nothing_is_paid_for_twice(judged, tmp_path):
    with serve("openai", saying(passed=True), Failure("no_credit"), saying(passed=False)) as server:
        stopped, done = judged(server), judged(server)

    assert (stopped.returncode, done.returncode) == (1, 0)
    assert "judge" in stopped.stderr and "gpt-4.1" in stopped.stderr and "quota" in stopped.stderr
    assert "Run the same command to go on" in stopped.stdout
    assert (len(server.requests), (tmp_path / "log").read_text().split()) == (3, ["1+1", "2+2"])
    assert [trial.passed for trial in read_results(tmp_path / "results.json").trials] == [True, False]


@pytest.mark.parametrize(
    ("mistake", "named"), [({"key": ""}, "OPENAI_API_KEY"), ({"judge": "opnai:gpt-4.1"}, "opnai")]
)
def test_a_judge_that_cannot_be_called_is_named_before_any_trial(judged, tmp_path, mistake, named):
    with serve("openai") as server:
        done = judged(server, **mistake)

    assert done.returncode == 1 and named in done.stderr and "TRACEBACK" not in done.stderr
    assert not (tmp_path / "log").exists()


def test_a_judge_that_no_scorer_uses_is_pointed_out(judged):
    with serve("openai") as server:
        done = judged(server, "--scorer", "exact")

    assert (done.returncode, server.requests) == (0, [])
    assert "Add --scorer rubric" in done.stdout
