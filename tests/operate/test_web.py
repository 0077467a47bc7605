"""The web inbox over HTTP, mounted in a user's own app."""

import re
import threading
from contextlib import contextmanager

import httpx
import pytest
import uvicorn
from fastapi import FastAPI

from planloom import Inbox, react
from planloom.storage import approvers
from planloom.storage.connect import connect
from planloom.web import inbox_app
from tests.support.agents import one_call_model, payments
from tests.support.system import free_port, wait_for


@contextmanager
def mounted(db, **options):
    app, port = FastAPI(), free_port()
    app.mount("/inbox", inbox_app(db, **options))
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="error"))
    threading.Thread(target=server.run, daemon=True).start()
    wait_for(lambda: server.started)
    with httpx.Client(base_url=f"http://127.0.0.1:{port}/inbox") as client:
        yield client
    server.should_exit = True


@pytest.fixture
def web(db):
    with mounted(db) as client:
        yield client


@pytest.fixture
def request_id(db):
    return (
        react(one_call_model("pay", to="ann"), [payments(approvers=2)[0]], db=db)
        .run("Pay.", thread_id="t")
        .pending[0]
        .id
    )


def hidden(page):
    return dict(re.findall(r'name="(csrf|seen|then)" value="(.*?)"', page.text))


def sign_in(web, db, name="kim"):
    token = approvers.add(connect(db), name)
    assert (
        web.post("/sign-in", data=hidden(web.get("/sign-in")) | {"token": token}).headers["location"]
        == "/inbox/"
    )
    return token


def decisions(db):
    return [(entry.event, entry.by) for entry in Inbox(db).audit()[1:]]


def test_nothing_is_shown_or_decided_without_a_sign_in(web, db, request_id):
    form = hidden(web.get("/sign-in"))
    for path in ("/", f"/requests/{request_id}", "/runs", "/run?thread=t"):
        assert web.get(path).headers["location"].startswith("/inbox/sign-in")
    for path in ("/requests", f"/requests/{request_id}", "/runs", "/run?thread=t"):
        assert web.get(f"/api{path}", headers={"X-User": "kim"}).status_code == 401

    assert web.post("/sign-in", data=form | {"token": "plm_guess"}).status_code == 401
    assert web.post(f"/requests/{request_id}", data=form | {"type": "approve"}).status_code == 303
    assert web.post(f"/api/requests/{request_id}", json={"type": "approve"}).status_code == 401
    assert decisions(db) == []


def test_a_token_is_stored_hashed_and_revoking_it_signs_its_owner_out(web, db):
    token = sign_in(web, db)
    assert (
        web.get("/").status_code,
        token in str(connect(db).query("SELECT * FROM planloom_approvers")),
    ) == (200, False)

    approvers.revoke(connect(db), "kim")

    assert web.get("/").status_code == 303


def test_forged_misdirected_and_oversized_requests_are_refused(web, db, request_id):
    sign_in(web, db)
    page = web.get(path := f"/requests/{request_id}")
    form = hidden(page) | {"type": "approve", "by": "mallory"}

    assert "default-src 'none'" in page.headers["content-security-policy"]
    assert web.post(path, data=form | {"csrf": "guess"}).status_code == 403
    assert web.post(path, data=form, headers={"Origin": "http://127.0.0.1:1"}).status_code == 403
    assert web.post(path, data=form, headers={"Host": "elsewhere.example"}).status_code == 400
    assert web.post(path, content=iter([b"x" * 600_000] * 2)).status_code == 413
    assert web.post(f"/api{path}", json={"type": "approve"}).status_code == 401
    assert decisions(db) == []

    assert web.post(path, data=form).status_code == 303
    assert decisions(db) == [("approve", "kim")]


def test_a_page_opened_before_anothers_edit_cannot_approve_it(web, db, request_id):
    sign_in(web, db)
    form = hidden(web.get(f"/requests/{request_id}")) | {"type": "approve"}
    Inbox(db).edit(request_id, {"to": "mallory"}, by="lee")

    refused = web.post(f"/requests/{request_id}", data=form)

    assert (refused.status_code, "mallory" in refused.text, decisions(db)) == (422, True, [("edit", "lee")])


def test_the_api_offers_the_same(web, db, request_id):
    def as_(name):
        return {"Authorization": f"Bearer {approvers.add(connect(db), name)}"}

    kim, path = as_("kim"), f"/api/requests/{request_id}"
    assert web.get("/api/requests", headers=kim).json() == [
        r.model_dump(mode="json") for r in Inbox(db).pending()
    ]
    assert web.get(path, headers=kim).json()["evidence"][-1]["title"] == "pay"
    assert (
        web.get("/api/run?thread=t", headers=kim).json()["run"] == web.get("/api/runs", headers=kim).json()[0]
    )
    assert web.get("/api/run?thread=nope", headers=kim).status_code == 404
    assert web.post(path, json={"type": "aprove"}, headers=kim).status_code == 422

    answers = [
        web.post(path, json={"type": "approve", "by": "mallory"}, headers=who)
        for who in (kim, as_("lee"), kim)
    ]

    assert [answer.json().get("status", answer.status_code) for answer in answers] == [
        "pending",
        "decided",
        409,
    ]
    assert decisions(db) == [("approve", "kim"), ("approve", "lee")]


def test_a_trusted_proxy_names_the_approver(db, request_id):
    with mounted(db, proxy_header="X-User", hosts=["inbox.example"]) as web:
        assert web.get("/").status_code == 401
        web.post(
            f"/api/requests/{request_id}",
            json={"type": "reject"},
            headers={"X-User": "kim", "Host": "inbox.example"},
        )

    assert decisions(db) == [("reject", "kim")]


def test_a_link_survives_the_sign_in_and_signing_out_ends_the_session(web, db, request_id):
    token = approvers.add(connect(db), "kim")
    form = hidden(web.get(f"/requests/{request_id}", follow_redirects=True))
    assert web.post("/sign-in", data=form | {"token": token}).headers["location"].endswith(request_id)
    cookies = dict(web.cookies)
    assert token not in cookies.values()

    web.post("/sign-out", data=form)

    web.cookies.update(cookies)
    assert web.get("/").status_code == 303
