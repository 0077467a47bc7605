"""The commands, pages and API, with users' own agents and graphs."""

import json
import re

import pytest
from langgraph.types import interrupt
from pydantic import BaseModel
from typer.testing import CliRunner

from examples.tutorials import MODULES, mailer
from planloom import Inbox, Threads, current_run
from planloom.cli import app
from planloom.errors import DecisionError
from planloom.runtime.approvals.edits import answer_faults
from planloom.storage import approvers
from planloom.storage.connect import connect
from tests.operate import own_graphs
from tests.operate.test_web import hidden, mounted, sign_in
from tests.support import desk
from tests.support.forms import Tab, value_of
from tests.tutorials.graphs import example, task

SUBJECT = json.dumps(task("sign_off"))


@pytest.fixture
def cli(sqlite):
    def invoke(*args, typed="", status=0):
        args = [f"tests.operate.own_graphs{arg}" if arg.startswith(":") else arg for arg in args]
        result = CliRunner().invoke(app, [*args, "--db", sqlite], input=typed, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.output

    return invoke


def answer(db):
    return Threads(db).runs()[0].answer


def test_run_and_show_give_the_outcome_of_a_graph_without_messages(cli):
    assert "All about how hot" in cli("run", ":orchestrator", '{"topic": "tea"}', "--thread", "t")

    for shown in (cli("runs", "show", "t"), cli("runs", "resume", ":orchestrator", "t")):
        assert all(text in shown for text in ("All about how hot", "completed", "4 steps"))
    assert "step 4" in cli("runs", "show", "t", "--steps")
    assert "All about how hot" in cli("runs", "fork", ":orchestrator", "t", "--step", "2")


def test_the_terminal_offers_only_the_allowed_decisions_for_each_call_of_a_batch(cli, monkeypatch):
    monkeypatch.setattr(mailer, "OUTBOX", [])

    shown = cli("run", ":mailer", task("mailer"), typed="edit\ny\nn\n")

    assert (shown.count("approve or reject?"), mailer.OUTBOX) == (3, ["ann@example.com"])
    assert "1 of 2 sent." in shown


def test_the_terminal_asks_again_until_an_answer_fits(cli, sqlite):
    answers = ["{oops", '{"accepted": "perhaps"}', '{"accepted": false, "change": "Say sorry."}']
    typed = "".join(f"answer\n{each}\n" for each in [*answers, '{"accepted": true}'])

    shown = cli("run", ":sign_off", SUBJECT, "--by", "kim", typed=typed)

    assert all(text in shown for text in ("starts like JSON", "The answer was refused", "May this go up?"))
    assert answer(sqlite)["notice"].startswith("Sorry")
    assert [entry.by for entry in Inbox(sqlite).audit() if entry.event == "answer"] == ["kim", "kim"]


@pytest.mark.parametrize(
    ("graph", "typed", "questions", "said"),
    [
        (":asks_twice", "a\none\na\n2\n", ["First?", "Second?"], ["one", 2]),
        (":asks_a_person", 'a\n1042\na\n{"litres": 2}\n', ["Which order?", "How big?"], ["1042", 2]),
    ],
)
def test_the_terminal_puts_each_of_a_nodes_questions(graph, typed, questions, said, cli, sqlite):
    assert re.findall("waiting (.*)", cli("run", graph, "{}", typed=typed)) == questions
    assert answer(sqlite)["said"] == said


def test_the_terminal_answers_an_interrupt_in_a_patterns_child(cli):
    assert '"answer": "the red one"' in cli("run", ":delegates", "Go.", typed="answer\nthe red one\n")


def test_rejecting_an_interrupt_cancels_the_run(cli):
    assert "cancelled" in cli("run", ":asks", "{}", typed="reject\n", status=3)


@pytest.mark.parametrize(
    ("typed", "value"),
    [("the red one", "the red one"), ("42", 42), ('"42"', "42"), ("NaN", "NaN"), ("null", None), ("{}", {})],
)
def test_inbox_answer_takes_json_or_text(typed, value, cli, sqlite):
    [request] = own_graphs.asks(sqlite).run({}, thread_id="t").pending
    assert "answer, reject" in cli("inbox", "show", request.id)
    assert request.id in cli("runs", "show", "t")
    with pytest.raises(DecisionError, match="takes answer, reject"):
        cli("inbox", "approve", request.id)

    cli("inbox", "answer", request.id, typed)

    assert "completed" in cli("runs", "resume", ":asks", "t")
    assert answer(sqlite)["said"] == value


def test_a_graphs_own_events_and_forms_of_message_do_not_break_a_chat(cli):
    shown = cli("chat", ":noisy", typed="Boil it.\nAnd now?\n")

    assert all(text in shown for text in ('"degrees": 100', '["boil"]', "Boiling.", "Boiled."))


def test_a_chat_with_a_graph_without_messages_says_what_it_takes_and_goes_on(cli):
    shown = cli("chat", ":orchestrator", typed='Tea?\n{"topic": "tea"}\n')

    assert all(text in shown for text in ("a JSON object", "completed"))


def test_a_run_at_a_breakpoint_is_waiting_and_resumes(cli):
    assert "at a breakpoint" in cli("run", ":breaks", "{}", "--thread", "t")
    assert "past it" in cli("runs", "resume", ":breaks", "t")


@pytest.fixture
def web(sqlite):
    with mounted(sqlite) as client:
        sign_in(client, sqlite)
        client.headers["Authorization"] = f"Bearer {approvers.add(connect(sqlite), 'bot')}"
        yield client


def offered(page):
    return re.findall(r'name="type" value="(\w+)"', page.text)


def test_every_page_opens_for_every_example_waiting_or_finished(web, sqlite):
    for name in MODULES:
        example(name, db=sqlite).run(task(name), thread_id=name)
    own_graphs.asks(sqlite).run({}, thread_id="odd")
    own_graphs.asks_a_person(sqlite).run({}, thread_id="person")

    pages = {r.thread_id: web.get(f"/requests/{r.id}") for r in Inbox(sqlite).pending()}
    assert {thread: offered(page) for thread, page in pages.items()} == {
        "mailer": ["approve", "reject"],
        **{thread: ["answer", "reject"] for thread in ("sign_off", "odd", "person")},
    }
    assert "Which &lt;b&gt;kettle" in pages["odd"].text
    for path in ("/runs", *(f"/run?thread={name}" for name in (*MODULES, "odd", "person"))):
        assert (web.get(path).status_code, web.get(f"/api{path}").status_code) == (200, 200)
    assert "Interrupt" in web.get("/").text
    assert "All about how hot" in web.get("/run?thread=orchestrator").text
    assert "41 bottles." in web.get("/run?thread=tool_loop").text


def test_a_refused_answer_stays_in_its_box(sqlite):
    agent, typed = own_graphs.asks(sqlite), '{"accepted": </textarea>'
    tab = Tab(sqlite).open(f"/requests/{agent.run({}, thread_id='t').pending[0].id}")

    tab.press("Send", value=typed, **{"as": "JSON"})

    assert (tab.response.status_code, "not JSON" in tab.text) == (422, True)
    assert value_of(tab.page.find(attrs={"name": "value"})) == typed
    assert "Your answer is recorded" in tab.press("Send", value='{"accepted": true}').text
    assert agent.resume("t").state["said"] == {"accepted": True}


def test_a_refused_answer_stays_in_its_form(sqlite):
    agent, typed = example("sign_off", db=sqlite), "Say </textarea>\nsorry."
    tab = Tab(sqlite).open(f"/requests/{agent.run(task('sign_off'), thread_id='t').pending[0].id}")

    tab.type(typed, "change").press("Send")

    assert (tab.response.status_code, tab.faults) == (422, ["accepted: Choose a value."])
    assert value_of(tab.control("change").textarea) == typed
    assert "Your answer is recorded" in tab.type("false", "accepted").press("Send").text
    assert agent.resume("t").state["change"] == typed


@pytest.mark.parametrize(("form_of_it", "value"), [("text", "42"), ("JSON", 42)])
def test_an_answer_is_text_or_json_as_chosen(form_of_it, value, web, sqlite):
    agent = own_graphs.asks(sqlite)
    path = f"/requests/{agent.run({}, thread_id='t').pending[0].id}"

    web.post(path, data=hidden(web.get(path)) | {"type": "answer", "as": form_of_it, "value": "42"})

    assert agent.resume("t").state["said"] == value


def test_the_api_says_what_a_request_takes_and_takes_an_answer(web, sqlite):
    agent = example("sign_off", db=sqlite)
    path = f"/api/requests/{agent.run(task('sign_off'), thread_id='t').pending[0].id}"
    shown = web.get(path).json()
    assert (shown["allowed"], shown["answer_schema"]["required"]) == (["answer", "reject"], ["accepted"])

    for refused in ({"type": "approve"}, {"type": "answer"}, {"type": "answer", "value": "yes"}):
        assert web.post(path, json=refused).status_code == 422
    decision = {"type": "answer", "value": {"accepted": True}}
    assert [web.post(path, json=decision).status_code for _ in range(2)] == [200, 409]
    assert agent.resume("t").status == "completed"


class Order(BaseModel):
    size: own_graphs.Size
    note: str = ""


@pytest.mark.parametrize(
    ("ask", "refused", "said", "taken"),
    [
        (lambda: interrupt("Which?"), {"type": "answer", "value": " "}, "is empty", 0),
        (lambda: interrupt("Which?"), {"type": "reject", "value": "no"}, "only with type 'answer'", "a"),
        (lambda: current_run().ask_person("Which?"), {"type": "answer", "value": ""}, "is empty", "a"),
        (lambda: current_run().ask_person("Which?"), {"type": "respond", "message": " "}, "is empty", "a"),
        (lambda: current_run().ask_person("Which?"), {"type": "reject", "mesage": "no"}, "mesage", "a"),
        *(
            (
                lambda: current_run().ask_person("Which?", output=Order).model_dump(),
                {"type": "answer", "value": value},
                said,
                {"size": {"litres": 2}, "note": "hot"},
            )
            for value, said in [
                ({"size": {"litres": 2}, "ntoe": "hot"}, "Did you mean 'note'"),
                ({"size": {"litres": 2, "pints": 1}}, "size.pints: there is no such field"),
            ]
        ),
    ],
)
def test_the_api_refuses_a_blank_answer_and_a_key_that_would_be_dropped(db, ask, refused, said, taken):
    agent = own_graphs.one_node(lambda state: {"said": ask()}, db=db)
    path = f"/api/requests/{agent.run({}, thread_id='t').pending[0].id}"

    with desk.client(db) as web:
        response = web.post(path, json=refused)
        assert (response.status_code, web.get(path).json()["status"]) == (422, "pending")
        assert said in response.json()["error"]
        assert web.post(path, json={"type": "answer", "value": taken}).status_code == 200
    assert agent.resume("t").state["said"] == taken


@pytest.mark.parametrize(
    "more",
    [
        {"additionalProperties": True},
        {"patternProperties": {"^b": {}}},
        {"allOf": [{"properties": {"b": {}}}]},
        {"anyOf": [{"properties": {"b": {}}}]},
    ],
)
def test_an_answer_may_have_keys_that_its_schema_takes_in_another_way(more):
    assert answer_faults({"properties": {"a": {}}} | more, {"a": 1, "b": 2}) == []
