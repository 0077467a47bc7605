"""Evals with LangSmith's own client, against a loopback stand-in."""

import pytest
from langsmith.utils import get_env_var

from planloom import react
from planloom.errors import ConfigError
from planloom.evals import evaluate, load_cases
from planloom.testing import ScriptedModel
from tests.evals.agents import good
from tests.support.commands import planloom
from tests.support.langsmith import serve

GOOD, LAZY = "tests.evals.agents:good", "tests.evals.agents:lazy"


@pytest.fixture
def langsmith(monkeypatch):
    with serve() as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        get_env_var.cache_clear()
        yield server
    get_env_var.cache_clear()


@pytest.fixture
def command(tmp_path):
    (cases := tmp_path / "cases.csv").write_text("task,expected\n1+1,2\n")
    return ["eval", str(cases), GOOD, "--langsmith", "--out", str(tmp_path / "out")]


def test_a_dataset_becomes_a_finished_experiment_for_each_agent_even_where_traces_are_sampled(
    langsmith, tmp_path
):
    examples = [({"sum": "1+1"}, {"total": 2}), ({"question": "2+2"}, {"answer": "4"})]
    dataset, ids = langsmith.add_dataset("sums", examples)
    options = ["--trials", "2", "--langsmith", "--out", str(tmp_path)]

    done = planloom("eval", "langsmith:sums", GOOD, LAZY, *options, LANGSMITH_TRACING_SAMPLING_RATE="0.01")

    assert (done.returncode, done.stderr) == (0, "")
    of_good, of_lazy = langsmith.find("sessions", reference_dataset_id=dataset)
    assert f"langsmith {of_good['name']}, {of_lazy['name']}" in done.stdout
    for project, answers, scores in ((of_good, "24", [1, 1]), (of_lazy, "22", [1, 0])):
        runs = langsmith.find("runs", session_name=project["name"])
        assert [run["reference_example_id"] for run in runs] == ids * 2
        assert "".join(run["outputs"]["answer"] for run in runs) == answers * 2
        assert [langsmith.find("feedback", run_id=run["id"])[0]["score"] for run in runs] == scores * 2
        assert project["end_time"]
        # An agent with no price must not look free.
        assert {"usd" in run["extra"]["metadata"] for run in runs} == {project is of_good}
    assert {score["comment"] for score in langsmith.find("feedback", score=0)} == {"Expected: 4"}


@pytest.mark.parametrize("setting", ["LANGSMITH_API_KEY", "LANGSMITH_ENDPOINT"])
def test_a_wrong_setting_is_named_before_any_trial_is_paid_for(langsmith, command, tmp_path, setting):
    done = planloom(*command, EVAL_LOG=str(tmp_path / "log"), **{setting: f"{langsmith.env[setting]}/app"})

    assert done.returncode == 1
    assert done.stderr.startswith("Error: LangSmith would not") and setting in done.stderr
    assert not (tmp_path / "log").exists()


def test_results_that_are_refused_stay_on_disk(langsmith, command, tmp_path):
    langsmith.forbidden = {"runs"}

    done = planloom(*command)

    assert done.returncode == 1
    assert "would not take the results" in done.stderr and "Permission denied" in done.stderr
    assert "report.html" in done.stdout and (tmp_path / "out/results.json").exists()
    assert "end_time" not in langsmith.tables["sessions"][0]


def test_nothing_is_sent_unasked_and_cases_from_two_places_make_a_project_of_their_own(langsmith):
    langsmith.add_dataset("sums", [({"sum": "1+1"}, {"total": 2})])
    report = evaluate([*load_cases("langsmith:sums"), {"task": "one and one", "expected": 2}], good)
    assert langsmith.tables["sessions"] == []

    [name] = report.to_langsmith()

    passed, raised = langsmith.find("runs", session_name=name, reference_example_id=None)
    assert not passed.get("error") and "one and one" in raised["error"]
    assert "reference_dataset_id" not in langsmith.find("sessions", name=name)[0]


def test_a_chat_dataset_gives_the_agent_the_whole_conversation(langsmith):
    def said(*texts):
        return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]

    chats = [said("a", "a"), said("a", "b", "c", "abc")]
    langsmith.add_dataset("chats", [({"messages": chat[:-1]}, {"messages": chat}) for chat in chats])
    joining = react(ScriptedModel(lambda sent: "".join(m.text for m in sent.messages if m.type != "system")))

    report = evaluate("langsmith:chats", joining)

    assert [(trial.answer, trial.passed) for trial in report.trials] == [("a", True), ("abc", True)]


def test_every_page_of_a_dataset_is_read_and_a_missing_one_is_named(langsmith):
    _, ids = langsmith.add_dataset("sums", [({"sum": f"{n}+1"}, {"total": n + 1}) for n in range(230)])

    assert [case.id for case in load_cases("langsmith:sums")] == ids
    with pytest.raises(ConfigError, match="would not read the dataset 'other'"):
        load_cases("langsmith:other")
