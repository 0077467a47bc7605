"""A run's page and its API, over HTTP."""

# ruff: noqa: F811

import asyncio
import html
import random
import re
import threading
from typing import TypedDict

import pytest
from langgraph.graph import START, StateGraph

from planloom import Inbox, Threads, ToolError, from_graph, react, tool
from planloom.errors import ModelCallError
from planloom.pages.layout import plan_layout, tree_layout
from planloom.state.plan import dependencies
from planloom.storage.owners import EVERYONE
from planloom.testing import ScriptedModel, call, replay
from planloom.web.routes import runs as routes
from planloom.workers.advance import Crew
from tests.chat.test_wrong_owner import signed_in
from tests.once.test_first_release import stored  # noqa: F401
from tests.operate.test_timeline import replanner
from tests.support.agents import echo, one_call_model, payments
from tests.support.forms import Tab
from tests.support.system import wait_for

OWNER = {"tenant": "acme", "user": "ann"}


class Operator:
    """Limited to one tenant."""

    def __init__(self, db, tenant="acme"):
        self.web, self.csrf = signed_in(db, tenant)

    def page(self, run, **params):
        return self.web.get(f"/runs/{run.id}", params={"thread": run.thread_id, **params})

    def press(self, action, run):
        form = {"csrf": self.csrf, "action": action}
        return self.web.post(f"/runs/{run.id}", params={"thread": run.thread_id}, data=form)

    def api(self, run, action=None):
        method, path = ("POST", f"/api/runs/{run.id}/{action}") if action else ("GET", f"/api/runs/{run.id}")
        return self.web.request(method, path, params={"thread": run.thread_id})


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.text)).split())


def offered(page):
    return re.findall(r'name="action" value="(\w+)"', page.text)


def work(agent):
    """As a worker does."""

    async def sweep():
        for job in await (crew := Crew([agent])).due():
            await crew.advance(*job)

    asyncio.run(sweep())


def failed_run(db, thread_id="t"):
    """And its agent, whose model fails only once."""
    asked = []

    def reply(sent):
        asked.append(sent)
        if len(asked) == 1:
            raise ValueError("No such model.")
        return f"You said {sent.messages[-1].text}"

    agent = react(ScriptedModel(reply), db=db)
    with pytest.raises(ModelCallError):
        agent.run("First.", thread_id=thread_id, **OWNER)
    return agent, Threads(db).runs()[0]


def test_each_run_of_a_thread_has_its_own_address(db):
    agent, first = failed_run(db, thread_id := "a/b?c&d #é")
    agent.run("Second.", thread_id=thread_id, **OWNER)
    agent.submit("Third.", thread_id=thread_id, **OWNER)
    web = (operator := Operator(db)).web

    listed = web.get("/thread", params={"thread": thread_id}).text
    pages = [web.get(html.unescape(link)) for link in re.findall(r'card row" href="(.*?)"', listed)]

    assert [re.search("<h1>(.*)</h1>", page.text)[1] for page in pages] == ["Third.", "Second.", "First."]
    assert ("No such model." in pages[2].text, "Second." in pages[2].text) == (True, False)
    assert ["data-live" in page.text for page in pages] == [True, False, False]
    entries = operator.api(first).json()["timeline"]
    assert (entries[0], entries[1]["kind"]) == ({"kind": "user", "title": "", "text": "First."}, "error")
    for missing in ("nosuch", "%00"):
        assert web.get(f"/runs/{missing}", params={"thread": thread_id}).status_code == 404


def test_a_long_thread_and_a_long_run_can_be_read_whole(sqlite, monkeypatch):
    monkeypatch.setattr(routes, "RUNS_A_PAGE", 2)
    monkeypatch.setattr(routes, "LATEST_ROWS", 2)
    agent = react(one_call_model("echo", value="x" * 5000 + "the end"), [echo], db=sqlite)
    for number in range(3):
        agent.run(f"Task {number}.", thread_id="t", **OWNER)
    operator, run = Operator(sqlite), Threads(sqlite).runs()[-1]

    newer, older = (words(operator.web.get(f"/thread?thread=t&page={page}")) for page in (1, 2))
    assert [re.findall(r"Task \d|Older|Newer", page) for page in (newer, older)] == [
        ["Task 2", "Task 1", "Older"],
        ["Task 0", "Newer"],
    ]
    part = operator.page(run)
    assert ("2 earlier entries" in part.text, "the end" in part.text) == (True, False)
    whole = operator.web.get(html.unescape(re.search(r'href="([^"]*)">Show the whole run', part.text)[1]))
    assert ("earlier entries" in whole.text, whole.text.count("the end")) == (False, 2)


def test_a_failed_run_is_handed_to_a_worker_and_still_replays(db, tmp_path):
    (agent, run), operator = failed_run(db), Operator(db)
    assert offered(operator.page(run)) == ["resume", "cancel"]

    page = operator.press("resume", run)

    assert ("waiting for a worker" in page.text, offered(page)) == (True, ["cancel"])
    assert operator.api(run, "resume").status_code == 200
    work(agent)
    page = operator.page(run)
    assert ("You said First." in page.text, page.text.count("handed to a worker by eve")) == (True, 1)
    assert [event["event"] for event in agent.join_stream("t", **OWNER)][-1] == "run_ended"
    Threads(db).export("t", tmp_path / "run.json")
    assert replay(tmp_path / "run.json", agent).answer == "You said First."


def test_cancelling_touches_only_the_run_on_the_page(db):
    agent = react(one_call_model("pay", to="ann"), [payments()[0]], db=db)
    agent.run("First.", thread_id="t", **OWNER)
    for task in ("Second.", "Third."):
        agent.submit(task, thread_id="t", **OWNER)
    (third, _, first), operator = Threads(db).runs(), Operator(db)
    assert offered(operator.page(first)) == ["cancel"]
    assert operator.api(first, "resume").status_code == 409

    assert operator.press("cancel", third).url.path == "/thread"
    assert "cancelled by eve" in operator.press("cancel", first).text
    assert Inbox(db).pending() == []
    work(agent)
    again = operator.press("cancel", first)

    assert (again.status_code, "already ended" in again.text) == (409, True)
    assert operator.api(first, "cancel").status_code == 409
    assert [(r.task, r.status) for r in Threads(db).runs()] == [
        ("Second.", "waiting"),
        ("First.", "cancelled"),
    ]


def test_a_run_that_is_cancelled_in_its_write_stays_live_until_the_write_is_known(db):
    done = threading.Event()
    slow = tool(lambda: done.wait(60), name="ship", description="Ship it.")
    agent, operator = react(one_call_model("ship"), [slow], db=db), Operator(db)
    running = threading.Thread(target=agent.run, args=["Ship."], kwargs={"thread_id": "t", **OWNER})
    running.start()
    try:
        wait_for(lambda: (runs := Threads(db).runs()) and operator.api(runs[0]).json()["writes"])
        page = operator.press("cancel", run := Threads(db).runs()[0])
    finally:
        done.set()
        running.join()

    assert [said in page.text for said in ("cancelled by eve", ">under way<", "data-live")] == [True] * 3
    ended = operator.api(run).json()
    assert (ended["run"]["status"], ended["writes"][0]["outcome"]) == ("cancelled", "done")


def test_a_control_needs_the_forms_token_and_a_known_action(sqlite):
    _, run = failed_run(sqlite)
    operator = Operator(sqlite)
    assert operator.press("delete", run).status_code == 422
    operator.csrf = "another"
    assert operator.press("cancel", run).status_code == 403
    assert Threads(sqlite).runs()[0].status == "failed"

    assert operator.api(run, "cancel").json()["run"]["status"] == "cancelled"


def test_a_rollback_shows_what_was_undone_and_what_stands(db):
    def refuse(args, result):
        raise ToolError("It has left the depot.")

    pay = payments(approval=False, undo=lambda args, result: None)[0]
    ship = tool(lambda: "shipped", name="ship", description="Ship.", undo=refuse)
    mail = tool(lambda: "sent", name="mail", description="Mail.")
    script = [call("pay", to="ann"), call("ship"), call("mail"), "Done."]
    agent = react(ScriptedModel(script), [pay, ship, mail], db=db)
    agent.run("Go.", thread_id="t", **OWNER)
    [run], operator = Threads(db).runs(), Operator(db)
    assert "Rolled back" not in operator.page(run).text

    agent.rollback("t")

    shown, writes = words(operator.page(run)), operator.api(run).json()["writes"]
    assert "Rolled back : 1 stands, 1 undo failed, 1 undone." in shown
    assert "It has left the depot." in shown
    assert [(w["name"], w["rollback"]) for w in writes if not w["is_undo"]] == [
        *(("pay", "undone"), ("ship", "undo failed"), ("mail", "stands"))
    ]


def test_each_plan_has_its_graph_with_its_own_edges_results_and_filled_in_arguments(sqlite):
    replanner(sqlite).run("Pay.", thread_id="t", **OWNER)

    first, second = re.findall(
        r'<svg class="plan".*?</ol>', Operator(sqlite).page(Threads(sqlite).runs()[0]).text, re.S
    )

    assert re.findall(r"<title>(\w+ → \w+)", first) == ["ann → check", "check → never"]
    assert re.findall(r">(\w+ · [\w ]+)<", first) == ["ann · done", "check · failed", "never · not run"]
    assert re.findall(r"<title>(\w+ → \w+)", second) == ["bob → note", "ann → both", "note → both"]
    assert ("ann · kept" in second, 'class="args">paid ann, paid bob<' in second) == (True, True)


def test_no_edge_passes_through_a_box():
    dice = random.Random(17)
    for _ in range(200):
        names = [f"s{number}" for number in range(dice.randint(1, 9))]
        plan = [
            {"id": name, "goal": "Do.", "after": dice.sample(names[:at], dice.randint(0, min(at, 3)))}
            for at, name in enumerate(names)
        ]
        graph = plan_layout(plan)
        wanted = {(needed, step["id"]) for step in plan for needed in dependencies(step)}
        assert {(edge.source, edge.target) for edge in graph.edges} == wanted
        row_of = {box.step["id"]: box.row for box in graph.boxes}
        for edge in graph.edges:  # its curves keep between the rows, and it crosses a row straight down
            crossings = re.findall(r"([\d.]+) (\d+) V(\d+)", edge.path)
            assert len(crossings) == row_of[edge.target] - row_of[edge.source] - 1
            for x, top, bottom in (map(float, crossing) for crossing in crossings):
                assert not any(top < b.y < bottom and b.x <= x <= b.x + graph.w for b in graph.boxes)


def test_a_thought_is_pruned_only_once_its_search_has_ended():
    facts = [
        {"expanded": True, "score": 9},
        {"score": 1},
        {"error": "The hook raised."},
        {"parent": "1", "depth": 2, "final": True, "passed": False, "score": 5},
        {"parent": "1", "depth": 2, "final": True, "passed": True, "score": 5},
    ]
    tree = {"0": {"id": "0", "parent": None, "depth": 0, "text": "", "expanded": True}}
    tree |= {
        str(n): {"id": str(n), "parent": "0", "depth": 1, "text": ""} | f for n, f in enumerate(facts, 1)
    }

    going, ended = (tree_layout(tree, may_go_on=each).marks for each in (True, False))

    assert going == {"3": "failed", "4": "failed", "5": "passed"}
    assert ended == going | {"2": "pruned"}


def test_every_run_of_the_first_release_has_its_page(stored):
    operator = Operator(stored, tenant=EVERYONE)
    for run in Threads(stored).runs(limit=1000):
        page = operator.page(run)
        assert (run.thread_id, page.status_code, "Pay Ann." in page.text) == (run.thread_id, 200, True)
        if run.thread_id == "plan_execute, finished":
            assert "s1 · done" in page.text and 'class="args">ann<' in page.text


def test_a_users_own_plan_and_tree_are_not_taken_for_ours(sqlite):
    own = {"plan": "Plant.", "plan_id": 1, "round": 1, "tree": "oak", "results": 3}
    graph = StateGraph(TypedDict("Garden", dict.fromkeys(own, object)))
    graph.add_node("dig", lambda state: own).add_edge(START, "dig")
    from_graph(graph, db=sqlite).run({"tree": "elm"})

    page = Operator(sqlite, tenant=EVERYONE).page(Threads(sqlite).runs()[0])

    assert (page.status_code, "plan: Plant." in page.text, 'class="plan"' in page.text) == (200, True, False)


def test_a_model_with_no_price_is_not_shown_as_free(sqlite):
    react(ScriptedModel(["Hello."]), db=sqlite).run("Hi.", thread_id="t")

    for path in ("/run?thread=t", "/thread?thread=t", "/overview"):
        assert "no price" in Tab(sqlite).open(path).text


def test_an_error_does_not_say_where_the_database_is(sqlite):
    assert "There is no thread 't' in the database." in Tab(sqlite).open("/run?thread=t").text
