"""The audit trail of all threads: a page, a list and a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Iterator

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse

from planloom.plumbing.data import as_cell, as_text
from planloom.runtime.approvals.inbox import AuditEntry
from planloom.storage import audit, paging
from planloom.storage.database import Row
from planloom.storage.owners import names_in
from planloom.web.browsing import Asked, Limit, Shown, listed_rows
from planloom.web.rendering import render
from planloom.web.signin import Client, Person

pages, api = APIRouter(), APIRouter()

_LINES_AT_ONCE = 1000
_OUR_COLUMNS = ("at", "event", "request_id", "run_id")
_THEIR_COLUMNS = ("by", "agent", "name", "args", "message", "thread_id", "tenant", "user")
# What starts with no letter could be taken for a formula, a number or a date.
_NOT_TEXT = r"(?!\{)[\W\d_]"


@pages.get("/audit")
def audit_page(request: Request, person: Person, filters: Asked) -> Response:
    shown = Shown.of(paging.audit_lines(request.app.state.db, person.view, filters))
    lines = [(row["seq"], AuditEntry(**audit.entry(row)), names_in(row)) for row in shown.page.rows]
    return render(request, "audit.html", shown=shown, lines=lines, events=audit.EVENTS)


@pages.get("/audit.csv")
def download(request: Request, person: Person, filters: Asked) -> Response:
    return export(request, person, filters)


@api.get("/audit")
def listed_lines(
    request: Request, response: Response, client: Client, filters: Asked, limit: Limit = 100
) -> list[AuditEntry]:
    listing = paging.audit_lines(request.app.state.db, client.view, filters)
    return [AuditEntry(**audit.entry(row)) for row in listed_rows(listing, limit, request, response)]


@api.get("/audit.csv")
def export(request: Request, client: Client, filters: Asked) -> Response:
    listing = paging.audit_lines(request.app.state.db, client.view, filters).at("")
    first = listing.page(_LINES_AT_ONCE)  # before the status is sent, so that an error can still be told

    def chunks(page: paging.Page) -> Iterator[str]:
        yield "\ufeff" + _as_csv([(*_OUR_COLUMNS, *_THEIR_COLUMNS)])  # the mark tells Excel that it is UTF-8
        yield _as_csv(map(_cells, page.rows))
        while page.next:
            page = listing.at(page.next).page(_LINES_AT_ONCE)
            yield _as_csv(map(_cells, page.rows))

    headers = {"Content-Disposition": 'attachment; filename="planloom-audit.csv"'}
    return StreamingResponse(chunks(first), headers=headers, media_type="text/csv; charset=utf-8")


def _cells(row: Row) -> list[str]:
    line: Row = audit.entry(row) | names_in(row)
    line["at"] = line["at"].isoformat()
    theirs = ("" if line.get(column) is None else as_text(line[column]) for column in _THEIR_COLUMNS)
    return [
        *(line[column] or "" for column in _OUR_COLUMNS),
        *(as_cell(text.replace("\r\n", "\n"), _NOT_TEXT) for text in theirs),
    ]


def _as_csv(rows: Iterable[Iterable[str]]) -> str:
    csv.writer(text := io.StringIO(), quoting=csv.QUOTE_ALL).writerows(rows)
    return text.getvalue()
