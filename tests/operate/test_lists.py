"""Any request or run can be found: by search, filter and page."""

import gzip
import itertools
import re
import uuid
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

import psycopg
import pytest

from planloom import Budget, Inbox, Threads, react, tool
from planloom.errors import ModelCallError
from planloom.storage import totals
from planloom.storage.connect import connect
from planloom.storage.owners import ALL_THREADS
from planloom.testing import ScriptedModel, call
from tests.chat import test_stored_owners
from tests.once.test_first_release import threads_file
from tests.once.test_formats import restore
from tests.support.agents import one_call_model, payments
from tests.support.desk import backdate, clerk, client, close_account, every_page, fill, refund
from tests.support.postgres import new_database
from tests.support.stored import everything_stored

DAY = 86400


@pytest.fixture(scope="module", params=["postgres", "sqlite"])
def desk(request, server_url, tmp_path_factory):
    """The database, an operator's client, and its 60 requests. No test changes them."""
    with new_database(server_url) as postgres:
        db = postgres if request.param == "postgres" else f"sqlite:///{tmp_path_factory.mktemp('desk')}/a.db"
        opened = fill(db, 60)
        backdate(db, "t0", 10 * DAY)
        backdate(db, "t1", 7200)
        with client(db) as web:
            yield db, web, opened


def threads(web, path, **params):
    return [item["thread_id"] for item in every_page(web, path, **params)]


@pytest.mark.parametrize(
    "asked",
    [
        {},
        {"agent": "accounts"},
        {"tool": "refund"},
        {"tenant": "acme"},
        {"tenant": 42},
        {"user": "bob"},
        {"thread": "t7"},
        {"tool": "close_account", "tenant": "globex", "user": "eli", "agent": "accounts"},
        {"agent": "nobody's"},
    ],
    ids=str,
)
def test_each_filter_gives_just_its_rows_in_order_over_all_pages(desk, asked):
    _, web, opened = desk
    wanted = [each["thread"] for each in opened if asked.items() <= each.items()]

    assert threads(web, "/api/requests", limit=7, **asked) == wanted
    assert threads(web, "/api/requests", limit=7, status="any", **asked) == wanted[::-1]
    assert threads(web, "/api/runs", limit=7, **asked) == wanted[::-1]
    assert threads(web, "/api/runs", limit=7, order="oldest", status="waiting", **asked) == wanted
    assert threads(web, "/api/audit", limit=7, **asked) == wanted[::-1]


@pytest.mark.parametrize("path", ["/api/requests", "/api/runs", "/api/audit"])
def test_age_dates_and_search(desk, path):
    _, web, _ = desk
    then = str(datetime.now(UTC).date() - timedelta(10))

    assert threads(web, path, age="over-1h", order="oldest") == ["t0", "t1"]
    assert threads(web, path, age="over-7d") == threads(web, path, since=then, until=then) == ["t0"]
    assert len(threads(web, path, age="under-30m")) == 58
    assert threads(web, path, q="a0057 ÓRDER") == ["t57"]
    assert len(threads(web, path, q="A005", limit=3)) == 10
    for literal in ("%", "a_057", "' OR 1=1 --", "\\", "!", "?"):
        assert threads(web, path, q=literal) == []


def test_an_id_is_found_by_its_start_and_a_short_word_is_not_found_in_ids(desk):
    _, web, opened = desk

    assert threads(web, "/api/requests", q=opened[4]["id"][:8]) == ["t4"]
    assert threads(web, "/api/requests", q=opened[4]["id"][:7]) == []


def test_going_back_gives_the_same_pages(desk):
    _, web, _ = desk
    pages = [web.get("/api/runs?limit=25")]
    while "next" in pages[-1].links:
        pages.append(web.get(pages[-1].links["next"]["url"]))

    assert [len(page.json()) for page in pages] == [25, 25, 10]
    assert "prev" not in pages[0].links
    for earlier, later in itertools.pairwise(pages):
        back = web.get(later.links["prev"]["url"])
        assert (back.json(), back.links) == (earlier.json(), earlier.links)


def test_a_count_says_when_it_has_stopped(desk, monkeypatch):
    _, web, _ = desk
    for module in ("storage.paging", "web.browsing"):
        monkeypatch.setattr(f"planloom.{module}.MOST_COUNTED", 55)

    headers = web.get("/api/runs?limit=5").headers
    assert (headers["X-Total-Count"], headers["X-Total-Count-Capped"]) == ("55", "true")
    assert web.get("/api/runs?limit=5&agent=billing").headers["X-Total-Count-Capped"] == "false"
    assert "55+ requests" in web.get("/").text


def test_a_tenants_approver_gets_only_its_rows_and_counts(desk):
    db, _, opened = desk
    with client(db, "eve", tenant="globex") as web:
        theirs = {each["thread"] for each in opened if each["tenant"] == "globex"}
        for path in ("/api/requests", "/api/runs", "/api/audit"):
            assert set(threads(web, path, limit=7)) == theirs
            assert set(threads(web, path, tool="refund")) < theirs
            for others in ({"tenant": "acme"}, {"thread": "t0"}, {"q": "A0000"}):
                assert threads(web, path, **others) == []
        overview = web.get("/api/overview").json()
        assert (overview["waiting"], overview["total"]["this_week"]["runs"]) == (20, 20)
        assert overview["oldest_waiting"]["thread_id"] == "t1"
        assert len(web.get("/audit.csv").text.splitlines()) == 21
        assert opened[0]["id"] not in web.get("/", params={"after": opened[0]["id"]}).text
    with client(db, "text", tenant="42") as web:
        assert threads(web, "/api/runs") == threads(web, "/api/runs", tenant=42) == []
        assert web.get("/api/overview").json()["agents"] == {}


@pytest.mark.parametrize(
    ("address", "said"),
    [
        ("/runs?status=faild", "Did you mean"),
        ("/requests?status=failed", "Valid: any, closed, decided, pending"),
        ("/requests?type=refund", "tool_approval"),
        ("/audit?event=approved", "Did you mean"),
        ("/audit.csv?since=yesterday", "Write it as 2026-01-31"),
        ("/runs?until=2026-02-30", "is no date"),
        ("/runs?age=old", "over-4h"),
        ("/runs?order=up", "newest, oldest"),
        ("/runs?page=after_1.0_99999999999999999999", "no place in the list"),
        ("/requests?q=%00", "NUL"),
    ],
)
def test_a_bad_filter_is_refused_with_its_fix(desk, address, said):
    _, web, _ = desk
    for response in (web.get(f"/api{address}"), web.get(address.replace("/requests", "/"))):
        assert response.status_code == 422
        assert said in response.text


def test_a_page_does_not_slip_as_rows_come_and_go(db):
    opened = fill(db, 6)
    with client(db) as web:
        onward = web.get("/api/requests?limit=3").links["next"]["url"]
        Inbox(db).edit(opened[0]["id"], {"order": "Zürich", "amount": 1}, by="kim")
        Threads(db).erase("t2")

        assert [item["thread_id"] for item in web.get(onward).json()] == ["t3", "t4", "t5"]
        assert threads(web, "/api/requests", status="decided", q="zurich") == ["t0"]
        assert threads(web, "/api/requests", status="closed") == ["t2"]
        assert "edited and approved by kim" in web.get("/?status=any").text


def test_runs_are_found_by_each_status_and_by_a_write_that_needed_no_approval(db):
    agent = clerk(db)
    pay, model = payments(approval=False)[0], one_call_model("pay", to="ann")
    react(model, [pay], db=db).run("Pay.", thread_id="completed")
    with suppress(ModelCallError, RuntimeError):
        agent.run("Fail.", thread_id="failed")
    react(model, [pay], db=db, budget=Budget(steps=1)).run("Pay.", thread_id="budget")
    for name in ("waiting", "cancelled", "stopped"):
        agent.run("Order 1", thread_id=name)
    agent.cancel("cancelled")
    connect(db).query(
        "UPDATE planloom_runs SET status = 'running', holder = 'gone' WHERE thread_id = 'stopped'"
    )
    agent.submit("Later, please.", thread_id="queued", tenant="acme")

    with client(db) as web:
        everything = threads(web, "/api/runs", limit=2)
        assert everything == ["queued", "stopped", "cancelled", "waiting", "budget", "failed", "completed"]
        for status in everything:
            assert threads(web, "/api/runs", status=status) == [status]
            assert re.findall(r'class="tag (\w+)"', web.get("/runs", params={"status": status}).text) == [
                status
            ]
        assert threads(web, "/api/runs", status="cut_short") == ["budget"]
        assert threads(web, "/api/runs", tool="pay") == ["completed"]
        assert threads(web, "/api/runs", tool="refund", status="stopped") == ["stopped"]
        assert threads(web, "/api/runs", q="later", tenant="acme") == ["queued"]


def test_a_run_is_found_by_each_tool_that_it_read_with_before_and_after_a_pause(db):
    @tool(effect="read")
    def look() -> str:
        """Look."""
        return "seen"

    @tool(effect="read")
    def check() -> str:
        """Check."""
        return "fine"

    tools = [look, check, refund]
    react(ScriptedModel([call("look"), "done"]), tools, db=db).run("Go.", thread_id="read", tenant="acme")
    react(ScriptedModel(["done"]), tools, db=db).run("Go.", thread_id="idle", tenant="acme")
    replies = [call("look"), call("refund", order="1", amount=1), call("check"), call("look"), "done"]
    agent = react(ScriptedModel(replies), tools, db=db)
    Inbox(db).approve(agent.run("Go on.", thread_id="paused").pending[0].id, by="kim")
    agent.resume("paused")

    with client(db) as web:
        assert threads(web, "/api/runs", tool="look") == ["paused", "read"]
        assert threads(web, "/api/runs", tool="look", tenant="acme") == ["read"]
        assert threads(web, "/api/runs", tool="look", thread="read") == ["read"]
        assert (
            threads(web, "/api/runs", tool="check") == threads(web, "/api/runs", tool="refund") == ["paused"]
        )


def focused(web, **params):
    page = web.get("/", params=params).text
    return re.findall(r'id="request-(\w+)"[^>]* autofocus', page), " ".join(re.sub("<.*?>", "", page).split())


def test_after_a_decision_the_next_is_the_next_that_this_person_can_decide(sqlite, monkeypatch):
    monkeypatch.setattr("planloom.web.browsing.PAGE_LENGTH", 2)
    agent, inbox = clerk(sqlite, uses=close_account), Inbox(sqlite)
    a, b, c, d = (agent.run(f"Order {n}").pending[0].id for n in range(4))
    with client(sqlite) as web:
        second_page = web.get("/api/requests?limit=2").links["next"]["url"].partition("page=")[2]

        inbox.approve(b, by="kim")
        focus, said = focused(web, done="approve", after=b)
        assert focus == [c], "it is on the next page"
        assert "close_account is approved by kim, and needs one more person" in said

        inbox.reject(d, by="kim")
        focus, said = focused(web, done=d, page=second_page)
        assert (focus, "close_account is rejected by kim." in said) == ([c], True)

        inbox.reject(c, by="kim")
        assert focused(web, done="reject", after=c, page=second_page)[0] == [a], "the list wraps round"

        inbox.reject(a, by="kim")
        assert focused(web, done="reject", after=a)[0] == []


def test_an_erased_thread_is_found_by_none_of_its_words_and_a_deleted_ones_decisions_are(db):
    agent = clerk(db)
    for name, mark in (("erased", "zebra7731"), ("deleted", "okapi")):
        [request] = agent.run(f"Order {mark}", thread_id=name, tenant="acme").pending
        Inbox(db).edit(request.id, {"order": f"{mark}-b", "amount": 1}, by="kim")
        agent.resume(name)
    agent.submit("More zebra7731", thread_id="erased")
    Threads(db).erase("erased")
    Threads(db).delete("deleted")

    assert "zebra7731" not in everything_stored(db).lower()
    assert connect(db).query("SELECT * FROM planloom_run_tools") == []
    with client(db) as web:
        assert threads(web, "/api/audit", q="okapi") == ["deleted", "deleted"]
        assert threads(web, "/api/audit", event="erased", tenant="acme") == ["erased"]
        assert web.get("/audit").status_code == 200
        assert web.get("/api/overview").json()["total"]["this_week"]["runs"] == 2


@pytest.mark.parametrize("fixture", [test_stored_owners.fixture, threads_file], ids=["owners", "threads"])
def test_rows_of_the_first_release_are_listed_found_and_totalled(db, monkeypatch, fixture):
    restore(db, gzip.decompress(fixture(db).read_bytes()).decode(), monkeypatch)
    runs, pending = Threads(db).runs(limit=1000), Inbox(db).pending(limit=1000)
    started = [run for run in runs if run.status != "queued"]

    with client(db) as web:
        assert sorted(run["id"] for run in every_page(web, "/api/runs", limit=9)) == sorted(
            r.id for r in runs
        )
        assert [each["id"] for each in every_page(web, "/api/requests", limit=9)] == [r.id for r in pending]
        assert len(every_page(web, "/api/audit", limit=9)) == len(Inbox(db).audit()) > 0
        for request in pending:
            asked = {"q": request.task[:100], "tool": request.name, "agent": request.agent}
            day = {"since": request.created_at.date(), "until": request.created_at.date()}
            assert request.thread_id in threads(web, "/api/requests", **asked, **day)
            assert request.thread_id in threads(web, "/api/runs", tool=request.name)
            assert request.thread_id in threads(web, "/api/audit", **asked, type=request.type)
        for run in runs:
            assert run.thread_id in threads(web, "/api/runs", q=run.task[:100])
        for tenant in ("acme", "globex"):
            assert set(threads(web, "/api/runs", tenant=tenant)) == test_stored_owners.reached(
                db, tenant=tenant
            )
            assert len(threads(web, "/api/audit", tenant=tenant)) == len(Inbox(db, tenant=tenant).audit())
        assert {
            web.get(path).status_code for path in ("/", "/runs", "/audit", "/overview", "/audit.csv")
        } == {200}
    shares = totals.since(connect(db), ALL_THREADS, date(2020, 1, 1))
    total = sum((share.totals for share in shares), totals.Totals())
    assert (total.runs, total.tokens) == (len(started), sum(run.usage.tokens for run in started))


@pytest.mark.parametrize(("rights", "indexes"), [("CREATE", 3), ("CONNECT", 0)])
def test_a_search_has_an_index_if_the_role_may_add_pg_trgm_and_works_either_way(server_url, rights, indexes):
    role = f"clerk_{uuid.uuid4().hex}"
    with new_database(server_url) as url, psycopg.connect(url, autocommit=True) as admin:
        admin.execute(f"CREATE ROLE {role}; GRANT ALL ON SCHEMA public TO {role}")
        admin.execute(f"GRANT {rights} ON DATABASE {admin.info.dbname} TO {role}")
        fill(db := f"{url}?options=-c%20role%3D{role}", 3)

        with client(db) as web:
            assert [run["thread_id"] for run in web.get("/api/runs?q=a0001").json()] == ["t1"]
        assert admin.execute("SELECT FROM pg_indexes WHERE indexname LIKE '%searched'").rowcount == indexes
