"""For random signatures, values and edits, the arguments that run are the ones on the page."""

import inspect
import random
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from pydantic import Field, TypeAdapter, create_model
from pydantic_core import to_jsonable_python

from planloom import react, tool
from planloom.testing import ScriptedModel, call
from tests.support.forms import Tab, write

TEXTS = ["", " ann ", "007", "null", "a\nb\n", "\nfirst", "</textarea><b>&amp;", 'é "🙂" \\n', "=1+1\t"]
LEAVES = {
    str: TEXTS,
    int: [0, -3, 2**70],
    float: [0.1, -2.5, 1e-9, 249.0],
    bool: [True, False],
    Decimal: ["0.10", "12345678901234567890.01"],
    date: ["2024-02-29", "0987-01-01"],
    Literal["a", "", 1, None]: ["a", "", 1, None],
}
KEYS = ["to", "seen", "draft", "button", "items", "f-0", "é é"]


def any_type(rng, depth=0):
    """A type, and a function that makes a JSON value of it."""
    kind = rng.choice(["leaf"] * 3 + ["optional", "list", "dict", "tuple", "model", "union"] * (depth < 3))
    if kind == "leaf":
        leaf = rng.choice(list(LEAVES))
        return leaf, lambda: rng.choice(LEAVES[leaf])
    if kind == "model":
        fields, make = any_fields(rng, depth + 1)
        return create_model(f"M{rng.randrange(10**9)}", **fields), make
    if kind == "union":
        return bool | str | list[int], lambda: rng.choice([True, "true", [1, 2]])
    inner, one = any_type(rng, depth + 1)
    return {
        "optional": (inner | None, lambda: rng.choice([None, one()])),
        "list": (list[inner], lambda: [one() for _ in range(rng.randrange(3))]),
        "dict": (dict[str, inner], lambda: {key: one() for key in rng.sample(KEYS, rng.randrange(3))}),
        "tuple": (tuple[inner, int], lambda: [one(), 1]),
    }[kind]


def any_fields(rng, depth):
    fields, makers = {}, {}
    for name in rng.sample(KEYS[:5], rng.randint(1, 4)):
        kind, makers[name] = any_type(rng, depth)
        has_default = rng.random() < 0.5
        fields[name] = kind, TypeAdapter(kind).validate_python(makers[name]()) if has_default else Field()
    required = {name for name, (_, default) in fields.items() if isinstance(default, type(Field()))}
    return fields, lambda: {
        name: make() for name, make in makers.items() if name in required or rng.random() < 0.5
    }


def type_something(rng, field):
    if field.name == "select":
        write(field, rng.choice([option["value"] for option in field.find_all("option") if option["value"]]))
    elif field["name"].endswith("-key"):
        write(field, f"key {rng.randrange(10**9)}")
    elif field.get("type") == "date":
        write(field, rng.choice(LEAVES[date]))
    else:
        write(field, rng.choice(TEXTS) if field.name == "textarea" else str(rng.randrange(-9, 10**6)))


def edit_at_random(rng, tab):
    """Type and press, then mend whatever the page finds wrong. Says whether that changed anything."""
    for _ in range(4):
        for field in tab.page.select(".control :is(input, textarea, select)"):
            if rng.random() < 0.3:
                type_something(rng, field)
        if buttons := tab.page.select(".control button"):
            tab.submit(rng.choice(buttons))
    for _ in range(40):
        if not tab.press("Review the changes").faults:
            return bool(tab.changes)
        blocks = [tab.page.select_one(link["href"]) for link in tab.page.select("[role=alert] a")]
        for block in blocks:
            for field in block.select("input, textarea, select"):
                type_something(rng, field)
        if unchosen := [b for b in blocks if b.name == "div" and not b.select("[aria-invalid]")]:
            tab.submit(rng.choice(unchosen[0].select("button")))
    raise AssertionError(tab.faults)


@pytest.mark.parametrize("seed", range(40))
def test_the_arguments_that_run_are_the_ones_on_the_page(sqlite, seed):
    rng, got = random.Random(seed), []
    fields, make = any_fields(rng, 0)

    def act(**args):
        """Act."""
        got.append(to_jsonable_python(args))

    act.__signature__ = inspect.Signature(
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, annotation=kind, default=default)
        for name, (kind, default) in fields.items()
    )
    model = ScriptedModel([call("act", **make()), call("act", **make()), "Done."])
    agent, tab = react(model, [tool(act, approval=True)], db=sqlite), Tab(sqlite)

    [request] = agent.run("Act.", thread_id="t").pending
    as_sent = tab.open(f"/requests/{request.id}").shown
    assert not tab.open(f"/requests/{request.id}?edit=1").press("Review the changes").changes
    tab.open(f"/requests/{request.id}").press("Approve")

    [request] = agent.resume("t").pending
    is_changed = edit_at_random(rng, tab.open(f"/requests/{request.id}?edit=1"))
    as_edited = (tab if is_changed else tab.open(f"/requests/{request.id}")).shown
    tab.press("Approve with these changes" if is_changed else "Approve")

    assert agent.resume("t").status == "completed"
    assert got == [as_sent, as_edited]
