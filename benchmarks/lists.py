"""What a page of the web inbox costs with few rows and with many."""

import statistics
import tempfile
import time
from contextlib import ExitStack

from benchmarks.measuring import Table
from planloom.storage.connect import connect
from tests.support.desk import client, fill
from tests.support.postgres import new_database

FEW, MANY = 1000, 100_000
_DAYS = 28
# Of copy n. One in 5 waits, one in 50 has failed, and each of 10 tenants has 10 users.
_WAITS = "n / 10 % 5 = 0"
_SHARED = {
    "thread_id": "'copy' || n",
    "agent": "'agent' || (n % 3)",
    "tenant": """'"tenant' || (n % 10) || '"'""",
    "user_id": """'"user' || (n % 100) || '"'""",
    "created_at": "{now} - ({count} - n) * {gap}",
    "words": "'case-' || n || '. ' || words",
}
_OF_A_REQUEST = {"id": "'request' || n", "name": "'tool' || (n % 7)", "request_id": "'request' || n"}
_COPIED = {
    "planloom_runs": {
        "status": f"CASE WHEN {_WAITS} THEN 'waiting' WHEN n % 50 = 11 THEN 'failed' ELSE 'completed' END"
    },
    "planloom_requests": _OF_A_REQUEST | {"status": f"CASE WHEN {_WAITS} THEN 'pending' ELSE 'decided' END"},
    "planloom_audit": _OF_A_REQUEST | {"at": _SHARED["created_at"]},
    "planloom_owners": {},
}
PAGES = {
    "the inbox": "/",
    "the inbox, as a tenant's approver": "/",
    "requests of an agent": "/?agent=agent1",
    "requests for a tool, of any status": "/?tool=tool3&status=any",
    "requests over a week old": "/?age=over-7d",
    "runs": "/runs",
    "runs, from the middle of the list": "/runs?page=after_{middle}_0",
    "runs of a tenant": "/runs?tenant=tenant4",
    "runs of a user (10 rows, then a full page)": "/runs?user=user14",
    "runs that failed (20 rows, then a full page)": "/runs?status=failed",
    "runs that used a tool": "/runs?tool=tool3",
    "runs of a tenant that used a tool (14 rows, then a full page)": "/runs?tool=tool3&tenant=tenant4",
    "failed runs that used a tool (3 rows, then a full page)": "/runs?tool=tool3&status=failed",
    "runs of an agent and a tenant, completed": "/runs?agent=agent1&tenant=tenant4&status=completed",
    "runs of a thread": "/runs?thread=copy500",
    "the audit trail": "/audit",
    "the audit trail of an agent and a tool": "/audit?agent=agent1&tool=tool3",
    "the audit trail, by two filters that never meet": "/audit?tenant=tenant4&user=user15",
    "the overview": "/overview",
    "search runs for a common word": "/runs?q=order",
    "search runs for a word that 1 in 100 has (10 rows, then a full page)": "/runs?q=77.",
    "search the inbox for a rare word": "/?q=case-500.",
    "search runs for a rare word": "/runs?q=case-500.",
    "search the audit trail for a rare word": "/audit?q=case-500.",
    "runs, by two common filters that never meet": "/runs?tenant=tenant4&user=user15",
}


def crowd(url, count):
    """Copies of one real run and its request, spread over four weeks."""
    fill(url, 1)
    db, numbers = connect(url), {"now": time.time(), "count": count, "gap": _DAYS * 86400 / count}
    for table, changed in _COPIED.items():
        columns = [column for column in db.query(f"SELECT * FROM {table}")[0] if column != "seq"]
        values = ", ".join((_SHARED | changed).get(column, column).format(**numbers) for column in columns)
        db.query(
            f"""WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
            INSERT INTO {table} ({", ".join(columns)}) SELECT {values} FROM numbers, {table} ORDER BY n"""
        )
    if url.startswith("postgres"):
        db.query("VACUUM ANALYZE")  # as autovacuum would have, over four weeks


def _milliseconds(web, path):
    began = time.perf_counter()
    assert web.get(path, follow_redirects=False).status_code == 200
    return (time.perf_counter() - began) * 1000


def _measure(table, engine, urls, rounds):
    with ExitStack() as stack:
        for count, url in urls.items():
            crowd(url, count)
        operators = [stack.enter_context(client(url)) for url in urls.values()]
        limited = [stack.enter_context(client(url, "eve", tenant="tenant4")) for url in urls.values()]
        for name, address in PAGES.items():
            path = address.format(middle=time.time() - _DAYS * 86400 / 2)
            webs = limited if "approver" in name else operators
            assert all(("Nothing matches" in web.get(path).text) == ("never" in name) for web in webs), name
            # The first ten are left out, by when Postgres has settled on a plan.
            turns = [[_milliseconds(web, path) for web in webs] for _ in range(10 + 7 * rounds)][10:]
            few, many = map(statistics.median, zip(*turns, strict=True))
            for column, value in ((f"{engine}, {FEW:,}", few), (f"{engine}, {MANY:,}", many)):
                table.add(name, column, value)
            table.add(name, f"{engine}, ratio", many / few)


def lists(server, rounds):
    table = Table("ms a page")
    with new_database(server) as few, new_database(server) as many:
        _measure(table, "Postgres", {FEW: few, MANY: many}, rounds)
    with tempfile.TemporaryDirectory() as folder:
        _measure(table, "SQLite", {count: f"sqlite:///{folder}/{count}.db" for count in (FEW, MANY)}, rounds)
    return [table]
