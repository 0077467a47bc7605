import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from planloom import Inbox, Threads, react
from planloom.cli import app
from planloom.errors import InputError
from planloom.storage.migrations import MIGRATIONS
from tests.support.agents import one_call_model, payments
from tests.support.commands import planloom


def test_a_new_project_works_from_init_to_rollback(tmp_path):
    def cli(*args, typed=""):
        return planloom(*args, typed=typed, cwd=tmp_path / "shop", PLANLOOM_DB="sqlite:///agent.db")

    assert planloom("init", "shop", cwd=tmp_path).returncode == 0
    assert subprocess.run([sys.executable, "-m", "pytest", "-q"], cwd=tmp_path / "shop").returncode == 0
    assert "nothing was written" in cli("init").stderr

    assert "still undecided" in cli("run", "agent:agent", "Refund 1042", "--thread", "t").stdout
    [request] = json.loads(cli("inbox", "list", "--json").stdout)
    assert (
        cli("inbox", "edit", request["id"], '{"order_id": "1042", "amount": 20}', "--by", "kim").returncode
        == 0
    )
    assert "Refunded $20.00" in cli("runs", "resume", "agent:graph", "t").stdout

    chat = cli("chat", "agent.py:agent", "--thread", "t", typed="Again\napprove\nAnd again\nreject\n").stdout
    assert chat.count("completed") == 2
    assert "already run" in chat
    rollback = cli("runs", "rollback", "agent:agent", "t")
    assert (rollback.returncode, rollback.stdout) == (0, "The last run made no writes.\n")
    assert "think -.-> act" in cli("graph", "agent:agent").stdout


@pytest.fixture
def cli(db):
    def invoke(*args):
        result = CliRunner().invoke(app, [*args, "--db", db], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return invoke


def waiting(db, thread_id="t", to="ann"):
    agent = react(one_call_model("pay", to=to), [payments()[0]], db=db)
    return agent.run(f"Pay {to}.", thread_id=thread_id).pending[0]


def test_listings_use_the_librarys_field_names_and_show_arguments(cli, db):
    request = waiting(db)

    assert json.loads(cli("inbox", "list", "--json")) == [request.model_dump(mode="json")]
    assert all(text in cli("inbox", "list") for text in (request.id, '{"to": "ann"}'))
    [run] = json.loads(cli("runs", "list", "--json"))
    assert (run["thread_id"], run["status"], run["usage"]["steps"]) == ("t", "waiting", 1)
    assert [moment["kind"] for moment in json.loads(cli("runs", "show", "t", "--json"))["timeline"]] == [
        "user",
        "model",
        "call",
    ]


@pytest.mark.parametrize("words", [["approve"], ["reject", "--message", "No."], ["respond", "Paid by hand."]])
def test_each_decision_is_recorded_with_its_author(words, cli, db):
    cli("inbox", words[0], waiting(db).id, *words[1:], "--by", "kim")

    assert [(entry.event, entry.by) for entry in Inbox(db).audit()][1:] == [(words[0], "kim")]


def test_text_never_acts_as_markup_or_an_escape(cli, db):
    request = waiting(db, "[red]t", to="\x1b[2J[bold]x\u202e\x9b")

    for shown in (
        cli("inbox", "list"),
        cli("inbox", "show", request.id),
        cli("runs", "list"),
        cli("runs", "show", "[red]t"),
    ):
        assert not {"\x1b", "\u202e", "\x9b"} & set(shown)
        assert "[bold]x" in shown


def test_cancel_migrate_and_prune(cli, db):
    assert f"migration {len(MIGRATIONS)}" in cli("db", "migrate")
    waiting(db)
    assert "0 thread(s)" in cli("db", "prune", "--older-than", "0s")

    cli("runs", "cancel", "t")

    assert Inbox(db).pending() == []
    assert "1 thread(s)" in cli("db", "prune", "--older-than", "0s")


@pytest.mark.parametrize(
    ("words", "says"),
    [
        (["inbox", "list"], "set PLANLOOM_DB"),
        (["inbox", "approve", "nope", "--db", "sqlite:///x.db"], "There is no request 'nope'"),
        (["run", "nowhere:agent", "Go."], "Cannot import nowhere"),
        (["graph", "broken:agent"], "ZeroDivisionError"),
    ],
)
def test_errors_go_to_stderr_with_no_traceback(words, says, tmp_path):
    (tmp_path / "broken.py").write_text("1 / 0")
    done = planloom(*words, cwd=tmp_path)

    assert (done.returncode, done.stdout, "Traceback" in done.stderr) == (1, "", False)
    assert says in done.stderr


def test_a_call_that_another_approver_has_edited_is_approved_only_as_it_now_is(sqlite):
    pay, paid = payments(approvers=2)
    agent = react(one_call_model("pay", to="ann"), [pay], db=sqlite)
    [request] = agent.run("Pay.", thread_id="t").pending
    Inbox(sqlite).edit(request.id, {"to": "eve"}, by="first")
    approve = ["inbox", "approve", request.id, "--by", "second", "--db", sqlite]

    assert """--args '{"to": "eve"}'""" in planloom(*approve).stderr
    assert planloom(*approve, "--args", '{"to": "eve"}').returncode == 0
    assert (agent.resume("t").status, paid) == ("completed", ["eve"])


def test_a_misspelt_status_is_an_error_and_not_an_empty_list(sqlite):
    with pytest.raises(InputError, match="Did you mean 'waiting'"):
        Threads(sqlite).runs(status="wating")
