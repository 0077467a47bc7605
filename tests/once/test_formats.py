"""Threads that each released format stored still open, and go on.

`python -m tests.once.test_formats` writes the current format's fixtures. Never rewrite a released one.
"""

import gzip
import json
import re
import sqlite3
import tempfile
from contextlib import closing

import psycopg
import pytest

from planloom import Inbox, Threads, plan_execute, react
from planloom.demo import EXAMPLES
from planloom.evals import evaluate
from planloom.kits import Memory, code_tool
from planloom.state.agent import FORMAT
from planloom.storage import migrations
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, replay
from tests.support.agents import build, one_call_model, payments
from tests.support.bank import SHAPES, paying_agent
from tests.support.postgres import own_server
from tests.support.system import ROOT

FIXTURES = ROOT / "tests/fixtures"
PROGRAM = "import random\npay('ann', amount=random.random())"


def agents(db):
    (pay, paid), (look, looked) = payments(), payments(effect="read")
    return {shape: (paying_agent(shape, pay, db), paid) for shape in SHAPES} | {
        "tree": (build("tree_of_thoughts", one_call_model("pay", to="ann"), [look], db=db), looked),
        "program": (react(one_call_model("run_python", code=PROGRAM), [code_tool(), pay], db=db), paid),
        "review": (plan_execute(one_call_model("pay", to="ann"), [pay], review=True, db=db), paid),
    }


def dump(db):
    if db.startswith("sqlite"):
        with closing(sqlite3.connect(db.removeprefix("sqlite:///"))) as connection:
            # A word index is in the tables beneath it. Its own rows hold nothing, and cannot be put back.
            of_an_index = re.compile(r'INSERT INTO "planloom_\w+_searched" ')
            return "\n".join(line for line in connection.iterdump() if not of_an_index.match(line))
    names = connect(db).query("SELECT relname FROM pg_stat_user_tables WHERE relname !~ 'migrations'")
    tables = {
        n["relname"]: [r["row"] for r in connect(db).query(f"SELECT to_json(t) AS row FROM {n['relname']} t")]
        for n in names
    }
    return json.dumps({"migrations": len(migrations.MIGRATIONS), "tables": tables})


def restore(db, text, monkeypatch):
    if db.startswith("sqlite"):
        with closing(sqlite3.connect(db.removeprefix("sqlite:///"))) as connection:
            connection.executescript(text)
        return
    stored = json.loads(text)
    with monkeypatch.context() as then:
        then.setattr(migrations, "MIGRATIONS", migrations.MIGRATIONS[: stored["migrations"]])
        Memory(f"{db}?pool_size=1").recall()  # which makes the store's tables too
    with psycopg.connect(db) as connection:
        for table, rows in stored["tables"].items():
            rows_of = f"SELECT * FROM json_populate_recordset(NULL::{table}, %s)"
            connection.execute(f"INSERT INTO {table} OVERRIDING SYSTEM VALUE {rows_of}", [json.dumps(rows)])
            if rows and "seq" in rows[0]:
                connection.execute(
                    f"SELECT setval(pg_get_serial_sequence('{table}', 'seq'), max(seq)) FROM {table}"
                )


def fixture(version, db):
    return FIXTURES / f"format-{version}.{db.partition(':')[0]}.gz"


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_paused_threads_of_each_format_go_on_and_export_and_memories_are_recalled(
    version, db, monkeypatch, tmp_path
):
    restore(db, gzip.decompress(fixture(version, db).read_bytes()).decode(), monkeypatch)
    inbox = Inbox(db)

    for name, (agent, paid) in agents(db).items():
        paid.clear()
        while pending := inbox.pending(thread_id=name):
            inbox.approve(pending[0].id, by="ops")
            run = agent.resume(name)
        assert (name, run.status, paid) == (name, "completed", ["ann"])
        assert [m.text for m in run.state["messages"] if m.type == "human"] == ["Pay Ann.", "Again."]
        assert inbox.audit(thread_id=name)[1].by == "earlier"
        Threads(db).export(name, tmp_path / "run.json")
        assert replay(tmp_path / "run.json", agent, prompts=False).answer == run.answer
    assert [item.text for item in Memory(db).recall("tea", user="ann")] == ["Likes tea."]


@pytest.mark.parametrize("pattern", EXAMPLES)
def test_exports_of_format_1_recorded_from_smollm2_replay(pattern, tmp_path):
    file = FIXTURES / f"export-1/{pattern}.json"

    run = replay(file, EXAMPLES[pattern].agent(ScriptedModel(), None, tmp_path), prompts=False)

    assert run.usage.steps == sum(
        entry["kind"] == "model" for entry in json.loads(file.read_text())["entries"]
    )


def test_eval_results_of_format_1_serve_as_a_baseline():
    report = evaluate([{"task": "1+2", "expected": 3}], react(ScriptedModel(["4"])))

    assert "fell from 100.0% to 0.0%" in report.regressions(FIXTURES / "results-1.json")[0]


def write_fixture(db):
    for name, (agent, _) in agents(db).items():
        run = agent.run("Pay Ann.", thread_id=name)
        while run.pending:
            Inbox(db).approve(run.pending[0].id, by="earlier")
            run = agent.resume(name)
        agent.run("Again.", thread_id=name)
    Memory(db).remember("Likes tea.", user="ann")
    fixture(FORMAT, db).write_bytes(gzip.compress(dump(db).encode(), mtime=0))


if __name__ == "__main__":
    with own_server() as server, tempfile.TemporaryDirectory() as folder:
        write_fixture(server.url)
        write_fixture(f"sqlite:///{folder}/threads.db")
