import json

import pytest
from pydantic import BaseModel

from planloom import Budget, Threads, Verdict, react, teams, tool
from planloom.errors import BlockedError, ConfigError, HookError
from planloom.guards import Guard, redact
from planloom.storage import queue
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from tests.support.agents import PATTERNS, ask, build, echo, one_call_model, payments, results
from tests.support.stored import everything_stored

KEY = "sk-" + "a1B2" * 8
hide = redact().task


@pytest.mark.parametrize(
    ("text", "left"),
    [
        (f"Use {KEY}.", "Use [secret]."),
        ("AKIA" + "ABCD2345" * 2, "[secret]"),
        ("DB_PASSWORD=hunter2 and more", "DB_PASSWORD=[secret] and more"),
        ('api_key: "two words"', "api_key: [secret]"),
        ("Authorization: Bearer abcdefghijklmnop.qrs", "Authorization: Bearer [secret]"),
        ("postgresql://app:hunter2@db/app", "postgresql://app:[secret]@db/app"),
        ("-----BEGIN RSA PRIVATE KEY-----\nMIIB\n-----END RSA PRIVATE KEY-----\nok", "[secret]\nok"),
        ("Write to zoë.b+x@mail.example.org.", "Write to [email]."),
        ("Card 4111 1111 1111 1111, or 378282246310005.", "Card [card], or [card]."),
        ("GB82 WEST 1234 5698 7654 32", "[iban]"),
        ("BE68 5390 0754 7034 EUR 100", "[iban] EUR 100"),
        ("exp 2027 4111 1111 1111 1111", "exp 2027 [card]"),
        ('password:\thunter2 "passwd" => "x y"', 'password:\t[secret] "passwd" => [secret]'),
        ('{"password": {"value": "hunter2"}}', '{"password": "[secret]"}'),
        ('{"a": "ann@x.org", "a": 1}', '{"a": "[email]", "a": 1}'),
        ('{"ann@x.org": 10, "bob@x.org": 20}', '{"[email]": 10, "[email] 2": 20}'),
        pytest.param("[" * 5000 + '"ann@x.org"', "[" * 5000 + '"[email]"', id="deep"),
        ("078-05-1120", "[ssn]"),
        ("Ring +44 20 7946 0958 or (202) 555-0143.", "Ring [phone] or [phone]."),
    ],
)
def test_redact_hides(text, left):
    assert hide(text) == left


@pytest.mark.parametrize(
    "text",
    [
        "Order 4111111111111112 of 2026-01-05 came to $1,249.00, at 1767225600000.",
        "The task-management-and-planning-module used 120 tokens, in lodash@4.17.21.",
        '{"input_tokens": 7, "next_page_token": "abc",  "ratio": 0.4111111111111111}',
        # What the docs say that it misses.
        "Ann Lee, born 3 May 1980, of 12 High Street: ann at example dot org, c2stYTFCMmExQjJhMUIy.",
    ],
)
def test_redact_leaves(text):
    assert hide(text) == text


def test_redacted_data_is_still_data():
    given = {"note": f"line\n{KEY}", "card": 4111111111111111, "login": {"password": "x y"}, "n": 3}

    assert json.loads(hide(json.dumps(given))) == {
        "note": "line\n[secret]",
        "card": "[card]",
        "login": {"password": "[secret]"},
        "n": 3,
    }


def test_redact_keeps_what_it_is_told_to():
    assert redact(keep=["email"]).answer(f"a@example.org {KEY}") == "a@example.org [secret]"
    assert redact(on=["result"]).task is None
    with pytest.raises(ConfigError, match="Did you mean 'email'"):
        redact(keep=["emails"])


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_secret_in_the_task_or_a_result_reaches_neither_the_model_nor_the_database(pattern, sqlite):
    config = tool(lambda: {"key": KEY, "padding": "x " * 20_000}, name="config", effect="read")
    model = one_call_model("config")

    build(pattern, model, [config], guards=[redact()], db=sqlite).run(f"Check {KEY}.")

    seen = " ".join(sent.text for sent in model.calls)
    assert "Check [secret]." in seen and '"key": "[secret]"' in seen
    assert KEY not in seen + everything_stored(sqlite)


def test_an_error_is_screened_as_a_result_is():
    def fail():
        raise ValueError(f"bad key {KEY}")

    run = react(one_call_model("fail"), [fail], guards=[redact()]).run("Go.")

    assert results(run.state)[0]["error"] == "bad key [secret]"


def test_a_parents_guard_screens_its_childs_results_even_cached_ones():
    model = one_call_model("key")
    child = react(model, [tool(lambda: KEY, name="key", effect="read", cache=60)])
    child.run("Go.")

    teams.pipeline([child], guards=[redact()]).run("Go.")

    assert [model.calls[n].messages[-1].text for n in (1, 3)] == [KEY, "[secret]"]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_the_answer_is_rewritten_in_the_outcome_and_the_last_message(pattern):
    run = build(pattern, one_call_model("echo", value=1), [echo], guards=[Guard(answer=str.upper)]).run("Go.")

    assert (run.status, run.answer) == ("completed", "DONE")
    assert [m.text for m in run.state["messages"] if m.text.lower() == "done"] == ["DONE"]


@pytest.mark.parametrize("options", [{"verify": lambda task, answer: True}, {"budget": Budget(steps=1)}])
def test_a_blocked_answer_is_withheld(options):
    guard = Guard(answer=lambda text: Verdict(False, "No advice."))

    run = react(ScriptedModel(["Buy it."]), [echo], guards=[guard], **options).run("Go.")

    assert (run.status, run.reason, run.answer) == (
        "incomplete",
        "A guard blocked the answer. No advice.",
        None,
    )
    assert "Buy it" not in str(run.state["messages"])


def test_no_token_is_streamed_ahead_of_an_answer_guard():
    agent = react(ScriptedModel([f"It is {KEY}"]), guards=[redact()])

    assert [chunk.text for chunk, _ in agent.stream(ask(), stream_mode="messages")] == ["It is [secret]"]


def test_a_structured_answer_keeps_its_form_or_is_withheld():
    class Contact(BaseModel):
        email: str
        card: int = 0

    def run(answer):
        return react(ScriptedModel([answer]), output=Contact, guards=[redact()]).run("Go.")

    assert run({"email": "a@example.org"}).answer == Contact(email="[email]")
    assert run({"email": "", "card": 4111111111111111}).status == "incomplete"


def test_a_blocked_task_starts_nothing(sqlite):
    async def on_topic(text):
        return "order" in text

    agent = react(ScriptedModel(), guards=[Guard(task=on_topic)], db=sqlite)

    for start in (agent.run, agent.submit):
        with pytest.raises(BlockedError, match="blocked the task"):
            start("Write a poem.")

    assert Threads(sqlite).runs() == []


def test_a_queued_task_is_screened_before_it_is_stored(sqlite):
    thread_id = react(ScriptedModel(), guards=[redact()], db=sqlite).submit(f"Check {KEY}.")

    assert queue.oldest(connect(sqlite), thread_id).message["task"] == "Check [secret]."


def test_a_child_that_blocks_its_task_fails_alone():
    child = react(ScriptedModel(), name="child", guards=[Guard(task=lambda text: False)])

    run = react(one_call_model("child", goal="Go."), [child]).run("Go.")

    assert (run.status, results(run.state)[0]["reason"]) == ("completed", "A guard blocked the task.")


@pytest.mark.parametrize(
    "check", [lambda name, text: False, lambda name, text: 1 / 0, lambda name, text: None]
)
def test_a_result_that_is_blocked_or_cannot_be_checked_is_withheld_and_a_write_is_known_to_have_run(check):
    pay, paid = payments(approval=False)
    model = ScriptedModel([call("echo", value=1), call("pay", to="ann"), "Done."])

    read, write = results(react(model, [echo, pay], guards=[Guard(result=check)]).run("Go.").state)

    assert (read["type"], paid) == ("blocked", ["ann"])
    assert write.startswith("pay ran. A guard") and "ann" not in write


def test_an_answer_guard_that_raises_lets_no_answer_out():
    with pytest.raises(HookError, match="answer guard raised ZeroDivisionError"):
        react(ScriptedModel(["Hi."]), guards=[Guard(answer=lambda text: 1 / 0)]).run("Go.")
