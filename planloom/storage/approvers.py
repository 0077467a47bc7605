"""The web inbox's sign-in tokens and sessions. Only their hashes are stored."""

import hashlib
import json
import secrets
from dataclasses import dataclass

from pydantic import JsonValue

from planloom.errors import ConfigError
from planloom.storage.database import Database, Row
from planloom.storage.owners import EVERYONE, Everyone, View

SESSION_SECONDS = 12 * 3600.0


@dataclass(frozen=True)
class Approver:
    name: str
    tenant: JsonValue = None  # the only one whose threads they reach

    @property
    def view(self) -> View:
        return View.of(EVERYONE if self.tenant is None else self.tenant)


def add(db: Database, name: str, tenant: JsonValue | Everyone = EVERYONE) -> str:
    """Give this approver a new token, in place of any earlier one. A new token never lifts a limit."""
    if not (name.strip() and name.isprintable() and len(name) <= 255):
        raise ConfigError(f"An approver's name is up to 255 printable characters; got {name!r}.")
    token, view = f"plm_{secrets.token_urlsafe(32)}", View.of(tenant)
    db.query(
        """INSERT INTO planloom_approvers AS earlier VALUES (?, ?, ?) ON CONFLICT (name)
        DO UPDATE SET token_hash = excluded.token_hash, tenant = coalesce(excluded.tenant, earlier.tenant)""",
        name.strip(),
        _hash(token),
        None if view.is_all else view.caller.tenant,
    )
    return token


def revoke(db: Database, name: str) -> None:
    if not db.query("DELETE FROM planloom_approvers WHERE name = ? RETURNING name", name.strip()):
        raise ConfigError(f"There is no approver {name!r}. `planloom approvers list` names them.")


def listed(db: Database) -> list[Approver]:
    return [_read(row) for row in db.query("SELECT name, tenant FROM planloom_approvers ORDER BY name")]


def named(db: Database, name: str) -> Approver:
    """One who has no token has no limit."""
    rows = db.query("SELECT name, tenant FROM planloom_approvers WHERE name = ?", name)
    return _read(rows[0]) if rows else Approver(name)


def owner_of(db: Database, token: str) -> Approver | None:
    rows = db.query("SELECT name, tenant FROM planloom_approvers WHERE token_hash = ?", _hash(token))
    return _read(rows[0]) if rows else None


def open_session(db: Database, token: str) -> str:
    """What a browser keeps in place of the token. It ends with the token, or sooner."""
    db.query("DELETE FROM planloom_sessions WHERE expires_at < planloom_now()")
    statement = "INSERT INTO planloom_sessions VALUES (?, ?, planloom_now() + ?) ON CONFLICT DO NOTHING"
    db.query(statement, _hash(session := secrets.token_urlsafe(32)), _hash(token), SESSION_SECONDS)
    return session


def close_session(db: Database, session: str) -> None:
    db.query("DELETE FROM planloom_sessions WHERE id_hash = ?", _hash(session))


def owner_of_session(db: Database, session: str) -> Approver | None:
    rows = db.query(
        """SELECT name, tenant FROM planloom_sessions JOIN planloom_approvers USING (token_hash)
        WHERE id_hash = ? AND expires_at > planloom_now()""",
        _hash(session),
    )
    return _read(rows[0]) if rows else None


def _read(row: Row) -> Approver:
    return Approver(row["name"], json.loads(row["tenant"] or "null"))


def _hash(token: str) -> str:
    """A fast hash is enough: a token is 256 random bits, not a password."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
