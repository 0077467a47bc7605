import subprocess
import sys

import pytest

from planloom.cli.terminal import say
from tests.support.commands import planloom


@pytest.mark.parametrize(
    ("pattern", "answer"),
    [
        ("react", "Refunded $249.00"),
        ("plan_execute", "€310.0"),
        ("tree_of_thoughts", "(9 - 13) * (4 - 10)"),
        ("reflexion", "Reply STOP"),
        ("reasoning", "$387.00"),
    ],
)
def test_each_pattern_completes_and_says_that_a_stand_in_plays_the_model(pattern, answer):
    done = planloom("demo", "--yes", "--pattern", pattern)

    first, *_, answered, status = done.stdout.splitlines()
    assert "scripted stand-in" in first
    assert answer in answered
    assert (status.split()[0], done.returncode, done.stderr) == ("completed", 0, "")


@pytest.mark.parametrize(
    ("typed", "says"),
    [
        ("what\nreject\n", "Nothing was refunded"),
        ('edit\n{"order_id": 1}\nedit\n{"order_id": "1042", "amount": 5}\n', "Refunded $5.00"),
        ("respond\nDone by hand.\n", "Done by hand."),
    ],
)
def test_the_demo_asks_for_the_decision(typed, says):
    assert says in planloom("demo", typed=typed).stdout.rpartition(" answer ")[2]


def test_an_error_goes_to_stderr_with_no_traceback():
    done = planloom("demo", "--model", "openai:gpt-5")

    assert done.returncode == 1
    assert "OPENAI_API_KEY" in done.stderr
    assert "Traceback" not in done.stderr


def test_help_does_not_import_langgraph():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "planloom", "--help"], capture_output=True, text=True
    )

    assert "demo" in done.stdout
    assert "langgraph" not in done.stderr


def test_text_stays_text_in_the_terminal(capsys):
    say("model", "[bold]x[/bold] \x1b[2J\r")

    assert capsys.readouterr().out.strip() == r"model [bold]x[/bold] \x1b[2J\r"
