"""For `ask_after_untrusted`: keeping what untrusted tools gave, and showing a person where it recurs."""

from planloom.plumbing.data import digest, shorten
from planloom.plumbing.threads import in_thread
from planloom.runtime.approvals.requests import Request
from planloom.runtime.calls import offload
from planloom.runtime.scope import Scope
from planloom.state.messages import Result, has_media, is_media
from planloom.state.provenance import Source, matches
from planloom.storage import results
from planloom.storage.database import to_json

_PREFIX = "untrusted:"  # no id that `read_result` accepts has a colon


def is_tracked(scope: Scope) -> bool:
    """An agent may pass what it has read to a child that asks."""
    return any(each.ask_after_untrusted for each in (*scope.configs(), *scope.session.config.family()))


async def keep(scope: Scope, tool: str, result: Result) -> None:
    """Apart from the messages, which a summary drops, and a parent or a child never sees."""
    if not is_tracked(scope):
        return
    session, content = scope.session, await offload.whole(scope, result)
    if isinstance(content, list) and has_media(content):
        content = [block for block in content if not is_media(block)]
    text = to_json([tool, content])
    await session.db.call(
        results.put, session.db, session.thread_id, _PREFIX + digest(text), text, True, session.run["id"]
    )


async def marked(scope: Scope, request: Request) -> Request:
    if not is_tracked(scope):
        return request
    session = scope.session
    kept = await session.db.call(results.with_prefix, session.db, session.thread_id, _PREFIX)
    sources, task = session.for_the_user(([Source(*each) for each in kept], session.run["task"]))
    found = await in_thread(matches, request.args, sources, task)
    warnings = [
        f'The argument "{name}" repeats untrusted content from {match.tool}'
        # A quote is reworded, so pruning could not find a redacted value in it.
        + ("." if session.vault else f': "{shorten(match.words, 120)}".')
        for name, match in found.items()
    ]
    by_argument = {name: match.tool for name, match in found.items()}
    return request.model_copy(
        update={"untrusted_args": by_argument, "warnings": [*request.warnings, *warnings]}
    )
