"""Every public method and route, as the wrong owner. One that is new fails here until it has its line."""

import asyncio
import inspect
import re
import time
from datetime import timedelta
from functools import partial

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from langgraph.types import Command, StateUpdate

from planloom import Inbox, Threads, create_agent, react
from planloom.agents.timeline.story import find_run
from planloom.errors import ThreadAccessError
from planloom.kits import Memory
from planloom.plumbing.data import digest
from planloom.storage import approvers
from planloom.storage.connect import connect
from planloom.web import agent_app, inbox_app
from tests.support.agents import APPROVE, ask, one_call_model, payments
from tests.support.stored import stored_by_table

SECRET = "marzipan"
OWNER = {"tenant": 42, "user": "ann"}
THREADS = ["paused", "overdue", "finished", "queued"]
REFUSED = "refused"

# These build, describe or wrap a graph. A wrapper calls the methods that are walked.
TAKE_NO_THREAD = """as_tool assign attach_branch attach_edge attach_node bind clear_cache config_schema copy
    get_config_jsonschema get_context_jsonschema get_graph get_input_jsonschema get_input_schema get_name
    get_output_jsonschema get_output_schema get_prompts get_subgraphs map pick pipe validate with_alisteners
    with_config with_fallbacks with_listeners with_retry with_types"""


def agent_calls(thread_id, request_id, who):
    """For each method, the ways to call it."""
    config = {"configurable": {"thread_id": thread_id, **who}}
    inputs = [ask(), None, Command(resume={request_id: APPROVE}), Command(resume=APPROVE)]
    by_id, with_input = [lambda f: f(thread_id, **who)], [partial(_with, given, config) for given in inputs]
    in_a_batch = [partial(_with, [given], [config]) for given in inputs]
    return {
        **dict.fromkeys(["run", "submit"], (lambda f: f("Hi.", thread_id=thread_id, **who),)),
        **dict.fromkeys(["resume", "cancel", "rollback", "join_stream"], by_id),
        **dict.fromkeys(["invoke", "stream", "astream_log", "astream_events"], with_input),
        **dict.fromkeys(["batch", "batch_as_completed"], in_a_batch),
        **dict.fromkeys(["get_state", "get_state_history"], (lambda f: f(config),)),
        "stream_events": [lambda f: f(ask(), config, version="v3")],
        "transform": [lambda f: f(_one(ask()) if f.__name__ == "atransform" else iter([ask()]), config)],
        "steer": [lambda f: f(thread_id, "Hi.", **who)],
        "fork": [lambda f: f(thread_id, step=1, **who)],
        "update_state": [lambda f: f(config, ask())],
        "bulk_update_state": [lambda f: f(config, [[StateUpdate(ask(), None)]])],
    }


def inbox_calls(thread_id, request_id):
    return {
        "pending": [lambda f: f(), lambda f: f(thread_id=thread_id)],
        "audit": [lambda f: f(), lambda f: f(thread_id=thread_id), lambda f: f(request_id=request_id)],
        **dict.fromkeys(["approve", "reject"], (lambda f: f(request_id, by="eve"),)),
        **dict.fromkeys(["respond", "answer"], (lambda f: f(request_id, "No.", by="eve"),)),
        "edit": [lambda f: f(request_id, {"to": "eve"}, by="eve")],
    }


def threads_calls(thread_id, file):
    return {
        **dict.fromkeys(["list", "erase_all"], (lambda f: f(),)),
        **dict.fromkeys(["messages", "delete", "erase"], (lambda f: f(thread_id),)),
        "runs": [lambda f: f(), lambda f: f(thread_id=thread_id), lambda f: f(status="queued")],
        "export": [lambda f: f(thread_id, file)],
        "signal": [lambda f: f(thread_id, "reply", "Yes.")],
        "prune": [lambda f: f(older_than=timedelta(0))],
    }


def inbox_requests(thread_id, request_id, run_id, csrf):
    """For each route, what to send, and the status that it must give."""
    form = {"csrf": csrf, "type": "approve", "seen": digest({"to": SECRET, "amount": 10})}
    one, thread = f"/requests/{request_id}", {"params": {"thread": thread_id}}
    return {
        "GET /": ("/", {"params": {"done": "approve", "after": request_id, "tenant": 42}}, 200),
        "GET /runs": ("/runs", {}, 200),
        "GET /overview": ("/overview", {}, 200),
        "GET /audit": ("/audit", thread, 200),
        "GET /audit.csv": ("/audit.csv", thread, 200),
        "GET /api/overview": ("/api/overview", {}, 200),
        "GET /api/audit": ("/api/audit", thread, 200),
        "GET /api/audit.csv": ("/api/audit.csv", {}, 200),
        "GET /run": ("/run", thread, 404),
        "GET /thread": ("/thread", thread, 404),
        "GET /runs/{run_id}": (f"/runs/{run_id}", thread, 404),
        "POST /runs/{run_id}": (f"/runs/{run_id}", thread | {"data": form | {"action": "cancel"}}, 404),
        "GET /requests/{request_id}": (one, {}, 404),
        "POST /requests/{request_id}": (one, {"data": form}, 404),
        "GET /api/requests": ("/api/requests", thread, 200),
        "GET /api/runs": ("/api/runs", {}, 200),
        "GET /api/run": ("/api/run", thread, 404),
        "GET /api/runs/{run_id}": (f"/api/runs/{run_id}", thread, 404),
        "POST /api/runs/{run_id}/cancel": (f"/api/runs/{run_id}/cancel", thread, 404),
        "POST /api/runs/{run_id}/resume": (f"/api/runs/{run_id}/resume", thread, 404),
        "POST /api/signals": ("/api/signals", thread | {"json": {"name": "reply"}}, 404),
        "GET /api/requests/{request_id}": (f"/api{one}", {}, 404),
        "POST /api/requests/{request_id}": (f"/api{one}", {"json": {"type": "approve"}}, 404),
    }


def agent_app_requests(thread_id, request_id):
    """For each route, the path and body of each request to send."""
    run = {"threadId": thread_id, "runId": "r", "messages": []}
    says = {"messages": [{"id": "m", "role": "user", "content": "Hi."}]}
    approves = {"resume": [{"interruptId": request_id, "status": "resolved", "payload": {"approved": True}}]}
    return {
        "POST /": [("/", run), ("/", run | says), ("/", run | approves)],
        "GET /threads/{thread_id:path}/events": [(f"/threads/{thread_id}/events", None)],
        "POST /threads/{thread_id:path}/cancel": [(f"/threads/{thread_id}/cancel", {})],
    }


LISTS = {"pending", "audit", "list", "runs", "prune", "erase_all"}  # these may find nothing, and not raise
SHOW_NO_THREAD = {"GET /sign-in", "POST /sign-in", "POST /sign-out"}


def _with(given, config, method):
    return method(given, config)


async def _one(item):
    yield item


async def _drained(result):
    result = await result if inspect.isawaitable(result) else result
    return [item async for item in result] if hasattr(result, "__aiter__") else result


def outcome(call, method):
    try:
        result = call(method)
        if inspect.isawaitable(result) or hasattr(result, "__aiter__"):
            return asyncio.run(_drained(result))
        return list(result) if hasattr(result, "__iter__") else result
    except ThreadAccessError as error:
        assert SECRET not in str(error)
        return REFUSED


def walk(handle, calls, exempt=()):
    """An async twin is called as its blocking form is."""
    for name, _ in inspect.getmembers(type(handle), callable):
        if name.startswith("_") or {name, name.removeprefix("a")} & {*exempt}:
            continue
        known = name if name in calls else name.removeprefix("a")
        assert known in calls, f"{type(handle).__name__}.{name} is not walked as the wrong owner"
        for call in calls[known]:
            got = outcome(call, getattr(handle, name))
            assert got == REFUSED or (known in LISTS and not got), f"{name} gave {got!r}"


def routes_of(app):
    paths = FastAPI.openapi(app)["paths"]
    return {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}


def signed_in(db, tenant):
    web, token = TestClient(inbox_app(db), "http://localhost"), approvers.add(connect(db), "eve", tenant)
    csrf = re.search(r'name="csrf" value="(.*?)"', web.get("/sign-in").text)[1]
    web.post("/sign-in", data={"csrf": csrf, "token": token}, follow_redirects=False)
    web.headers["Authorization"] = f"Bearer {token}"
    return web, csrf


def walk_the_web_inbox(web, csrf, thread_id, request_id):
    """What is another's looks just as if it did not exist."""
    theirs = inbox_requests(thread_id, request_id, find_run(web.app.state.db, thread_id).id, csrf)
    missing = inbox_requests("nosuch", "nosuch", "nosuch", csrf)
    assert routes_of(web.app) == {*theirs, *SHOW_NO_THREAD}
    for route, (path, options, status) in theirs.items():
        method, (other_path, other_options, _) = route.split()[0], missing[route]
        got, other = web.request(method, path, **options), web.request(method, other_path, **other_options)
        assert (route, got.status_code, other.status_code) == (route, status, status)
        assert SECRET not in got.text
        assert status == 200 or re.sub(f"{request_id}|{thread_id}", "nosuch", got.text) == other.text


def walk_the_agent_app(app, thread_id, request_id):
    requests = agent_app_requests(thread_id, request_id)
    assert {f"{verb} {route.path}" for route in app.routes for verb in route.methods - {"HEAD"}} == {
        *requests
    }
    for route, sent in requests.items():
        for path, body in sent:
            got = TestClient(app).request(route.split()[0], path, json=body)
            assert (route, got.status_code, got.json()) == (route, 404, {"error": "You have no such thread."})


def a_customers_threads(constructor, db, private_to):
    """The agent, what it has paid, and a request on each thread (or on another, if it has none)."""
    model, (pay, paid) = one_call_model("pay", to=SECRET), payments(undo=lambda args, result: paid.clear())
    agent = constructor(model, [pay], db=db, private_to=private_to, memory=Memory(db, episodes=True))
    hasty = constructor(model, [payments(expires=0.01)[0]], db=db, private_to=private_to)
    ids = {name: agent.run(SECRET, thread_id=name, **OWNER).pending[0].id for name in ("paused", "finished")}
    Inbox(db, tenant=42).approve(ids["finished"], by="kim")
    agent.resume("finished", **OWNER)
    agent.submit(SECRET, thread_id="queued", **OWNER)
    hasty.run(SECRET, thread_id="overdue", **OWNER)
    time.sleep(0.01)
    return agent, paid, dict.fromkeys(THREADS, ids["paused"]) | ids


@pytest.mark.filterwarnings("ignore:.*(astream_log|stream_events).* is deprecated")
@pytest.mark.parametrize(
    ("constructor", "private_to", "who"),
    [
        (react, "tenant", {"tenant": "42", "user": "ann"}),
        (create_agent, "user", {"tenant": 42, "user": "bob"}),
    ],
    ids=["another tenant", "a colleague"],
)
def test_the_wrong_owner_learns_nothing_and_changes_nothing(db, tmp_path, constructor, private_to, who):
    agent, paid, request_ids = a_customers_threads(constructor, db, private_to)
    web, csrf = signed_in(db, "42")
    before = stored_by_table(db)

    for thread_id, request_id in request_ids.items():
        walk(agent, agent_calls(thread_id, request_id, who), TAKE_NO_THREAD.split())
        walk(Inbox(db, tenant="42"), inbox_calls(thread_id, request_id))
        walk(Threads(db, **who), threads_calls(thread_id, tmp_path / "run.json"))
        walk_the_web_inbox(web, csrf, thread_id, request_id)
        walk_the_agent_app(agent_app(agent, authenticate=lambda request: who), thread_id, request_id)

    assert stored_by_table(db) == before
    assert (paid, (tmp_path / "run.json").exists()) == ([SECRET], False)
    assert SECRET in signed_in(db, 42)[0].get("/run", params={"thread": "paused"}).text
