"""What sleeping runs cost an idle worker."""

from langgraph.graph import START, MessagesState, StateGraph

from benchmarks.measuring import Table, clocked
from planloom import current_run, from_graph
from planloom.runtime.approvals import inbox
from planloom.storage import queue, waits
from planloom.storage.connect import connect
from tests.support.postgres import new_database

_COPIES = "WITH RECURSIVE copies (n) AS (SELECT 2 UNION ALL SELECT n + 1 FROM copies WHERE n < ?)"
_OF_A_RUN = (
    "id, ns, parent, agent, pattern, task, status, reason, limits, spent, created_at, saved_at, seen_at"
)
_OF_A_WAIT = "run_id, signal, status, value, created_at, due_at"


def put_to_sleep(url, count):
    """One real run that waits three days for a signal, and copies of its rows."""

    def wait(state):
        current_run().wait_for_signal("reply", timeout=3 * 86400)

    graph = StateGraph(MessagesState).add_node(wait).add_edge(START, "wait")
    from_graph(graph, name="sleeper", db=url).run("Wait.")
    db = connect(url)
    db.query(
        f"""{_COPIES} INSERT INTO planloom_runs (thread_id, {_OF_A_RUN})
        SELECT CAST(n AS TEXT), {_OF_A_RUN} FROM planloom_runs, copies""",
        count,
    )
    db.query(
        f"""{_COPIES} INSERT INTO planloom_waits (id, thread_id, {_OF_A_WAIT})
        SELECT CAST(n AS TEXT), CAST(n AS TEXT), {_OF_A_WAIT} FROM planloom_waits, copies""",
        count,
    )
    return db


def sleeping(server, rounds):
    def poll():
        inbox.expire(db)
        waits.expire(db)
        assert queue.due(db, ["sleeper"], 8) == []

    table = Table("ms for an idle worker's poll", decimals=2)
    for count in (10, 10_000):
        with new_database(server) as url:
            db = put_to_sleep(url, count)
            for _ in range(100 * rounds):
                table.add("Planloom, Postgres", f"{count:,} sleeping", clocked(poll))
    return [table]
