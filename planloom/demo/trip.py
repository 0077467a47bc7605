"""Plan-and-execute: a trip, whose lookups run in parallel once a person has reviewed the plan."""

import re
from typing import Any

from planloom.agents.agent import Agent
from planloom.demo.example import Example, Setting, off_script
from planloom.errors import ToolError
from planloom.graphs.plan_execute import plan_execute
from planloom.testing.scripted import Sent
from planloom.tools.declare import tool

TASK = "What does a trip to Porto cost for 3 nights, by train and in the cheapest hotel?"

_FARES = {"Porto": 64.0, "Seville": 96.0, "Madrid": 118.0}
_NIGHTLY = {"Porto": [82.0, 140.0], "Seville": [75.0, 121.0], "Madrid": [110.0, 189.0]}


def _known(city: str) -> str:
    if city.title() not in _FARES:
        raise ToolError(f"We do not go to {city}.", hint=f"We go to {', '.join(_FARES)}.")
    return city.title()


@tool(effect="read")
def find_train(city: str) -> dict[str, Any]:
    """The return fare from Lisbon to a city, as {"fare": euros}."""
    return {"fare": _FARES[_known(city)]}


@tool(effect="read")
def cheapest_hotel(city: str) -> dict[str, Any]:
    """The price of the cheapest hotel in a city, as {"nightly": euros}."""
    return {"nightly": min(_NIGHTLY[_known(city)])}


@tool(effect="read")
def trip_cost(fare: float, nightly: float, nights: int) -> float:
    """The cost of a trip, in euros."""
    return fare + nightly * nights


def build(setting: Setting) -> Agent:
    return plan_execute(
        setting.model, [find_train, cheapest_hotel, trip_cost], name="trip", review=True, db=setting.db
    )


def stand_in(sent: Sent) -> Any:
    wishes = re.findall(r"trip to (\w+)[^\d\n]*(\d+) night", sent.text)
    city, nights = wishes[-1] if wishes else ("Porto", "3")
    if (results := sent.messages[-1].text).startswith("Results:"):
        total = re.search(r"trip_cost.*\n  Result: (.*)", results)
        return (
            f"{nights} nights in {city} cost €{total[1]}, train included."
            if total and wishes
            else off_script(TASK)
        )
    prices = {"fare": "${train.fare}", "nightly": "${hotel.nightly}", "nights": int(nights)}
    return {
        "steps": [
            {"id": "train", "tool": "find_train", "args": {"city": city}},
            {"id": "hotel", "tool": "cheapest_hotel", "args": {"city": city}},
            {"id": "total", "tool": "trip_cost", "args": prices},
        ]
    }


EXAMPLE = Example(TASK, build, stand_in)
