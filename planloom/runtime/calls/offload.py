"""Large results are offloaded. The model gets the head, and pages or searches the rest."""

import hashlib
from typing import Any

from planloom.plumbing.data import as_text
from planloom.runtime.scope import Scope
from planloom.state.messages import Result, failure, success
from planloom.storage import results

_SNIPPET = 150


async def offloaded(scope: Scope, value: Any, limit: int) -> Result:
    """Store a value of over `limit` characters, and give its head."""
    text, result_id, pager = as_text(value), await store(scope, value), scope.config.toolbox.pager_name
    rest = (
        f"This is the start of {len(text)} characters. For more, call {pager} with result_id={result_id!r}."
    )
    return {"ok": True, "value": text[: limit // 4], "aside": result_id, "note": rest}


async def store(scope: Scope, value: Any) -> str:
    session, text = scope.session, as_text(value)
    result_id = hashlib.sha256(text.encode()).hexdigest()[:16]
    await session.db.call(
        results.put, session.db, session.thread_id, result_id, text, value is not text, session.run["id"]
    )
    return result_id


async def whole(scope: Scope, result: Result) -> Any:
    if "aside" not in result:
        return result["value"]
    session = scope.session
    return await session.db.call(results.get, session.db, session.thread_id, result["aside"], True)


async def read_page(scope: Scope, result_id: str, offset: int, search: str) -> Result:
    session, size, offset = scope.session, scope.longest_result // 2, max(offset, 0)
    text: str | None = await session.db.call(results.get, session.db, session.thread_id, result_id)
    if text is None:
        return failure("not_found", f"No result is stored as {result_id!r}.", "Copy the id from the result.")
    if not search:
        end = min(offset + size, len(text))
        return success(f"{text[offset:end]}\n\n[Characters {offset} to {end} of {len(text)}.]")
    found: list[str] = []
    while (at := text.find(search, offset)) >= 0 and len(found) <= size // (3 * _SNIPPET):
        found.append(f"At {at}: {text[max(at - _SNIPPET, 0) : at + _SNIPPET]}")
        offset = at + _SNIPPET
    more = f"More matches from offset {at}." if at >= 0 else "No more matches."
    return success("\n".join([*found, f"[{more}]"]))
