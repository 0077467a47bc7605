"""Over signatures and values: the model, the person and the tool all see one call, across a pause."""

import datetime
import enum
import inspect
import json
import uuid
from decimal import Decimal
from typing import Annotated, Any

import pytest
from hypothesis import HealthCheck, Phase, example, given, settings
from hypothesis import strategies as st
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from pydantic import AfterValidator, BaseModel, ConfigDict

from planloom import Inbox, create_agent, plan_execute, react, tool
from tests.support.agents import ask, echo, one_call_model, thread


class Speed(enum.Enum):
    FAST = "fast"
    SLOW = "slow"


class Shipment(BaseModel):
    model_config = ConfigDict(strict=True)

    on: datetime.date
    speed: Speed
    weight: int


# What LangChain, LangGraph and we use to mark something that is more than data.
MARKERS = ["lc", "type", "id", "kwargs", "__planloom_packed__", "__lc_escaped__", "__interrupt__", "$ref", ""]
EDGES = [2**53 + 1, 2**63, -(2**63) - 1, 2**64, 10**40, 0.1, 1e22, 1e-7, -0.0, 1.0, 1, True, 5e-324]
LOOKS_BUILT = {"lc": 1, "type": "constructor", "id": ["decimal", "Decimal"], "kwargs": {"value": "1"}}

texts = st.text(max_size=8) | st.sampled_from(
    ["a\0b", "\\u0000", "e\u0301", "\r\n", "😀", "[1]", "NaN", " 1"]
)
integers = st.integers() | st.integers(-(2**200), 2**200)
floats = st.floats(allow_nan=False, allow_infinity=False)
anything = st.recursive(
    st.none() | st.booleans() | integers | floats | texts | st.sampled_from([*EDGES, LOOKS_BUILT]),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(texts | st.sampled_from(MARKERS), inner, max_size=3)
    ),
    max_leaves=6,
)


def same(annotation, values):
    return values.map(lambda value: (annotation, value, value))


def shipment(on, speed, weight):
    sent = {"weight": weight, "speed": speed.value, "on": on.isoformat()}
    return Shipment, sent, Shipment(on=on, speed=speed, weight=weight)


# A parameter's type, what the model sends for it, and what the tool must get.
parameters = st.one_of(
    same(Any, anything),
    same(int, integers),
    same(float, floats),
    same(str, texts),
    same(list[int] | None, st.none() | st.lists(integers, max_size=3)),
    same(dict[str, Any], st.dictionaries(texts, anything, max_size=3)),
    st.decimals(allow_nan=False, allow_infinity=False).map(lambda d: (Decimal, str(d), d)),
    # Not whole ones, of which pydantic keeps the value but not always the exponent.
    floats.filter(lambda n: n % 1).map(lambda n: (Decimal, n, Decimal(repr(n)))),
    integers.map(lambda n: (Decimal, n, Decimal(n))),
    integers.map(lambda n: (Annotated[int, AfterValidator(lambda n: n * 100)], n, n * 100)),
    st.builds(shipment, st.dates(), st.sampled_from(Speed), integers),
)
names = st.sampled_from(["to", "amount", "type", "id", "value", "état"])


def function_taking(signature, got, returned):
    def act(**args):
        """Act."""
        got.append(args)
        return returned

    types = {name: annotation for name, (annotation, _, _) in signature.items()}
    only_by_name = inspect.Parameter.KEYWORD_ONLY
    act.__annotations__ = types | {"left_out": float}
    act.__signature__ = inspect.Signature(
        [inspect.Parameter(name, only_by_name, annotation=kind) for name, kind in types.items()]
        + [inspect.Parameter("left_out", only_by_name, annotation=float, default=0.5)]
    )
    return act


AGENTS = {
    "react": lambda model, act, **options: react(model, [act], **options),
    "plan_execute": lambda model, act, **options: plan_execute(model, [act], **options),
    "create_agent": lambda model, act, **options: create_agent(model, [tool(act)], **options),
    "a LangChain tool": lambda model, act, **options: create_agent(
        model, [StructuredTool.from_function(act)], **options
    ),
}


@pytest.mark.parametrize("build", AGENTS.values(), ids=AGENTS)
@settings(
    max_examples=20,
    phases=[Phase.explicit, Phase.generate],
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(signature=st.dictionaries(names, parameters, max_size=4), returned=anything)
@example(signature={"value": (Any, EDGES, EDGES), "to": (Any, LOOKS_BUILT, LOOKS_BUILT)}, returned=EDGES)
def test_a_call_and_its_result_cross_a_pause_unchanged(build, db, signature, returned):
    sent = {name: value for name, (_, value, _) in reversed(signature.items())}
    wanted = {name: value for name, (_, _, value) in signature.items()} | {"left_out": 0.5}
    got, thread_id, inbox = [], str(uuid.uuid4()), Inbox(db)
    act, model = function_taking(signature, got, {"result": returned}), one_call_model("act", **sent)

    def fresh_agent():
        return build(model, act, db=db, policy={"act": "ask"})

    fresh_agent().run("Go.", thread_id=thread_id)
    [request] = inbox.pending(thread_id=thread_id)
    inbox.approve(request.id, by="ops")
    run = fresh_agent().resume(thread_id)

    # By `repr`, since to `==` 1 is 1.0 and True, 0.0 is -0.0, and keys have no order.
    assert repr(request.args) == repr(sent)
    assert (run.status, repr(got)) == ("completed", repr([wanted]))
    assert json.dumps({"result": returned}, ensure_ascii=False) in model.calls[-1].messages[-1].text


@pytest.mark.parametrize("build", AGENTS.values(), ids=AGENTS)
def test_a_lone_surrogate_is_replaced_once_for_the_person_and_the_tool_alike(build, db):
    got = []
    act = function_taking({"value": (Any, None, None)}, got, "\udc00")
    agent = build(one_call_model("act", value={"\ud800": "a\ud800"}), act, db=db, policy={"act": "ask"})
    [request] = agent.run("Go.", thread_id="t").pending
    Inbox(db).approve(request.id, by="ops")

    assert agent.resume("t").status == "completed"
    assert request.args["value"] == got[0]["value"] == {"\ufffd": "a\ufffd"}


def test_a_parents_own_checkpointer_holds_an_integer_past_64_bits():
    builder = StateGraph(MessagesState).add_node("agent", react(one_call_model("echo", value=2**80), [echo]))
    parent = builder.set_entry_point("agent").compile(checkpointer=InMemorySaver())
    parent.invoke(ask(), thread())

    _, asked, result, _ = parent.get_state(thread()).values["messages"]
    assert (asked.tool_calls[0]["args"], result.text) == ({"value": 2**80}, str(2**80))
