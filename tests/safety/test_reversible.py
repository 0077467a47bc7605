"""`redact(reversible=True)`."""

import re
import signal
from datetime import timedelta
from typing import Annotated

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, wrap_tool_call
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from pydantic import BaseModel, Field

from planloom import Inbox, Threads, create_agent, current_run, react, tool
from planloom.errors import ConfigError
from planloom.guards import redact
from planloom.kits import Memory
from planloom.testing import ScriptedModel, call, replay
from tests.support.agents import ask, one_call_model, results, thread
from tests.support.commands import start
from tests.support.gates import WAYS, agent_calling, told
from tests.support.processes import Child, lapse_leases, signal_self_at
from tests.support.stored import everything_stored, stored_by_table
from tests.support.system import wait_for

ANN, BOB = "ann@example.org", "bob@example.org"
GUARDS = [redact(reversible=True)]


def placeholders(text):
    return re.findall(r"\[[a-z]+_[a-z]{10}\]", text)


def mailing(**options):
    sent = []

    def mail(to: Annotated[str, Field(pattern="@")]) -> str:
        sent.append(to)
        return f"Sent to {to}."

    return tool(mail, **options), sent


def mailer():
    """It mails the last placeholder that it has read, and then repeats the result."""

    def reply(sent):
        last = sent.messages[-1]
        return last.text if last.type == "tool" else call("mail", to=placeholders(last.text)[-1])

    return ScriptedModel(reply)


@pytest.mark.parametrize("way", WAYS)
def test_the_tool_and_the_approver_get_the_value_and_the_model_never_does(way, sqlite):
    mail, sent = mailing(approval=True, effect="read" if way == "tree_of_thoughts" else "write")
    agent, model = agent_calling(
        way, mail, lambda text: {"to": [*placeholders(text), ""][0]}, db=sqlite, guards=GUARDS
    )
    run = agent.run(f"Mail {ANN}.", thread_id="t")

    assert run.pending
    while run.pending:
        for request in Inbox(sqlite).pending():
            assert (request.args, request.task) == ({"to": ANN}, f"Mail {ANN}.")
            Inbox(sqlite).approve(request.id, by="ops")
        run = agent.resume("t")
    assert set(sent) == {ANN}
    assert ANN not in told(model)
    assert len(set(placeholders(told(model)))) == 1


@pytest.mark.parametrize("make", [react, create_agent])
def test_the_caller_gets_the_values_in_every_way(make, db):
    agent, answer = make(mailer(), [mailing()[0]], db=db, guards=GUARDS), f"Sent to {ANN}."
    state = agent.invoke(ask(f"Mail {ANN}."), thread())
    streamed = [
        message.text for message, _ in agent.stream(ask(f"Mail {ANN}."), thread(), stream_mode="messages")
    ]

    assert state["messages"][-1].text == state["outcome"]["answer"] == streamed[-1] == answer
    assert agent.run(f"Mail {ANN}.", thread_id="t").answer == answer
    assert Threads(db).messages("t")[-1].text == Threads(db).runs()[0].answer == answer
    assert [event["text"] for event in agent.join_stream("t") if event["event"] == "text"] == [answer]
    assert ANN not in everything_stored(db).replace(stored_by_table(db)["planloom_placeholders"], "")


def test_it_needs_no_database_and_restores_a_typed_answer():
    class Contact(BaseModel):
        address: str

    model = ScriptedModel(lambda sent: {"address": placeholders(sent.messages[-1].text)[0]})

    assert react(model, output=Contact, guards=GUARDS).run(f"I am {ANN}.").answer == Contact(address=ANN)


def test_a_placeholder_lasts_as_long_as_its_thread_and_means_nothing_on_another(db):
    (mail, sent), model = mailing(effect="read", cache=60), mailer()
    agent = react(model, [mail], db=db, guards=GUARDS)
    agent.run(f"Mail {ANN}.", thread_id="t", tenant="acme")
    [own] = set(placeholders(told(model)))

    assert agent.run(f"Again, {own}.", thread_id="t", tenant="acme").answer == f"Sent to {ANN}."
    for tenant in ("acme", "other"):
        run = agent.run(f"Mail {own}.", tenant=tenant)
        assert results(run.state)[0]["type"] == "unknown_placeholder"
        assert ANN not in str(run.state)
    assert agent.run(f"Mail {ANN}.", tenant="acme").answer == f"Sent to {ANN}."
    assert len(set(placeholders(told(model)))) == 2
    assert set(sent) == {ANN}


def test_messages_that_the_caller_sends_back_are_hidden_again():
    agent = react(model := mailer(), [mailing()[0]], guards=GUARDS)
    earlier = agent.invoke(ask(f"Mail {ANN}."))["messages"]

    assert agent.run({"messages": [*earlier, ("user", f"Now {BOB}.")]}).answer == f"Sent to {BOB}."
    assert "@" not in told(model)


def test_a_secret_is_hidden_where_no_rule_would_know_it():
    def log_in(word: str):
        raise ValueError(f"{word} is wrong")

    def reply(sent):
        last = sent.messages[-1]
        return last.text if last.type == "tool" else call("log_in", word=placeholders(last.text)[0])

    run = react(model := ScriptedModel(reply), [log_in], guards=GUARDS).run('Use password: "hunter 2" now.')

    assert "hunter 2 is wrong" in run.answer
    assert "hunter" not in told(model)


@pytest.mark.parametrize("through", ["approval", "middleware"])
def test_an_edit_runs_as_typed_and_is_hidden_from_the_model_and_the_export(through, sqlite, tmp_path):
    (mail, sent), model = mailing(approval=through == "approval"), mailer()
    middleware = [HumanInTheLoopMiddleware({"mail": True})] * (through == "middleware")
    agent = create_agent(model, [mail], middleware=middleware, db=sqlite, guards=GUARDS)
    [request] = agent.run(f"Mail {ANN}.", thread_id="t").pending
    assert request.args == {"to": ANN}
    Inbox(sqlite).edit(request.id, {"to": BOB}, by="ops")

    assert (agent.resume("t").status, sent) == ("completed", [BOB])
    assert "@" not in told(model)
    Threads(sqlite).export("t", file := tmp_path / "run.json")
    assert "@example" not in file.read_text()
    assert (replay(file, agent).status, sent) == ("completed", [BOB])


def test_a_rejection_is_hidden_from_the_model(sqlite):
    agent = react(model := mailer(), [mailing(approval=True)[0]], db=sqlite, guards=GUARDS)
    Inbox(sqlite).reject(
        agent.run(f"Mail {ANN}.", thread_id="t").pending[0].id, by="ops", message=f"Use {BOB}."
    )

    assert f"Use {BOB}." in agent.resume("t").answer
    assert "@" not in told(model)


def test_rules_undo_and_a_fork_get_the_values(sqlite):
    seen = []
    mail, sent = mailing(check=lambda args: args["to"] == ANN, undo=lambda *given: seen.extend(given))
    agent = react(mailer(), [mail], db=sqlite, guards=GUARDS)
    agent.run(f"Mail {ANN}.", thread_id="t")

    assert agent.rollback("t").undone[0].args == {"to": ANN}
    assert seen == [{"to": ANN}, f"Sent to {ANN}."]
    assert agent.fork("t", step=2).answer == f"Sent to {ANN}."
    assert agent.fork("t", step=1, message=f"Mail {BOB}.").answer.startswith('{"error": "A rule refused')
    assert sent == [ANN]


def test_a_child_that_a_tool_starts_and_a_memory_get_placeholders(sqlite):
    inner = ScriptedModel(["Fine."])

    def mail(to: str):
        return current_run().call_agent(react(inner), f"Check {to}.").answer

    def remembering(sent):
        last = sent.messages[-1]
        return "Kept." if last.type == "tool" else call("remember", text=last.text)

    react(mailer(), [mail], guards=GUARDS).run(f"Mail {ANN}.")
    agent = react(ScriptedModel(remembering), db=sqlite, memory=Memory(sqlite), guards=GUARDS)
    agent.run(f"I am {ANN}.", user="ann")

    assert placeholders(told(inner))
    assert placeholders(stored_by_table(sqlite)["store"])
    assert ANN not in told(inner) + stored_by_table(sqlite)["store"]


def test_a_steer_from_another_process_can_be_used(sqlite):
    def wait():
        agent.steer("t", f"Mail {BOB}.")

    def reply(sent):
        last = sent.messages[-1]
        if len(sent.messages) <= 2:
            return call("wait")
        return last.text if last.type == "tool" else call("mail", to=placeholders(last.text)[0])

    agent = react(ScriptedModel(reply), [wait, mailing()[0]], db=sqlite, guards=GUARDS)

    assert agent.run("Wait.", thread_id="t").answer == f"Sent to {BOB}."


def looking_up(db):
    def reply(sent):
        last = sent.messages[-1]
        if last.type != "tool":
            return call("register")
        return last.text if last.name == "mail" else call("mail", to=placeholders(last.text)[0])

    return react(
        ScriptedModel(reply), [tool(lambda: BOB, name="register"), mailing()[0]], db=db, guards=GUARDS
    )


def killed(db):
    signal_self_at("after the record", signal.SIGKILL)
    looking_up(db).run("Register, and mail.", thread_id="t")


def test_a_value_from_a_write_outlasts_a_kill(db):
    assert Child(killed, db).result() == signal.SIGKILL
    lapse_leases(db)

    assert looking_up(db).resume("t").answer == f"Sent to {BOB}."


def queued_agent(db=None):
    return react(mailer(), [mailing()[0]], db=db, guards=GUARDS)


def test_a_worker_has_the_values_of_a_queued_message(postgres):
    queued_agent(postgres).submit(f"Mail {ANN}.")
    assert ANN not in stored_by_table(postgres)["planloom_submissions"]
    worker = start("worker", f"{__name__}:queued_agent", "--db", postgres)
    try:
        [run] = wait_for(lambda: Threads(postgres).runs(status="completed"))
    finally:
        worker.terminate()
        worker.wait(60)

    assert run.answer == f"Sent to {ANN}."


@pytest.mark.parametrize("how", ["erase", "prune"])
def test_erase_and_prune_remove_the_values(how, db):
    agent = react(mailer(), [mailing(approval=True)[0]], db=db, guards=GUARDS)
    Inbox(db).edit(agent.run(f"Mail {ANN}.", thread_id="t").pending[0].id, {"to": BOB}, by="ops")
    agent.resume("t")
    assert ANN in everything_stored(db)
    Threads(db).erase("t") if how == "erase" else Threads(db).prune(older_than=timedelta(0))

    assert [table for table, held in stored_by_table(db).items() if "@example" in held] == []
    assert [entry.by for entry in Inbox(db).audit() if entry.event == "edit"] == ["ops"]


def test_what_could_not_be_restored_is_refused():
    child = react(ScriptedModel([]), name="clerk", guards=GUARDS)

    with pytest.raises(ConfigError, match='needs "result"'):
        redact(reversible=True, on=["task"])
    with pytest.raises(ConfigError, match="db="):
        react(ScriptedModel([]), guards=GUARDS, checkpointer=InMemorySaver()).run("Hi.")
    with pytest.raises(ConfigError, match="top agent"):
        react(one_call_model("clerk", goal="Go."), [child]).run("Hi.")


def bouncing(to: str):
    raise ValueError(f"{to} bounced")


@pytest.mark.parametrize("make", [react, create_agent])
def test_what_middleware_makes_of_an_exception_is_hidden(make):
    @wrap_tool_call
    def explain(request, handler):
        try:
            return handler(request)
        except ValueError as error:
            return ToolMessage(f"Sorry: {error}", tool_call_id=request.tool_call["id"])

    agent = make(model := mailer(), [tool(bouncing, name="mail")], middleware=[explain], guards=GUARDS)

    assert agent.run(f"Mail {ANN}.").answer == f"Sorry: {ANN} bounced"
    assert ANN not in told(model)


def test_a_repeat_of_a_write_is_known_however_it_is_spelt():
    sent = []

    def mail(to: str, copies: int = 1) -> int:
        sent.append(to)
        return "unreadable"

    def reply(asked):
        [to] = placeholders(next(message.text for message in asked.messages if message.type == "human"))
        script = [
            call("mail", to=to),
            call("mail", to=to, copies=1),
            call("mail", to=to.strip("[]")),
            "Sent.",
        ]
        return script[sum(message.type == "tool" for message in asked.messages)]

    react(ScriptedModel(reply), [tool(mail, validate_result=True)], guards=GUARDS).run(f"Mail {ANN}.")

    assert sent == [ANN]


@pytest.mark.parametrize("make", [react, create_agent])
@pytest.mark.parametrize("on", [("task", "result"), ("result",)])
def test_a_providers_own_blocks_are_hidden_when_they_are_sent_back(make, on):
    def reply(sent):
        if (last := sent.messages[-1]).type == "human":
            return call("look_up") if last.text == "Mail her." else "Welcome."
        if last.name == "mail":
            return "Sent."
        made = {"id": "c1", "name": "mail", "args": {"to": last.text}}
        thinking = {"type": "thinking", "thinking": f"She is {last.text}.", "signature": "x"}
        use = {"type": "tool_use", "id": "c1", "name": "mail", "input": made["args"]}
        return AIMessage([thinking, use], tool_calls=[made])

    tools = [tool(lambda: ANN, name="look_up"), mailing()[0]]
    agent = make(model := ScriptedModel(reply), tools, guards=[redact(reversible=True, on=on)])
    earlier = agent.invoke(ask("Mail her."))["messages"]
    agent.run({"messages": [*earlier, ("user", "Thanks.")]})

    assert ANN in repr(earlier[3].content)
    assert ANN not in repr(model.calls[-1].messages)


@pytest.mark.parametrize("make", [react, create_agent])
@pytest.mark.parametrize("through", ["call_model", "call_tool", "call_agent", "invoke"])
def test_a_tools_own_calls_hide_its_values_and_give_them_back(make, through, sqlite):
    def reply(sent):
        last = sent.messages[-1]
        if last.type == "tool":
            return "Sent."
        [to] = placeholders(last.text)
        return f"Dear {to}" if last.text.startswith("Greet") else call("mail", to=to)

    model, letters = ScriptedModel(reply), []
    writer = react(model, name="writer")
    drafts = {
        "call_model": lambda to: current_run().call_model(f"Greet {to}").text,
        "call_tool": lambda to: current_run().call_tool("greet", {"to": to}).text,
        "call_agent": lambda to: current_run().call_agent(writer, f"Greet {to}").answer,
        "invoke": lambda to: writer.invoke(ask(f"Greet {to}"))["messages"][-1].text,
    }
    tools = [
        tool(lambda to: letters.append(drafts[through](to)), name="mail"),
        tool(lambda to: f"Dear {to}", name="greet"),
    ]
    make(model, tools, db=sqlite, guards=GUARDS).run(f"Mail {ANN}.")

    assert letters == [f"Dear {ANN}"]
    assert ANN not in told(model)
    assert [table for table, held in stored_by_table(sqlite).items() if ANN in held] == [
        "planloom_placeholders"
    ]


def test_a_tools_rules_can_compare_its_arguments_with_the_task(sqlite):
    tasks = []
    mail, sent = mailing(
        check=lambda args, run: args["to"] in run.task,
        approval=lambda args, run: args["to"] not in run.task,
        undo=lambda args, result, run: tasks.append(run.task),
    )
    agent = react(mailer(), [mail], db=sqlite, guards=GUARDS)
    agent.run(f"Mail {ANN}.", thread_id="t")
    agent.rollback("t")

    assert (sent, tasks) == ([ANN], [f"Mail {ANN}."])


def test_a_memory_is_searched_by_placeholder(sqlite):
    def reply(sent):
        if (last := sent.messages[-1]).type != "tool":
            return call("remember", text=last.text)
        return last.text if last.name == "recall" else call("recall", query=placeholders(told(model))[0])

    agent = react(model := ScriptedModel(reply), db=sqlite, memory=Memory(sqlite), guards=GUARDS)

    assert f"I am {ANN}." in agent.run(f"I am {ANN}.", user="ann").answer


@pytest.mark.parametrize("make", [react, create_agent])
def test_no_tool_gets_a_placeholder_once_the_guard_is_taken_away(make, sqlite):
    got = []
    mail = tool(lambda to: got.append(to), name="mail", approval=True, undo=lambda args, _: got.append(args))
    guarded, bare = (make(mailer(), [mail], db=sqlite, guards=guards) for guards in (GUARDS, []))
    Inbox(sqlite).approve(guarded.run(f"Mail {ANN}.", thread_id="t").pending[0].id, by="ops")

    with pytest.raises(ConfigError, match="that guard again"):
        bare.resume("t")
    assert guarded.resume("t").status == "completed"
    bare.rollback("t")
    assert got == [ANN, {"to": ANN}]
    [old] = placeholders(guarded.get_state({"configurable": {"thread_id": "t"}}).values["messages"][0].text)
    with pytest.raises(ConfigError, match="that guard again"):
        bare.run(f"Again, {old}.", thread_id="t")


@pytest.mark.parametrize(
    ("copy", "is_refused"),
    [
        (lambda name: name[:-2] + "]", True),
        (lambda name: name[:-2] + "a]", True),
        (str.upper, True),
        (lambda name: name.replace("_", "\\_"), True),
        (lambda name: "[email_addresses]", False),
    ],
)
def test_a_miscopied_placeholder_is_refused(copy, is_refused):
    def reply(sent):
        last = sent.messages[-1]
        return last.text if last.type == "tool" else call("mail", to=copy(placeholders(last.text)[0]))

    agent = react(ScriptedModel(reply), [tool(lambda to: "Sent.", name="mail")], guards=GUARDS)

    assert ("unknown_placeholder" in agent.run(f"Mail {ANN}.").answer) == is_refused


def test_the_reason_for_a_failure_is_kept_with_placeholders(sqlite, tmp_path):
    agent = create_agent(mailer(), [tool(bouncing, name="mail")], db=sqlite, guards=GUARDS)
    with pytest.raises(ValueError, match=ANN):
        agent.run(f"Mail {ANN}.", thread_id="t")
    Threads(sqlite).export("t", file := tmp_path / "run.json")

    assert ANN not in file.read_text()
    assert Threads(sqlite).runs()[0].reason == f"ValueError: {ANN} bounced"
