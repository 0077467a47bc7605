"""What each tenant has spent today, in UTC."""

import math
from datetime import UTC, datetime

from planloom.state.budget import Limits, Resource
from planloom.storage.database import Database

_COUNTED: tuple[Resource, ...] = ("steps", "tokens", "usd")


def take_step(db: Database, tenant: str, ceiling: Limits) -> Resource | None:
    """Count one step, or name the ceiling that forbids it."""
    limits = {name: float(ceiling.get(name) or math.inf) for name in _COUNTED}
    if db.once(
        f"""INSERT INTO planloom_daily AS spent SELECT ?, ?, 1, 0, 0 WHERE {db.fence}
        ON CONFLICT (tenant, day) DO UPDATE SET steps = spent.steps + 1
        WHERE spent.steps < ? AND spent.tokens < ? AND spent.usd < ? RETURNING steps""",
        *(tenant, day := _today(), *limits.values()),
    ):
        return None
    spent = db.query("SELECT * FROM planloom_daily WHERE tenant = ? AND day = ?", tenant, day)[0]
    return next(name for name in _COUNTED if spent[name] >= limits[name])


def charge(db: Database, tenant: str, tokens: int, usd: float) -> None:
    db.once(
        f"""INSERT INTO planloom_daily AS spent SELECT ?, ?, 0, ?, ? WHERE {db.fence}
        ON CONFLICT (tenant, day) DO UPDATE
        SET tokens = spent.tokens + excluded.tokens, usd = spent.usd + excluded.usd RETURNING steps""",
        *(tenant, _today(), tokens, usd),
    )


def _today() -> str:
    return datetime.now(UTC).date().isoformat()
