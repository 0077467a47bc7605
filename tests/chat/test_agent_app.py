"""`agent_app` on a real server: through the protocol's own client, and as plain HTTP."""

import json
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby
from types import SimpleNamespace

import httpx
import pytest
from fastapi import FastAPI
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import interrupt

from planloom import Inbox, Threads, Verdict, ask_user, create_agent, from_graph, react, teams, tool
from planloom.errors import ConfigError
from planloom.guards import Guard, redact
from planloom.storage import queue
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from planloom.web import agent_app
from planloom.web.agui.app import LONGEST_BODY
from tests.support.agents import build, one_call_model, payments
from tests.support.agui import Client, served
from tests.support.stored import everything_stored
from tests.support.system import wait_for

ANN, BOB, EVE = "ann@acme", "bob@acme", "ann@globex"
WORDS = "one two three four"


def by_header(request):
    who = request.headers.get("authorization")
    return who and tuple(who.split("@"))


class Halting(ScriptedModel):
    """Its first reply stops after "two " until it is let go, and then goes on or breaks off."""

    go: object = None
    breaks: bool = False

    def _stream(self, *args, **kwargs):
        for chunk in super()._stream(*args, **kwargs):
            yield chunk
            if chunk.text == "two " and len(self.calls) == 1:
                assert self.go.wait(60)
                if self.breaks:
                    raise ConnectionError("reset")


class Chat:
    def __init__(self, url, stack):
        self.url, self._stack = url, stack

    def client(self, who=ANN, thread="t"):
        self._stack.callback((client := Client(self.url, who, thread)).close)
        return client

    def post(self, *messages, who=ANN, thread="t", headers=(), **more):
        body = {"threadId": thread, "runId": "r", "messages": messages, **more}
        return httpx.post(self.url, json=body, headers={"authorization": who, **dict(headers)}, timeout=60)

    def ask(self, method, action, who=ANN, thread="t", **headers):
        url = f"{self.url}threads/{thread}/{action}"
        return httpx.request(method, url, headers={"authorization": who, **headers}, timeout=60)


@pytest.fixture
def serve():
    def serve(agent, authenticate=by_header, is_mounted=False, **options):
        app = agent_app(agent, authenticate=authenticate, **options)
        if is_mounted:
            (outer := FastAPI()).mount("/agent", app)
            return Chat(stack.enter_context(served(outer)) + "/agent/", stack)
        return Chat(stack.enter_context(served(app)) + "/", stack)

    with ExitStack() as stack:
        yield serve


def user(content, id=None):
    return {"id": id or str(uuid.uuid4()), "role": "user", "content": content}


def events(response):
    assert response.status_code == 200, response.text
    return [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: ")]


def text(events):
    return "".join(event["delta"] for event in events if event["type"] == "TEXT_MESSAGE_CONTENT")


def shown(seen):
    return [m.get("content") or m["toolCalls"][0]["function"]["name"] for m in seen["messages"]]


def answer(interrupt, payload):
    return [{"interruptId": interrupt["id"], "status": "resolved", "payload": payload}]


def paused(chat):
    [interrupt] = events(chat.post(user("Pay Ann.")))[-1]["outcome"]["interrupts"]
    return interrupt


def test_a_conversation_with_an_approval_and_a_reload(serve, db):
    pay, paid = payments()
    model = ScriptedModel(["Hello there.", ["Paying.", call("pay", to="x")], "It is paid."])
    chat = serve(react(model, [pay], db=db), is_mounted=True)
    client = chat.client()

    first = client.run("Hi")["events"]
    assert [kind for kind, _ in groupby(e["type"].removeprefix("TEXT_MESSAGE_") for e in first)] == [
        *("RUN_STARTED", "START", "CONTENT", "END", "RUN_FINISHED")
    ]
    [interrupt] = (waiting := client.run("Pay x."))["interrupts"]
    assert (interrupt["reason"], paid) == ("tool_call", [])
    assert interrupt["toolCallId"] == waiting["messages"][-1]["toolCalls"][0]["id"]
    reloaded = chat.client().run()
    assert (reloaded["messages"], reloaded["interrupts"]) == (waiting["messages"], [interrupt])

    done = client.run(resume=answer(interrupt, {"approved": True}))

    assert shown(done) == ["Hi", "Hello there.", "Pay x.", "Paying.", "pay", "paid x", "It is paid."]
    assert "TOOL_CALL_START" not in [event["type"] for event in done["events"]]
    assert (paid, done["interrupts"], Inbox(db).audit()[-1].by) == (["x"], [], "ann")
    assert chat.client().run()["messages"] == client.run()["messages"] == done["messages"]


def with_middleware(model, tools, db):
    return create_agent(model, tools, middleware=[HumanInTheLoopMiddleware({"pay": True})], db=db)


@pytest.mark.parametrize("kind", ["plan_execute", "reflexion", "create_agent", "middleware"])
def test_other_agents_pay_once_a_turn_and_each_call_has_an_id_of_its_own(serve, sqlite, kind):
    (pay, paid), model = payments(approval=kind != "middleware"), one_call_model("pay", to="x")
    make = {"create_agent": create_agent, "middleware": with_middleware}.get(kind)
    agent = make(model, [pay], db=sqlite) if make else build(kind, model, [pay], db=sqlite)
    chat, call_ids = serve(agent), set()
    client = chat.client()

    for turn in ("First.", "Second."):
        [interrupt] = client.run(turn)["interrupts"]
        call_ids.add(interrupt["toolCallId"])
        done = client.run(resume=answer(interrupt, {"approved": True}))
        assert shown(done)[-3:] == ["pay", "paid x", "done"]

    assert (paid, len(call_ids)) == (["x", "x"], 2)
    assert [said for said in shown(done) if said in ("First.", "Second.", "done")] == [
        *("First.", "done", "Second.", "done")
    ]
    assert chat.client().run()["messages"] == done["messages"]


def test_a_client_that_leaves_in_mid_message_comes_back_to_all_of_it_once(serve, db):
    model = Halting([WORDS], go=(go := threading.Event()))
    chat = serve(react(model, db=db))
    client = chat.client()
    assert shown(client.run("Count.", leaveAt="two ")) == ["Count.", "one two "]

    with httpx.stream("GET", f"{chat.url}threads/t/events", headers={"authorization": ANN}) as live:
        lines, last_id = live.iter_lines(), None
        while 'two "' not in (line := next(lines)):
            last_id = line.removeprefix("id: ")
        go.set()
        assert text(json.loads(line[6:]) for line in lines if line.startswith("data")) == "three four"

    resumed = client.run(headers={"Last-Event-ID": last_id})
    assert (text(resumed["events"]), shown(resumed)) == ("three four", ["Count.", WORDS])
    assert shown(client.run()) == ["Count.", WORDS]
    assert [run.status for run in Threads(db).runs()] == ["completed"]


def test_text_that_broke_off_is_taken_back(serve, sqlite):
    (go := threading.Event()).set()
    chat = serve(react(Halting([WORDS, "Whole."], go=go, breaks=True), db=sqlite))

    seen = chat.client().run("Count.")

    assert text(seen["events"]) == "one two Whole."
    assert shown(seen) == shown(chat.client().run()) == ["Count.", "Whole."]


def test_cancel_ends_the_stream_and_the_thread_takes_the_next_message(serve, db):
    model = Halting([WORDS, "Again."], go=(go := threading.Event()))
    chat = serve(react(model, db=db))
    chat.client().run("Count.", leaveAt="two ")

    assert chat.ask("POST", "cancel").status_code == 204
    ended = (client := chat.client()).run()["events"][-1]
    go.set()

    assert ended["outcome"] == {"type": "cancelled"}
    assert shown(client.run("Once more."))[-2:] == ["Once more.", "Again."]


def test_a_message_sent_during_a_run_waits_its_turn_and_a_reload_shows_both(serve, sqlite):
    model = Halting([WORDS, "Second."], go=(go := threading.Event()))
    agent = react(model, db=sqlite)
    chat = serve(agent)
    chat.client().run("Count.", leaveAt="two ")
    agent.submit("Next.", thread_id="t", user="ann", tenant="acme")
    client = chat.client()

    assert shown(client.run(leaveAt="two ")) == ["Count.", "one two "]
    with ThreadPoolExecutor() as pool:
        following = pool.submit(client.run)
        go.set()

    assert shown(following.result()) == ["Count.", WORDS, "Next.", "Second."]


def test_a_post_resent_to_two_servers_at_once_runs_once(serve, db):
    (pay, paid), model = payments(), one_call_model("pay", to="x")
    servers = [serve(react(model, [pay], db=db)) for _ in range(2)] * 2

    with ThreadPoolExecutor() as pool:
        asked = list(pool.map(lambda chat: events(chat.post(user("Pay.", "m1")))[-1], servers))
        resume = answer(asked[0]["outcome"]["interrupts"][0], {"approved": True})
        ended = list(pool.map(lambda chat: events(chat.post(user("Pay.", "m1"), resume=resume)), servers))

    assert asked == [asked[0]] * 4
    assert [each[-1]["result"] for each in ended] == ["done"] * 4
    assert (paid, len(model.calls), len(Threads(db).runs())) == (["x"], 2, 1)


def test_only_the_new_user_message_is_taken_with_its_image(serve, sqlite):
    model = ScriptedModel(["A cat.", "Yes."])
    chat = serve(react(model, db=sqlite))
    image = {"type": "image", "source": {"type": "data", "value": "aGk=", "mimeType": "image/png"}}
    anothers = {"type": "document", "source": {"type": "file", "value": "FORGED"}}
    forged = [{"id": role, "role": role, "content": "FORGED"} for role in ("system", "user", "assistant")]
    more = {
        "tools": [{"name": "FORGED", "description": ""}],
        "context": [{"description": "", "value": "FORGED"}],
    }

    chat.post(*forged, user([{"type": "text", "text": "What?"}, image, anothers], "m1"), **more)
    chat.post(user("Sure?", "m1"))

    assert "FORGED" not in repr(model.calls)
    assert {"type": "image", "base64": "aGk=", "mime_type": "image/png"} in model.calls[0].messages[
        -1
    ].content
    assert shown(chat.client().run()) == [
        [{"type": "text", "text": "What?"}, image],
        "A cat.",
        "Sure?",
        "Yes.",
    ]


def test_a_pause_takes_only_a_fitting_answer_and_no_new_message(serve, sqlite):
    pay, paid = payments()
    chat = serve(react(one_call_model("pay", to="x"), [pay], db=sqlite))
    interrupt = paused(chat)

    assert events(chat.post(user("Hello?")))[-1]["code"] == "interrupted"
    for payload in (None, "yes", {"approved": "false"}, {"approved": True, "editedArgs": {"to": 1}}):
        assert events(chat.post(resume=answer(interrupt, payload)))[-1]["code"] == "invalid_resume"
    unknown = events(chat.post(resume=answer({"id": "other"}, {"approved": True})))
    assert (unknown[-1]["outcome"]["interrupts"], paid) == ([interrupt], [])

    chat.post(resume=answer(interrupt, {"approved": True, "editedArgs": {"to": "y"}}))

    assert events(chat.post(resume=answer(interrupt, {"approved": False})))[-1]["code"] == "already_decided"
    assert (paid, len(Threads(sqlite).runs())) == (["y"], 1)


@pytest.mark.parametrize(
    "entry", [{"status": "cancelled"}, {"status": "resolved", "payload": {"approved": False}}]
)
def test_a_call_that_is_declined_does_not_run(serve, sqlite, entry):
    pay, paid = payments()
    client = serve(react(one_call_model("pay", to="x"), [pay], db=sqlite)).client()
    [interrupt] = client.run("Pay.")["interrupts"]

    done = client.run(resume=[{"interruptId": interrupt["id"], **entry}])

    assert (shown(done)[-3:], paid) == (["pay", "This call did not succeed.", "done"], [])


@pytest.mark.parametrize("approvers", [1, 2])
def test_a_request_for_staff_is_decided_only_in_the_inbox(serve, sqlite, approvers):
    pay, paid = payments(approvers=approvers)
    agent = react(one_call_model("pay", to="x"), [pay], db=sqlite)
    chat = serve(agent, for_staff=lambda request: approvers == 1)
    [interrupt] = (client := chat.client()).run("Pay.")["interrupts"]
    check = [{"interruptId": interrupt["id"], "status": "cancelled"}]

    assert interrupt["reason"] == "planloom:staff"
    assert events(chat.post(resume=answer(interrupt, {"approved": True})))[-1]["code"] == "staff_only"
    assert (client.run(resume=check)["interrupts"], paid) == ([interrupt], [])
    for name in ["kim", "lee"][:approvers]:
        Inbox(sqlite, tenant="acme").approve(interrupt["id"], by=name)

    assert (shown(client.run(resume=check))[-2:], paid) == (["paid x", "done"], ["x"])


def test_an_edit_cannot_get_past_the_rule_for_staff(serve, sqlite):
    pay, paid = payments()
    agent = react(one_call_model("pay", to="x", amount=5), [pay], db=sqlite)
    chat = serve(agent, for_staff=lambda request: request.args["amount"] > 100)

    edit = answer(paused(chat), {"approved": True, "editedArgs": {"to": "x", "amount": 5000}})

    assert (events(chat.post(resume=edit))[-1]["code"], paid) == ("staff_only", [])


def test_a_lost_answer_and_a_second_try_at_its_call_are_for_staff(serve, sqlite):
    @tool
    def pay(to: str):
        """Pay someone."""
        raise TimeoutError("bank-7.internal")

    chat = serve(
        react(ScriptedModel([call("pay", to="x"), "Unsure.", call("pay", to="x")]), [pay], db=sqlite)
    )

    lost = paused(chat)
    assert lost["reason"] == "planloom:staff"
    Inbox(sqlite).reject(lost["id"], by="kim")
    assert "bank-7" not in chat.ask("GET", "events").text
    assert paused(chat)["reason"] == "planloom:staff"


def test_a_question_and_a_graphs_interrupt_are_answered(serve, sqlite):
    def ask(state):
        return {"messages": [("ai", f"Size {interrupt('Which size?')}.")]}

    graph = from_graph(StateGraph(MessagesState).add_node(ask).add_edge(START, "ask"), db=sqlite)
    model = ScriptedModel(
        [call("ask_user", question="Which size?"), lambda sent: f"Size {sent.messages[-1].text}."]
    )

    for thread, agent in enumerate([graph, react(model, [ask_user], db=sqlite)]):
        client = serve(agent).client(thread=str(thread))
        [asked] = client.run("Shoes.")["interrupts"]
        assert (asked["reason"], asked["message"]) == ("input_required", "Which size?")
        assert shown(client.run(resume=answer(asked, "M")))[-1] == "Size M."


def test_only_its_owner_reaches_a_thread(serve, db):
    (pay, paid), model = payments(), one_call_model("pay", to="x")
    agent = react(model, [pay], db=db, private_to="user")
    chat = serve(agent)
    approval = answer(paused(chat), {"approved": True})
    agent.run("Nobody's.", thread_id="ownerless")
    react(ScriptedModel("Secret."), db=db, name="office").run(
        "?", thread_id="office", user="ann", tenant="acme"
    )
    missing = chat.ask("GET", "events", thread="missing")

    for who, thread in [(BOB, "t"), (EVE, "t"), (ANN, "ownerless"), (ANN, "office")]:
        for refused in (
            chat.post(user("Hi"), who=who, thread=thread),
            chat.post(who=who, thread=thread, resume=approval),
            chat.ask("GET", "events", who, thread),
            chat.ask("POST", "cancel", who, thread),
        ):
            assert (refused.status_code, refused.text) == (404, missing.text)
    chat.post(who=EVE, thread="hers", resume=approval)

    assert (paid, len(Inbox(db).pending())) == ([], 2)


def test_what_authenticate_may_return(serve, sqlite):
    async def authenticate(request):
        return found

    chat = serve(react(ScriptedModel(lambda sent: "Hi."), db=sqlite), authenticate)
    ann = {"user": "ann", "tenant": "acme"}
    for status, shapes in {
        200: [ann, ann | {"role": "admin"}, ("ann", "acme"), SimpleNamespace(**ann), ("colleague", "acme")],
        401: [None, False, {}, ann | {"tenant": None}, ann | {"user": None}, (None, None), ("", "acme")],
        404: [{"user": "ann"}, (uuid.uuid4(), 7)],
        500: [True, "ann", {"user": "ann", "tenant_id": "acme"}, (object(), "acme")],
    }.items():
        for found in shapes:
            assert chat.post(user("Hi", "m1")).status_code == status, found

    found = {"user": "ann"}
    assert text(events(chat.post(user("Hi"), thread="solo"))) == "Hi."
    found = {"user": "bob"}
    assert chat.ask("GET", "events", thread="solo").status_code == 404


def test_a_failure_or_a_guard_tells_the_customer_nothing(serve, sqlite, monkeypatch):
    def screen(task):
        return "forbidden" not in task or Verdict(passed=False, feedback="SECRET rule")

    monkeypatch.setattr(queue, "RETRY_SECONDS", 0)
    model = ScriptedModel(lambda sent: ValueError("SECRET key"))
    chat = serve(react(model, db=sqlite, guards=[Guard(task=screen)]))

    failed, blocked = chat.post(user("Hi")), chat.post(user("forbidden"))

    assert [events(each)[-1]["code"] for each in (failed, blocked)] == ["failed", "blocked"]
    assert "SECRET" in Threads(sqlite).runs()[0].reason
    assert "SECRET" not in failed.text + blocked.text + chat.ask("GET", "events").text


def test_a_reload_shows_nothing_that_an_answer_guard_kept_back(serve, sqlite):
    pay, _ = payments(approval=False)
    model = ScriptedModel([["SECRET plan.", call("pay", to="x")], "SECRET answer.", "Bye."])
    guard = Guard(answer=lambda answer: answer.replace("SECRET", "An"))
    chat = serve(react(model, [pay], db=sqlite, guards=[guard]))
    (client := chat.client()).run("Pay.")

    live = shown(client.run("Thanks."))

    assert live == shown(chat.client().run()) == ["Pay.", "pay", "paid x", "An answer.", "Thanks.", "Bye."]


def test_bad_and_forged_requests_start_nothing(serve, sqlite):
    chat = serve(react(ScriptedModel(lambda sent: "Hi."), db=sqlite), origins=["https://ours.example"])
    cookie, theirs = {"cookie": "session=1"}, {"origin": "https://theirs.example"}

    for status, response in [
        (403, chat.post(user("Hi"), headers=cookie | theirs)),
        (403, chat.post(user("Hi"), headers=cookie | {"sec-fetch-site": "same-site"})),
        (403, chat.ask("POST", "cancel", **theirs)),
        (415, chat.post(user("Hi"), headers={"content-type": "text/plain"})),
        (413, chat.post(user("x" * LONGEST_BODY))),
        (422, chat.post({"role": "user"})),
        (422, chat.post(user(" "))),
        (422, chat.post(user([]))),
        (422, chat.post(user("Hi"), thread="\0")),
        (422, chat.post(user("Hi"), headers={"last-event-id": "-1"})),
    ]:
        assert response.status_code == status, response.text
    assert Threads(sqlite).runs() == []

    for headers in (theirs, cookie | {"origin": "https://ours.example"}, cookie | {"origin": chat.url[:-1]}):
        assert text(events(chat.post(user("Hi\0", "\0"), thread=uuid.uuid4().hex, headers=headers))) == "Hi."


def test_served_alone_it_takes_up_queued_runs_before_any_request(serve, sqlite):
    agent = react(ScriptedModel("Hi."), db=sqlite)
    agent.submit("Hello", tenant="acme")

    serve(agent)

    assert wait_for(lambda: Threads(sqlite).runs(status="completed"))


def test_an_agent_that_cannot_be_served_is_refused_at_once(sqlite):
    for options, fix in [({}, "db="), ({"db": sqlite, "private_to": None}, "private_to=")]:
        with pytest.raises(ConfigError, match=fix):
            agent_app(react(ScriptedModel(), **options), authenticate=by_header)


def test_an_expired_request_cannot_be_approved_and_is_abandoned(serve, sqlite):
    pay, paid = payments(expires=600)
    chat = serve(react(one_call_model("pay", to="x"), [pay], db=sqlite))
    interrupt = paused(chat)
    assert "expiresAt" in interrupt
    connect(sqlite).query(
        """UPDATE planloom_requests SET expires_at = 0,
        ticket = json_set(ticket, '$.request.expires_at', '2020-01-01T00:00:00Z')"""
    )

    late = events(chat.post(resume=answer(interrupt, {"approved": True})))
    abandoned = events(chat.post(resume=[{"interruptId": interrupt["id"], "status": "cancelled"}]))

    assert (late[-1]["code"], abandoned[-1]["result"], paid) == ("already_decided", "done", [])


def test_two_calls_of_a_teams_member_are_decided_together(serve, sqlite):
    pay, paid = payments()
    model = ScriptedModel([[call("pay", to="x"), call("pay", to="y")], "One is paid."])
    billing = react(model, [pay], name="billing", description="Pays.")
    other = react(ScriptedModel(), name="other", description="All else.")
    chat = serve(teams.handoffs([billing, other], db=sqlite))
    first, second = (client := chat.client()).run("Pay both.")["interrupts"]

    done = client.run(resume=answer(first, {"approved": True}) + answer(second, {"approved": False}))

    assert (shown(done)[-1], shown(done).count("One is paid."), len(paid)) == ("One is paid.", 1, 1)
    assert chat.client().run()["messages"] == done["messages"]


def test_a_thread_that_is_erased_in_mid_answer_ends_its_stream_and_leaves_nothing(serve, db):
    chat = serve(react(Halting([WORDS], go=(go := threading.Event())), db=db))
    body = {"threadId": "t", "runId": "r", "messages": [user("zebra-41")]}

    with httpx.stream("POST", chat.url, json=body, headers={"authorization": ANN}, timeout=60) as live:
        lines = live.iter_lines()
        assert any('two "' in line for line in lines)
        Threads(db, tenant="acme").erase("t")
        go.set()
        assert '"cancelled"' in "".join(lines)

    assert "zebra-41" not in everything_stored(db)
    assert chat.client().run()["messages"] == []


def test_a_plan_is_confirmed_but_not_edited(serve, sqlite):
    pay, paid = payments(approval=False)
    chat = serve(build("plan_execute", one_call_model("pay", to="x"), [pay], db=sqlite, review=True))
    interrupt = paused(chat)

    edited = events(chat.post(resume=answer(interrupt, {"approved": True, "editedArgs": {"steps": []}})))
    chat.post(resume=answer(interrupt, {"approved": True}))

    assert (interrupt["reason"], edited[-1]["code"], paid) == ("confirmation", "invalid_resume", ["x"])


def test_after_an_edit_the_client_shows_the_arguments_that_ran(serve, sqlite):
    pay, paid = payments()
    client = serve(react(one_call_model("pay", to="x"), [pay], db=sqlite)).client()
    [interrupt] = client.run("Pay.")["interrupts"]

    seen = client.run(resume=answer(interrupt, {"approved": True, "editedArgs": {"to": "y"}}))

    [made] = [made for message in seen["messages"] for made in message.get("toolCalls", ())]
    assert (json.loads(made["function"]["arguments"])["to"], paid) == ("y", ["y"])


def test_a_reload_shows_redacted_values_as_the_first_stream_did(serve, sqlite):
    model = ScriptedModel(lambda sent: f"Hello, {sent.messages[-1].text}")
    chat = serve(react(model, db=sqlite, guards=[redact(reversible=True)]))

    assert text(events(chat.post(user("ann@example.org")))) == "Hello, ann@example.org"
    assert shown(chat.client().run()) == ["ann@example.org", "Hello, ann@example.org"]
