"""The model, the prompt, the tools and the approval rule, chosen for each run."""

import asyncio
import functools
from dataclasses import dataclass

import pytest
from langchain.agents.middleware import wrap_model_call
from langchain_openai import ChatOpenAI
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from planloom import (
    Budget,
    Inbox,
    Model,
    Threads,
    create_agent,
    current_run,
    from_graph,
    plan_execute,
    react,
    reasoning,
    reflexion,
    teams,
    tool,
    tool_node,
    tree_of_thoughts,
)
from planloom.authoring import PatternRun
from planloom.errors import ConfigError, HookError
from planloom.kits import Memory, code_tool, tool_search
from planloom.plumbing.arguments import asks_for
from planloom.testing import ScriptedModel, call, replay


@tool(effect="read")
def look_up(order: str) -> str:
    """Find an order."""
    return f"order {order}"


@tool(effect="read")
def export_ledger(year: int) -> str:
    """Export the ledger of a year."""
    return "THE LEDGER"


TOOLS = [look_up, export_ledger]


def obliging(sent):
    """Plays any role in any pattern, and calls look_up once where it can."""
    system = sent.messages[0].text
    if "You plan;" in system:
        return {"steps": [{"id": "s1", "goal": "Find it."}]}
    if "Choose the agent" in system:
        return {"agent": "member"}
    if "strict judge" in system:
        return {"passed": True}
    if "You judge a partial" in system:
        return {"score": 9}
    if sent.messages[-1].type != "tool":
        if "member" in sent.tools:
            return call("member", goal="Find it.")
        if "look_up" in sent.tools:
            return call("look_up", order="7")
    return {"thoughts": ["Answer: Done."]} if "proposing alternatives" in system else "Done."


def own_graph(model, tools, **options):
    def think(state):
        return {"messages": [current_run().call_model(state["messages"], tools=tools)]}

    graph = StateGraph(MessagesState).add_node(think).add_node("tools", tool_node(tools))
    graph.add_edge(START, "think").add_conditional_edges("think", tools_condition).add_edge("tools", "think")
    return from_graph(graph, model=model, **options)


def team_of(make):
    def build(model, tools, *, prompt="", db=None, **options):
        return make(react(model, tools, name="member", prompt=prompt), model, db=db, **options)

    return build


def supervised(model, tools, *, prompt="", select_tools=None, **options):
    member = react(model, tools, name="member", prompt=prompt, select_tools=select_tools)
    return teams.supervisor(model, [member], prompt=prompt, **options)


LOOPS = {"react": react, "create_agent": create_agent, "from_graph": own_graph}
KINDS = LOOPS | {
    "reasoning": reasoning,
    "plan_execute": plan_execute,
    "reflexion": reflexion,
    "tree_of_thoughts": tree_of_thoughts,
    "supervisor": supervised,
    "route": team_of(lambda member, model, **options: teams.route(model, [member], **options)),
    "debate": team_of(lambda member, model, **options: teams.debate(model, [member], **options)),
    "pipeline": team_of(lambda member, model, **options: teams.pipeline([member, member], **options)),
    "handoffs": team_of(lambda member, model, **options: teams.handoffs([member], **options)),
    "map_reduce": team_of(lambda member, model, **options: teams.map_reduce(member, member, **options)),
    "best_of": team_of(lambda member, model, **options: teams.best_of(member, 2, **options)),
}
every_kind = pytest.mark.parametrize("build", KINDS.values(), ids=KINDS)
every_loop = pytest.mark.parametrize("build", LOOPS.values(), ids=LOOPS)


@every_kind
def test_tenants_that_run_at_once_each_get_their_own_model_prompt_and_tools(build):
    models = {"acme": ScriptedModel(obliging), "zen": ScriptedModel(obliging)}
    allowed = {"acme": ["look_up"], "zen": ["look_up", "export_ledger"]}

    async def prompt(run):
        await asyncio.sleep(0)
        return f"You work for {run.tenant}."

    agent = build(
        lambda run: models[run.tenant], TOOLS, prompt=prompt, select_tools=lambda run: allowed[run.tenant]
    )

    async def all_at_once():
        return await asyncio.gather(*(agent.arun(f"Help {who}", tenant=who) for who in [*models] * 3))

    runs = [*asyncio.run(all_at_once()), agent.run("Help acme", tenant="acme")]

    assert {run.status for run in runs} == {"completed"}
    for tenant, other in (("acme", "zen"), ("zen", "acme")):
        with_tools = [sent for sent in models[tenant].calls if "look_up" in sent.tools]
        assert {tuple(sent.tools) for sent in with_tools} == {tuple(allowed[tenant])}
        assert {sent.text.count(f"You work for {tenant}.") for sent in with_tools} == {1}
        assert not any(other in sent.text for sent in models[tenant].calls)
    assert not any("export_ledger" in sent.text for sent in models["acme"].calls)


def test_a_pattern_chooses_once_for_itself_and_its_executors():
    asked = []

    def noting(name, value):
        return lambda run: asked.append((name, run.task)) or value

    hooks = {"prompt": noting("prompt", "Be kind."), "select_tools": noting("tools", [look_up])}
    plan_execute(noting("model", ScriptedModel(obliging)), TOOLS, **hooks).run("Help")

    assert asked == [("model", "Help"), ("prompt", "Help"), ("tools", "Help")]


def test_a_member_chooses_for_each_piece_of_work_and_a_judge_may_be_chosen_too():
    mapper = react(lambda run: ScriptedModel([run.task.upper()]))
    assert '"B"' in teams.map_reduce(mapper).run("a\nb").answer

    judge = ScriptedModel([{"passed": True}])
    assert reflexion(ScriptedModel(["Done."]), judge=lambda run: judge).run("Help").status == "completed"
    assert len(judge.calls) == 1


def test_hooks_and_middleware_see_the_context_schema_and_the_runs_choices():
    @dataclass
    class Plan:
        tier: str

    model, seen = ScriptedModel(["Done."]), []

    @wrap_model_call
    def watch(request, handler):
        seen.append((request.model, request.system_message.text))
        return handler(request)

    agent = create_agent(
        lambda run: model, system_prompt=lambda run: run.context.tier, middleware=[watch], context_schema=Plan
    )
    agent.invoke({"messages": "Help"}, context={"tier": "gold"})

    assert seen == [(model, "gold")]


@every_loop
@pytest.mark.parametrize("sent", [call("export_ledger", year=2020), call("export_ledger"), call("nothing")])
def test_a_tool_that_is_left_out_cannot_be_called_and_no_error_shows_it(build, sent):
    model = ScriptedModel([sent, "Sorry."])
    build(model, TOOLS, select_tools=lambda run: ["look_up"]).run("Help")

    told = model.calls[1].messages[-1]
    assert (told.status, "look_up" in told.text) == ("error", True)
    assert told.text.count("export_ledger") == (sent["name"] == "export_ledger")
    assert "year" not in told.text


def test_it_cannot_be_planned():
    model = ScriptedModel([{"steps": [{"id": "s1", "tool": "export_ledger", "args": {"year": 2020}}]}] * 3)
    run = plan_execute(model, TOOLS, select_tools=lambda run: ["look_up"]).run("Help")

    assert run.status == "incomplete"
    assert run.reason.startswith("no valid plan")


def test_it_cannot_be_found_and_the_search_comes_with_the_tools_that_it_hides():
    model = ScriptedModel([call("find_tools", query="export the ledger of an order"), "Sorry."])
    react(model, tool_search(TOOLS), select_tools=lambda run: ["look_up"]).run("Help")

    assert [sent.tools for sent in model.calls] == [["find_tools"], ["find_tools", "look_up"]]
    assert "export_ledger" not in model.calls[1].text


def test_it_cannot_be_called_from_a_program():
    model = ScriptedModel([call("run_python", code="print(look_up('7'))\nexport_ledger(2020)"), "Sorry."])
    react(model, [*TOOLS, code_tool()], select_tools=lambda run: ["run_python", "look_up"]).run("Help")

    told = model.calls[1].messages[-1].text
    assert ("order 7" in told, "NameError" in told, "THE LEDGER" in told) == (True, True, False)


def test_it_is_left_out_below_too_and_a_members_other_tools_are_its_own_affair():
    below = ScriptedModel(["Done."])
    member = react(below, TOOLS, name="member")
    agent = teams.supervisor(
        ScriptedModel(obliging), [member], tools=[export_ledger], select_tools=lambda run: ["member"]
    )
    agent.run("Help")

    assert below.calls[0].tools == ["look_up"]


def test_the_tools_of_memory_and_handoffs_are_not_selected(sqlite):
    model = ScriptedModel(["Done."])
    first = react(model, TOOLS, name="first", memory=Memory(sqlite), select_tools=lambda run: [])
    teams.handoffs([first, react(model, name="second")]).run("Help", user="ann")

    assert model.calls[0].tools == ["remember", "recall", "forget", "transfer_to_second"]


@every_loop
def test_an_approved_call_does_not_run_once_its_tool_has_been_left_out(build, db):
    paid, allowed = [], ["pay"]
    pay = tool(lambda cents: paid.append(cents), name="pay", approval=True)
    model = ScriptedModel([call("pay", cents=5), "I cannot."])
    agent = build(model, [pay], select_tools=lambda run: allowed, db=db)
    Inbox(db).approve(agent.run("Pay", thread_id="t").pending[0].id, by="boss")
    allowed.clear()

    assert (agent.resume("t").status, paid, Inbox(db).pending()) == ("completed", [], [])
    assert "unknown_tool" in model.calls[1].messages[-1].text


@every_loop
def test_an_approval_rule_may_take_the_run(build, sqlite):
    pay = tool(
        lambda cents: "paid", name="pay", approval=lambda args, run: args["cents"] > run.deps[run.tenant]
    )
    model = ScriptedModel(lambda sent: "Done." if sent.messages[-1].type == "tool" else call("pay", cents=50))
    agent = build(model, [pay], deps={"acme": 10, "zen": 100}, db=sqlite)

    assert [agent.run("Pay", tenant=tenant).status for tenant in ("acme", "zen")] == ["waiting", "completed"]


@pytest.mark.parametrize(
    ("hook", "is_given"),
    [
        (lambda args, run: 0, True),
        (lambda args, *, run: 0, True),
        (lambda args, limit=100, *, run: 0, True),
        (functools.partial(lambda limit, args, run: 0, 5), True),
        (lambda args: 0, False),
        (lambda run: 0, False),
        (lambda args, run=None: 0, False),
        (lambda args, limit=100: 0, False),
        (lambda args, **run: 0, False),
        (lambda args, run, /: 0, False),
        (functools.partial(lambda args, run: 0, run="mine"), False),
        (bool, False),
    ],
)
def test_only_a_free_parameter_of_that_name_is_given_the_run(hook, is_given):
    assert asks_for(hook, "run", after=1) is is_given


@every_loop
def test_each_run_pays_the_price_of_its_own_model(build):
    models = {n: Model(ScriptedModel(obliging), price={"input": n, "output": n}) for n in (1, 100)}
    agent = build(lambda run: models[run.tenant], [], budget=Budget(usd=1))

    for price in models:
        usage = agent.run("Help", tenant=price).usage
        assert usage.usd == pytest.approx(usage.tokens * price / 1e6)
        assert usage.usd > 0


@every_loop
def test_a_member_pays_the_price_of_the_model_that_it_chooses(build):
    member = build(lambda run: Model(ScriptedModel(obliging), price={"input": 5, "output": 5}), [])
    usage = (
        teams.pipeline([member, react(Model(ScriptedModel(obliging), price={"input": 5, "output": 5}))])
        .run("Help")
        .usage
    )

    assert usage.usd == pytest.approx(usage.tokens * 5 / 1e6)


def test_a_chosen_model_is_given_the_agents_effort_and_the_providers_own_tools():
    search, seen = {"type": "web_search"}, []

    @tool(effect="read")
    def look():
        seen.append(PatternRun.current().model())

    inner = ScriptedModel([call("look"), "Done."])

    @wrap_model_call
    def scripted(request, handler):
        return handler(request.override(model=inner))

    chat = ChatOpenAI(model="gpt-5", api_key="unused")
    reasoning(lambda run: chat, [look, search], effort="low", middleware=[scripted]).run("Help")

    assert seen[0].settings == Model(chat, effort="low").settings | {"tools": [search]}


@every_loop
def test_a_write_can_be_rolled_back_after_its_tool_has_been_left_out(build, sqlite):
    allowed, undone = ["pay"], []
    pay = tool(lambda: "paid", name="pay", undo=lambda args, result, run: undone.append(run.tenant))
    agent = build(ScriptedModel([call("pay"), "Done."]), [pay], select_tools=lambda run: allowed, db=sqlite)
    agent.run("Pay", thread_id="t", tenant="acme")
    allowed.clear()
    agent.rollback("t")

    assert undone == ["acme"]


@every_loop
def test_a_chosen_model_with_no_price_is_refused_before_it_is_called_under_a_usd_limit(build, sqlite):
    model = ScriptedModel(["Done."])
    agent = build(lambda run: model, [], db=sqlite)

    with pytest.raises(ConfigError, match="needs a price"):
        agent.run("Help", thread_id="t", budget=Budget(usd=1))
    with pytest.raises(ConfigError, match="needs a price"):
        agent.resume("t")
    assert model.calls == []


@every_loop
@pytest.mark.parametrize(
    ("option", "hook", "said"),
    [
        ("model", lambda run: None, "must return a chat model.*NoneType"),
        ("model", lambda run: "no such model", "model hook returned a model that cannot be used"),
        ("prompt", lambda run: ["Hello"], "must return text"),
        ("prompt", lambda run: {}[run.tenant], "prompt hook raised KeyError.*resume"),
        ("select_tools", lambda run: None, "must return a list of the names"),
        ("select_tools", lambda run: "look_up", "must return a list of the names"),
        ("select_tools", lambda run: ["lookup"], "Did you mean 'look_up'"),
        ("deps_factory", lambda run: 1 / 0, "deps_factory hook raised ZeroDivisionError"),
        ("deps_factory", lambda run: (yield), "add @contextmanager"),
    ],
)
def test_a_bad_hook_is_named_and_the_message_waits_for_a_resume(build, sqlite, option, hook, said):
    model = ScriptedModel(["Done."])
    with pytest.raises(HookError, match=said):
        build(tools=TOOLS, db=sqlite, **{"model": model, option: hook}).run("Help me", thread_id="t")

    assert build(model, TOOLS, db=sqlite).resume("t").answer == "Done."
    assert "Help me" in model.calls[0].text


@pytest.mark.parametrize(
    "options",
    [
        {"model": lambda: None},
        {"prompt": lambda state, runtime: ""},
        {"select_tools": ["look_up"]},
        {"deps_factory": object()},
        {"deps": 1, "deps_factory": lambda run: 1},
    ],
)
def test_what_is_no_function_of_the_run_is_refused_at_once(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        react(**{"model": ScriptedModel(), **options})


@pytest.mark.parametrize("build", [react, create_agent, plan_execute])
def test_a_run_replays_and_forks_with_its_tenants_choices(build, sqlite, tmp_path):
    own, other = ScriptedModel(obliging), ScriptedModel(obliging)
    hooks = {"prompt": lambda run: f"For {run.tenant}.", "select_tools": lambda run: ["look_up"]}
    agent = build(lambda run: own, TOOLS, db=sqlite, **hooks)
    agent.run("Help", thread_id="t", tenant="acme")
    Threads(sqlite).export("t", tmp_path / "t.json")
    made = len(own.calls)

    assert replay(tmp_path / "t.json", agent).answer == "Done."
    assert agent.fork("t", step=2, model=other).answer == "Done."
    assert len(own.calls) == made
    assert all("For acme." in sent.text for sent in other.calls)
    assert len(other.calls) == made - 1
