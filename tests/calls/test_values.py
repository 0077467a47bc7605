"""What the model sent is what the tool gets, and what the tool returned is what the model reads."""

import array
import collections
import dataclasses
import datetime
import enum
import itertools
import json
import sqlite3
import types
from collections.abc import Iterable
from decimal import Decimal
from typing import Annotated

import numpy
import pytest
from langchain_core.messages import ToolMessage
from langchain_core.tools import StructuredTool
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, SecretStr, model_validator

from planloom import Inbox, ToolError, create_agent, plan_execute, react, tool
from planloom.plumbing.data import as_text
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from tests.support.agents import one_call_model, results

WAYS = {
    "a function": lambda function, model, **options: react(model, [function], **options),
    "a LangChain tool": lambda function, model, **options: react(model, [theirs(function)], **options),
    "declared, in create_agent": lambda f, model, **options: create_agent(model, [tool(f)], **options),
    "undeclared, in create_agent": lambda f, model, **options: create_agent(model, [theirs(f)], **options),
}
every_way = pytest.mark.parametrize("build", WAYS.values(), ids=WAYS)


def theirs(function):
    return StructuredTool.from_function(function, description="A tool.")


def approved(build, function, db, **sent):
    """What the person saw, and the run after they approved it."""
    name = function.__name__
    agent = build(function, one_call_model(name, **sent), db=db, policy={name: "ask"})
    [request] = agent.run("Go.", thread_id="t").pending
    Inbox(db).approve(request.id, by="ops")
    return request.args, agent.resume("t")


class Speed(enum.Enum):
    FAST = "fast"


Cents = Annotated[int, AfterValidator(lambda dollars: dollars * 100)]


class Shipment(BaseModel):
    model_config = ConfigDict(strict=True)

    on: datetime.date
    speed: Speed
    size: tuple[int, int]
    price: Decimal
    fee: Cents


SHIPMENT = {"on": "2030-01-02", "speed": "fast", "size": [1, 2], "price": "19.90", "fee": 3}


@every_way
def test_a_strict_model_takes_valid_json_and_each_validator_applies_once(build, sqlite):
    got = []

    def ship(what: Shipment, tip: Cents):
        got.append((dict(what), tip))

    seen, _ = approved(build, ship, sqlite, what=SHIPMENT, tip=2)

    fields = [datetime.date(2030, 1, 2), Speed.FAST, (1, 2), Decimal("19.90"), 300]
    assert (seen, got) == ({"what": SHIPMENT, "tip": 2}, [(dict(zip(SHIPMENT, fields, strict=True)), 200)])


class TidiedShipment(Shipment):
    @model_validator(mode="before")
    @classmethod
    def in_lower_case(cls, sent):
        return sent | {"speed": sent["speed"].lower()}


@every_way
def test_a_strict_model_takes_it_behind_a_before_validator_too(build):
    def ship(what: TidiedShipment):
        return [what.on.year, what.fee]

    assert results(build(ship, one_call_model("ship", what=SHIPMENT)).run("Go.").state) == ["[2030, 300]"]


@every_way
@pytest.mark.parametrize("fee", ["3", 3.0])
def test_a_strict_model_stays_strict(fee, build):
    def ship(what: Shipment):
        pytest.fail("It ran.")

    run = build(ship, one_call_model("ship", what=SHIPMENT | {"fee": fee})).run("Go.")

    assert "fee: Input should be a valid integer" in run.state["messages"][2].text


class Order(BaseModel):
    items: list[int]
    note: str


@every_way
def test_json_text_is_read_where_the_schema_wants_no_text(build, sqlite):
    got = []

    def buy(ids: list[int] | None, order: Order, either: list[int] | str, anything):
        got.extend([ids, dict(order), either, anything])

    order = json.dumps({"items": "[3]", "note": "[4]"})
    seen, _ = approved(build, buy, sqlite, ids="[1, 2]", order=order, either="[5]", anything="[6]")

    assert list(seen.values()) == got == [[1, 2], {"items": [3], "note": "[4]"}, "[5]", "[6]"]


def test_json_text_is_read_by_a_json_schema_and_left_to_a_validator_that_takes_it():
    def own(ids: Annotated[list[int], BeforeValidator(json.loads)]):
        return ids

    by_schema = tool(lambda ids: ids, name="own", schema={"properties": {"ids": {"type": "array"}}})

    for each in (own, by_schema):
        assert results(react(one_call_model("own", ids="[1]"), [each]).run("Go.").state) == ["[1]"]


class Line(BaseModel):
    price: float


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


@pytest.mark.parametrize(
    ("sent", "told"),
    [
        ({"amount": 2**53 + 1}, "more digits than a float holds"),
        ({"amount": float("nan")}, "finite"),
        ({"line": {"price": "NaN"}}, "finite"),
        ({"line": {"price": 2**64 + 1}}, "more digits than a float holds"),
        ({"amount": str(2**53 + 1)}, "more digits than a float holds"),
        ({"line": {"price": "1e999"}}, "more digits than a float holds"),
        ({"line": '{"price": 1e999}'}, "more digits than a float holds"),
        ({"ids": "[1, 2"}, "valid list"),
        ({"anything": nested(150)}, "more than 100 levels"),
        ({"word": 5}, "TypeError"),
        ({"lazy": [1, "x"]}, "valid integer"),
    ],
)
def test_what_cannot_reach_the_tool_as_it_was_sent_is_refused(sent, told):
    def pay(
        amount: float = 0,
        ids: list[int] = (),
        anything=None,
        line: Line | None = None,
        word: Annotated[str, BeforeValidator(str.strip)] = "",
        lazy: Iterable[int] = (),
    ):
        pytest.fail("It ran.")

    [result] = results(react(one_call_model("pay", **sent), [pay]).run("Go.").state)

    assert (result["type"], told in result["error"]) == ("invalid_arguments", True)


def test_two_secrets_are_not_taken_for_one():
    @tool(effect="read", cache=60)
    def check(pin: SecretStr):
        return pin.get_secret_value()

    model = ScriptedModel([call("check", pin="1"), call("check", pin="2"), "ok"])

    assert results(react(model, [check]).run("Go.").state) == ["1", "2"]


def test_an_iterable_argument_is_not_used_up_before_the_tool_reads_it():
    def add(numbers: Iterable[int]):
        return sum(numbers)

    assert results(react(one_call_model("add", numbers=[1, 2]), [add]).run("Go.").state) == ["3"]


@every_way
def test_a_tool_that_changes_its_arguments_changes_no_record(build, sqlite):
    def drain(box: dict):
        return box["items"].pop()

    _, run = approved(build, drain, sqlite, box={"items": [1, 2]})

    [entry] = connect(sqlite).query("SELECT args FROM planloom_ledger")
    assert run.state["messages"][1].tool_calls[0]["args"] == json.loads(entry["args"])
    assert json.loads(entry["args"]) == {"box": {"items": [1, 2]}}


def test_a_retry_gets_the_arguments_as_they_were_sent():
    got = []

    def drain(items: list[int], idempotency_key: str):
        got.append(items.pop())
        if len(got) == 1:
            raise ToolError("Busy.", retryable=True)

    react(one_call_model("drain", items=[1, 2]), [drain]).run("Go.")

    assert got == [2, 2]


def rows(query="SELECT 1 AS id, 'Ann' AS name"):
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    return connection.execute(query)


@dataclasses.dataclass
class Page:
    rows: object


class Account:
    def __init__(self):
        self.dsn = "postgresql://ann:private@db"


@pytest.mark.parametrize(
    ("make", "shown"),
    [
        (lambda: Page(rows().fetchone()), {"rows": {"id": 1, "name": "Ann"}}),
        (lambda: rows("SELECT 1 AS id, 2 AS id").fetchone(), [["id", 1], ["id", 2]]),
        (lambda: {1: "a", "1": "b"}, [["1", "a"], ["1", "b"]]),
        (lambda: Page({Speed.FAST: 1}), {"rows": {"fast": 1}}),
        (lambda: types.MappingProxyType({"a": collections.ChainMap({"b": 1})}), {"a": {"b": 1}}),
        (
            lambda: [{"b", "c", "a"}, {"z": 1, "a": 2}.keys(), {"a": 1}.values()],
            [list("abc"), ["z", "a"], [1]],
        ),
        (lambda: [map(str, range(2)), range(2), collections.deque([1])], [["0", "1"], [0, 1], [1]]),
        (lambda: [Decimal("1.10"), datetime.date(2030, 1, 2), Speed.FAST], ["1.10", "2030-01-02", "fast"]),
        (lambda: [numpy.int64(2**60), numpy.bool_(True), array.array("i", [1])], [2**60, True, [1]]),
        (lambda: numpy.arange(2000), list(range(2000))),
        (lambda: [2**80, -0.0, 1e22, float("inf")], [2**80, -0.0, 1e22, "inf"]),
        (lambda: [[1]] * 2, [[1], [1]]),
    ],
)
def test_a_result_is_shown_by_its_values(make, shown):
    agent = react(one_call_model("fetch"), [tool(lambda: make(), name="fetch", effect="read")])

    assert results(agent.run("Go.").state) == [json.dumps(shown)]


@every_way
@pytest.mark.parametrize("read", [sqlite3.Cursor.fetchall, iter])
def test_rows_and_a_cursor_give_their_values(read, build):
    def fetch():
        return read(rows())

    assert results(build(fetch, one_call_model("fetch")).run("Go.").state) == ['[{"id": 1, "name": "Ann"}]']


def circular():
    value = {"receipt": 7}
    value["self"] = value
    return value


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError("No.")

    __repr__ = __str__


AWKWARD = {
    "circular": circular,
    "deep": lambda: {"receipt": 7, "more": nested(10_000)},
    "wide": lambda: {"receipt": 7, "more": 10**5000, 10**5000: 1},
    "unprintable": lambda: {"receipt": 7, "more": Unprintable()},
    "an artifact": lambda: ToolMessage("receipt", tool_call_id="", artifact=[circular(), nested(10_000)]),
}


@pytest.mark.parametrize(
    "build", [*WAYS.values(), lambda f, model, db: plan_execute(model, [f], db=db)], ids=[*WAYS, "a plan"]
)
@pytest.mark.parametrize("kind", AWKWARD)
def test_a_write_is_done_whatever_it_returns_and_the_model_reads_what_can_be_shown(kind, build, sqlite):
    def pay():
        return AWKWARD[kind]()

    model = one_call_model("pay")
    run = build(pay, model, db=sqlite).run("Go.")

    assert (run.status, "receipt" in model.calls[-1].text) == ("completed", True)
    assert [row["happened"] for row in connect(sqlite).query("SELECT happened FROM planloom_ledger")] == [1]


def test_a_value_with_no_end_is_cut_and_says_so(monkeypatch):
    monkeypatch.setattr("planloom.plumbing.data.MOST_ITEMS", 100)
    doubled = [1]
    for _ in range(60):
        doubled = [doubled, doubled]

    assert "items were read" in as_text({"all": itertools.count()})
    assert "repeated too often" in as_text(doubled)
    assert as_text([10**5000, 10**200_000]) == f'["1{"0" * 5000}", "<an integer of about 200000 digits>"]'


def test_an_error_that_cannot_be_printed_is_still_an_error_result():
    def pay():
        raise Unprintable

    assert results(react(one_call_model("pay"), [pay]).run("Go.").state)[0]["type"] == "Unprintable"


@every_way
def test_a_plain_object_is_named_and_its_attributes_stay_private(build):
    def fetch():
        return {"account": Account()}

    assert results(build(fetch, one_call_model("fetch")).run("Go.").state) == [
        '{"account": "<Account object: to show its data, return a dict, a dataclass or text>"}'
    ]


@every_way
def test_json_text_keeps_a_decimals_digits(build):
    def pay(exact: list[Decimal], rough: list[float]):
        return f"{exact[0]} {rough[0]}"

    model = one_call_model("pay", exact="[1.000000000000000001]", rough="[1.000000000000000001]")

    assert results(build(pay, model).run("Go.").state) == ["1.000000000000000001 1.0"]


@every_way
def test_a_cursor_or_a_generator_inside_a_result_gives_its_values(build):
    async def numbers():
        yield 1

    def fetch():
        return {"pages": (Page(rows()) for _ in range(1)), "more": (numbers(),)}

    assert results(build(fetch, one_call_model("fetch")).run("Go.").state) == [
        '{"pages": [{"rows": [{"id": 1, "name": "Ann"}]}], "more": [[1]]}'
    ]
