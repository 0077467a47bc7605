"""How many runs each agent began on each day, in UTC, how they ended and what they spent."""

import json
from dataclasses import dataclass
from datetime import date, timedelta
from typing import NamedTuple

from planloom.state.budget import Usage
from planloom.storage.database import Database
from planloom.storage.filters import DAY
from planloom.storage.list_tables import ALL_TENANTS, CUT_SHORT, TOTALLED
from planloom.storage.owners import View

_FIRST_DAY = date(1970, 1, 1)
_NOISE = 9  # decimal places beyond which a sum of dollars holds only a float's error


@dataclass(frozen=True)
class Totals:
    """A run is `cut_short` if it ended on its budget, stalled or incomplete."""

    runs: int = 0
    failed: int = 0
    cut_short: int = 0
    tokens: int = 0
    usd: float = 0.0

    def __add__(self, other: "Totals") -> "Totals":
        return Totals(
            self.runs + other.runs,
            self.failed + other.failed,
            self.cut_short + other.cut_short,
            self.tokens + other.tokens,
            max(0.0, round(self.usd + other.usd, _NOISE)),
        )


class Share(NamedTuple):
    day: date
    agent: str
    totals: Totals


def since(db: Database, view: View, first: date) -> list[Share]:
    """Several may have one day and agent: the stored totals, and each run that a process still holds."""
    day, tenant = (first - _FIRST_DAY).days, ALL_TENANTS if view.is_all else view.caller.tenant
    stored = db.query("SELECT * FROM planloom_totals WHERE tenant = ? AND day >= ?", tenant, day)
    shares = [
        Share(_FIRST_DAY + timedelta(row["day"]), row["agent"], Totals(*(row[name] for name in TOTALLED)))
        for row in stored
    ]
    held = "SELECT agent, tenant, status, spent, created_at FROM planloom_runs WHERE holder > ''"
    for row in db.query(held):
        if row["created_at"] >= day * DAY and (view.is_all or row["tenant"] == tenant):
            usage, status = Usage(**json.loads(row["spent"]).get("", {})), row["status"]
            its = Totals(1, int(status == "failed"), int(status in CUT_SHORT), usage.tokens, usage.usd)
            shares.append(Share(_FIRST_DAY + timedelta(row["created_at"] // DAY), row["agent"], its))
    return shares
