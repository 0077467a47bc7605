"""What docs/architecture.md says of the code, where import-linter cannot hold it."""

import ast
import re
import sys
import threading
from pathlib import Path

from planloom import Inbox, react
from tests.support.agents import one_call_model, payments
from tests.support.processes import Child
from tests.support.system import ROOT

SOURCE = ROOT / "planloom"


def files_that_an_approved_write_runs(db):
    """In a process of its own, since a profiler reaches only the threads that start after it."""
    ran = set()
    for watch in (threading.setprofile, sys.setprofile):
        watch(lambda frame, event, _: ran.add(frame.f_code.co_filename))
    agent, inbox = react(one_call_model("pay", to="ann"), [payments()[0]], db=db), Inbox(db)
    for thread_id in ("warms up", "counts"):
        ran.clear()
        inbox.approve(agent.run("Pay.", thread_id=thread_id).pending[0].id, by="ops")
        assert agent.resume(thread_id).answer == "done"
    files = {Path(file) for file in set(ran)} - {SOURCE / "testing/scripted.py"}
    return {str(file.relative_to(SOURCE)) for file in files if file.is_relative_to(SOURCE)}


def test_an_approved_write_runs_code_in_at_most_35_files_and_the_manual_names_only_those(postgres):
    files = Child(files_that_an_approved_write_runs, postgres).result()
    walk = (ROOT / "docs/architecture.md").read_text().split("\n## ")[1]

    assert len(files) <= 35
    assert "runtime/actions/execute.py" in walk
    assert set(re.findall(r"[\w/]+\.py", walk)) - files == {"tests/test_architecture.py"}


def test_the_runtime_names_no_pattern():
    names = re.compile(r"\b(react|plan_execute|tree_of_thoughts|reflexion|supervisor|debate|think)\b", re.I)
    files = [file for layer in ("runtime", "storage") for file in (SOURCE / layer).rglob("*.py")]

    assert [file.name for file in files if names.search(file.read_text())] == []


def test_only_the_adapter_imports_another_librarys_private_names():
    def does(file):
        imports = (node for node in ast.walk(ast.parse(file.read_text())) if isinstance(node, ast.ImportFrom))
        names = (f"{node.module}.{each.name}" for node in imports for each in node.names)
        return any(re.search(r"\._(?!_)", name) and not name.startswith("planloom") for name in names)

    assert [str(file.relative_to(SOURCE)) for file in SOURCE.rglob("*.py") if does(file)] == [
        "plumbing/pregel.py"
    ]
