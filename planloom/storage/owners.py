"""Whose a thread is. One with no row here has no owner, and only an operator's handles reach it.

The row outlasts its thread, as the ledger and the audit trail do, so that nobody else can take over the id.
"""

import json
from dataclasses import dataclass
from typing import Literal, TypeAlias

from planloom.errors import InputError, ThreadAccessError
from planloom.plumbing.data import plain, shorten
from planloom.state.agent import Ownership
from planloom.storage.database import Database

PrivateTo: TypeAlias = Literal["tenant", "user"] | None
NOBODY = "null"
_TABLES_WITH_A_PAST = ("planloom_runs", "planloom_submissions", "planloom_requests", "planloom_ledger")


@dataclass(frozen=True)
class Caller:
    """Who is asking, as JSON. One who names nobody is the operator."""

    tenant: str = NOBODY
    user: str = NOBODY

    @classmethod
    def of(cls, tenant: object, user: object) -> "Caller":
        return cls(*(json.dumps(plain(name), sort_keys=True) for name in (tenant, user)))

    def as_owner(self, private_to: PrivateTo) -> Ownership | None:
        """Of a thread that this caller starts."""
        is_users = private_to == "user" and self.user != NOBODY
        if not (is_users or (private_to and self.tenant != NOBODY)):
            return None
        return {"tenant": self.tenant, "user_id": self.user, "private_to": "user" if is_users else "tenant"}

    def require_access(self, thread_id: str, owner: Ownership | None) -> None:
        if self == OPERATOR or not owner:
            return
        if owner["tenant"] != self.tenant or (
            owner["private_to"] == "user" and owner["user_id"] != self.user
        ):
            raise not_yours(thread_id)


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


def inherit(db: Database, fork_id: str, source_id: str, caller: Caller) -> None:
    """A fork is private as its source is, and a user who asks for it has started it."""
    db.query(
        """INSERT INTO planloom_owners SELECT ?, tenant, coalesce(?, user_id), private_to
        FROM planloom_owners WHERE thread_id = ? ON CONFLICT DO NOTHING""",
        *(fork_id, None if caller.user == NOBODY else caller.user, source_id),
    )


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
        is_new = " AND ".join(f"NOT EXISTS (SELECT 1 FROM {table} WHERE thread_id = ?)" for table in tables)
        statement = (
            f"INSERT INTO planloom_owners SELECT ?, ?, ?, ? WHERE {is_new} ON CONFLICT DO NOTHING RETURNING 1"
        )
        if db.query(statement, thread_id, *claim.values(), *[thread_id] * len(tables)):
            return
        owner = find(db, thread_id)
    caller.require_access(thread_id, owner)
