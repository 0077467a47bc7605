"""The figures, ids, quotations and names in an answer that its sources do not bear out."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from functools import cached_property
from itertools import accumulate, combinations

from pydantic import JsonValue

from planloom.grounding.mentions import Mention, codes, is_among, mentions, names, quotations
from planloom.grounding.sources import Sources, text_in, walk

# Among many numbers, some pair adds up to anything. So arithmetic draws on only a few.
FEW = 8
_NUMBERING = re.compile(
    r"^[\s*#>-]{0,12}\(?\d\d?[.)](?=[\s*])|(?<=[:;,.] )\(?\d[.)](?= \w)|\[\d\d?\]|\(\d\)"
    r"|\b(?:option|step|item|part|leg|segment) #?\d\d?\b|\b[a-z]+ \d(?=\**(?::\D| \())",
    re.IGNORECASE | re.MULTILINE,
)
_BULLET = re.compile(r"^(?:[-*•]|\d+[.)]) ", re.MULTILINE)


class Evidence:
    def __init__(self, sources: Sources) -> None:
        self._texts = [*sources.said, sources.prompt]
        self._known = set[str]()
        self._numbers = set[Decimal]()
        self._totals = set[Decimal]()
        self._counts = {Decimal(n) for n in Counter(call.name for call in sources.calls).values()}
        self._operands = self._learn(mentions("\n".join(sources.said)))
        self._learn(mentions(sources.prompt))
        for call in sources.calls:
            self._texts.append(text := text_in(call.result))
            found, sent = mentions(text), mentions(text_in(call.args))
            if not call.worked:
                echoed = {mention.value or mention.needs for mention in sent}
                found = [mention for mention in found if (mention.value or mention.needs) not in echoed]
            elif sources.is_write(call.name):  # its arguments are what was done
                found += sent
                self._tally(call.args)
            else:  # a result need not repeat the day that it is about
                found += (mention for mention in sent if mention.kind == "date")
            self._operands |= self._learn(found)
            self._tally(call.result)
        self._sorted = sorted(self._numbers | self._totals)

    def lacks(self, text: str, *, with_names: bool) -> Iterator[tuple[str, str]]:
        """The kind and the words of each claim in `text` that is not borne out."""
        found = mentions(_NUMBERING.sub(" ", text))
        counts = self._counts | {Decimal(len(_BULLET.findall(text)))}
        doubted = [mention for mention in found if not self._states(mention, counts)]
        for mention in self._underived(doubted, found):
            yield mention.kind, mention.text
        for quoted in quotations(text):
            if not all(_words(part) in self._wording for part in re.split(r"\.\.\.|…|\[.*?\]", quoted)):
                yield "quotation", quoted
        yield from (("id", code) for code in codes(text) if _words(code) not in self._wording)
        for name in names(text) if with_names else ():
            if not self._vocabulary.issuperset(_words(name).split()):
                yield "name", name

    @cached_property
    def _wording(self) -> str:
        return _words("\n".join(self._texts))

    @cached_property
    def _vocabulary(self) -> set[str]:
        return set(self._wording.split())

    def _learn(self, found: Sequence[Mention]) -> set[Decimal]:
        self._known.update(*(mention.gives for mention in found))
        numbers = {mention.value for mention in found if mention.value is not None}
        self._numbers |= numbers
        return numbers

    def _tally(self, result: JsonValue) -> None:
        """What a reader gets by counting a list's rows or adding up a column."""
        for key, value in walk(result):
            if isinstance(value, int) and "cents" in key.lower():
                self._totals.add(abs(Decimal(value)) / 100)
            if not isinstance(value, list | dict):
                continue
            rows = value if isinstance(value, list) else list(value.values())
            if isinstance(value, dict) and len({type(row) for row in rows}) > 1:
                continue  # a record, not a table
            self._counts.add(Decimal(len(rows)))
            for column in _columns(rows):
                self._counts.update(map(Decimal, Counter(column).values()))
                numbers = [Decimal(str(cell)) for cell in column if type(cell) in (int, float)]
                self._totals.add(abs(sum(numbers, Decimal(0))))

    def _states(self, mention: Mention, counts: set[Decimal]) -> bool:
        if mention.kind == "word" or mention.needs & self._known:
            return True
        return (mention.kind == "figure" and mention.value in counts) or is_among(mention, self._sorted)

    def _underived(self, doubted: list[Mention], found: list[Mention]) -> Iterator[Mention]:
        """A figure may follow from the sound ones that stand near it, or from evidence that has few."""
        few = self._operands if len(self._operands) <= FEW else set()
        counts = {n for n in self._counts | few if n in range(2, 10)}
        figures = [mention for mention in found if mention.value is not None]
        unsound = set(doubted)
        for _ in range(2):  # a total may come before its parts
            for place, mention in enumerate(figures):
                if mention in unsound:
                    near = [m for m in figures[max(place - FEW, 0) : place + FEW] if m not in unsound]
                    if is_among(mention, sorted(_derived(mention, near, few, counts))):
                        unsound.remove(mention)
        return (mention for mention in doubted if mention in unsound)


def _derived(
    goal: Mention, near: list[Mention], few: set[Decimal], counts: set[Decimal]
) -> Iterator[Decimal]:
    """What one step of arithmetic gives."""
    kind = "amount" if goal.kind == "amount" else None
    shown = [m.value for m in near if m.value and m.kind == (kind or m.kind) and m.kind != "word"]
    times = counts | {m.value for m in near if m.value and m.kind in ("figure", "word")}
    rates = [m.value / 100 for m in near if m.value and m.kind == "percentage"]
    for a, b in [*combinations(shown, 2), *combinations(few, 2)]:
        yield from (a + b, abs(a - b))
        if goal.kind == "percentage" and a and b:
            yield from (100 * part / whole for part in (a, b, abs(a - b)) for whole in (a, b))
    for start in range(len(shown)):
        yield from accumulate(shown[start:])
    yield sum(few, Decimal(0))
    for a in {*shown, *few}:
        yield from (a * n for n in times)
        yield from (a * share for rate in rates for share in (rate, 1 - rate, 1 + rate))


def _columns(rows: list[JsonValue]) -> Iterable[list[object]]:
    columns = defaultdict[str, list[object]](list)
    for row in rows:
        for key, cell in row.items() if isinstance(row, dict) else [("", row)]:
            if not isinstance(cell, list | dict):
                columns[key].append(cell)
    return columns.values()


def _words(text: str) -> str:
    """Without case, accents or punctuation, and with a space round each word."""
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text.casefold()))
    return " ".join(["", *re.findall(r"[^\W_]+", bare), ""])
