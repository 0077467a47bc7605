"""What the lists' routes share: the filters in the address, and the way to the next page."""

from dataclasses import dataclass, replace
from typing import Annotated
from urllib.parse import urlencode

from fastapi import Depends, Query, Request, Response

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

    def describe(self, request: Request, response: Response) -> None:
        """In headers, since the API's lists are plain lists. A link is relative, so a proxy keeps it true."""
        is_capped = self.count > MOST_COUNTED
        response.headers["X-Total-Count"] = str(min(self.count, MOST_COUNTED))
        response.headers["X-Total-Count-Capped"] = "true" if is_capped else "false"
        links = [
            f'<{address.path}?{address.query}>; rel="{relation}"'
            for relation, cursor in (("next", self.page.next), ("prev", self.page.previous))
            if cursor and (address := request.url.include_query_params(page=cursor))
        ]
        if links:
            response.headers["Link"] = ", ".join(links)


def counted(count: int) -> str:
    return f"{MOST_COUNTED:,}+" if count > MOST_COUNTED else f"{count:,}"
