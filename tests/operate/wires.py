"""A tool with an argument of each kind, and an agent that wires money with it, for workers to load."""

from datetime import date
from decimal import Decimal
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field

from planloom import react, tool
from tests.support.agents import one_call_model

ARGS = {"to": "ann", "amount": 5000, "memo": None}


class Address(BaseModel):
    city: str
    zip_code: str = "00000"
    lines: list[str] = Field(default_factory=list)


def not_mallory(name):
    if name == "mallory":
        raise ValueError("that account is frozen")
    return name


def wiring(**options):
    sent = []

    @tool(approval=True, **options)
    def wire(
        to: Annotated[str, AfterValidator(not_mallory)],
        amount: Annotated[Decimal, Field(gt=0, decimal_places=2)],
        memo: str | None,
        on: date = date(2030, 1, 2),
        speed: Literal["slow", "fast"] = "slow",
        copies: int = 1,
        address: Address | None = None,
    ) -> str:
        """Wire money."""
        sent.append({name: value for name, value in locals().items() if name != "sent"})
        return f"Wired {amount} to {to} on {on}: {memo!r}."

    return wire, sent


def agent(db=None):
    model = one_call_model("wire", **ARGS | {"memo": "rent", "address": {"city": "Oslo"}})
    return react(model, [wiring(approvers=2)[0]], name="wires", db=db)
