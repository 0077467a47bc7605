"""Who is asking, and whether the request is really theirs."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TypeAlias, cast
from uuid import UUID

from pydantic import JsonValue
from starlette.exceptions import HTTPException
from starlette.requests import Request

from planloom.errors import ConfigError
from planloom.plumbing import threads
from planloom.plumbing.data import as_text, plain
from planloom.storage.owners import Caller

Authenticate: TypeAlias = Callable[[Request], object]


@dataclass(frozen=True)
class Person:
    user: JsonValue
    tenant: JsonValue

    @property
    def caller(self) -> Caller:
        return Caller.of(self.tenant, self.user)

    @property
    def name(self) -> str:
        """For the audit trail."""
        return as_text(self.tenant if self.user is None else self.user)


async def signed_in(authenticate: Authenticate, request: Request) -> Person:
    found = await threads.call(authenticate, request)
    names = _names_in(found) if found else {}
    if not names or any(name is None or name == "" for name in names.values()):
        raise HTTPException(401, "Sign in first.")
    return Person(_as_id(names.get("user")), _as_id(names.get("tenant")))


def _as_id(name: object) -> JsonValue:
    if isinstance(name, UUID):
        return str(name)
    if (data := plain(name)) != name:
        raise ConfigError(
            f"authenticate named someone with a {type(name).__name__}. Give an id, as plain data."
        )
    return cast(JsonValue, data)


def _names_in(found: object) -> Mapping[str, object]:
    match found:
        case {"user": user, "tenant": tenant} | object(user=user, tenant=tenant) | [user, tenant]:  # type: ignore[misc]
            return {"user": user, "tenant": tenant}
        # With no other key, since a misspelt `tenant` would make one person of two tenants' users.
        case Mapping() if set(found) in ({"user"}, {"tenant"}):
            return found
    raise ConfigError(
        f"authenticate returned a {type(found).__name__} that does not name the user and the tenant. "
        "Return {'user': ..., 'tenant': ...}, or None to refuse."
    )


def is_json(request: Request) -> bool:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower() == "application/json"


def refuse_forgery(request: Request, origins: Collection[str]) -> None:
    """Another site's page may post only JSON, which CORS must allow first, and only without cookies."""
    origin, site = request.headers.get("origin"), request.headers.get("sec-fetch-site")
    if site:  # unlike the Host header, it is not changed by a proxy
        is_foreign = site not in ("same-origin", "none")
    else:
        is_foreign = origin is not None and origin.partition("://")[2] != request.headers.get("host")
    if is_foreign and origin not in origins and ("cookie" in request.headers or not is_json(request)):
        raise HTTPException(403, "This request came from another site. If that is yours, add it to origins=.")
