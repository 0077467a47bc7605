"""A page reads about as many rows in a long list as in a short one, and the word index follows its tables."""

import re
from datetime import timedelta
from urllib.parse import parse_qsl

import pytest

from benchmarks.lists import crowd
from planloom import Inbox, Threads
from planloom.storage import paging, searching, word_index
from planloom.storage.connect import connect
from planloom.storage.filters import Filters
from planloom.storage.owners import ALL_THREADS
from planloom.web.browsing import Shown
from tests.once.test_formats import dump, restore
from tests.support.desk import clerk, fill
from tests.support.postgres import new_database

CROWD = 8000
LISTS = (paging.requests, paging.runs, paging.audit_lines)


@pytest.fixture(scope="module", params=["postgres", "sqlite"])
def crowded(request, server_url, tmp_path_factory):
    with new_database(server_url) as postgres:
        url = postgres if request.param == "postgres" else f"sqlite:///{tmp_path_factory.mktemp('a')}/a.db"
        crowd(url, CROWD)
        yield connect(url)


def rows_read(db, monkeypatch, work):
    """On Postgres, from tables and not from indexes. SQLite counts only steps, and a row takes about ten."""
    if db.has_fts:
        steps = []
        db.connection.set_progress_handler(lambda: steps.append(1), 10)
        try:
            work()
        finally:
            db.connection.set_progress_handler(None, 0)
        return len(steps)
    plans, query = [], db.query

    def explaining(sql):
        def explained(statement, *params):
            if statement.startswith("SELECT"):
                plans.append(sql(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", *params)[0]["QUERY PLAN"][0])
            return sql(statement, *params)

        return explained

    def read(node):
        is_a_table = "Relation Name" in node and node["Node Type"] != "Index Only Scan"
        own = node["Actual Rows"] + node.get("Rows Removed by Filter", 0) if is_a_table else 0
        return own * node["Actual Loops"] + sum(map(read, node.get("Plans", ())))

    transact = db.transact
    with monkeypatch.context() as patched:
        patched.setattr(db, "query", explaining(query))
        patched.setattr(db, "transact", lambda work: transact(lambda sql: work(explaining(sql))))
        work()
    return sum(read(plan["Plan"]) for plan in plans)


def found(db, listed, **asked):
    return [row["thread_id"] for row in listed(db, ALL_THREADS, Filters(**asked)).page(1000).rows]


@pytest.mark.parametrize("listed", LISTS)
def test_a_rare_word_reads_few_rows(crowded, monkeypatch, listed):
    def search():
        assert found(crowded, listed, q="case-5000. order") == ["copy5000"]

    if listed is paging.runs:
        assert found(crowded, listed, q="case-5000.", tool=f"tool{5000 % 7}") == ["copy5000"]
    assert rows_read(crowded, monkeypatch, search) < CROWD / 20


@pytest.mark.parametrize("listed", LISTS)
def test_a_common_word_is_read_in_order_until_the_page_is_full(crowded, monkeypatch, listed):
    listing = listed(crowded, ALL_THREADS, Filters(q="order"))

    assert rows_read(crowded, monkeypatch, lambda: listing.page(50)) < CROWD / 4
    assert listing.count() == paging.MOST_COUNTED + 1


@pytest.mark.parametrize(
    ("listed", "query"),
    [
        (paging.runs, "agent=agent1&tenant=tenant4&status=completed"),
        (paging.runs, "agent=agent1&tenant=tenant4&user=user14"),
        (paging.runs, "tool=tool3&tenant=tenant4"),
        (paging.requests, "agent=agent1&tool=tool3&tenant=tenant4&status=any"),
        (paging.audit_lines, "agent=agent1&tool=tool3&event=opened&type=tool_approval"),
        (paging.audit_lines, "tenant=tenant4&user=user14"),
    ],
)
def test_several_filters_are_checked_in_one_index(crowded, monkeypatch, listed, query):
    listing = listed(crowded, ALL_THREADS, Filters(**dict(parse_qsl(query))))
    assert listing.count() > 20

    if crowded.has_fts:
        sent, send = [], crowded.query
        monkeypatch.setattr(crowded, "query", lambda *statement: sent.append(statement) or send(*statement))
        listing.count()
        steps = [step["detail"] for step in send(f"EXPLAIN QUERY PLAN {sent[0][0]}", *sent[0][1:])]
        reads = [step for step in steps if re.search(" (planloom_r|a )", step) and "AND id=?)" not in step]
        assert reads
        assert all(step.startswith("SEARCH") and "COVERING INDEX" in step for step in reads), reads
    else:
        for_each_shown = 3 if listed is paging.audit_lines else 1  # a line asks its request for two things
        assert rows_read(crowded, monkeypatch, lambda: Shown.of(listing)) <= 50 * for_each_shown


@pytest.mark.parametrize(("status", "count"), [("failed", 22), ("budget", 0), ("queued", 0), ("stopped", 0)])
def test_a_tool_with_a_rare_status_reads_only_the_runs_of_that_status(crowded, monkeypatch, status, count):
    listing = paging.runs(crowded, ALL_THREADS, Filters(tool="tool3", status=status))

    assert listing.count() == count
    assert rows_read(crowded, monkeypatch, listing.count) < CROWD / 20


@pytest.mark.parametrize("q", ["case-77", "77.", "case-80 ORDER", "a0000 case-123", "nowhere", "refund 999"])
@pytest.mark.parametrize("listed", LISTS)
def test_the_index_finds_what_reading_every_row_does(crowded, monkeypatch, listed, q):
    indexed = found(crowded, listed, q=q)
    monkeypatch.setattr(searching, "candidates", lambda *_: None)

    assert indexed == found(crowded, listed, q=q)


@pytest.fixture
def eager(monkeypatch):
    monkeypatch.setattr(word_index, "ROWS_AT_ONCE", 2)


@pytest.mark.usefixtures("eager")
def test_a_search_is_text_and_never_syntax(db):
    marks = ["near(a,b)", "x*^y", "said:it", "50%_!", "o'neil\\", "{a}+-", "日本語", "é", "a?b?c"]
    for mark in marks:
        clerk(db).run(f"Order {mark}", thread_id=f"t{marks.index(mark)}")

    for listed in LISTS:
        for number, mark in enumerate(marks[:-2]):
            assert found(connect(db), listed, q=f'"{mark}"') == [f"t{number}"]
        assert found(connect(db), listed, q="a?b?c") == ["t8"]
        assert found(connect(db), listed, q="near OR said") == []


@pytest.mark.usefixtures("eager")
def test_the_index_follows_edits_deletions_and_rows_that_take_a_deleted_ones_place(db):
    opened, database = fill(db, 5), connect(db)
    Inbox(db).edit(opened[1]["id"], {"order": "okapi", "amount": 1}, by="Wilhelmina")
    for thread_id in ("t4", "t3", "t2"):
        Threads(db).erase(thread_id)
    for thread_id in ("third", "fourth", "fifth"):
        clerk(db).run(f"Order {thread_id}-one", thread_id=thread_id)
        assert [found(database, listed, q=f"{thread_id}-one") for listed in LISTS] == [[thread_id]] * 3

    assert found(database, paging.requests, q="okapi a0001", status="any") == ["t1"]
    assert found(database, paging.audit_lines, q="wilhelmina sort") == ["t1"], "its own and its request's"
    assert [found(database, listed, q="a0003") for listed in LISTS] == [[]] * 3


def pages_of_the_index(db, table):
    return b"".join(row["block"] for row in connect(db).query(f"SELECT block FROM {table}_searched_data"))


@pytest.mark.usefixtures("eager")
@pytest.mark.parametrize(
    ("remove", "tables"),
    [
        (lambda agent, db: Threads(db).erase("gone"), word_index.SEARCHED),
        (lambda agent, db: Threads(db, tenant="leaver").erase_all(), word_index.SEARCHED),
        (lambda agent, db: Threads(db).delete("gone"), ["planloom_runs"]),
        (lambda agent, db: Threads(db).prune(older_than=timedelta(0)), ["planloom_runs"]),
        (lambda agent, db: agent.checkpointer.delete_thread("gone"), ["planloom_runs"]),
    ],
    ids=["erase", "erase_all", "delete", "prune", "the saver"],
)
def test_no_piece_of_a_removed_word_stays_in_sqlites_index(sqlite, remove, tables):
    agent = clerk(sqlite)
    Inbox(sqlite).approve(agent.run("Order ~zq", thread_id="gone", tenant="leaver").pending[0].id, by="kim")
    agent.resume("gone")
    fill(sqlite, 3)
    assert all(b"~zq" in pages_of_the_index(sqlite, table) for table in tables)

    remove(agent, sqlite)

    assert not any(b"~zq" in pages_of_the_index(sqlite, table) for table in tables)
    assert found(connect(sqlite), paging.runs, q="a0000") == ["t0"]


@pytest.mark.usefixtures("eager")
def test_a_fixture_of_this_format_keeps_its_word_index(sqlite, tmp_path, monkeypatch):
    fill(sqlite, 4)

    restore(copy := f"sqlite:///{tmp_path}/copy.db", dump(sqlite), monkeypatch)

    assert found(connect(copy), paging.runs, q="a0001") == ["t1"]
