import os
import runpy
import signal

import pytest

from examples import booking_site, browser_agent
from examples.booking_site import serve
from planloom import Inbox
from planloom.testing import ScriptedModel, call
from tests.recipes.real_client import MODELS, run_on
from tests.support.agents import results
from tests.support.processes import Child, lapse_leases, signal_self_at
from tests.support.system import node_modules, require

SERVER = "@playwright/mcp@0.0.86"
BOOKING = {"name": "Ann", "guests": "4"}


@pytest.fixture(autouse=True)
def programs(monkeypatch):
    require("chromium", "chromium")
    monkeypatch.setenv("PATH", str(node_modules(SERVER) / ".bin"), prepend=os.pathsep)


def test_it_runs_with_no_key_on_the_server_that_it_names(monkeypatch, capfd):
    monkeypatch.delenv("PLANLOOM_MODEL", raising=False)

    runpy.run_path(browser_agent.__file__, run_name="__main__")

    asked, ended = capfd.readouterr().out.splitlines()
    assert asked.endswith("Bookings so far: []") and ended.endswith(f"Bookings: {[BOOKING]}")
    assert SERVER in browser_agent.__doc__


@pytest.mark.parametrize("model", MODELS)
def test_one_variable_gives_it_a_real_client(model, monkeypatch, capfd):
    run_on(model, browser_agent, monkeypatch)

    assert capfd.readouterr().out.endswith(f"Bookings: {[BOOKING]}\n")


def killed(site, folder, path, window):
    """Dies with its browser open: while it waits for approval, or at `window` of the approved submit."""
    os.environ["PATH"] = path
    with browser_agent.build(ScriptedModel(browser_agent.stand_in), site, folder) as agent:
        if window:
            signal_self_at(window, signal.SIGKILL)
            agent.resume("t")
        else:
            agent.run(browser_agent.TASK, thread_id="t")
            signal.raise_signal(signal.SIGKILL)


def test_a_new_browser_submits_what_was_approved_and_a_kill_does_not_make_it_submit_twice(tmp_path):
    inbox = Inbox(db := f"sqlite:///{tmp_path}/agent.db")
    with serve() as (site, bookings):
        assert Child(killed, site, tmp_path, os.environ["PATH"], None).result() == signal.SIGKILL
        [request] = inbox.pending()
        assert (request.args["fields"], bookings) == ({"Name": "Ann", "Guests": "4"}, [])
        inbox.approve(request.id, by="ops")

        child = Child(killed, site, tmp_path, os.environ["PATH"], "after the effect")
        assert (child.result(), bookings) == (signal.SIGKILL, [BOOKING])
        lapse_leases(db)

        with browser_agent.build(ScriptedModel(browser_agent.stand_in), site, tmp_path) as agent:
            [request] = agent.resume("t").pending
            assert request.type == "unknown_outcome"
            inbox.respond(request.id, "The site has the booking.", by="ops")
            run = agent.resume("t")

    assert (run.status, bookings) == ("completed", [BOOKING])
    assert 'textbox "Guests"' in results(run.state)[0]


def test_no_click_key_or_script_gets_round_the_approval(tmp_path):
    script = "document.forms[0].submit()"
    attempts = [
        call("web_browser_click", target="button"),
        call("web_browser_type", target="input", text="Ann", submit=True),
        call("web_browser_press_key", key="Enter"),
        call("web_browser_evaluate", function=f"() => {script}"),
        call("read_page", path=f"javascript:{script}"),
    ]
    model = ScriptedModel([call("read_page", path="/?name=Ann&guests=4"), attempts, "I could not."])

    with serve() as (site, bookings), browser_agent.build(model, site, tmp_path) as agent:
        page, *refused = results(agent.run(browser_agent.TASK).state)

    assert "Book a table" in page and bookings == []
    assert [result["type"] for result in refused] == ["unknown_tool"] * 4 + ["invalid_arguments"]
    assert model.calls[0].tools == ["read_page", "submit_form"]


def approved_submit(folder, fields):
    """What the model is told of it, and the site's bookings."""
    model = ScriptedModel([call("submit_form", path="/", fields=fields, button="Book"), "Done."])
    with serve() as (site, bookings), browser_agent.build(model, site, folder) as agent:
        [request] = agent.run(browser_agent.TASK, thread_id="t").pending
        Inbox(f"sqlite:///{folder}/agent.db").approve(request.id, by="ops")
        return results(agent.resume("t").state)[0], bookings


def test_a_label_may_be_in_any_language(tmp_path, monkeypatch):
    monkeypatch.setattr(booking_site, "FORM", booking_site.FORM.replace("Name", "Prénom"))

    told, bookings = approved_submit(tmp_path, {"Prénom": "Ann", "Guests": "4"})

    assert "confirmed" in told and bookings == [BOOKING]


def test_a_submit_whose_next_page_cannot_be_read_is_not_told_as_a_failure(tmp_path, monkeypatch):
    post = "r = new XMLHttpRequest(); r.open('POST', '/', false); r.send('name=Ann&guests=4')"
    monkeypatch.setattr(booking_site, "FORM", f"""<button onclick="{post}; alert('Booked')">Book</button>""")

    told, bookings = approved_submit(tmp_path, {})

    assert bookings == [BOOKING]
    assert "was pressed" in told
