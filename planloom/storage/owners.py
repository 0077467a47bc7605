"""Whose a thread is. One with no row here has no owner, and only an operator's handles reach it.

The row outlasts its thread, as the ledger and the audit trail do, so that nobody else can take over the id.
"""

import json
import uuid
from dataclasses import dataclass
from typing import Literal, TypeAlias

from planloom.errors import InputError, ThreadAccessError, UnknownThreadError
from planloom.plumbing.data import plain, shorten
from planloom.state.agent import Ownership
from planloom.storage.database import Database, Row

PrivateTo: TypeAlias = Literal["tenant", "user"] | None
NOBODY = "null"
# For a row's copy of its thread's owner, which never changes, so that a list can be indexed by it.
TENANT = "(SELECT tenant FROM planloom_owners WHERE thread_id = ?)"
USER = "(SELECT user_id FROM planloom_owners WHERE thread_id = ?)"
_NOT_AN_ID = "?"  # no JSON, so it equals no stored name
_TABLES_WITH_A_PAST = ("planloom_runs", "planloom_submissions", "planloom_requests", "planloom_ledger")


@dataclass(frozen=True)
class Caller:
    """Who is asking, as JSON. One who names nobody is the operator."""

    tenant: str = NOBODY
    user: str = NOBODY

    @classmethod
    def of(cls, tenant: object, user: object) -> "Caller":
        return cls(_as_json(tenant), _as_json(user))

    def as_owner(self, private_to: PrivateTo) -> Ownership | None:
        """Of a thread that this caller starts."""
        user = NOBODY if self.user == _NOT_AN_ID else self.user
        if not private_to or self.tenant == _NOT_AN_ID or self.tenant == user == NOBODY:
            return None
        return {
            "tenant": self.tenant,
            "user_id": user,
            "private_to": "tenant" if user == NOBODY else private_to,
        }

    def require_access(self, thread_id: str, owner: Ownership | None) -> None:
        if self == OPERATOR or not owner:
            return
        if owner["private_to"] == "user":
            is_allowed = (owner["tenant"], owner["user_id"]) == (self.tenant, self.user)
        else:  # with no tenant to be private to, the row only says whose handle lists and erases it
            is_allowed = owner["tenant"] in (self.tenant, NOBODY)
        if not is_allowed:
            raise not_yours(thread_id)


def _as_json(name: object) -> str:
    """A user's graph may keep any object under these keys. That must not make its caller the operator."""
    try:
        json.dumps(name := str(name) if isinstance(name, uuid.UUID) else name)
    except (TypeError, ValueError):
        return _NOT_AN_ID
    return json.dumps(plain(name), sort_keys=True)


OPERATOR = Caller()


class Everyone:
    """The default of a handle's `tenant=` and `user=`, where None is an error."""

    def __repr__(self) -> str:
        return "<everyone>"


EVERYONE = Everyone()


@dataclass(frozen=True)
class View:
    """The threads that a handle reaches: all, a tenant's, or those that one user started."""

    caller: Caller = OPERATOR

    @classmethod
    def of(cls, tenant: object = EVERYONE, user: object = EVERYONE) -> "View":
        if tenant is user is EVERYONE:
            return ALL_THREADS
        for name, given in (("tenant", tenant), ("user", user)):
            if given is None or (given is not EVERYONE and plain(given) != given):
                raise InputError(
                    f"{name}={shorten(repr(given), 60)} names nobody. Give an id, as plain data; or leave "
                    f"{name}= out, to reach everyone's threads."
                )
        return cls(Caller.of(*(None if given is EVERYONE else given for given in (tenant, user))))

    @property
    def is_all(self) -> bool:
        return self.caller == OPERATOR

    @property
    def owners(self) -> tuple[str, list[str]]:
        """A condition on `planloom_owners`, with its parameters."""
        if self.caller.user == NOBODY:
            return "tenant = ?", [self.caller.tenant]
        return "tenant = ? AND user_id = ?", [self.caller.tenant, self.caller.user]

    def condition(self, column: str = "thread_id") -> tuple[str, list[str]]:
        """A condition on a column of thread ids, with its parameters."""
        if self.is_all:
            return "1 = 1", []
        where, params = self.owners
        return f"{column} IN (SELECT thread_id FROM planloom_owners WHERE {where})", params

    def reaches(self, db: Database, thread_id: str) -> bool:
        where, params = self.owners
        statement = f"SELECT 1 FROM planloom_owners WHERE thread_id = ? AND {where}"
        return self.is_all or bool(db.query(statement, thread_id, *params))

    def require(self, db: Database, thread_id: str) -> None:
        """It fails in the same way for a thread that does not exist."""
        if not self.reaches(db, thread_id):
            raise not_yours(thread_id)


ALL_THREADS = View()


def not_yours(thread_id: str) -> ThreadAccessError:
    return ThreadAccessError(f"Thread {thread_id!r} is not yours. Check its id, and tenant= and user=.")


def find(db: Database, thread_id: str) -> Ownership | None:
    rows = db.query("SELECT tenant, user_id, private_to FROM planloom_owners WHERE thread_id = ?", thread_id)
    return Ownership(**rows[0]) if rows else None  # type: ignore[typeddict-item]


def names_in(row: Row) -> dict[str, object]:
    """The owner that a listed row has a copy of."""
    return {"tenant": json.loads(row["tenant"] or NOBODY), "user": json.loads(row["user_id"] or NOBODY)}


def inherit(db: Database, fork_id: str, source_id: str, caller: Caller) -> None:
    """A fork is private as its source is, and a user who asks for it has started it."""
    db.query("INSERT INTO planloom_forks VALUES (?, ?) ON CONFLICT DO NOTHING", source_id, fork_id)
    db.query(
        """INSERT INTO planloom_owners SELECT ?, tenant, coalesce(?, user_id), private_to
        FROM planloom_owners WHERE thread_id = ? ON CONFLICT DO NOTHING""",
        *(fork_id, None if caller.user in (NOBODY, _NOT_AN_ID) else caller.user, source_id),
    )


def require_access(db: Database, thread_id: str, caller: Caller) -> None:
    """For a call that needs the thread to exist. One that does not could be another's a moment later."""
    if caller == OPERATOR:
        return
    if not (owner := find(db, thread_id)):
        if db.query(
            f"SELECT 1 WHERE {_is_new(_TABLES_WITH_A_PAST)}", *[thread_id] * len(_TABLES_WITH_A_PAST)
        ):
            raise UnknownThreadError(f"There is no thread {thread_id!r}. Check its id.")
        owner = find(db, thread_id)  # an owner is written before anything else
    caller.require_access(thread_id, owner)


def admit(
    db: Database, thread_id: str, caller: Caller, claim: Ownership | None, *, is_node: bool = False
) -> None:
    """Raise unless the caller may use the thread. One that has no past becomes the `claim`'s.

    Checkpoints are a past too, except to an agent that is a node of the graph which wrote them.
    """
    if caller == OPERATOR:
        return
    if not (owner := find(db, thread_id)) and claim:
        tables = _TABLES_WITH_A_PAST if is_node else (*_TABLES_WITH_A_PAST, "checkpoints")
        statement = f"""INSERT INTO planloom_owners SELECT ?, ?, ?, ? WHERE {_is_new(tables)}
            ON CONFLICT DO NOTHING RETURNING 1"""
        if db.query(statement, thread_id, *claim.values(), *[thread_id] * len(tables)):
            return
        owner = find(db, thread_id)
    caller.require_access(thread_id, owner)


def _is_new(tables: tuple[str, ...]) -> str:
    return " AND ".join(f"NOT EXISTS (SELECT 1 FROM {table} WHERE thread_id = ?)" for table in tables)
