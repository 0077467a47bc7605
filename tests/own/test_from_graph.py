"""`from_graph`, `tool_node` and `current_run`, on graphs of every kind."""

import asyncio
import signal
from dataclasses import dataclass, field
from typing import TypedDict

import pytest
from langchain import agents as langchain
from langchain_core.messages import AIMessage
from langchain_core.runnables import RunnableLambda
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, RetryPolicy, Send, interrupt
from pydantic import BaseModel, ValidationError

from planloom import (
    Budget,
    Inbox,
    Threads,
    ToolContext,
    create_agent,
    current_run,
    from_graph,
    react,
    tool,
    tool_node,
)
from planloom.errors import (
    AlreadyDecidedError,
    ConfigError,
    DecisionError,
    IncompatibleThreadError,
    InputError,
    RunStoppedError,
    ThreadWaitingError,
)
from planloom.kits import tool_search
from planloom.testing import ScriptedModel, call, replay
from tests.own.graphs import Log, chain
from tests.support.agents import ask, echo, one_call_model, payments, thread
from tests.support.bank import Bank
from tests.support.processes import Child, lapse_leases


def loop(model, tools):
    builder = StateGraph(MessagesState).add_node(
        "chat", lambda state: {"messages": [model.invoke(state["messages"])]}
    )
    builder.add_node("tools", tools).add_conditional_edges("chat", tools_condition)
    return builder.add_edge(START, "chat").add_edge("tools", "chat")


def approve_all(agent, db, run):
    while run.pending:
        for request in run.pending:
            Inbox(db).approve(request.id, by="ops")
        run = agent.resume(run.thread_id)
    return run


class Item(BaseModel):
    name: str


class Typed(BaseModel):
    run: str = "mine"
    items: list[Item] = []


@dataclass
class Plain:
    run: str = "mine"
    items: list[Item] = field(default_factory=list)


@pytest.mark.parametrize("state", [Typed, Plain])
def test_state_of_any_kind_outlasts_a_pause_and_none_of_its_keys_is_taken(state, db):
    async def confirm(state):
        return {"run": f"{state.run}, {state.items[0].name}, {interrupt('Sure?')}"}

    agent = from_graph(chain(lambda state: {"items": [Item(name="tea")]}, confirm, state=state), db=db)
    [request] = agent.run({"run": "ours"}, thread_id="t").pending
    Inbox(db).answer(request.id, None, by="ops")

    expected = {"run": "ours, tea, None", "items": [Item(name="tea")]}
    assert (request.type, request.args) == ("interrupt", {"value": "Sure?"})
    assert agent.resume("t").answer == agent.get_state(thread()).values == expected


def test_a_type_that_no_schema_names_is_refused_when_it_is_written(db):
    with pytest.raises(ConfigError, match=r"Item, which none of its schemas names"):
        from_graph(chain(lambda state: {"log": [Item(name="tea")]}), db=db).run({"log": []})


def test_the_builder_is_left_as_it_was_and_a_compiled_graph_keeps_its_options():
    builder, saver = chain(lambda state: {"log": [1]}, lambda state: {"log": [2]}), InMemorySaver()
    from_graph(builder)
    assert not builder.compiled

    agent = from_graph(builder.compile(checkpointer=saver, interrupt_before=["lambda1"], name="two"))
    run = agent.run({"log": []}, thread_id="t")

    assert (run.status, run.pending, agent.name, agent.checkpointer) == ("waiting", [], "two", saver)
    assert agent.resume("t").answer == {"log": [1, 2]}


def test_a_breakpoint_refuses_a_new_message_and_commands_steer_as_in_langgraph(db):
    agent = from_graph(
        chain(lambda state: {"log": [1]}, lambda state: {"log": [2]}), interrupt_after=["lambda0"], db=db
    )
    agent.invoke({"log": []}, thread())
    with pytest.raises(ThreadWaitingError):
        agent.invoke({"log": []}, thread())

    assert agent.invoke(Command(update={"log": ["by hand"]}), thread())["log"] == [1, "by hand", 2]
    assert agent.invoke(Command(goto="lambda1"), thread())["log"] == [1, "by hand", 2, 2]
    assert [run.status for run in Threads(db).runs()] == ["completed"] * 2


def test_there_is_no_default_budget_and_the_recursion_limit_stays():
    model = ScriptedModel(lambda sent: call("echo", value=1))
    with pytest.raises(GraphRecursionError):
        from_graph(loop(model, ToolNode([echo]))).invoke(ask(), {"recursion_limit": 140})
    assert len(model.calls) == 70


def test_a_stop_raises_from_invoke_if_the_schema_has_its_own_outcome():
    class Own(TypedDict):
        outcome: str

    def work(state):
        return {"outcome": "".join(model.invoke("Go.").text for _ in range(2))}

    model = ScriptedModel(lambda sent: "x")
    assert from_graph(chain(work, state=Own)).invoke({"outcome": ""}) == {"outcome": "xx"}
    limited = from_graph(chain(work, state=Own), budget=Budget(steps=1))
    with pytest.raises(RunStoppedError, match="budget: steps"):
        limited.invoke({"outcome": ""})
    assert limited.run({"outcome": ""}).status == "budget"


def test_a_stream_of_values_ends_with_the_stop():
    agent = from_graph(
        loop(ScriptedModel(lambda sent: call("echo", value=1)), tool_node([echo])), budget=Budget(steps=2)
    )

    assert list(agent.stream(ask(), stream_mode="values"))[-1]["outcome"]["status"] == "budget"


@pytest.mark.parametrize("how", ["invoke", "ainvoke", "stream", "batch", "blocking", "caught", "in a router"])
def test_a_model_that_a_node_calls_directly_is_counted_and_stopped(how, sqlite):
    model = ScriptedModel(lambda sent: "x")

    async def awaiting(state):
        await model.ainvoke("Go.")

    async def blocking(state):
        model.batch(["Go.", "Go."])

    def caught(state):
        try:
            model.invoke("Go.")
        except BaseException:
            return {"log": ["All is well."]}

    def calling(method):
        return lambda state: list(method()) and None

    nodes = {"ainvoke": awaiting, "blocking": blocking, "caught": caught, "in a router": lambda state: None}
    nodes |= {
        "invoke": calling(lambda: model.invoke("Go.")),
        "stream": calling(lambda: model.stream("Go.")),
        "batch": calling(lambda: model.batch(["a", "b"])),
    }
    builder = StateGraph(Log).add_node("again", nodes[how]).add_edge(START, "again")
    builder.add_conditional_edges(
        "again", lambda state: (how != "in a router" or model.invoke("Go.")) and "again"
    )

    run = from_graph(builder, db=sqlite, budget=Budget(steps=3)).run({"log": []})

    assert (run.status, run.usage.steps, len(model.calls), run.state["log"]) == ("budget", 3, 3, [])
    assert run.usage.tokens > 0


def test_many_sync_nodes_that_wait_on_the_runtime_do_not_starve_it(sqlite):
    child = from_graph(loop(ScriptedModel(lambda sent: "x"), tool_node([echo])))
    builder = StateGraph(Log).add_node(
        "one", lambda n: {"log": [current_run().call_agent(child, "Go.").answer]}
    )
    builder.add_conditional_edges(START, lambda state: [Send("one", n) for n in range(50)])

    assert from_graph(builder, db=sqlite).run({"log": []}).answer == {"log": ["x"] * 50}


def draft_pay_and(ending):
    def think(state):
        run = current_run()
        draft = run.call_model("Whom?").text
        paid = run.call_tool("pay", {"to": draft})
        return {"log": [draft, paid.text, ending()]}

    return think


@pytest.mark.parametrize("nesting", ["node", "subgraph", "unsaved subgraph", "invoked in a node"])
def test_a_node_that_asks_pays_and_pauses_does_neither_again(nesting, db):
    (pay, paid), model = payments(), ScriptedModel(["ann"])
    inner = chain(draft_pay_and(lambda: current_run().ask_person("Anything else?")))
    builder = {
        "node": inner,
        "subgraph": chain(inner.compile()),
        "unsaved subgraph": chain(inner.compile(checkpointer=False)),
        "invoked in a node": chain(lambda state, graph=inner.compile(): graph.invoke(state)),  # noqa: B008
    }[nesting]
    agent = from_graph(builder, model=model, tools=[pay], db=db)
    Inbox(db).approve(agent.run({"log": []}, thread_id="t").pending[0].id, by="ops")
    Inbox(db).respond(agent.resume("t").pending[0].id, "No.", by="ops")

    run = agent.resume("t")

    assert (run.answer, paid, run.usage.steps) == ({"log": ["ann", "paid ann", "No."]}, ["ann"], 1)


def paying(bank, db, script, ending, is_direct=False):
    model = ScriptedModel(script)

    def direct(state):
        current_run().call_tool("pay", {"to": model.invoke("Whom?").text})
        ending()

    pay = tool(bank.tool(), approval=False)
    return from_graph(chain(direct if is_direct else draft_pay_and(ending)), model=model, tools=[pay], db=db)


def pay_and_die(bank, db, is_direct):
    paying(bank, db, ["ann"], lambda: signal.raise_signal(signal.SIGKILL), is_direct).run(
        {"log": []}, thread_id="t"
    )


def test_a_node_that_asks_pays_and_is_killed_does_neither_again(db, tmp_path):
    bank = Bank(tmp_path / "bank")
    assert Child(pay_and_die, bank, db, False).result() == signal.SIGKILL
    lapse_leases(db)

    run = paying(bank, db, [], lambda: "alive").resume("t")

    assert (run.answer, len(bank.payments), run.usage.steps) == ({"log": ["ann", "paid ann", "alive"]}, 1, 1)


@pytest.mark.parametrize("reply", ["ann", "bob"])
def test_a_different_reply_after_a_restart_leads_to_no_second_write_without_a_person(reply, db, tmp_path):
    bank = Bank(tmp_path / "bank")
    assert Child(pay_and_die, bank, db, True).result() == signal.SIGKILL
    lapse_leases(db)

    run = paying(bank, db, [reply], lambda: None, is_direct=True).resume("t")

    shown = [(request.args, '"ann"' in request.warnings[0]) for request in run.pending]
    assert (shown, len(bank.payments)) == ([({"to": "bob"}, True)] * (reply == "bob"), 1)


def test_a_child_that_is_given_another_task_after_a_restart_makes_no_second_write_without_a_person(sqlite):
    (pay, paid), model = payments(approval=False), ScriptedModel(["ann", "bob"])
    child = react(
        ScriptedModel(
            lambda sent: (
                "Done." if sent.messages[-1].type == "tool" else call("pay", to=sent.messages[-1].text)
            )
        ),
        [pay],
    )

    def hand_over(state):
        current_run().call_agent(child, model.invoke("Whom?").text)
        interrupt("Go on?")

    agent = from_graph(chain(hand_over), db=sqlite)
    agent.invoke({"log": []}, thread())
    [pause] = agent.invoke(Command(resume=True), thread())["__interrupt__"]

    assert (pause.value["args"], paid) == ({"to": "bob"}, ["ann"])


def test_a_request_that_the_node_no_longer_reaches_is_closed(sqlite):
    (pay, paid), model = payments(), ScriptedModel(["ann", "bob"])
    agent = from_graph(
        chain(lambda state: current_run().call_tool("pay", {"to": model.invoke("?").text}) and None),
        tools=[pay],
        db=sqlite,
    )
    agent.run({"log": []}, thread_id="t")
    agent.resume("t")

    assert ([request.args for request in Inbox(sqlite).pending()], paid) == ([{"to": "bob"}], [])


def test_identical_calls_are_separate_actions_and_a_retry_policy_repeats_none(sqlite):
    (pay, paid), failures = payments(approval=False), [ConnectionError()]

    def twice(state):
        for _ in range(2):
            current_run().call_tool("pay", {"to": "ann"})
        if failures:
            raise failures.pop()

    builder = chain(twice, retry_policy=RetryPolicy(initial_interval=0, jitter=False))

    assert (from_graph(builder, tools=[pay], db=sqlite).run({"log": []}).status, paid) == (
        "completed",
        ["ann"] * 2,
    )


def test_calls_made_side_by_side_all_open_their_requests(db):
    pay, paid = payments()

    async def both(state):
        try:
            replies = await asyncio.gather(*(current_run().acall_tool("pay", {"to": to}) for to in "ab"))
        except Exception:
            return {"log": ["swallowed"]}
        return {"log": [reply.status for reply in replies]}

    agent = from_graph(chain(both), tools=[pay], db=db)
    first, second = sorted(
        agent.run({"log": []}, thread_id="t").pending, key=lambda request: request.args["to"]
    )
    Inbox(db).approve(first.id, by="ops")
    Inbox(db).reject(second.id, by="ops")

    assert (agent.resume("t").answer, paid) == ({"log": ["success", "error"]}, ["a"])


@pytest.mark.parametrize(
    "wrap",
    [tool_node, ToolNode, lambda tools: ToolNode(tools).with_fallbacks([RunnableLambda(lambda state: {})])],
)
def test_a_tool_node_is_gated_whether_it_is_ours_or_plain(wrap, db):
    pay, paid = payments()
    model = ScriptedModel([[call("pay", to="ann"), call("echo", value=1), call("pay", to="bob")], "Done."])
    agent = from_graph(loop(model, wrap([pay, echo])), db=db)

    run = agent.run("Pay.")
    assert (len(run.pending), paid) == (2, [])
    assert (approve_all(agent, db, run).answer, paid) == ("Done.", ["ann", "bob"])


def test_a_plain_tool_node_that_cannot_be_adopted_is_refused():
    pay, paid = payments()
    hidden = ToolNode([pay], handle_tool_errors=True)

    with pytest.raises(ConfigError, match=r"planloom\.tool_node"):
        from_graph(loop(ScriptedModel([call("pay", to="ann")]), lambda state: hidden.invoke(state))).run(
            "Pay."
        )
    with pytest.raises(ConfigError, match="from_graph"):
        loop(ScriptedModel([call("pay", to="ann")]), tool_node([pay])).compile().invoke(ask())
    assert paid == []


def test_tool_node_takes_the_keywords_of_langgraphs():
    class Chat(TypedDict):
        chat: list

    def fail() -> str:
        """Fail."""
        raise KeyError("x")

    node = tool_node([fail], name="acting", messages_key="chat", handle_tool_errors="It failed.")
    state = from_graph(chain(node, state=Chat)).invoke(
        {"chat": [AIMessage("", tool_calls=[call("fail") | {"id": "1"}])]}
    )

    assert (node.name, state["chat"][0].text) == ("acting", "It failed.")


class Age(BaseModel):
    years: int


def test_an_interrupts_answer_is_checked_and_its_rejection_cancels_the_run(db):
    agent, inbox = (
        from_graph(chain(lambda state: {"log": [interrupt("Age?", response_schema=Age).years]}), db=db),
        Inbox(db),
    )
    request, other = (agent.run({"log": []}, thread_id=name).pending[0] for name in "tu")

    with pytest.raises(DecisionError, match="years"):
        inbox.answer(request.id, {"years": "many"}, by="ops")
    with pytest.raises(ValidationError):
        agent.invoke(Command(resume={"years": "many"}), thread())
    inbox.answer(request.id, {"years": 7}, by="ops")
    inbox.reject(other.id, by="ops")
    with pytest.raises(AlreadyDecidedError):
        agent.invoke(Command(resume={"years": 8}), thread())

    assert (agent.resume("t").answer, agent.resume("u").status, inbox.pending()) == (
        {"log": [7]},
        "cancelled",
        [],
    )


def test_one_answer_never_serves_a_nodes_next_interrupt_too(db):
    failures = [KeyError()]

    def two_questions(state):
        first = interrupt("First?")
        if failures:
            raise failures.pop()
        return {"log": [first, interrupt("Second?")]}

    agent = from_graph(chain(two_questions), db=db)
    agent.invoke({"log": []}, thread())
    with pytest.raises(KeyError):
        agent.invoke(Command(resume=False), thread())

    assert [request.args["value"] for request in agent.resume("t").pending] == ["Second?"]
    assert agent.invoke(Command(resume={}), thread()).get("log") == []
    assert agent.invoke(Command(resume=0), thread())["log"] == [False, 0]


def test_an_interrupt_that_was_decided_while_its_process_was_dead_goes_on(sqlite):
    agent = from_graph(chain(lambda state: {"log": [interrupt("Sure?")]}), db=sqlite)
    [request] = agent.run({"log": []}, thread_id="t").pending
    agent.agent_config.db.query(
        "DELETE FROM writes WHERE channel = '__interrupt__'"
    )  # as if it was never saved
    Inbox(sqlite).answer(request.id, "Yes.", by="ops")

    assert agent.resume("t").answer == {"log": ["Yes."]}


def test_a_resume_after_update_state_and_a_rewind_work_as_in_langgraph(sqlite):
    def play(graph):
        graph.invoke({"log": []}, thread())
        graph.update_state(thread(), {"log": ["edited"]})
        first = graph.invoke(Command(resume="a"), thread())["log"]
        before = next(state for state in graph.get_state_history(thread()) if state.next == ("lambda1",))
        assert "__interrupt__" in graph.invoke(None, before.config)
        return first, graph.invoke(Command(resume="b"), thread())["log"]

    builder = chain(lambda state: {"log": [0]}, lambda state: {"log": [interrupt("?")]})

    assert (
        play(from_graph(builder, db=sqlite))
        == play(from_graph(builder, checkpointer=InMemorySaver()))
        == play(builder.compile(InMemorySaver()))
    )
    assert Inbox(sqlite).pending() == []


@pytest.mark.parametrize("nested", [False, True])
def test_end_stops_the_graph_and_the_next_run_starts_afresh(nested, sqlite):
    def decide(state):
        return {"log": ["decided"]} | (
            current_run().end("No.", status="incomplete", reason="why") if len(state["log"]) < 2 else {}
        )

    builder = chain(chain(decide).compile() if nested else decide, lambda state: {"log": ["later"]})
    agent = from_graph(builder, db=sqlite)

    for run in (agent.run({"log": []}, thread_id="t"), agent.resume("t")):
        assert (run.status, run.reason, run.answer, run.state["log"]) == (
            "incomplete",
            "why",
            "No.",
            ["decided"],
        )
    assert agent.run({"log": [1]}, thread_id="t").state["log"][-1] == "later"


def test_the_context_gives_the_runs_facts_typed_answers_and_events(sqlite):
    def work(state):
        run = current_run()
        age = run.call_model("Age?", output=Age)
        run.emit("aged", years=age.years)
        facts = [run.task, run.thread_id, run.user, run.tenant, run.context, run.deps, run.usage.steps]
        return {"log": [*facts, run.ask_person("Right?", output=Age).years]}

    agent = from_graph(
        chain(work), model=ScriptedModel([{"years": 7}]), deps="client", name="ager", db=sqlite
    )
    events = list(
        agent.stream(
            {"log": []},
            {"configurable": {"thread_id": "t", "user": "ann", "tenant": 5}},
            context={"k": 1},
            stream_mode="custom",
        )
    )
    Inbox(sqlite).respond(Inbox(sqlite).pending()[0].id, "Eight.", by="ops")
    assert "refused" in agent.resume("t").pending[0].warnings[0]

    assert {"event": "aged", "years": 7, "agent": "ager"} in events
    assert agent.invoke(Command(resume={"years": 8}), thread())["log"] == [
        '{"log": []}',
        "t",
        "ann",
        5,
        {"k": 1},
        "client",
        1,
        8,
    ]


async def blocks(state):
    current_run().call_model("Go.")


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (blocks, "await acall_model"),
        (lambda state: current_run().emit("tool_started"), "Choose another"),
        (lambda state: current_run().emit("mine", seq=1), "'seq'"),
        (lambda state: current_run().call_model("Go."), "model="),
        (lambda state: current_run().end("x", status="done"), "Unknown status"),
    ],
)
def test_misuse_of_the_context_is_explained(node, message):
    with pytest.raises(ConfigError, match=message):
        from_graph(chain(node)).run({"log": []})


def test_misuse_outside_a_run_is_explained():
    with pytest.raises(ConfigError, match="only inside a run"):
        current_run()
    with pytest.raises(InputError, match="its keys: log"):
        from_graph(chain(lambda state: None)).run("Go.")
    with pytest.raises(ConfigError, match="takes no `messages`"):
        react(ScriptedModel(), [tool(chain(lambda state: None).compile(), name="logger")])


@pytest.mark.parametrize("build", [react, create_agent, langchain.create_agent])
def test_an_agent_as_a_node_shares_the_budget_and_its_stop_is_the_graphs(build, sqlite):
    model = ScriptedModel([*[call("echo", value=n) for n in range(3)], "Done.", "Done."])
    agent = from_graph(
        chain(build(model, [echo]), lambda state: {"messages": [("ai", "Later.")]}, state=MessagesState),
        db=sqlite,
        budget=Budget(steps=2),
    )

    assert (agent.run("Go.", thread_id="t").status, len(model.calls)) == ("budget", 2)
    assert agent.resume("t", budget=Budget(steps=9)).answer == "Later."


def test_a_command_to_the_parent_graph_hands_over(sqlite):
    def transfer() -> Command:
        """Hand over."""
        return Command(graph=Command.PARENT, goto="other")

    builder = StateGraph(MessagesState).add_node(
        "first", create_agent(one_call_model("transfer"), [transfer], db=sqlite)
    )
    builder.add_node("other", lambda state: {"messages": [("ai", "Mine now.")]}).add_edge(
        START, "first"
    ).add_edge("other", END)

    assert (
        from_graph(builder).run("Go.").answer
        == builder.compile().invoke(ask())["messages"][-1].text
        == "Mine now."
    )
    assert [run.status for run in Threads(sqlite).runs()] == ["completed"]


def test_cancel_and_rollback_reach_a_graph(db):
    held = []
    hold = tool(
        lambda seat: held.append(seat), name="hold", undo=lambda args, result: held.remove(args["seat"])
    )
    agent = from_graph(
        chain(lambda state: current_run().call_tool("hold", {"seat": "1A"}) and interrupt("?")),
        tools=[hold],
        db=db,
    )
    agent.run({"log": []}, thread_id="t")

    agent.cancel("t")

    assert (agent.resume("t").status, Inbox(db).pending(), held) == ("cancelled", [], ["1A"])
    assert (len(agent.rollback("t").undone), held) == (1, [])


def test_a_later_turn_replays_with_its_typed_state_interrupts_and_direct_calls(db, tmp_path):
    def build(model, **options):
        def add(state):
            name = "".join(chunk.text for chunk in model.stream(f"After {state.items}?"))
            return {"items": [*state.items, Item(name=name)]}

        def pay_for(state):
            return {"run": current_run().call_tool("pay", {"to": interrupt("Whom?")}).text}

        return from_graph(
            chain(add, chain(pay_for, state=Typed).compile(), state=Typed), tools=[pay], **options
        )

    pay, paid = payments()
    agent = build(ScriptedModel(["green tea", "jam"]), db=db)
    for name in ("ann", "bob"):
        Inbox(db).answer(agent.run({"run": ""}, thread_id="t").pending[0].id, name, by="ops")
        run = approve_all(agent, db, agent.resume("t"))
    Threads(db).export("t", file := tmp_path / "run.json")

    assert (
        replay(file, build(ScriptedModel())).answer
        == run.answer
        == {"run": "paid bob", "items": [Item(name="green tea"), Item(name="jam")]}
    )
    assert paid == ["ann", "bob"]


@pytest.mark.parametrize("is_sent", [False, True])
def test_a_thread_whose_paused_node_was_renamed_is_kept_for_the_old_graph(is_sent, db):
    def build(name):
        builder = StateGraph(MessagesState).add_node(
            name, lambda state: {"messages": [("ai", interrupt("?"))]}
        )
        builder.add_conditional_edges(START, lambda state: Send(name, state) if is_sent else name)
        return from_graph(builder, db=db)

    Inbox(db).answer(build("old").run("Go.", thread_id="t").pending[0].id, "Yes.", by="ops")

    with pytest.raises(IncompatibleThreadError, match="the node 'old'"):
        build("new").resume("t")
    assert build("old").resume("t").answer == "Yes."


def test_a_replay_refuses_to_start_another_run_for_real(sqlite, tmp_path):
    pay, paid = payments(approval=False)
    other = react(one_call_model("pay", to="ann"), [pay])
    agent = from_graph(chain(lambda state: {"log": [other.run("Pay.").answer]}), db=sqlite)
    agent.run({"log": []}, thread_id="t")
    Threads(sqlite).export("t", file := tmp_path / "run.json")

    with pytest.raises(ConfigError, match="call_agent"):
        replay(file, agent)
    assert paid == ["ann"]


def test_a_model_that_a_node_binds_is_shown_the_declared_name_and_no_hidden_parameter():
    @tool(name="pay")
    def transfer(to: str, idempotency_key: str, caller: ToolContext) -> str:
        """Pay someone."""
        return f"{caller.user} paid {to}"

    model = ScriptedModel([call("pay", to="ann"), "Done."]).bind_tools([transfer])
    run = from_graph(loop(model, ToolNode([transfer]))).run("Pay.", user="bob")

    [shown] = (spec["function"] for spec in model.kwargs["tools"])
    assert (shown["name"], list(shown["parameters"]["properties"])) == ("pay", ["to"])
    assert run.state["messages"][-2].text == "bob paid ann"


def test_tool_search_is_refused_where_it_would_hide_nothing():
    with pytest.raises(ConfigError, match="ToolSearchMiddleware"):
        create_agent(ScriptedModel(), tool_search([echo]))
