"""Skills, the to-do list, tool search, and the example that uses them."""

import pytest

from planloom import Inbox, Model, kits, plan_execute, react, tool
from planloom.errors import ConfigError
from planloom.kits import skills_tool, todo_tool, tool_search
from planloom.testing import ScriptedModel, call
from tests.support.agents import echo, payments, results

SKILL = "---\nname: refunds\ndescription: How to refund a café order.\n---\n\nCheck the order first.\n"


def write_skill(root, text=SKILL, folder="refunds", **how):
    (root / folder).mkdir()
    (root / folder / "SKILL.md").write_text(text, **how)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_skills_body_and_files_load_only_on_demand(encoding, tmp_path):
    write_skill(tmp_path, encoding=encoding, newline="\r\n")
    (tmp_path / "refunds/limits.md").write_text("At most $500.")
    (tmp_path / "secret").write_text("no")
    files = ["", "limits.md", "../secret"]
    model = ScriptedModel([*(call("load_skill", name="refunds", file=file) for file in files), "Done."])
    skills = skills_tool(tmp_path)

    body, limits, outside = results(react(model, [skills]).run("Refund it.").state)

    assert skills.description.endswith("- refunds: How to refund a café order.")
    assert (body, limits) == ("Check the order first.\n\nIts other files:\n- limits.md", "At most $500.")
    assert "outside the folder" in outside["error"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Refunds\n", "line 1: there is no front matter"),
        ("---\nname: a\ndescription: Use when: asked\n---\n", "line 3: .* Put quotes"),
        ("---\nname: a\n---\nBody.", "has no description"),
        (SKILL, "both named 'refunds'"),
    ],
)
def test_a_skill_that_cannot_work_is_refused_with_its_file(text, message, tmp_path):
    write_skill(tmp_path)
    write_skill(tmp_path, text, "second")

    with pytest.raises(ConfigError, match=f"second/SKILL.md.*{message}"):
        skills_tool(tmp_path)


def test_the_latest_to_do_list_survives_every_summary():
    def todos(status):
        return call("write_todos", items=[{"text": "Read", "status": status}, {"text": "Ring the bank"}])

    reading = [call("echo", value=f"{n} " * 100) for n in range(30)]
    model = ScriptedModel([todos("doing"), todos("done"), *reading, "Done."])
    summariser = ScriptedModel(lambda sent: "Some reading.")

    react(Model(model, window=2500), [todo_tool(), echo], summariser=summariser).run("Go.")

    assert len(summariser.calls) > 1
    assert all("[x] Read\n[ ] Ring the bank" in sent.text for sent in model.calls[2:])
    assert "[~]" not in model.calls[-1].text


def hundreds():
    return [
        tool(lambda: "ok", name=f"report_{n}", description=f"Report {n}.", effect="read") for n in range(300)
    ]


def test_a_found_tool_is_shown_from_then_on_and_gated_as_ever(sqlite):
    pay, paid = payments()
    banned = tool(lambda: None, name="pay_everyone")
    model = ScriptedModel([call("find_tools", query="paying"), call("pay", to="ann"), "Paid."])

    def agent():
        tools = [echo, *tool_search([*hundreds(), pay, banned])]
        return react(model, tools, policy={"pay_everyone": "deny"}, db=sqlite)

    run = agent().run("Pay Ann.")
    Inbox(sqlite).approve(run.pending[0].id, by="ops")
    agent().resume(run.thread_id)

    assert [sent.tools for sent in model.calls] == [
        ["echo", "find_tools"],
        *[["echo", "find_tools", "pay"]] * 2,
    ]
    assert paid == ["ann"]


def test_a_planner_is_shown_the_hidden_tools_that_fit_its_task():
    pay, paid = payments(approval=False)
    model = ScriptedModel([{"steps": [{"id": "s", "tool": "pay", "args": {"to": "ann"}}]}, "Paid."])

    plan_execute(model, tool_search([*hundreds(), pay])).run("Pay Ann.")

    assert "pay: Pay someone." in model.calls[0].text and "report_" not in model.calls[0].text
    assert paid == ["ann"]


@pytest.mark.parametrize("name", [name for name in kits.__all__ if name.islower()])
def test_a_kit_that_was_not_called_is_refused(name):
    with pytest.raises(ConfigError, match=f"call it: {name}"):
        react(ScriptedModel(), [getattr(kits, name)])
