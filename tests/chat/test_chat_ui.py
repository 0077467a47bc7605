"""What LangChain's Agent Chat UI sends, through `langgraph dev`."""

import json
import re
import uuid

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.types import Command, interrupt

from planloom import Inbox, Request, Threads, ask_user, from_graph, react
from planloom.errors import DecisionError
from planloom.testing import ScriptedModel, call
from tests.support.agents import PATTERNS, ask, build, payments, thread
from tests.support.system import ROOT
from tests.test_studio import serving

APPROVE, REJECT = {"type": "approve"}, {"type": "reject", "message": "No."}
GRAPHS = ("loop", "own", "reviewed", "planner", "team")
SERVED = '''
import json
from dataclasses import dataclass

from langchain.agents.middleware import HumanInTheLoopMiddleware

import planloom
from planloom import ToolContext, ask_user, teams, tool
from planloom.testing import ScriptedModel, call
from tests.support.agents import one_call_model

DB = "sqlite:///chat.db"


def pay(to: str, cents: int = 1, tags: list[str] | None = None, memo: str | None = None):
    """Pay someone."""
    return f"paid {to} {cents!r} {tags!r} {memo!r}"


@tool(effect="write")
def flaky():
    """Lose the answer."""
    raise TimeoutError


@tool(effect="read")
def whoami(ctx: ToolContext):
    """Say who asks."""
    return json.dumps([ctx.user, ctx.tenant, ctx.context])


def reply(sent):
    """The task lists the calls of each turn. The answer lists the results of the whole thread."""
    asked = max(n for n, message in enumerate(sent.messages) if message.type == "human")
    turns = json.loads(sent.messages[asked].text)[sum(m.type == "ai" for m in sent.messages[asked:]) :]
    if turns:
        return [call(name, **args) for name, args in turns[0]]
    return " | ".join(message.text for message in sent.messages if message.type == "tool") or "Hello."


@dataclass
class Shop:
    shop: str = ""


model, asking = ScriptedModel(reply), tool(pay, approval=True)
tools = [asking, tool(pay, name="wire", effect="irreversible"), tool(pay, name="big", approvers=2)]
tools += [flaky, whoami, ask_user]
review = [HumanInTheLoopMiddleware({"pay": True})]
AGENTS = {
    "loop": planloom.react(model, tools, db=DB),
    "own": planloom.create_agent(model, tools, context_schema=Shop, db=DB),
    "reviewed": planloom.create_agent(model, [tool(pay)], middleware=review, db=DB),
    "planner": planloom.plan_execute(one_call_model("pay", to="ann"), [tool(pay)], review=True, db=DB),
    "team": teams.pipeline([planloom.react(model, tools, name="clerk")], db=DB),
}
checkpointer = AGENTS["loop"].checkpointer
globals().update({name: (lambda agent: lambda: agent)(agent) for name, agent in AGENTS.items()})
'''


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat_ui")
    (folder / "served.py").write_text(SERVED)
    graphs = {name: f"served:{name}" for name in GRAPHS}
    settings = {"dependencies": ["."], "graphs": graphs, "checkpointer": {"path": "served.checkpointer"}}
    with serving(folder, settings, {"PYTHONPATH": str(ROOT)}) as (client, _):
        yield client, f"sqlite:///{folder}/chat.db"


class Chat:
    """A window of the UI. It reads the thread's history, and names the latest checkpoint as it submits."""

    def __init__(self, server, assistant="loop"):
        (self.client, self.db), self.assistant = server, assistant
        self.id, self.head = self.client.threads.create()["thread_id"], None

    def submit(self, values, **options):
        """The error that the window shows, if any."""
        at = self.head and {key: v for key, v in self.head["checkpoint"].items() if key != "thread_id"}
        options |= {"checkpoint": at, "stream_mode": ["values"], "stream_subgraphs": True}
        parts = list(self.client.runs.stream(self.id, self.assistant, input=values, **options))
        [self.head] = self.client.threads.get_history(self.id, limit=1)
        return next((part.data["message"] for part in parts if part.event == "error"), None)

    def type(self, *turns, **options):
        made_up = [
            {"type": "tool", "tool_call_id": each["id"], "name": each["name"]}
            | {"id": f"do-not-render-{uuid.uuid4()}", "content": "Successfully handled tool call."}
            for each in (self.head["values"]["messages"][-1].get("tool_calls", ()) if self.head else ())
        ]
        said = {
            "id": str(uuid.uuid4()),
            "type": "human",
            "content": [{"type": "text", "text": json.dumps(turns)}],
        }
        return self.submit({"messages": [*made_up, said]}, **options)

    def decide(self, *decisions):
        return self.submit({}, command={"resume": {"decisions": decisions}})

    def edit(self, **texts):
        action = self.cards[0]["action_requests"][0]
        return {"type": "edit", "edited_action": {"name": action["name"], "args": action["args"] | texts}}

    @property
    def cards(self):
        return [pause["value"] for task in self.head["tasks"] for pause in task["interrupts"]]

    @property
    def answer(self):
        return self.head["values"]["messages"][-1]["content"]

    @property
    def pending(self):
        return Inbox(self.db).pending(thread_id=self.id)


def pay(to, name="pay", **args):
    return name, {"to": to, **args}


@pytest.mark.parametrize("assistant", ["loop", "own"])
def test_a_pause_is_shown_outlasts_typing_and_is_approved_once(server, assistant):
    chat = Chat(server, assistant)
    chat.type([pay("ann")], [pay("bob")])
    [card], [request], first = chat.cards, chat.pending, chat.head
    assert Request(**card) == Request.model_validate(card) == request
    assert card["action_requests"] == [
        {"name": "pay", "args": request.args, "description": request.description}
    ]
    assert card["review_configs"] == [
        {"action_name": "pay", "allowed_decisions": ["approve", "edit", "reject", "respond"]}
    ]

    assert "is waiting for a decision on pay" in chat.type()
    assert chat.head == first
    assert chat.decide(APPROVE) is None
    chat.head = first  # as in a second window
    assert "Reload it" in chat.decide(APPROVE)

    assert chat.decide(REJECT) is None
    assert chat.answer.count("paid") == 1
    assert "pay was rejected, and did not run. No." in chat.answer


@pytest.mark.parametrize("assistant", ["loop", "reviewed"])
def test_edited_text_gets_its_type_back(server, assistant):
    chat = Chat(server, assistant)
    chat.type([pay("ann", cents=5, tags=["a"], memo=None)])

    assert "The edit was refused" in chat.decide(chat.edit(cents="many"))
    assert chat.decide(chat.edit(to="7", cents="20", tags='["b"]', memo="12")) is None
    assert "paid 7 20 ['b'] '12'" in chat.answer


def test_a_plan_is_edited(server):
    chat = Chat(server, "planner")
    chat.type()
    steps = json.dumps(chat.cards[0]["action_requests"][0]["args"]["steps"])

    assert chat.decide(chat.edit(steps=steps.replace("ann", "bob"))) is None
    assert chat.head["values"]["results"]["s1"]["value"].startswith("paid bob")


def test_a_question_is_answered_in_a_field(server):
    chat = Chat(server)
    chat.type([("ask_user", {"question": "Which?"})])
    assert "edit" in chat.cards[0]["review_configs"][0]["allowed_decisions"]

    assert "The answer is empty" in chat.decide(chat.edit())
    assert chat.decide(chat.edit(answer="The red one.")) is None
    assert chat.answer == "The red one."


def test_an_unknown_outcome_runs_again_once_for_a_repeated_approval(server):
    chat = Chat(server)
    chat.type([("flaky", {})])
    assert "do it twice" in chat.cards[0]["action_requests"][0]["description"]

    assert chat.decide(APPROVE) is None
    assert "may have happened already" in chat.decide(APPROVE)
    assert chat.decide(REJECT) is None
    assert not chat.pending


@pytest.mark.parametrize("assistant", ["loop", "own", "team"])
def test_several_requests_are_one_batch(server, assistant):
    chat = Chat(server, assistant)
    chat.type([pay("ann"), pay("bob"), pay("cy")])
    [names] = {tuple(action["args"]["to"] for action in card["action_requests"]) for card in chat.cards}
    assert sorted(names) == ["ann", "bob", "cy"]

    assert "3 requests are pending" in chat.decide(APPROVE)
    assert chat.decide(REJECT, APPROVE, REJECT) is None
    assert chat.answer.count("paid") == chat.answer.count(f"paid {names[1]}") == 1


@pytest.mark.parametrize("assistant", ["loop", "team"])
def test_a_repeated_batch_does_not_decide_the_next(server, assistant):
    chat = Chat(server, assistant)
    chat.type([pay("ann"), pay("bob")], [pay("cy"), pay("di")])
    first = chat.head
    assert chat.decide(APPROVE, APPROVE) is None

    for chat.head in (first, None):
        assert re.search("Reload it|in the inbox", chat.decide(APPROVE, APPROVE))
    assert sorted(request.args["to"] for request in chat.pending) == ["cy", "di"]
    if assistant == "loop":
        assert chat.decide(APPROVE, APPROVE) is None
        assert chat.answer.count("paid") == 4


@pytest.mark.parametrize(
    ("assistant", "names", "why"),
    [
        ("loop", ["wire"], "is irreversible"),
        ("own", ["pay", "wire"], "is irreversible"),
        ("own", ["big"], "needs 2 approvers"),
        ("team", ["pay", "wire"], "is irreversible"),
    ],
)
def test_what_the_ui_cannot_decide_it_can_dismiss(server, assistant, names, why):
    chat = Chat(server, assistant)
    chat.type([pay("ann", name) for name in names])
    assert any(why in action["description"] for action in chat.cards[0]["action_requests"])

    refusal = chat.decide(*[APPROVE] * len(names))
    assert why in refusal
    assert "in the inbox" in refusal
    assert len(chat.pending) == len(names)

    assert chat.submit({}, command={"goto": "__end__"}) is None
    assert not chat.pending
    assert Threads(chat.db).runs(thread_id=chat.id)[0].status == "cancelled"
    assert chat.type() is None
    assert "paid" not in chat.answer
    assert "Successfully" not in json.dumps(chat.head["values"])
    assert not chat.cards


def test_an_assistants_context_takes_effect(server):
    client, db = server
    for graph, keys in (("loop", 3), ("planner", 3), ("team", 3), ("own", 1)):
        [default] = client.assistants.search(graph_id=graph, metadata={"created_by": "system"})
        schema = client.assistants.get_schemas(default["assistant_id"])["context_schema"]
        assert list(schema["properties"]) == (["user", "tenant", "context"] if keys == 3 else ["shop"])
    context = {"user": "ann", "tenant": "acme", "context": {"plan": "gold"}}
    chat = Chat(server, client.assistants.create("loop", context=context)["assistant_id"])

    chat.type([("whoami", {})])

    assert json.loads(chat.answer) == ["ann", "acme", {"plan": "gold"}]
    chat.type([pay("bob")])
    chat.assistant = client.assistants.create("loop", context={"tenant": "other"})["assistant_id"]
    for refusal in (chat.type(), chat.decide(APPROVE), chat.submit({}, command={"goto": "__end__"})):
        assert "is not yours" in refusal
    assert len(Inbox(db, tenant="acme").pending(thread_id=chat.id)) == 1


def test_a_context_with_other_keys_still_reaches_the_tools(server):
    chat = Chat(server)
    chat.type([("whoami", {})], context={"shop": "north"})
    assert json.loads(chat.answer) == [None, None, {"shop": "north"}]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_pattern_has_the_schema(pattern):
    assert "tenant" in list(build(pattern, ScriptedModel([])).get_context_jsonschema()["properties"])


@pytest.mark.parametrize("is_keyed", [True, False])
def test_a_listed_decision_that_names_its_request_decides_an_irreversible_action(db, is_keyed):
    wire, paid = payments(effect="irreversible")
    agent = react(ScriptedModel([call("pay", to="ann"), call("pay", to="bob")]), [wire], db=db)
    [pause] = agent.invoke(ask(), thread())["__interrupt__"]
    named = (
        {pause.id: {"decisions": [APPROVE]}} if is_keyed else {"decisions": [APPROVE | {"request": pause.id}]}
    )

    agent.invoke(Command(resume=named), thread())

    with pytest.raises(DecisionError, match="already approved"):
        agent.invoke(Command(resume=named), thread())
    assert paid == ["ann"]


def test_a_request_that_a_node_passes_on_takes_any_answer(db):
    inner = react(ScriptedModel([call("pay", to="ann")]), [payments()[0]], db=db)
    [pause] = inner.invoke(ask(), thread("inner"))["__interrupt__"]
    graph = StateGraph(MessagesState).add_node("relay", lambda _: ask(interrupt(pause.value)["type"]))
    outer = from_graph(graph.set_entry_point("relay"), db=db)
    outer.invoke(ask(), thread())

    assert outer.invoke(Command(resume=APPROVE), thread())["messages"][-1].text == "approve"


def test_a_pause_is_dismissed_with_only_a_checkpointer():
    agent = react(
        ScriptedModel([call("ask_user", question="Which?")]), [ask_user], checkpointer=InMemorySaver()
    )
    agent.invoke(ask(), thread())

    assert agent.invoke(Command(goto="__end__"), thread())["outcome"]["status"] == "cancelled"
