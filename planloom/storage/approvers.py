"""The web inbox's sign-in tokens and sessions. Only their hashes are stored."""

import hashlib
import secrets

from planloom.errors import ConfigError
from planloom.storage.database import Database

SESSION_SECONDS = 12 * 3600.0


def add(db: Database, name: str) -> str:
    """Give this approver a new token, in place of any earlier one."""
    if not (name.strip() and name.isprintable() and len(name) <= 255):
        raise ConfigError(f"An approver's name is up to 255 printable characters; got {name!r}.")
    token = f"plm_{secrets.token_urlsafe(32)}"
    db.query(
        """INSERT INTO planloom_approvers VALUES (?, ?)
        ON CONFLICT (name) DO UPDATE SET token_hash = excluded.token_hash""",
        name.strip(),
        _hash(token),
    )
    return token


def revoke(db: Database, name: str) -> None:
    if not db.query("DELETE FROM planloom_approvers WHERE name = ? RETURNING name", name.strip()):
        raise ConfigError(f"There is no approver {name!r}. `planloom approvers list` names them.")


def names(db: Database) -> list[str]:
    return [row["name"] for row in db.query("SELECT name FROM planloom_approvers ORDER BY name")]


def owner_of(db: Database, token: str) -> str | None:
    rows = db.query("SELECT name FROM planloom_approvers WHERE token_hash = ?", _hash(token))
    return rows[0]["name"] if rows else None


def open_session(db: Database, token: str) -> str:
    """What a browser keeps in place of the token. It ends with the token, or sooner."""
    db.query("DELETE FROM planloom_sessions WHERE expires_at < planloom_now()")
    statement = "INSERT INTO planloom_sessions VALUES (?, ?, planloom_now() + ?) ON CONFLICT DO NOTHING"
    db.query(statement, _hash(session := secrets.token_urlsafe(32)), _hash(token), SESSION_SECONDS)
    return session


def close_session(db: Database, session: str) -> None:
    db.query("DELETE FROM planloom_sessions WHERE id_hash = ?", _hash(session))


def owner_of_session(db: Database, session: str) -> str | None:
    rows = db.query(
        """SELECT name FROM planloom_sessions JOIN planloom_approvers USING (token_hash)
        WHERE id_hash = ? AND expires_at > planloom_now()""",
        _hash(session),
    )
    return rows[0]["name"] if rows else None


def _hash(token: str) -> str:
    """A fast hash is enough: a token is 256 random bits, not a password."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
