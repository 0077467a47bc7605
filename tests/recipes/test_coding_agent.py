import runpy
import signal

import pytest

from examples import coding_agent
from planloom import Inbox
from planloom.testing import ScriptedModel, call
from tests.recipes.real_client import MODELS, run_on
from tests.support.processes import Child, lapse_leases, signal_self_at
from tests.support.system import require

MENDED = coding_agent.SOURCE.replace("cents - percent", coding_agent.FIX)


@pytest.fixture
def project(tmp_path):
    require("bwrap", "bubblewrap")
    (folder := tmp_path / "project").mkdir()
    coding_agent.write_project(folder)
    return folder


def test_it_runs_with_no_key(project, monkeypatch, capsys):
    monkeypatch.delenv("PLANLOOM_MODEL", raising=False)

    runpy.run_path(coding_agent.__file__, run_name="__main__")

    assert capsys.readouterr().out.startswith("completed, after 2 attempt(s)")


@pytest.mark.parametrize("model", MODELS)
def test_one_variable_gives_it_a_real_client(project, model, monkeypatch, capsys):
    run_on(model, coding_agent, monkeypatch)

    assert capsys.readouterr().out.startswith("completed, after 2 attempt(s)")


def killed(project, db):
    signal_self_at("after the record", signal.SIGKILL)
    coding_agent.build(ScriptedModel(coding_agent.stand_in), project, db).run(
        coding_agent.TASK, thread_id="t"
    )


def test_killed_after_its_wrong_fix_it_resumes_undoes_that_and_mends_the_code(project, sqlite):
    assert Child(killed, project, sqlite).result() == signal.SIGKILL
    assert "1 - percent / 100" in (project / "prices.py").read_text()
    lapse_leases(sqlite)

    run = coding_agent.build(ScriptedModel(coding_agent.stand_in), project, sqlite).resume("t")

    assert (run.status, Inbox(sqlite).pending()) == ("completed", [])
    assert [attempt["passed"] for attempt in run.state["attempts"]] == [False, True]
    assert "899.1 != 899" in run.state["attempts"][0]["feedback"]
    assert (project / "prices.py").read_text() == MENDED


def test_the_check_runs_in_the_sandbox_and_an_edit_of_the_test_does_not_pass_it(project, tmp_path):
    edits = [
        call("edit_file", path="test_prices.py", old="899", new="989"),
        call("edit_file", path="prices.py", old="def ", new=f"open('{tmp_path}/outside', 'w').close()\ndef "),
    ]
    model = ScriptedModel(lambda sent: edits if len(model.calls) == 1 else "Done.")

    run = coding_agent.build(model, project).run(coding_agent.TASK)

    assert run.status != "completed" and "989 != 899" in run.state["attempts"][0]["feedback"]
    assert not (tmp_path / "outside").exists()
