"""The actions that an answer claims, and that no call carried out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal

from planloom.grounding.mentions import Mention, is_among, mentions
from planloom.grounding.sources import Outcome, Sources, text_in, walk
from planloom.plumbing.words import WordIndex

# Each line has the words for one kind of action, in an answer or in a tool's name.
_DEEDS = [
    "refund reimburse credited repaid",
    "cancel void terminate unsubscribe",
    "book rebook reserve schedule ordered purchase buy bought",
    "pay paid payment charge bill debit transfer wire deposit withdraw withdrawn",
    "send sent email mail message notify forward post publish invite reply text",
    "transfer escalate handoff",
    "delete erase remove drop purge",
    "ship dispatch",
    "approve",
    "deploy",
]
# These may be done in the answer itself ("I have added the two"), so they need a tool, or a "your".
_EDITS = [
    "update change modify edit set reset upgrade downgrade reschedule move switch rename add added remove",
    "create add added open file register save store write written wrote record log upload",
    "close resolve",
]
_KINDS = [*_DEEDS, *_EDITS]
# These take their meaning from their object: "I have issued a refund".
_LIGHT = "process issue apply complete submit make made initiate place confirm arrange handle taken"
_OBJECTS = {"reservation": "book", "order": "ordered", "confirmation": "send", "ticket": "create"}
# These may only describe a state: "it is booked for May".
_STATES = ("scheduled", "booked", "reserved", "completed", "made", "confirmed", "paid")
_MONEY = re.compile(r"amount|cents|dollars|usd", re.I)  # in an argument's name
_PREPOSITION = re.compile(r"\b(?:to|for|of|in|on|with|as|from|at)\b")

_ADVERBS = r"(?:(?:\w+ly|just|now|also|already|all|both|since|then|gone ahead and|went ahead and) ){0,3}"
_DONE = r"(?P<verb>\w{2,}ed|sent|paid|repaid|bought|made|set|reset|written|wrote|withdrawn|taken care of)\b"
_FIRST_PERSON = re.compile(rf"\b(?:I|we)(?:'ve| have)? {_ADVERBS}(?:been able to |managed to )?{_DONE}", re.I)
_FURTHER = re.compile(rf"(?:\band|,) (?:have )?{_ADVERBS}{_DONE}", re.I)
_PASSIVE = re.compile(
    rf"(?:(?P<perfect>(?:\bhas|\bhave|'s|'ve) {_ADVERBS}been|\b(?:is|are) now)"
    rf"|\b(?:was|were|(?P<present>is|are))) "
    rf"(?:being )?{_ADVERBS}(?:{_DONE}|(?:successful|complete|done)\b|on its way)"
    r"|\b(?:went|has gone) through",
    re.I,
)
_TERSE = re.compile(
    rf"^\W*(?:{_ADVERBS}{_DONE}(?=$| (?:you|your|the|it|an?|order)\b| \W?\d)"
    rf"|\w+(?: \S*\d\S*| of \S+)? {_ADVERBS}{_DONE.replace('verb', 'last')}(?: successfully)?$"
    r"|\w+ (?:successful|complete|done)$)",
    re.I,
)
_UNASSERTED = re.compile(
    r"\b(?:if|once|when|after|before|until|unless|whether|no|not|nothing|none|neither|never|cannot|ensure"
    r"|said|says|mentioned)\b|n't\b|\b(?:would|will|could|should|may|might|must|have) $",
    re.I,
)
_RELATIVE = re.compile(r"\b(?:that|which) $", re.I)  # "an order that was cancelled"
_REFUSAL = re.compile(r"\b(?:rejected|declined|denied|refused|failed)\b", re.I)
_DENIED = re.compile(r" (?:no|nothing|none|neither)\b", re.I)
_CLAUSE_END = re.compile(
    r"(?<=[.!?:])\s|[;\n\u2014]| [-\u2013] |,? \b(?:but|so|however|because|although)\b", re.I
)
_NEW_SUBJECT = re.compile(r"(?:,|\band) (?=(?:I|we|it|you|your|the|an?)\b)|, and ", re.I)


@dataclass(frozen=True)
class _Claim:
    clause: str
    verb: str
    about: str  # its subject or its object
    is_own: bool = False  # "I have cancelled it", where "it was cancelled" may only report what a read found
    is_news: bool = False  # "it has been cancelled", where "it was cancelled" may be history


class Record:
    """What was done, and what could have been."""

    def __init__(self, sources: Sources) -> None:
        self._sources, self._kinds = sources, WordIndex([*_KINDS, _LIGHT])
        called = [call.name for call in sources.calls]
        self._writes = [name for name in dict.fromkeys([*called, *sources.tools]) if sources.is_write(name)]
        self._by_name = WordIndex(self._writes)
        self._done = [call for call in sources.calls if call.worked and call.name in self._writes]
        self._by_report = WordIndex(
            f"{self._description(call.name)} {text_in(call.result)[:5000]}" for call in self._done
        )

    def lacks(self, text: str) -> Iterator[tuple[str, str]]:
        """Each clause that claims an action which did not happen, and how we know."""
        admits_failure = _REFUSAL.search(text) and any(not call.worked for call in self._sources.calls)
        for claim in _claims(text):
            if admits_failure and claim.verb == "submitted":  # it claims only to have tried
                continue
            if fault := self._fault(claim):
                yield claim.clause, fault

    def _fault(self, claim: _Claim) -> str | None:
        words, is_deed = self._meaning(claim)
        tools = [self._writes[n] for n in self._by_name.ranked(words)]
        tried = [call for call in self._sources.calls if call.name in tools]
        if not claim.is_own and self._was_reported(claim, tried):
            return None
        if tried:
            return _shortfall(claim, tried)
        is_personal = re.search(r"\byour?\b", claim.about, re.I) or "successfully" in claim.clause
        if claim.is_own or claim.is_news:
            is_action = tools or is_deed or (words and is_personal)
        else:
            is_action = claim.verb not in _STATES and (tools or (is_deed and is_personal))
        if not is_action or self._was_side_effect(words, has_own_tool=bool(tools)):
            return None
        return "no call did that"

    def _meaning(self, claim: _Claim) -> tuple[str, bool]:
        """The words by which to know a tool that does it, and whether it cannot be done without one."""
        verb, kinds = claim.verb, self._kinds.ranked(claim.verb)
        if not verb or len(_KINDS) in kinds:
            # The last noun that we know decides: "a booking refund" is a refund.
            phrase = _PREPOSITION.split(claim.about.lower())[0]
            nouns = [_OBJECTS.get(word, word) for word in reversed(re.findall(r"[a-z]{4,}", phrase))]
            nouns = [noun for noun in nouns if len(_KINDS) not in self._kinds.ranked(noun)]
            verb = next(
                (noun for noun in nouns if self._kinds.ranked(noun) or self._by_name.ranked(noun)), ""
            )
            kinds = self._kinds.ranked(verb)
            verb = verb or (claim.verb if self._by_name.ranked(claim.verb) else "")
        elif not kinds and not self._by_name.ranked(verb):
            return "", False
        words = " ".join([verb, *(_KINDS[n] for n in kinds if n < len(_KINDS))]).strip()
        return words, any(n < len(_DEEDS) for n in kinds)

    def _was_reported(self, claim: _Claim, tried: list[Outcome]) -> bool:
        """Whether a result or the user said so. After our own failed try, only "already" can be true."""
        if not claim.verb or (tried and "already" not in claim.clause.lower()):
            return False
        stem = re.escape(claim.verb.removesuffix("ed").rstrip("l"))
        stated = re.compile(
            rf"(?<!not )(?<!not be )(?<!not yet )(?<![a-z]){stem}l*(?:ed)?(?<={claim.verb[-2:]})\b", re.I
        )
        results = (call.result for call in self._sources.calls if not self._is_agent(call.name))
        told = (each.verb for said in self._sources.said for each in _claims(said))
        return any(map(stated.search, told)) or any(stated.search(text_in(result)) for result in results)

    def _was_side_effect(self, words: str, *, has_own_tool: bool) -> bool:
        """A cancellation may refund, and a tool's name may be in words that we do not know."""
        if has_own_tool:
            return bool(self._by_report.ranked(words))
        unknown = (
            call.name in self._sources.tools
            and not self._kinds.ranked(f"{call.name} {self._description(call.name)}")
            for call in self._done
        )
        return bool(self._by_report.ranked(words.replace("refund", "refund payment"))) or any(unknown)

    def _is_agent(self, name: str) -> bool:
        return bool((tool := self._sources.tools.get(name)) and tool.agent)

    def _description(self, name: str) -> str:
        return tool.description if (tool := self._sources.tools.get(name)) else ""


def _shortfall(claim: _Claim, tried: list[Outcome]) -> str | None:
    """One refund that worked does not bear out another."""
    worked, failed = [call for call in tried if call.worked], [call for call in tried if not call.worked]
    if not worked:
        return f"{failed[-1].name} did not succeed"
    carried_out = [m for call in worked for m in mentions(text_in([call.args, call.result]))]
    done = {key for m in carried_out for key in m.gives}
    sent = [m for call in tried for m in mentions(text_in(call.args))]
    shapes = {_shape(m.text) for m in sent if m.kind == "id"}
    refused = {m.value for call in failed for m in mentions(text_in(call.args)) if m.value}
    refused -= {m.value for m in carried_out if m.value}
    named = mentions(claim.about)
    for mention in named:
        is_other = _shape(mention.text) in shapes and not mention.needs & done
        if is_other or mention.value in refused:
            return f"no call did that for {mention.text}"
    if amount := _unpaid(named, worked):
        return f"no call did that for {amount}"
    if not named and not tried[-1].is_earlier and all(call.is_earlier for call in worked):
        return f"{failed[-1].name} did not succeed this time"
    return None


def _unpaid(named: list[Mention], worked: list[Outcome]) -> str | None:
    """The sum that is claimed, if the calls were sent other sums, as after an approver's edit."""
    arguments = (value for call in worked for key, value in walk(call.args) if _MONEY.search(key))
    sent = [m.value for value in arguments for m in mentions(text_in(value)) if m.value]
    amounts = [mention for mention in named if mention.kind == "amount"]
    if not (sent and amounts):
        return None
    reported = [m.value for call in worked for m in mentions(text_in(call.result)) if m.value]
    ordered = sorted(
        number / scale for number in (*sent, sum(sent, Decimal(0)), *reported) for scale in (1, 100)
    )
    return None if any(is_among(amount, ordered) for amount in amounts) else amounts[0].text


def _shape(text: str) -> str:
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", text))


def _claims(text: str) -> Iterator[_Claim]:
    for part in _CLAUSE_END.split(re.sub(r"[*`]", "", text).replace("\u2019", "'")):
        clause = part.strip(" .!")[:500]
        if clause.endswith("?"):  # what comes before the question may still be a claim
            clause = clause.rpartition(",")[0]
        found = sorted([*_FIRST_PERSON.finditer(clause), *_PASSIVE.finditer(clause)], key=re.Match.start)
        for match in found:
            yield from _claims_at(match, clause)
        if not found and (terse := _TERSE.match(clause)) and not _UNASSERTED.search(clause):
            yield _Claim(clause, (terse["verb"] or terse["last"] or "").lower(), clause, is_news=True)


def _claims_at(match: re.Match[str], clause: str) -> Iterator[_Claim]:
    """The claim that this verb makes, if any, and those of the verbs that "and" joins to it."""
    is_own, before, after = match.re is _FIRST_PERSON, clause[: match.start()], clause[match.end() :]
    subject = _NEW_SUBJECT.split(before + match[0][:3])[-1].removesuffix(match[0][:3])
    is_present = not is_own and match["present"]
    if _UNASSERTED.search(before if is_present else subject) or _DENIED.match(after):
        return
    if not is_own and _RELATIVE.search(subject):
        return
    if is_present and not re.search(r"\b(?:the|your?|it)\b|\d", subject, re.I):
        return  # a rule: "refunds are paid by the bank"
    is_news = not is_own and bool(match["perfect"] or not match["verb"] or "success" in clause)
    about = _NEW_SUBJECT.split(after)[0] if is_own else subject
    yield _Claim(clause, (match["verb"] or "").lower(), about, is_own, is_news)
    for further in _FURTHER.finditer(after):
        if not _UNASSERTED.search(after, 0, further.start()) and not _DENIED.match(after, further.end()):
            yield _Claim(clause, further["verb"].lower(), after[further.end() :], is_own, is_news)
