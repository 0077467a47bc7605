"""The wheel and a git URL each work in an empty environment."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.system import ROOT

UV = Path(sys.executable).with_name("uv")
NEEDING_AN_EXTRA = {"web": "import planloom.web", "code": "from planloom.kits import code_tool; code_tool()"}

pytestmark = pytest.mark.install


def run(*command, cwd):
    return subprocess.run(command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True).stdout


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_from_a_clean_install(source, tmp_path):
    if source == "wheel":
        run(UV, "build", "--wheel", "--out-dir", tmp_path, cwd=ROOT)
        [requirement] = tmp_path.glob("*.whl")
    else:
        requirement = f"git+{ROOT.as_uri()}"
    shutil.copy(ROOT / "constraints.txt", tmp_path)
    run(UV, "venv", "--python", sys.executable, "env", cwd=tmp_path)
    run(UV, "pip", "install", "--python", "env", "--constraint", "constraints.txt", requirement, cwd=tmp_path)

    assert "Refunded $249.00" in run(tmp_path / "env/bin/planloom", "demo", "--yes", cwd=tmp_path)
    (tmp_path / "cases.csv").write_text("task,expected\n1+1,2\n")
    shutil.copy(ROOT / "tests/evals/agents.py", tmp_path)
    run(tmp_path / "env/bin/planloom", "eval", "cases.csv", "agents:good", cwd=tmp_path)
    assert (ROOT / "planloom/pages/static/report.css").read_text() in (
        tmp_path / "planloom-eval/report.html"
    ).read_text("utf-8")
    for extra, use in NEEDING_AN_EXTRA.items():
        tried = subprocess.run(
            [tmp_path / "env/bin/python", "-c", use], cwd=tmp_path, capture_output=True, text=True
        )
        assert f"This needs the `{extra}` extra" in tried.stderr
