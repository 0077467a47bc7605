"""What the lists' routes share: the filters in the address, and the way to the next page."""

from dataclasses import dataclass, replace
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Depends, Query, Request, Response

from planloom.storage.database import Rows
from planloom.storage.filters import Filters
from planloom.storage.paging import MOST_COUNTED, Listing, Page

PAGE_LENGTH = 50
Asked = Annotated[Filters, Depends()]
Limit = Annotated[int, Query(ge=1, le=1000)]


@dataclass(frozen=True)
class Shown:
    """A page, with all that is said round it."""

    filters: Filters
    page: Page
    count: int

    @classmethod
    def of(cls, listing: Listing, length: int | None = None) -> "Shown":
        page = listing.page(length or PAGE_LENGTH)
        count = listing.count() if page.next or page.previous else len(page.rows)
        return cls(listing.filters, page, count)

    def query(self, **changes: str) -> str:
        return urlencode(replace(self.filters, **changes).given)


def listed_rows(listing: Listing, limit: int, request: Request, response: Response) -> Rows:
    """A page for the API, whose lists are plain lists, so all that is said round it goes in headers."""
    shown = Shown.of(listing, limit)
    response.headers["X-Total-Count"] = str(min(shown.count, MOST_COUNTED))
    response.headers["X-Total-Count-Capped"] = "true" if shown.count > MOST_COUNTED else "false"
    links = [  # relative, so that a proxy keeps them true
        f'<{address.path}?{address.query}>; rel="{relation}"'
        for relation, cursor in (("next", shown.page.next), ("prev", shown.page.previous))
        if cursor and (address := request.url.include_query_params(page=cursor))
    ]
    if links:
        response.headers["Link"] = ", ".join(links)
    return shown.page.rows


def counted(count: int) -> str:
    return f"{MOST_COUNTED:,}+" if count > MOST_COUNTED else f"{count:,}"
