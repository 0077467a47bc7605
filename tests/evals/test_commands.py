import json
import re
import shutil
import signal

from planloom.testing import replay
from tests.evals.agents import good
from tests.support.commands import planloom, start
from tests.support.system import wait_for

GOOD, LAZY = "tests.evals.agents:good", "tests.evals.agents:lazy"


def test_an_eval_is_stopped_continued_and_then_held_to_its_baseline(tmp_path):
    (cases := tmp_path / "cases.csv").write_text("Task;Expected\n1+1;2\n2+2;4\n3+3;6\n")
    (log := tmp_path / "log").touch()
    command = [
        "eval",
        str(cases),
        GOOD,
        LAZY,
        "--trials",
        "2",
        "--concurrency",
        "1",
        "--out",
        str(tmp_path / "out"),
    ]

    with start(*command, EVAL_LOG=str(log), HANG_AT="3+3") as first:
        wait_for(lambda: "3+3" in log.read_text())
        first.send_signal(signal.SIGKILL)
    done = planloom(*command, EVAL_LOG=str(log))

    assert (done.returncode, done.stderr) == (
        0,
        "Going on from an unfinished eval: 4 of 12 trials are done.\n",
    )
    assert log.read_text().split() == ["1+1", "2+2", "3+3", "3+3", "1+1", "2+2", "3+3"]
    for row in (
        r"success \(95% interval\) +100% \(44% to 100%\) +33% \(6% to 79%\)",
        r"pass@2 +100% +33%\s+pass\^2 +100% +33%",
        r"dollars a run +\$0.0+[1-9]\d? +no price",
        r"stop reasons +6 completed +6 completed",
    ):
        assert re.search(row, done.stdout), done.stdout

    baseline = shutil.copy(tmp_path / "out/results.json", tmp_path / "baseline.json")
    scorers = ["--scorer", "numeric", "--scorer", "tests.evals.agents:is_even"]
    worse = planloom(*command, *scorers, "--baseline", str(baseline), WRONG_AT="2+2")

    assert worse.returncode == 3
    assert re.findall(r"worse (.*) on", worse.stdout) == [f"{GOOD} fell from 100.0% to 66.7%"]


def test_a_run_is_exported_shown_by_step_and_forked(sqlite, tmp_path):
    assert planloom("run", GOOD, "1+1", "--thread", "../t", "--db", sqlite).returncode == 0

    exported = planloom("runs", "export", "../t", "--db", sqlite, cwd=tmp_path)
    shown = planloom("runs", "show", "../t", "--steps", "--json", "--db", sqlite)
    forked = planloom("runs", "fork", GOOD, "../t", "--step", "1", "--message", "2+3", "--db", sqlite)

    assert "___t.json" in exported.stdout and replay(tmp_path / "___t.json", good).answer == "2"
    assert json.loads(shown.stdout)["timeline"] == [{"kind": "model", "title": "step 1, model", "text": "2"}]
    assert "answer 5" in forked.stdout
