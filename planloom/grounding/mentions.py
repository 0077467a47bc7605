"""Finding the figures, dates, times, ids, quotations and names in English text, however they are spelt."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal

_MONTHS = "jan feb mar apr may jun jul aug sep oct nov dec".split()  # noqa: SIM905
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|(?-i:May|MAY)|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?|may(?=\ \d))\b"
)
_DAY = r"(?:3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?\b(?![:.,]\d)"
_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_SPELT = {word: n for n, word in enumerate(_UNITS.split())} | {
    word: 10 * n for n, word in enumerate(_TENS.split(), 2)
}
_SCALES = {"hundred": 2, "thousand": 3, "k": 3, "million": 6, "m": 6, "billion": 9, "bn": 9, "b": 9}
_WORD = f"(?:{'|'.join(_SPELT)})\\b"
_SCALE = r"(?:hundred|thousand|million|billion)\b"
_CURRENCY = r"(?:[$€£¥₹]|usd|eur|gbp)"

# Each is blanked once it is read, so that the 20 of "May 20" is no figure. Bounded repeats keep time linear.
_ADDRESS = r"""https?://[^\s<>"'`*)\]]{0,2000}[\w/] | \w[\w.+-]{0,63}+@[\w-]+(?:\.[\w-]+)+"""
_DATE = rf"""
    (?P<ymd>\d{{4}}[-/]\d\d?[-/]\d\d?)(?:T|\b)
  | (?P<dmy>\d\d?[-/.]\d\d?[-/.]\d{{4}} | \d\d?/\d\d?/\d\d | (?<=\b(?:on|by)\ )\d\d?/\d\d?)\b
  | (?:{_MONTH}\.?\ {_DAY}(?:(?:[-\u2013]|\ to\ |\ and\ ){_DAY}(?!\ ?[ap]m))? | {_DAY}(?:\ of)?[ -]{_MONTH})
    (?:,?[ -]\d{{4}}\b)?
  | {_MONTH},?\ \d{{4}}\b"""
_TIME = r"""
    (?P<hour>[01]?\d|2[0-4]) (?=:\d\d|\ ?[ap]\.?m\b) (?::(?P<minute>\d\d)(?::\d\d(?:\.\d+)?)?)?
    (?:\ ?(?P<half>[ap])\.?m\b)? (?:Z|\+\d\d?(?::\d\d)?)?"""
_QUANTITY = (
    rf"{_CURRENCY}?[\d.-]+(?-i:[a-z]{{0,7}}|[KMGT]i?B|[KMBCF]|USD|EUR|GBP)(?:-[a-z]+)*"  # 5kg, 24-hour
)
_ID = rf"""
    \d+(?:\.\d+){{2,8}} | 24/7
  | (?<![-_]) (?=[\w-]{{0,80}}\d) (?!{_QUANTITY}(?![\w-])) [^\W_]++(?:[-_][^\W_]++|\.\d++)*+"""
_NUMBER = rf"""
    (?P<currency>{_CURRENCY}\ ?)?
    (?P<digits>(?:\d{{1,3}}(?:,\d{{3}}){{1,9}}(?!\d) | \d{{1,40}})(?:\.\d{{1,20}})? | \.\d{{1,20}})
    (?: \ ?(?P<percent>%|per\ ?cent\b) | (?P<ordinal>st|nd|rd|th)\b
      | (?P<scale>\ {_SCALE} | (?:k|bn|(?-i:[MB])|(?(currency)m|(?!)))\b) )?
    (?P<money>\ ?(?:{_CURRENCY}(?!\ ?\d)|dollars?|euros?))?"""
_IN_WORDS = (
    rf"(?:{_WORD}|a(?=\ {_SCALE})) (?:[ -]{_SCALE}(?:(?:\ and)?\ {_WORD})? | (?<=ty)[ -]{_WORD}){{0,8}}"
)
_ROUGHLY = re.compile(r"(?:about|around|roughly|approximately|nearly|almost|over|under|than|~) ?$", re.I)

_QUOTATION = re.compile(
    r"""(?<!\w)"([^"\n]{1,2000})"|“([^“”]{1,2000})”"""
    r"""|(?<!\w)['\u2018](\w[^\n]{1,300}?)['\u2019](?!\w)|^> (.+)""",
    re.MULTILINE,
)
_REPORTED = re.compile(r"\b(?:says|said|states|stated|reads|wrote|writes)\W{0,3}$", re.I)
_SUGGESTED = re.compile(r"\b(?:reply|respond|answer|say|type|ask|try)(?: with| me)?\W{0,3}$", re.I)
_CODE = re.compile(r"\b(?i:id|code|number|reference|reservation|booking)(?: is)?[ :*#`]{1,6}([A-Z]{5,12})\b")
_NAME = re.compile(r"(?<=[a-z,] )(?!IDs)[A-Z][^\W\d_]+\b(?: [A-Z][^\W\d_]+\b){0,8}")
_NO_PROSE = re.compile(r"\*\*[^*\n]{1,200}\*\*|^[#|].*|^[^:.\n]{1,40}:", re.MULTILINE)
_CALENDAR = re.compile(rf"{_MONTH}|\w+day\b", re.I)


@dataclass(frozen=True)
class Mention:
    """Two mentions are of the same thing if what one `needs` is among what the other `gives`."""

    kind: str
    text: str
    start: int
    needs: frozenset[str] = frozenset()
    gives: frozenset[str] = frozenset()
    value: Decimal | None = None
    margin: Decimal = Decimal(0)  # how far from `value` a number may be, and round to it


def mentions(text: str) -> list[Mention]:
    """The figures, dates, times and ids, in the order of the text."""
    found: list[Mention] = []
    for pattern, read in _READERS:
        kept, end = [], 0
        for match in pattern.finditer(text):
            found += read(match)
            kept += [text[end : match.start()], " " * len(match[0])]
            end = match.end()
        text = "".join([*kept, text[end:]])
    return sorted(found, key=lambda mention: mention.start)


def quotations(text: str) -> Iterator[str]:
    """A word or two in quotes is more often a label, unless someone is said to have said it."""
    for match in _QUOTATION.finditer(text):
        quoted, before = match[match.lastindex or 0], text[max(match.start() - 20, 0) : match.start()]
        if (len(quoted.split()) > 2 or _REPORTED.search(before)) and not _SUGGESTED.search(before):
            yield quoted.strip('"“”')


def codes(text: str) -> list[str]:
    """Ids with no digit, which only the word before them gives away."""
    return _CODE.findall(text)


def names(text: str) -> list[str]:
    """Capitalised words inside a sentence. Headings and labels capitalise anything."""
    found = _NAME.findall(_NO_PROSE.sub("", text))
    return [name for name in found if not (name.isupper() or _CALENDAR.fullmatch(name))]


def is_among(mention: Mention, ordered: Sequence[Decimal]) -> bool:
    """Whether one of these numbers rounds to it. 15% is also 0.15."""
    if (value := mention.value) is None:
        return False
    for scale in (1, 100) if mention.kind == "percentage" else (1,):
        place = bisect_left(ordered, (value - mention.margin) / scale)
        for number in ordered[place : place + 2]:
            if number * scale == value or -mention.margin <= number * scale - value < mention.margin:
                return True
    return False


def _mention(kind: str, match: re.Match[str], needs: set[str], gives: set[str]) -> Mention:
    return Mention(kind, match[0], match.start(), frozenset(needs), frozenset(gives))


def _id(match: re.Match[str]) -> Iterator[Mention]:
    """`ORD-10042` also bears out "order 10042" and "ending in 0042"."""
    if (text := match[0].casefold()) != "24/7":
        whole, digits = re.sub(r"^https?://(www\.)?|[-_/]", "", text), re.findall(r"\d+", text)
        parts = {*re.split(r"[-_/?=&#]", text), *digits, *(run[-4:] for run in digits)}
        yield _mention("id", match, {whole}, {whole, *parts, *(run.lstrip("0") for run in digits)})


def _date(match: re.Match[str]) -> Iterator[Mention]:
    numbers = [int(digits) for digits in re.findall(r"\d+", match[0])]
    if match["ymd"]:
        year, days = numbers[0], [(numbers[1], numbers[2])]
    elif match["dmy"]:
        first, second, year = (*numbers, 0)[:3]
        year, days = year + 2000 * (0 < year < 100), [(first, second), (second, first)]
    else:
        month = next(n for n, name in enumerate(_MONTHS, 1) if name in match[0].lower())
        year = numbers.pop() if numbers[-1] > 31 else 0
        days = [(month, day) for day in numbers or [0]]
    needs, gives = set[str](), {str(year)} if year else set[str]()
    for month, day in days:
        # Year 0 was left unsaid, so it bears out any. Day 0 is the whole month.
        needs |= {f"{year}-{month}-{day}", f"0-{month}-{day}"} if year else {f"*-{month}-{day}"}
        gives |= {f"{year}-{month}-{day}", f"*-{month}-{day}", f"{year}-{month}-0", f"day {day}"}
    yield _mention("date", match, needs, gives)


def _time(match: re.Match[str]) -> Iterator[Mention]:
    hour, minute = int(match["hour"]), match["minute"] or "00"
    if half := match["half"]:
        hours = {hour % 12 + 12 * (half.lower() == "p")}
    else:  # "3:30" may be in the afternoon, and "03:30" may not
        hours = {hour % 24, hour + 12} if len(match["hour"]) == 1 else {hour % 24}
    times = {f"{hour}:{minute}" for hour in hours}
    yield _mention("time", match, times, times)


def _number(match: re.Match[str]) -> Iterator[Mention]:
    digits, scale = match["digits"].replace(",", ""), _SCALES.get((match["scale"] or "").strip().lower(), 0)
    places = len(digits.partition(".")[2])
    margin = Decimal("0.5").scaleb(scale - places)
    if _ROUGHLY.search(match.string, max(match.start() - 15, 0), match.start()):
        margin = max(margin, Decimal(digits).scaleb(scale) / 20)
    kind = "percentage" if match["percent"] else "amount" if match["currency"] or match["money"] else "figure"
    # Bare digits may be a year or part of an id, which a sum of money is not.
    needs = {digits, f"day {digits}" if match["ordinal"] else digits} if kind == "figure" else set()
    gives = {digits, digits[-4:]} if digits.isdigit() and not scale else set()
    value = Decimal(digits).scaleb(scale)
    yield Mention(kind, match[0], match.start(), frozenset(needs), frozenset(gives), value, margin)


def _in_words(match: re.Match[str]) -> Iterator[Mention]:
    total = group = 0
    for word in re.split("[ -]", match[0].lower()):
        if word == "hundred":
            group = (group or 1) * 100
        elif word in _SCALES:
            total, group = total + (group or 1) * 10 ** _SCALES[word], 0
        else:
            group += _SPELT.get(word, 0)
    value = Decimal(total + group)
    yield Mention("figure" if value > 10 else "word", match[0], match.start(), value=value)


_READERS = [
    (re.compile(rf"(?<![^\W_])(?:{pattern})", re.IGNORECASE | re.VERBOSE), read)
    for pattern, read in [
        (_ADDRESS, _id),
        (_DATE, _date),
        (_TIME, _time),
        (_ID, _id),
        (_NUMBER, _number),
        (_IN_WORDS, _in_words),
    ]
]
