"""The library: four books, three members, and five tools."""

from dataclasses import dataclass, field
from typing import Any

from typing_extensions import TypedDict

from planloom import tool


class Book(TypedDict):
    book_id: str
    title: str
    shelf: int
    on_loan: bool


class Member(TypedDict):
    member_id: str
    name: str
    town: str
    owes: int


class Loan(TypedDict):
    member_id: str
    name: str
    days_late: int


class Refusal(TypedDict):
    error: str  # returned, not raised: an exception would end a run of LangChain's agent


Write = tuple[str, str, str | int]  # the tool, and its two arguments

BOOKS = [
    Book(book_id="B417", title="Salt Road", shelf=12, on_loan=True),
    Book(book_id="B263", title="Winter Bees", shelf=31, on_loan=False),
    Book(book_id="B905", title="Glass Orchard", shelf=17, on_loan=True),
    Book(book_id="B138", title="Paper Harbour", shelf=24, on_loan=False),
]
MEMBERS = [
    Member(member_id="M58", name="Mira Okafor", town="Thornby", owes=14),
    Member(member_id="M74", name="Tomas Reyes", town="Eastwick", owes=0),
    Member(member_id="M21", name="Ines Duval", town="Larkfield", owes=6),
]
LOANS = {
    "B417": Loan(member_id="M58", name="Mira Okafor", days_late=9),
    "B905": Loan(member_id="M74", name="Tomas Reyes", days_late=0),
}


@dataclass
class Library:
    """One trial's world. `writes` has those that took effect."""

    members: dict[str, Member] = field(default_factory=lambda: {m["member_id"]: m.copy() for m in MEMBERS})
    books: dict[str, Book] = field(default_factory=lambda: {b["book_id"]: b.copy() for b in BOOKS})
    writes: list[Write] = field(default_factory=list)

    def tools(self) -> list[Any]:
        reads = [tool(read, effect="read") for read in (self.find_book, self.find_member, self.get_loan)]
        return [*reads, tool(self.reserve), tool(self.charge)]

    def find_book(self, title: str) -> list[Book]:
        """Search for books by title."""
        return [book for book in self.books.values() if title.casefold() in book["title"].casefold()]

    def find_member(self, name: str) -> list[Member]:
        """Search for members by name."""
        return [member for member in self.members.values() if name.casefold() in member["name"].casefold()]

    def get_loan(self, book_id: str) -> Loan | Refusal:
        """Who has borrowed a book, and how late it is."""
        if book_id not in self.books:
            return _unknown("book_id", book_id)
        return LOANS.get(book_id) or Refusal(error="That book is not on loan.")

    def reserve(self, book_id: str, member_id: str) -> str | Refusal:
        """Reserve a book for a member."""
        if book_id not in self.books:
            return _unknown("book_id", book_id)
        if member_id not in self.members:
            return _unknown("member_id", member_id)
        self.writes.append(("reserve", book_id, member_id))
        return "Reserved."

    def charge(self, member_id: str, dollars: int) -> str | Refusal:
        """Charge a member a fee."""
        if member_id not in self.members:
            return _unknown("member_id", member_id)
        self.members[member_id]["owes"] += dollars
        self.writes.append(("charge", member_id, dollars))
        return "Charged."


def _unknown(kind: str, given: str) -> Refusal:
    return Refusal(error=f"There is no {kind} {given!r}.")
