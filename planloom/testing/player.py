"""Playing a recording strictly, and saying where the agent leaves it."""

import difflib
import json
from collections.abc import Iterator
from importlib.resources import files
from itertools import accumulate, islice

from planloom import prompts
from planloom.errors import PlanloomError
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text, escape_controls, shorten
from planloom.state.budget import Halt, Limits
from planloom.state.tape import PARTLY_HIDDEN, Ending, Entry, Recording, place_of

# Facts that need not be on the tape, and what they are then.
_NOTHING: dict[str, object] = {
    "repeats": [],
    "actions": [],
    "undo": [],
    "lessons": [],
    "recalled": None,
    "writes": [],
    "check": None,
    "early check": None,
    "placeholders": None,
}


class ReplayError(PlanloomError, AssertionError):
    """The agent no longer does what was recorded. `step` is the model call at or after which it differs."""

    def __init__(self, message: str, step: int = 0) -> None:
        super().__init__(escape_controls(message))
        self.step = step


class Player:
    def __init__(self, recording: Recording, limits: Limits, *, compares_prompts: bool) -> None:
        self._limits = limits | recording.given_limits
        self.recording, self._compares_prompts = recording, compares_prompts
        self.start, self.forked_from = recording.start.state, recording.start.forked_from
        self.has_old_review, self.edition = False, recording.edition
        self.prompts = recording.prompts if recording.edition > 1 else _first_prompts()
        self._unplayed = {place_of(entry): entry for entry in recording.entries}
        self._played: dict[tuple[str, int, str, str], Entry] = {}
        self.error: ReplayError | None = None  # the first
        steps = accumulate(int(entry["kind"] == "model") for entry in recording.entries)
        self._steps = dict(zip(map(place_of, recording.entries), steps, strict=True))
        self._step = 0

    def take(self, entry: Entry, texts: dict[str, str]) -> Entry:
        try:
            return self._take(entry, texts)
        except ReplayError as error:
            self.error = self.error or error
            raise

    def peek(self, entry: Entry) -> Entry | None:
        return self._unplayed.get(place_of(entry))

    def _take(self, entry: Entry, texts: dict[str, str]) -> Entry:
        if entry["kind"] == "tool":
            for asked in self._requests_of(entry):
                if asked["name"] != "unknown_outcome":
                    raise self._differs(asked, f"the agent now {_doing(entry)} without asking a person")
                if place_of(entry) not in self._unplayed:
                    pregel.hold()  # the recording ends here, with a person yet to say what happened
        # A retry, or a node that starts again after an interrupt, makes the same call twice.
        if not (
            recorded := self._unplayed.pop(self._place_for(entry), None) or self._played.get(place_of(entry))
        ):
            return self._not_recorded(entry)
        self._played[place_of(entry)] = recorded
        self._step = self._steps[place_of(recorded)]
        is_call = entry["kind"] in ("tool", "request")
        if recorded["name"] != entry["name"] or (
            is_call and not recorded["asked"].items() <= entry["asked"].items()
        ):
            raise self._differs(recorded, f"the agent now {_doing(entry)}")
        if entry["kind"] == "model" and self._compares_prompts:
            self._compare_prompts(recorded, entry, texts)
        if "got" not in recorded:  # a request that was closed, or is still open
            self._halt_as_recorded()
        return recorded

    def finish(self, ending: Ending | None) -> None:
        then, limits = self.recording.ending, self.recording.limits
        if (
            then.status == "budget"
            and then.reason in limits
            and limits[then.reason] != self._limits.get(then.reason)
        ):
            raise ReplayError(
                f"After step {self._step}, the run met its limit of {limits[then.reason]} {then.reason}. "
                f"That limit is now {self._limits.get(then.reason)}.",
                self._step,
            )
        for entry in self._due():
            raise self._differs(entry, f"the agent now {_ends(ending)} before that")
        if then.status != "running" and not (
            ending and (ending.status, ending.answer) == (then.status, then.answer)
        ):
            raise ReplayError(
                f"At its end, the agent now {_ends(ending)}. As recorded, it {_ends(then)}.", self._step
            )

    def _place_for(self, entry: Entry) -> tuple[str, int, str, str]:
        """Model calls that one node makes side by side may start in any order."""
        place, own = place_of(entry), self._unplayed.get(place_of(entry))
        if entry["kind"] != "model" or (own and own["asked"] == entry["asked"]):
            return place
        same = (
            at
            for at, other in self._unplayed.items()
            if (other["at"], other["asked"]) == (entry["at"], entry["asked"])
        )
        return next(same, place)

    def _not_recorded(self, entry: Entry) -> Entry:
        if entry["kind"] == "fact" and entry["name"] in _NOTHING:
            return entry | {"got": _NOTHING[entry["name"]]}
        ending = self.recording.ending
        beside = next((other for other in self._due() if other["at"] == entry["at"]), None)
        if not beside:
            self._halt_as_recorded()
        if not beside and (ending.status == "running" or self._sleeps_in(entry)):
            pregel.hold()  # it was exported at this point
        if instead := beside or next(self._due(), None):
            raise self._differs(instead, f"the agent now {_doing(entry)}")
        raise ReplayError(
            f"After step {self._step}, the agent now {_doing(entry)}. As recorded, it {_ends(ending)}.",
            self._step,
        )

    def _sleeps_in(self, call: Entry) -> bool:
        """Whether the recording ends with this tool's own code in a wait."""
        waits = (each for each in self._unplayed.values() if (each["kind"], each["name"]) == ("fact", "wait"))
        return (call["kind"], self.recording.ending.status) == ("tool", "waiting") and any(
            wait["at"].startswith(f"{call['at']}~") for wait in waits
        )

    def _halt_as_recorded(self) -> None:
        """A cancel, the clock or a race for the last step stopped the run here, and none would come again."""
        if (ending := self.recording.ending).status in ("budget", "cancelled"):
            raise Halt("budget" if ending.status == "budget" else "cancelled", ending.reason)

    def _compare_prompts(self, recorded: Entry, entry: Entry, texts: dict[str, str]) -> None:
        for part, now in entry["asked"].items():
            if (then := recorded["asked"].get(part, "")) != now:
                old, new = self.recording.texts.get(then), texts[now]
                if part == "tools" and old and _are_the_same_tools(old, new):
                    continue
                shown = f"It is now:\n{shorten(new, 1000)}" if old is None else _diff(old, new)
                step = self._steps[place_of(recorded)]
                raise ReplayError(
                    f"At step {step}{_within(recorded)}, the {entry['name']} is given other {part}. {shown}\n"
                    "To accept changes of wording, pass prompts=False.",
                    step,
                )

    def _requests_of(self, call: Entry) -> list[Entry]:
        return [
            entry
            for place, entry in self._unplayed.items()
            if place[:3] == (call["at"], call["nth"], "request")
        ]

    def _due(self) -> Iterator[Entry]:
        """Without what a tool's own code did, since that is not run: it may have called an agent."""
        for entry in self._unplayed.values():
            is_aside = entry["name"] == "unknown_outcome" or (
                entry["kind"] == "fact" and entry["name"] in _NOTHING
            )
            if not is_aside and "~" not in entry["at"]:
                yield entry

    def _differs(self, recorded: Entry, now: str) -> ReplayError:
        step = self._steps[place_of(recorded)]
        when = f"{'At' if recorded['kind'] == 'model' else 'After'} step {step}" if step else "At the start"
        return ReplayError(f"{when}{_within(recorded)}, {now}. As recorded, it {_doing(recorded)}.", step)


def _first_prompts() -> dict[str, str]:
    """The first release did not record its own. A role that it lacked said nothing."""
    worded = json.loads(files("planloom.testing").joinpath("first_prompts.json").read_bytes())
    return {role: worded.get(role, "") for role in prompts.__all__}


def _are_the_same_tools(old: str, new: str) -> bool:
    """One that was recorded with all its parameters shown can be known only by its name."""

    def is_same(then: str, now: str) -> bool:
        is_older = now.endswith(PARTLY_HIDDEN) and not then.endswith(PARTLY_HIDDEN)
        return then.split()[0] == now.split()[0] if is_older else then == now

    then, now = old.splitlines(), new.splitlines()
    return len(then) == len(now) and all(map(is_same, then, now))


def _doing(entry: Entry) -> str:
    name, asked = entry["name"], entry["asked"]
    if entry["kind"] == "model":
        return f"calls the {name}"
    if entry["kind"] == "request":
        return f"asks a person about {asked['tool']} {asked['args']} ({asked.get('terms', name)})"
    if (entry["kind"], name) == ("fact", "wait"):
        return f"waits for the signal {asked['signal']!r}" if asked["signal"] else "pauses for a time"
    if entry["kind"] == "fact":
        return f"needs the {name}"
    call = f"{name} {asked['args']}"
    if asked["outcome"] != "ran":
        return f"has {call} end as {asked['outcome']!r}"
    return f"runs {call} ({asked['effect']})" if "effect" in asked else f"runs {call}"


def _ends(ending: Ending | None) -> str:
    if not ending:
        return "does not start"
    answer = "" if ending.answer is None else f" with the answer {shorten(as_text(ending.answer), 300)!r}"
    return f"ends {ending.status}{f' ({ending.reason})' if ending.reason else ''}{answer}"


def _within(entry: Entry) -> str:
    return f" (in {entry['agent']})" if "agent" in entry else ""


def _diff(old: str, new: str) -> str:
    lines = difflib.unified_diff(old.split("\n"), new.split("\n"), "recorded", "now", n=1, lineterm="")
    return "\n" + "\n".join(shorten(line, 500) for line in islice(lines, 40))
