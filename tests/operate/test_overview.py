"""The overview's figures are those of the runs, and the audit trail exports whole, as text."""

import csv
import io
import signal
from datetime import UTC, datetime

import pytest

from planloom import Budget, Inbox, Model, Threads, react, teams, tool
from planloom.errors import ModelCallError
from planloom.storage.totals import Totals
from planloom.web.health import _unusual
from tests.support.agents import one_call_model, payments
from tests.support.desk import PRICE, backdate, clerk, client, fill
from tests.support.processes import Child, lapse_leases

DAY = 86400


def fail(agent, thread_id):
    with pytest.raises((ModelCallError, RuntimeError), match="provider is down"):
        agent.run("Fail.", thread_id=thread_id)


def die_in_a_write(db):
    @tool(approval=False)
    def wire(to: str) -> str:
        """Send money."""
        signal.raise_signal(signal.SIGKILL)

    return react(Model(one_call_model("wire", to="ann"), price=PRICE), [wire], name="treasury", db=db)


def run_and_die(db, thread_id):
    die_in_a_write(db).run("Wire it.", thread_id=thread_id)


def a_bad_week(db):
    """After a good one: three failures, a spent budget, a dead process and an unknown outcome."""
    agent = clerk(db)
    for n in range(4):
        agent.run("Chat.", thread_id=f"earlier {n}")
        backdate(db, f"earlier {n}", (8 + n) * DAY)
    for n in range(3):
        fail(agent, f"failed {n}")
    pay = payments(approval=False)[0]
    react(one_call_model("pay", to="ann"), [pay], name="payer", db=db, budget=Budget(steps=1)).run("Pay.")
    for child in [Child(run_and_die, db, name) for name in ("stopped", "unknown")]:
        child.process.join(60)
    lapse_leases(db)
    assert die_in_a_write(db).resume("unknown").pending[0].type == "unknown_outcome"


def test_the_overview_tells_what_is_wrong_and_what_was_spent(db):
    with client(db) as web:
        assert "All is well" in web.get("/overview").text
        opened = fill(db, 3)
        Inbox(db).approve(opened[0]["id"], by="kim")
        clerk(db).resume("t0")
        assert web.get("/api/overview").json()["is_well"] is True
        backdate(db, "t1", 2 * DAY)
        assert web.get("/api/overview").json()["is_well"] is False
        a_bad_week(db)
        clerk(db).submit("Chat.")
        seen, runs = web.get("/api/overview").json(), Threads(db).runs()
        assert "Something needs a look" in web.get("/overview").text

    now = [seen[name] for name in ("waiting", "unknown_outcomes", "failed", "stopped", "queued")]
    assert now == [3, 1, 3, 1, 1]
    assert seen["oldest_waiting"]["id"] == opened[1]["id"]
    assert seen["unusual"] == [
        {"agent": "billing", "measure": "failed", "text": "3 of 6 runs failed, against 0 of 4"}
    ]
    assert seen["agents"]["payer"]["this_week"]["cut_short"] == 1
    runs = [run for run in runs if run.status != "queued"]
    for name, weeks in seen["agents"].items():
        spent = sum(run.usage.usd for run in runs if run.agent == name)
        assert weeks["this_week"]["usd"] + weeks["week_before"]["usd"] == pytest.approx(spent)
    assert seen["agents"]["treasury"]["this_week"]["usd"] > 0
    assert len(seen["days"]) == 14
    for day, totals in seen["days"].items():
        its = [run for run in runs if str(run.created_at.date()) == day]
        assert (totals["runs"], totals["tokens"]) == (len(its), sum(run.usage.tokens for run in its))


def test_a_run_counts_once_however_it_is_entered_and_whatever_it_calls(db):
    payer = react(Model(one_call_model("pay", to="ann"), price=PRICE), [payments()[0]], name="payer")
    team = teams.supervisor(Model(one_call_model("payer", goal="Pay."), price=PRICE), [payer], db=db)
    Inbox(db).approve(team.run("Pay.", thread_id="t").pending[0].id, by="kim")
    team.resume("t")
    usage = team.resume("t").usage
    fail(clerk(db), "replaced")
    clerk(db).cancel("replaced")

    with client(db) as web:
        total = web.get("/api/overview").json()["total"]["this_week"]
    assert total == pytest.approx(
        {"runs": 2, "failed": 0, "cut_short": 0, "tokens": usage.tokens, "usd": usage.usd}
    )


@pytest.mark.parametrize(
    ("now", "before", "measures"),
    [
        (Totals(100, failed=10, usd=9), Totals(90, failed=8, usd=7), []),
        (Totals(5, failed=2, usd=0.5), Totals(1, usd=0.01), []),
        (Totals(300, failed=30), Totals(100, failed=10), ["runs"]),
        (Totals(100, cut_short=9, usd=20), Totals(100, cut_short=3, usd=8), ["cut_short", "usd"]),
        (Totals(10, tokens=900_000), Totals(10, tokens=100_000), ["tokens"]),
        (Totals(), Totals(40, usd=3), ["runs"]),
    ],
    ids=["steady", "too few to tell", "busier at the same rate", "worse and dearer", "no price", "silent"],
)
def test_what_is_unusual(now, before, measures):
    assert [measure for measure, _ in _unusual(now, before)] == measures


def exported(web, path="/api/audit.csv", delimiter=",", **params):
    response = web.get(path, params=params)
    assert response.headers["content-type"] == "text/csv; charset=utf-8"
    return list(csv.reader(io.StringIO(response.content.decode("utf-8-sig")), delimiter=delimiter))


def test_the_export_has_every_line_that_matches_with_its_call_and_run(db, monkeypatch):
    monkeypatch.setattr("planloom.web.routes.audit._LINES_AT_ONCE", 2)
    opened = fill(db, 6)
    Inbox(db).reject(opened[0]["id"], by="Zoë", message='Not "this",\r\nplease')
    with client(db) as web:
        heading, *rows = exported(web)
        assert exported(web, "/audit.csv") == [heading, *rows]
        assert len(exported(web, tenant="acme", event="opened")) == 3
        assert web.get("/api/audit", params={"q": "please"}).json()[0]["by"] == "Zoë"

    line = dict(zip(heading, rows[0], strict=True))
    assert len(rows) == 7
    assert datetime.fromisoformat(line.pop("at")) == Inbox(db).audit()[-1].at.astimezone(UTC)
    assert line == {
        "event": "reject",
        "request_id": opened[0]["id"],
        "run_id": Threads(db).runs(thread_id="t0")[0].id,
        "by": "Zoë",
        "agent": "billing",
        "name": "refund",
        "args": '{"order": "A0000", "amount": 25.5}',
        "message": 'Not "this",\nplease',
        "thread_id": "t0",
        "tenant": "acme",
        "user": "ann",
    }


@pytest.mark.parametrize(
    "text",
    ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", "\r=1", "\uff1d1", "007", "a;=1", 'a;"=1', "a\n=1"],
)
def test_users_text_stays_text_in_a_spreadsheet(sqlite, text):
    thread_id = text if text.isprintable() else "t"
    [request] = clerk(sqlite).run("Order 1", thread_id=thread_id, tenant=text, user=text).pending
    Inbox(sqlite).reject(request.id, by=text, message=text)
    with client(sqlite) as web:
        for delimiter in ",;\t":
            cells = [cell.strip() for row in exported(web, delimiter=delimiter) for cell in row]
            assert not [cell for cell in cells if cell.startswith((*"=+-@\uff1d", "007"))]
        heading, line, _ = exported(web)

    assert line[heading.index("message")].replace("'", "") == text.replace("\r", "\\r")
