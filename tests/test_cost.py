"""What a ReAct step costs in counts, which unlike times are the same on every machine."""

import random

import psycopg

from planloom import Budget, react, tool
from planloom.runtime.lifecycle import saving
from planloom.testing import ScriptedModel, call

TABLES = ["checkpoints", "checkpoint_writes", "checkpoint_blobs", "planloom_runs", "planloom_tapes"]


@tool(effect="read")
def fetch(page: int) -> str:
    return random.Random(page).randbytes(1024).hex()


def test_a_step_is_two_checkpoints_two_statements_and_under_5_kb_at_any_length(postgres, monkeypatch):
    statements, execute = [], psycopg.Cursor.execute
    monkeypatch.setattr(saving, "LONGEST_WAIT", 60)  # or a slow machine would add early saves
    monkeypatch.setattr(
        psycopg.Cursor,
        "execute",
        lambda self, sql, *a, **k: statements.append(sql) or execute(self, sql, *a, **k),
    )

    def cost(steps):
        model = ScriptedModel([*(call("fetch", page=page) for page in range(steps)), "ok"])
        agent = react(model, [fetch], db=postgres, budget=Budget(steps=None, tokens=None))
        agent.checkpointer.setup()
        statements.clear()
        thread_id = agent.run("Go.").thread_id
        sent = sum("WHERE holder IN" not in sql for sql in statements)  # all but the heartbeat's
        size = "SELECT count(*) AS n, sum(pg_column_size(t)) AS size FROM {} t WHERE thread_id = ?"
        stored = [agent.agent_config.db.query(size.format(table), thread_id)[0] for table in TABLES]
        return stored[0]["n"], sent, sum(table["size"] for table in stored)

    short, medium, long = cost(10), cost(20), cost(110)

    assert short[:2] == (23, 23)
    for longer, extra_steps in ((medium, 10), (long, 100)):
        checkpoints, sent, size = ((a - b) / extra_steps for a, b in zip(longer, short, strict=True))
        assert (checkpoints, sent) == (2, 2)
        assert size < 5000
