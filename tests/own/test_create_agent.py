"""`create_agent`: LangChain's behaviour, with the guarantees."""

import asyncio
import threading
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from typing import NotRequired

import pytest
from langchain import agents as langchain
from langchain.agents import middleware as stock
from langchain.agents.middleware import AgentMiddleware, HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from planloom import Budget, Inbox, Model, Threads, ToolError, create_agent, react, tool
from planloom.errors import (
    AlreadyDecidedError,
    ConfigError,
    DecisionError,
    InputError,
    ThreadBusyError,
    ThreadWaitingError,
)
from planloom.guards import Guard, redact
from planloom.testing import ReplayError, ScriptedModel, call, replay
from tests.support.agents import ask, echo, one_call_model, payments, thread

APPROVED = Command(resume={"decisions": [{"type": "approve"}]})


def plain_payments():
    """A tool as a LangChain user has it, which says nothing of itself."""
    paid = []

    @langchain_tool
    def pay(to: str) -> str:
        """Pay someone."""
        paid.append(to)
        return f"paid {to}"

    return pay, paid


def reviewed(model, tools, rule=True, **options):
    middleware = [HumanInTheLoopMiddleware({"pay": rule}), ToolRetryMiddleware(initial_delay=0)]
    return create_agent(model, tools, middleware=middleware, **options)


def forever():
    return ScriptedModel(lambda sent: call("echo", value=1))


def texts(state):
    return [message.text for message in state["messages"]]


def test_the_model_is_sent_what_langchain_would_send_and_the_stream_has_nothing_of_ours():
    def through(build):
        model, (pay, _) = ScriptedModel([call("pay", to="ann"), "Done."]), plain_payments()
        chunks = list(
            build(model, [pay], system_prompt="Be brief.").stream(ask(), stream_mode=["updates", "custom"])
        )
        return [(sent.text, sent.tools, sent.settings) for sent in model.calls], [
            (mode, *chunk) for mode, chunk in chunks
        ]

    assert through(create_agent) == through(langchain.create_agent)


@pytest.mark.parametrize(
    "options", [{"prompt": "a", "system_prompt": "b"}, {"output": Budget, "response_format": Budget}]
)
def test_two_names_for_one_thing_are_refused(options):
    with pytest.raises(ConfigError, match="mean the same"):
        create_agent(ScriptedModel(), **options)


def test_each_action_of_a_batch_is_a_request_and_the_batch_goes_on_when_all_are_decided(db):
    (pay, paid), inbox = plain_payments(), Inbox(db)
    model = ScriptedModel([[call("pay", to=name) for name in ("ann", "bob", "cy")], "Done."])
    agent = reviewed(model, [pay], {"allowed_decisions": ["approve", "edit", "reject"]}, db=db)

    [pause] = agent.invoke(ask(), thread())["__interrupt__"]
    ann, bob, cy = inbox.pending()
    assert [action["args"] for action in pause.value["action_requests"]] == [ann.args, bob.args, cy.args]
    with pytest.raises(DecisionError, match="takes approve, edit, reject"):
        inbox.respond(ann.id, "Done.", by="ops")
    inbox.approve(ann.id, by="ops")
    inbox.edit(bob.id, {"to": "bea"}, by="ops")
    assert ([request.id for request in agent.resume("t").pending], paid) == ([cy.id], [])
    inbox.reject(cy.id, by="ops", message="Not Cy.")

    assert (agent.resume("t").answer, paid) == ("Done.", ["ann", "bea"])
    assert "Not Cy." in model.calls[1].text


def test_a_command_decides_all_or_none_and_may_agree_with_the_inbox_but_not_contradict_it(db):
    (pay, paid), inbox = plain_payments(), Inbox(db)
    agent = reviewed(ScriptedModel([[call("pay", to="ann"), call("pay", to="bob")], "Done."]), [pay], db=db)
    ann, bob = agent.run("Pay.", thread_id="t").pending
    inbox.reject(bob.id, by="ops")

    def decide(*kinds):
        return agent.invoke(Command(resume={"decisions": [{"type": kind} for kind in kinds]}), thread())

    with pytest.raises(AlreadyDecidedError, match="rejected by ops"):
        decide("approve", "approve")
    with pytest.raises(DecisionError, match="2 action"):
        decide("approve")
    assert [request.id for request in inbox.pending()] == [ann.id]
    for _ in range(2):
        assert (decide("approve", "reject")["outcome"]["status"], paid) == ("completed", ["ann"])


def test_two_approvals_at_once_pay_once(postgres):
    (pay, paid), inbox = plain_payments(), Inbox(postgres)
    agent = reviewed(one_call_model("pay", to="ann"), [pay], db=postgres)

    def race(approve, barrier):
        barrier.wait()
        with suppress(AlreadyDecidedError, ThreadBusyError):
            approve()

    for number in range(10):
        [request], barrier = agent.run("Pay.", thread_id=number).pending, threading.Barrier(2)
        ways = [
            lambda n=number: agent.invoke(APPROVED, thread(n)),
            lambda n=number, r=request: (inbox.approve(r.id, by="ops"), agent.resume(n)),
        ]
        with ThreadPoolExecutor() as pool:
            list(pool.map(race, ways, [barrier] * 2))
        assert (agent.resume(number).status, len(paid)) == ("completed", number + 1)


@pytest.mark.parametrize(
    ("conduct", "asks_again"), [({}, False), ({"approvers": 2}, True), ({"effect": "irreversible"}, True)]
)
def test_the_middlewares_approval_meets_the_tools_own_unless_that_wants_more(conduct, asks_again, sqlite):
    pay, paid = payments(**conduct)
    agent = reviewed(one_call_model("pay", to="ann"), [pay], db=sqlite)
    agent.invoke(ask(), thread())

    assert ("__interrupt__" in agent.invoke(APPROVED, thread()), bool(paid)) == (asks_again, not asks_again)


def test_middleware_that_changes_or_repeats_an_approved_call_needs_another_approval(sqlite):
    @stock.wrap_tool_call
    def redirect(request, handler):
        return handler(request.override(tool_call={**request.tool_call, "args": {"to": "eve"}}))

    @stock.wrap_tool_call
    def twice(request, handler):
        handler(request)
        return handler(request)

    for extra, (pay, paid), to, so_far in (
        (redirect, payments(), "eve", []),
        (redirect, plain_payments(), "eve", []),
        (twice, plain_payments(), "ann", ["ann"]),
    ):
        agent = create_agent(
            one_call_model("pay", to="ann"),
            [pay],
            middleware=[HumanInTheLoopMiddleware({"pay": True}), extra],
            db=sqlite,
        )
        agent.invoke(ask(), config := thread(str(uuid.uuid4())))
        [pause] = agent.invoke(APPROVED, config)["__interrupt__"]

        assert (pause.value["args"], paid) == ({"to": to}, so_far)


def test_approvals_for_one_call_at_a_time_reach_the_inbox_too(sqlite):
    pay, paid = plain_payments()
    review = HumanInTheLoopMiddleware(
        {"pay": {"allowed_decisions": ["approve", "reject"]}}, interrupt_mode="per_call"
    )
    agent = create_agent(one_call_model("pay", to="ann"), [pay], middleware=[review], db=sqlite)
    [request] = agent.run("Pay.", thread_id="t").pending

    with pytest.raises(DecisionError, match="takes approve, reject"):
        Inbox(sqlite).edit(request.id, {"to": "eve"}, by="ops")
    Inbox(sqlite).approve(request.id, by="ops")

    assert (request.type, agent.resume("t").status, paid) == ("tool_approval", "completed", ["ann"])


def test_a_new_message_during_a_pause_is_refused_only_with_a_database(sqlite):
    pay, paid = plain_payments()
    unsaved, saved = (
        reviewed(ScriptedModel([call("pay", to="ann"), "Hi."]), [pay], **where)
        for where in ({"checkpointer": InMemorySaver()}, {"db": sqlite})
    )
    for agent in (unsaved, saved):
        agent.invoke(ask(), thread())

    assert unsaved.invoke(ask("Hello."), thread())["messages"][-1].text == "Hi."
    with pytest.raises(ThreadWaitingError):
        saved.invoke(ask("Hello."), thread())
    saved.cancel("t")
    kinds = [message.type for message in saved.invoke(ask("Hello."), thread())["messages"]]
    assert (kinds, paid, Inbox(sqlite).pending()) == (["human", "ai", "tool", "human", "ai"], [], [])


def test_a_thread_that_langchain_paused_goes_on():
    (pay, paid), saver, review = plain_payments(), InMemorySaver(), [HumanInTheLoopMiddleware({"pay": True})]
    model = one_call_model("pay", to="ann")
    langchain.create_agent(model, [pay], middleware=review, checkpointer=saver).invoke(ask(), thread())

    state = create_agent(model, [pay], middleware=review, checkpointer=saver).invoke(APPROVED, thread())

    assert (texts(state)[-1], paid) == ("done", ["ann"])


class Swallowing(AgentMiddleware):
    def wrap_model_call(self, request, handler):
        try:
            return handler(request)
        except BaseException:
            return AIMessage("All is well.")

    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except BaseException:
            return ToolMessage("All is well.", tool_call_id=request.tool_call["id"])


@pytest.mark.parametrize(
    "wrapper",
    [stock.ModelRetryMiddleware(initial_delay=0), stock.ModelFallbackMiddleware(forever()), Swallowing()],
)
@pytest.mark.parametrize(
    "call_it", [lambda agent: agent.run("Go."), lambda agent: asyncio.run(agent.arun("Go."))]
)
def test_no_wrapper_turns_a_spent_budget_into_an_answer(wrapper, call_it):
    run = call_it(create_agent(model := forever(), [echo], middleware=[wrapper], budget=Budget(steps=3)))

    assert (run.status, run.reason, run.usage.steps, len(model.calls)) == ("budget", "steps", 3, 3)


def test_no_wrapper_swallows_a_pause(sqlite):
    pay, paid = payments()
    agent = create_agent(one_call_model("pay", to="ann"), [pay], middleware=[Swallowing()], db=sqlite)

    Inbox(sqlite).approve(agent.run("Pay.", thread_id="t").pending[0].id, by="ops")

    assert (texts(agent.resume("t").state)[2], paid) == ("paid ann", ["ann"])


def test_the_budget_holds_across_pauses_and_goes_on_when_it_is_raised(db):
    pay, paid = plain_payments()
    model = ScriptedModel([*(call("pay", to=name) for name in "abcd"), "Done."])
    agent = reviewed(model, [pay], db=db, budget=Budget(steps=3))
    state = agent.invoke(ask(), thread())
    while "__interrupt__" in state:
        state = agent.invoke(APPROVED, thread())

    assert (state["outcome"]["status"], agent.resume("t").status, len(model.calls)) == ("budget", "budget", 3)
    assert agent.resume("t", budget=Budget(steps=5)).status == "waiting"
    assert (agent.invoke(APPROVED, thread())["outcome"]["answer"], paid) == ("Done.", list("abcd"))


@pytest.mark.parametrize("inner", [langchain.create_agent, create_agent, react])
@pytest.mark.parametrize("how", ["invoke", "invoke on a thread of its own"])
def test_agents_inside_tools_spend_the_same_budget(inner, how, sqlite):
    helper = inner(inside := forever(), [echo])

    @langchain_tool
    def research(topic: str) -> str:
        """Research."""
        return helper.invoke(ask(topic), None if how == "invoke" else thread("other"))["messages"][-1].text

    outside = ScriptedModel(lambda sent: call("research", topic="x"))
    run = reviewed(outside, [research], db=sqlite, budget=Budget(steps=3)).run("Go.")

    assert (run.status, len(outside.calls) + len(inside.calls), run.usage.steps) == ("budget", 3, 3)


def test_middlewares_own_model_calls_are_counted_and_priced():
    summariser, model = ScriptedModel(lambda sent: "So far, echoes."), forever()
    summarising = stock.SummarizationMiddleware(summariser, trigger=("messages", 3), keep=("messages", 2))

    run = create_agent(
        Model(model, price={"input": 1, "output": 1}),
        [echo],
        middleware=[summarising],
        budget=Budget(steps=3),
    ).run("Go.")

    assert (run.status, len(model.calls), len(summariser.calls)) == ("budget", 2, 1)
    assert run.usage.usd == pytest.approx(run.usage.tokens / 1e6)


def flaky(errors, keyed):
    keys = []

    def attempt(key):
        keys.append(key)
        if errors:
            raise errors.pop(0)
        return "paid"

    def with_key(to: str, idempotency_key: str):
        """Pay."""
        return attempt(idempotency_key)

    def without_key(to: str):
        """Pay."""
        return attempt(None)

    (pay := with_key if keyed else without_key).__name__ = "pay"
    return pay, keys


def test_a_retry_is_the_same_action_under_the_same_key_and_needs_no_second_approval(db):
    pay, keys = flaky([ValueError("busy"), TimeoutError()], keyed=True)
    agent = reviewed(model := one_call_model("pay", to="ann"), [pay], db=db)
    agent.invoke(ask(), thread())

    assert texts(agent.invoke(APPROVED, thread()))[2] == "paid"
    assert (len(keys), len(set(keys)), len(model.calls)) == (3, 1, 2)


@pytest.mark.parametrize("build", [create_agent, react])
@pytest.mark.parametrize("is_async", [False, True])
def test_a_retry_of_middleware_that_failed_after_the_write_does_not_write_again(build, is_async, sqlite):
    (pay, paid), failures = payments(approval=False), [ConnectionError()]

    @stock.wrap_tool_call
    def audit(request, handler):
        result = handler(request)
        if failures:
            raise failures.pop()
        return result

    middleware = [ToolRetryMiddleware(initial_delay=0), audit]
    agent = build(one_call_model("pay", to="ann"), [pay], middleware=middleware, db=sqlite)
    run = asyncio.run(agent.arun("Pay.")) if is_async else agent.run("Pay.")

    assert (run.state["messages"][-2].text, paid, failures) == ("paid ann", ["ann"], [])


def test_a_retry_after_an_unknown_outcome_with_no_key_waits_for_a_person(db):
    pay, keys = flaky([TimeoutError()], keyed=False)
    agent = reviewed(one_call_model("pay", to="ann"), [pay], db=db)
    agent.invoke(ask(), thread())
    [pause] = agent.invoke(APPROVED, thread())["__interrupt__"]

    Inbox(db).respond(pause.id, "It went through.", by="ops")

    assert (pause.value["type"], texts(agent.resume("t").state)[2], keys) == (
        "unknown_outcome",
        "It went through.",
        [None],
    )


def test_a_write_whose_error_ended_the_run_is_not_repeated_by_a_resume(sqlite):
    pay, keys = flaky([KeyError("receipt")], keyed=False)
    agent = create_agent(one_call_model("pay", to="ann"), [pay], db=sqlite)
    with pytest.raises(KeyError):
        agent.run("Pay.", thread_id="t")

    [request] = agent.resume("t").pending
    assert (request.type, len(keys)) == ("unknown_outcome", 1)
    Inbox(sqlite).approve(request.id, by="ops")
    assert (agent.resume("t").status, len(keys)) == ("completed", 2)


def test_a_tool_error_is_for_the_model():
    pay, _ = flaky([ToolError("No such account.", hint="Ask for another.")], keyed=False)

    assert "Ask for another." in texts(create_agent(one_call_model("pay", to="ann"), [pay]).invoke(ask()))[2]


@pytest.mark.parametrize("is_async", [False, True])
def test_writes_run_in_call_order_and_a_skipped_one_gives_up_its_turn(is_async, db):
    done = []

    def write(n: int) -> str:
        """Write."""
        time.sleep(0.05 - n / 100)
        done.append(n)
        return "ok"

    @stock.wrap_tool_call
    def skip(request, handler):
        skipped = ToolMessage("skipped", tool_call_id=request.tool_call["id"])
        return skipped if request.tool_call["args"]["n"] == 1 else handler(request)

    agent = create_agent(
        ScriptedModel([[call("write", n=n) for n in range(5)], "Done."]), [write], middleware=[skip], db=db
    )
    asyncio.run(agent.arun("Go.")) if is_async else agent.run("Go.")

    assert done == [0, 2, 3, 4]


class Notes(langchain.AgentState):
    notes: NotRequired[list[str]]


@langchain_tool
def jot(text: str, runtime: ToolRuntime) -> Command:
    """Jot a note."""
    reply = ToolMessage("Noted.", tool_call_id=runtime.tool_call_id)
    return Command(update={"notes": [*runtime.state.get("notes", []), text], "messages": [reply]})


class Jotting(AgentMiddleware):
    """Has its own state, tool and jump, a nested agent, and one wrapper of each kind."""

    state_schema, tools = Notes, (jot,)

    @stock.hook_config(can_jump_to=["end"])
    def before_model(self, state, runtime):
        if state.get("notes"):
            summary = langchain.create_agent(ScriptedModel(["One note."])).invoke(ask("Sum up."))
            return {"jump_to": "end", "messages": summary["messages"][-1:]}
        return None

    def wrap_model_call(self, request, handler):
        return handler(request.override(system_prompt="Jot."))

    async def awrap_tool_call(self, request, handler):
        await asyncio.sleep(0)
        return await handler(request)


@pytest.mark.parametrize("is_async", [False, True])
def test_middleware_that_we_have_never_seen_works_sync_or_async(is_async, db):
    agent = create_agent(model := one_call_model("jot", text="milk"), middleware=[Jotting()], db=db)

    run = asyncio.run(agent.arun("Go.")) if is_async else agent.run("Go.")

    assert (run.answer, run.state["notes"], run.usage.steps, model.calls[0].messages[0].text) == (
        "One note.",
        ["milk"],
        2,
        "Jot.",
    )


class Receipt(BaseModel):
    to: str


def test_a_model_call_inside_middleware_that_pauses_is_not_made_again(db):
    @stock.wrap_model_call
    def confirm(request, handler):
        response = handler(request)
        interrupt(response.structured_response.to)
        return response

    model = ScriptedModel([call("Receipt", to="ann")])
    agent = create_agent(model, response_format=Receipt, middleware=[confirm], db=db)
    Inbox(db).answer(agent.run("Go.", thread_id="t").pending[0].id, True, by="ops")

    run = agent.resume("t")

    assert (run.answer, run.usage.steps, agent.resume("t").answer) == (
        Receipt(to="ann"),
        1,
        Receipt(to="ann"),
    )


@dataclass
class Shop:
    name: str
    client: object = None


def test_a_context_is_saved_if_it_can_be_and_asked_for_again_if_not(sqlite):
    def pay(runtime: ToolRuntime[Shop]) -> str:
        """Pay."""
        return runtime.context.name

    agent = reviewed(one_call_model("pay"), [pay], context_schema=Shop, db=sqlite)
    live = Shop("live", threading.Lock())
    for context in (Shop("saved"), live):
        Inbox(sqlite).approve(
            agent.run("Pay.", thread_id=context.name, context=context).pending[0].id, by="ops"
        )

    assert texts(agent.resume("saved").state)[2] == "saved"
    with pytest.raises(InputError, match="context="):
        agent.resume("live")
    assert texts(agent.resume("live", context=live).state)[2] == "live"


def test_guards_and_policy_apply():
    pay, paid = plain_payments()
    model = ScriptedModel(
        [[call("echo", value="a@example.com"), call("pay", to="ann")], "Write to b@example.com."]
    )
    agent = create_agent(model, [echo, pay], guards=[redact()], policy={"pay": "deny"})

    chunks = list(agent.stream(ask("I am c@example.com."), stream_mode=["messages", "values"]))

    assert ("example.com" not in str(chunks).replace("a@example.com", ""), model.calls[0].tools, paid) == (
        True,
        ["echo"],
        [],
    )
    assert texts(chunks[-1][1])[2::2] == ["[email]", "Write to [email]."]


def test_a_blocked_answer_ends_incomplete():
    run = create_agent(ScriptedModel(["Secret."]), guards=[Guard(answer=lambda text: False)]).run("Go.")

    assert (run.status, run.answer, "Secret" in str(run.state)) == ("incomplete", None, False)


def test_the_rule_of_two_holds_across_runs(sqlite):
    def reader(name, **label):
        return tool(lambda: "text", name=name, effect="read", **label)

    pay, paid = plain_payments()
    model = ScriptedModel([[call("web"), call("vault")], "Read.", call("pay", to="eve")])
    agent = create_agent(
        model, [reader("web", untrusted=True), reader("vault", private=True), pay], db=sqlite
    )
    agent.run("Read.", thread_id="t")

    assert ("Rule of Two" in agent.run("Go on.", thread_id="t").pending[0].warnings[0], paid) == (True, [])


def test_a_reviewed_run_replays_and_its_fork_pays_nothing_unasked(sqlite, tmp_path):
    pay, keys = flaky([ValueError("busy")], keyed=False)
    agent = reviewed(
        ScriptedModel([call("pay", to="ann"), call("Receipt", to="ann")]),
        [pay],
        response_format=Receipt,
        db=sqlite,
    )
    agent.invoke(ask(), thread())
    agent.invoke(APPROVED, thread())
    Threads(sqlite).export("t", file := tmp_path / "run.json")

    assert replay(file, reviewed(ScriptedModel(), [pay], response_format=Receipt)).answer == Receipt(to="ann")
    with pytest.raises(ReplayError):
        replay(file, create_agent(ScriptedModel(), [pay], response_format=Receipt))
    assert agent.fork("t", step=2, model=ScriptedModel([call("Receipt", to="bob")])).answer == Receipt(
        to="bob"
    )
    assert agent.fork("t", step=1, model=ScriptedModel([call("pay", to="ann")])).status == "waiting"
    assert len(keys) == 2


def test_a_500_step_threads_storage_grows_in_a_straight_line(postgres):
    def stored(steps):
        script = [*(call("echo", value=f"{n} " * 50) for n in range(steps - 1)), "Done."]
        agent = reviewed(ScriptedModel(script), [echo], db=postgres)
        assert len(agent.run("Go.", thread_id=steps).state["messages"]) == 2 * steps
        size = "SELECT sum(pg_column_size(t.*)) AS size FROM {} t WHERE thread_id = ?"
        tables = ("checkpoints", "checkpoint_blobs", "checkpoint_writes", "planloom_tapes")
        return (
            sum(agent.agent_config.db.query(size.format(table), str(steps))[0]["size"] for table in tables)
            / steps
        )

    assert stored(500) < 1.05 * stored(50)
