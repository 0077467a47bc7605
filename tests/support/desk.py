"""A busy support desk: real runs of two agents for three tenants, most of them waiting for a person."""

import json
from contextlib import contextmanager
from datetime import UTC, datetime

from fastapi.testclient import TestClient

from planloom import Model, react, tool
from planloom.storage import approvers
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from planloom.web import inbox_app

TENANTS, USERS = ["acme", "globex", 42], ["ann", "bob", "cy", "dee", "eli"]
PRICE = {"input": 3, "output": 15}


@tool(approval=True)
def refund(order: str, amount: float) -> str:
    """Refund an order."""
    return "refunded"


@tool(approval=True, approvers=2)
def close_account(order: str, amount: float) -> str:
    """Close the account that placed an order."""
    return "closed"


def clerk(db, name="billing", uses=refund, **options):
    """It calls its tool on the last word of the task, unless the task says to chat or to fail."""

    def reply(sent):
        task = [message.text for message in sent.messages if message.type == "human"][-1]
        if task.startswith("Fail"):
            raise RuntimeError("The provider is down.")
        if task.startswith("Chat") or sent.messages[-1].type == "tool":
            return "done"
        return call(uses.name, order=task.split()[-1], amount=25.5)

    return react(Model(ScriptedModel(reply), price=PRICE), [uses], name=name, db=db, **options)


def fill(db, count):
    """Open `count` requests, and give what is known of each, oldest first. Each tenth needs two people."""
    billing, accounts, opened = clerk(db), clerk(db, "accounts", close_account), []
    for n in range(count):
        agent, who = accounts if n % 10 == 9 else billing, {"tenant": TENANTS[n % 3], "user": USERS[n % 5]}
        [request] = agent.run(f"Sort out order A{n:04}", thread_id=f"t{n}", **who).pending
        opened.append(
            {"id": request.id, "thread": f"t{n}", "agent": request.agent, "tool": request.name} | who
        )
    return opened


def backdate(db, thread_id, seconds):
    for table, column in (
        ("runs", "created_at"),
        ("requests", "created_at"),
        ("run_tools", "created_at"),
        ("audit", "at"),
    ):
        statement = f"UPDATE planloom_{table} SET {column} = {column} - ? WHERE thread_id = ?"
        connect(db).query(statement, seconds, thread_id)
    for row in connect(db).query("SELECT * FROM planloom_requests WHERE thread_id = ?", thread_id):
        ticket = json.loads(row["ticket"])
        ticket["request"]["created_at"] = datetime.fromtimestamp(row["created_at"], UTC).isoformat()
        connect(db).query(
            "UPDATE planloom_requests SET ticket = ? WHERE id = ?", json.dumps(ticket), row["id"]
        )


@contextmanager
def client(db, name="kim", **tenant):
    """Signed in, to the pages and to the API."""
    token = approvers.add(connect(db), name, **tenant)
    with TestClient(inbox_app(db), "http://localhost", headers={"Authorization": f"Bearer {token}"}) as web:
        web.get("/sign-in")
        web.post("/sign-in", data={"csrf": web.cookies["planloom_csrf"], "token": token})
        yield web


def every_page(web, path, **params):
    """The items of all pages, which must be as many as the first page says."""
    response = web.get(path, params=params)
    assert response.status_code == 200, response.text
    items, count = response.json(), int(response.headers["X-Total-Count"])
    while "next" in response.links:
        response = web.get(response.links["next"]["url"])
        items += response.json()
    assert len(items) == count
    return items
