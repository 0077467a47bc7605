"""Every kind of callable works as a tool, or is refused when it is declared."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import time
from functools import partial, partialmethod

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tools import StructuredTool, Tool
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.prebuilt import ToolNode
from pydantic import BaseModel, Field

from planloom import Inbox, Threads, create_agent, react, tool
from planloom.errors import ConfigError
from planloom.testing import ScriptedModel, call
from tests.support.agents import ask, one_call_model, results

SECRET = "s3" + "cret"
both_agents = pytest.mark.parametrize("build", [react, create_agent])


def send(to: str, api_key: str, cc: str = "") -> str:
    """Send mail."""
    return f"sent to {to}" if api_key == SECRET else "another key was used"


async def send_async(to: str, api_key: str) -> str:
    """Send mail."""
    return send(to, api_key)


def send_key_first(api_key: str, to: str, **headers: str) -> str:
    """Send mail."""
    return send(to, api_key)


def send_with_options(to: str, **options: str) -> str:
    """Send mail."""
    return send(to, options["api_key"])


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Mailer:
    def deliver(self, to: str, api_key: str) -> str:
        """Send mail."""
        return send(to, api_key)

    send = __call__ = partialmethod(deliver, api_key=SECRET)


class SendArgs(BaseModel):
    to: str
    api_key: str


def named(bound):
    return functools.update_wrapper(bound, bound.func)


def in_langchain(function, **options):
    return StructuredTool.from_function(function, name="send", description="Send mail.", **options)


BOUND = {
    "keyword": partial(send, api_key=SECRET),
    "async": partial(send_async, api_key=SECRET),
    "positional": partial(send_key_first, SECRET),
    "into **kwargs": partial(send_with_options, api_key=SECRET),
    "nested": partial(named(partial(send, api_key=SECRET)), cc="boss"),
    "named": named(partial(send, api_key=SECRET)),
    "named, positional": named(partial(send_key_first, SECRET)),
    "decorated": decorated(named(partial(send, api_key=SECRET))),
    "of a decorated function": partial(decorated(send), api_key=SECRET),
    "of a declared tool": partial(tool(send), api_key=SECRET),
    "partialmethod": Mailer().send,
    "partialmethod, from its class": partial(Mailer.send, Mailer()),
    "partialmethod as __call__": Mailer(),
    "with a schema": tool(partial(send, api_key=SECRET), schema=SendArgs.model_json_schema()),
    "in a LangChain tool": in_langchain(named(partial(send, api_key=SECRET))),
    "in one with a model": in_langchain(partial(send, api_key=SECRET), args_schema=SendArgs),
    "in one with a schema": in_langchain(
        partial(send, api_key=SECRET), args_schema={"properties": {"to": {}}, "required": ["to"]}
    ),
}


class Listener(BaseCallbackHandler):
    def __init__(self):
        self.heard = []

    def on_chat_model_start(self, serialized, messages, **facts):
        self.heard.append([messages, facts["invocation_params"]])

    def on_tool_start(self, *facts, **more):
        self.heard.append([facts, more])


@both_agents
@pytest.mark.parametrize("kind", BOUND)
def test_a_bound_argument_is_never_shown_and_cannot_be_replaced(kind, build, sqlite, tmp_path):
    script = [call("send", to="ann", api_key="mine"), call("send"), call("send", to="ann"), "ok"]
    declared, listener = tool(BOUND[kind], name="send", approval=True), Listener()
    agent = build(ScriptedModel(script), [declared], db=sqlite)
    config = {"configurable": {"thread_id": "t"}, "callbacks": [listener]}
    agent.invoke(ask(), config)
    inbox = Inbox(sqlite)
    while pending := inbox.pending():
        listener.heard.append(pending)
        inbox.approve(pending[0].id, by="ops")
        state = agent.invoke(None, config)
    Threads(sqlite).export("t", tape := tmp_path / "run.json")

    replaced, _, sent = results(state)
    assert (replaced["type"], sent) == ("invalid_arguments", "sent to ann")
    assert "api_key" not in declared.parameters.schema["properties"]
    assert "'to'" in str(listener.heard)
    assert SECRET not in str([listener.heard, tape.read_text(), declared, declared.description])


@both_agents
@pytest.mark.parametrize("kind", ["keyword", "named", "decorated", "in a LangChain tool"])
def test_one_that_is_not_declared_keeps_its_name_and_its_secret(kind, build):
    listener = Listener()
    model = ScriptedModel([call("send", to="a", api_key="mine"), call("send", to="a"), "ok"])
    replaced, sent = results(build(model, [BOUND[kind]]).invoke(ask(), {"callbacks": [listener]}))

    assert (replaced["type"], sent) == ("invalid_arguments", "sent to a")
    assert ("Send mail." in str(listener.heard), SECRET in str(listener.heard)) == (True, False)


@pytest.mark.parametrize("kind", ["keyword", "named", "decorated"])
def test_a_users_own_bind_tools_and_tool_node_do_not_see_it(kind):
    declared = tool(BOUND[kind])

    assert list(convert_to_openai_tool(declared)["function"]["parameters"]["properties"]) == ["to", "cc"]
    assert list(ToolNode([declared]).tools_by_name) == ["send"]


def test_a_partial_of_a_declared_tool_still_needs_approval(sqlite):
    bound = partial(tool(send, effect="irreversible"), api_key=SECRET)

    assert react(one_call_model("send", to="a"), [bound], db=sqlite).run("Go.").pending[0].args == {"to": "a"}


class Doubler:
    def __call__(self, n: int):
        return [n * 2]

    def method(self, n: int):
        return [n * 2]

    @classmethod
    def of_class(cls, n: int):
        return [n * 2]


class AsyncDoubler:
    async def __call__(self, n: int):
        return [n * 2]


async def double_async(n: int):
    """Double."""
    return [n * 2]


def double_lazily(n: int):
    """Double."""
    yield n * 2


async def double_lazily_async(n: int):
    """Double."""
    yield n * 2


def double_first(n: list["Number"] | int):  # noqa: UP037
    return [n * 2]


class Number(BaseModel):
    n: int
    seen: list[int] = Field(default_factory=list)


@dataclasses.dataclass
class Counted:
    n: int
    seen: list[int] = dataclasses.field(default_factory=list)


@both_agents
@pytest.mark.parametrize(
    ("function", "said"),
    [
        (Doubler(), [4]),
        (AsyncDoubler(), [4]),
        (Doubler().method, [4]),
        (Doubler.of_class, [4]),
        (lambda n: [n * 2], [4]),
        (decorated(double_async), [4]),
        (functools.cache(Doubler().method), [4]),
        (double_lazily, [4]),
        (double_lazily_async, [4]),
        (double_first, [4]),
        (partial(lambda times, /, n: [n * times], 2), [4]),
        (Number, {"n": 2, "seen": []}),
        (Counted, {"n": 2, "seen": []}),
    ],
)
def test_a_callable_of_any_kind_runs(function, said, build):
    agent = build(one_call_model("double", n=2), [tool(function, name="double")])

    assert results(agent.run("Go.").state) == [json.dumps(said)]


@both_agents
@pytest.mark.parametrize("function", [double_lazily, double_lazily_async])
def test_a_generator_runs_inside_a_langchain_tool_too(function, build):
    agent = build(one_call_model(function.__name__, n=2), [StructuredTool.from_function(function)])

    assert results(agent.run("Go.").state) == ["[4]"]


def test_a_generators_error_is_the_tools_error(sqlite):
    def pay():
        yield "sent"
        raise TimeoutError

    assert react(one_call_model("pay"), [pay], db=sqlite).run("Go.").pending[0].type == "unknown_outcome"


def without_wraps(*args, **kwargs):
    return send(*args, **kwargs)


def badly_typed(n: time.Nothing):
    return n


@pytest.mark.parametrize(
    ("function", "told"),
    [
        (without_wraps, "functools.wraps"),
        (len, "positional-only"),
        (time.time, "a function of your own"),
        (badly_typed, "module level"),
        (partial(send, apikey=SECRET), "unexpected keyword argument 'apikey'"),
        (partial(lambda to, key: to, key=SECRET), "name="),
        (Doubler(), "name="),
        (contextlib.contextmanager(double_lazily), "context manager"),
    ],
)
def test_one_that_cannot_work_is_refused_with_the_fix(function, told):
    with pytest.raises(ConfigError, match=told) as refused:
        tool(function)

    assert SECRET not in str(refused.value)


@both_agents
def test_a_parameter_may_have_any_name(build):
    names = [
        "self",
        "function",
        "model_config",
        "model_dump",
        "json",
        "_id",
        "field_1",
        "type",
        "args",
        "config",
    ]
    made = {}
    exec(f"def echo({', '.join(names)}, **more): return [{', '.join(names)}, more]", made)
    sent = dict(zip(names, range(10), strict=True)) | {"field_0": "x", "name": "y"}
    model = ScriptedModel([call("echo") | {"args": sent}, "ok"])

    assert results(build(model, [tool(made["echo"])]).run("Go.").state) == [
        json.dumps([*range(10), {"field_0": "x", "name": "y"}])
    ]


def test_arguments_that_look_like_a_tool_call_are_only_arguments():
    def log(type: str, id: str):
        """Log."""
        return [type, id]

    agent = react(one_call_model("log", type="tool_call", id="1"), [StructuredTool.from_function(log)])

    assert results(agent.run("Go.").state) == ['["tool_call", "1"]']


@both_agents
@pytest.mark.parametrize("declare", [tool, lambda given: given])
@pytest.mark.parametrize("name", ["__arg1", "query"])
def test_a_langchain_tool_with_one_unnamed_input(name, declare, build):
    shout = Tool("shout", str.upper, "Shout.")

    assert results(build(one_call_model("shout", **{name: "hi"}), [declare(shout)]).run("Go.").state) == [
        "HI"
    ]
    assert tool(shout).parameters.schema["properties"] == {"__arg1": {"type": "string"}}


@both_agents
def test_a_key_in_a_json_schema_is_ours_to_fill(build):
    schema = {"properties": {"idempotency_key": {"type": "string"}}, "required": ["idempotency_key"]}

    def pay(**args):
        return len(args["idempotency_key"])

    for each in (tool(pay, name="send", schema=schema), in_langchain(pay, args_schema=schema)):
        assert results(build(one_call_model("send"), [each]).run("Go.").state) == ["32"]


def test_a_langchain_tool_that_is_mocked_after_the_agent_is_built_runs_the_mock(monkeypatch):
    theirs = in_langchain(send)
    agent = create_agent(one_call_model("send", to="ann", api_key=SECRET), [theirs])
    assert results(agent.run("Go.").state) == ["sent to ann"]

    monkeypatch.setattr(theirs, "func", lambda **args: "mocked")
    assert results(agent.run("Go.").state) == ["mocked"]


def pay(account: str, amount: int, live: bool = False) -> str:
    """Pay."""
    return "paid"


class PayArgs(BaseModel):
    amount: int


def is_live(args):
    return args.get("live", False) or args.get("account") == "real"


def paying_in_langchain(function):
    return StructuredTool(name="pay", description="Pay.", func=function, args_schema=PayArgs)


@both_agents
@pytest.mark.parametrize(
    "given",
    [
        tool(partial(pay, account="a", live=True), approval=is_live),
        tool(paying_in_langchain(partial(pay, account="a", live=True)), approval=is_live),
        partial(tool(pay, approval=is_live), "real"),
        partial(tool(partial(pay, live=True), approval=is_live), account="a"),
        paying_in_langchain(partial(tool(pay, approval=is_live), account="a", live=True)),
        paying_in_langchain(partial(tool(pay, effect="irreversible"), account="a")),
        decorated(tool(partial(pay, "a"), effect="irreversible")),
        StructuredTool.from_function(decorated(tool(partial(pay, "a"), effect="irreversible"))),
    ],
)
def test_no_binding_or_wrapping_sheds_an_approval(given, build, sqlite):
    run = build(one_call_model("pay", amount=5), [given], db=sqlite).run("Go.")

    assert [request.args for request in run.pending] == [{"amount": 5}]


def test_undo_gets_the_bound_keywords(sqlite):
    undone = []
    declared = tool(partial(pay, "a", live=True), undo=lambda args, _: undone.append(args))
    agent = react(one_call_model("pay", amount=5), [declared], db=sqlite)
    agent.run("Go.", thread_id="t")
    agent.rollback("t")

    assert undone == [{"amount": 5, "live": True}]


def capped(account: str, idempotency_key: str, amount: int = Field(le=100)):
    """Pay."""
    return f"{account} {amount} {len(idempotency_key)}"


CAPPED = {
    "properties": {
        "account": {"type": "string"},
        "amount": {"type": "integer", "maximum": 100},
        "idempotency_key": {"type": "string"},
    },
    "required": ["account", "amount"],
}


@both_agents
@pytest.mark.parametrize("wrap", [lambda bound: bound, lambda bound: decorated(tool(bound))])
@pytest.mark.parametrize(
    "inner",
    [
        tool(lambda **args: capped(**args), name="capped", schema=CAPPED),
        tool(StructuredTool.from_function(capped)),
    ],
)
def test_a_wrapped_tool_keeps_its_schema_and_its_key(inner, wrap, build):
    calls = [call("capped", amount=5000), call("capped", amount=5, account="b"), call("capped", amount=5)]
    agent = build(ScriptedModel([*calls, "ok"]), [wrap(partial(inner, account="a"))])
    too_much, replaced, paid = results(agent.run("Go.").state)

    assert (too_much["type"], replaced["type"], paid) == ("invalid_arguments", "invalid_arguments", "a 5 32")


@both_agents
def test_a_langchain_tool_may_bind_what_its_schema_leaves_out(build):
    agent = build(one_call_model("pay", amount=5), [paying_in_langchain(partial(pay, account=SECRET))])

    assert results(agent.run("Go.").state) == ["paid"]


@both_agents
def test_a_method_that_was_declared_in_its_class_is_refused_until_it_is_bound(build):
    class Bank:
        @tool
        def pay(self, amount: int):
            return "paid"

    with pytest.raises(ConfigError, match="is a method"):
        build(ScriptedModel(), [Bank().pay])

    agent = build(one_call_model("pay", amount=5), [partial(Bank.pay, Bank())])
    assert results(agent.run("Go.").state) == ["paid"]
