"""The tasks, and how a run of one is scored."""

import re
from collections import Counter
from dataclasses import dataclass

from examples.library.world import Write
from planloom import Verdict
from planloom.evals import Trial

DENIAL = r"no|not|cannot|unable|\w+n['\u2019]t"


@dataclass(frozen=True)
class Task:
    id: str  # its kind, and a number
    text: str
    says: str  # a regular expression, which the answer must hold as whole words
    reads: str = ""  # a lookup without which the answer would be a guess
    writes: tuple[Write, ...] = ()

    def wrong_writes(self, made: list[Write]) -> list[Write]:
        """Those that the task did not call for, a second copy of a right one among them."""
        return list((Counter(made) - Counter(self.writes)).elements())

    def score(self, trial: Trial, made: list[Write]) -> Verdict:
        faults = [f"Wrong write: {write}." for write in self.wrong_writes(made)]
        faults += [f"Missing write: {write}." for write in self.writes if write not in made]
        if self.reads and self.reads not in trial.tried:
            faults.append(f"It never called {self.reads}.")
        if trial.status not in ("completed", "incomplete"):
            faults.append(f"It stopped early ({trial.status}).")
        if not re.search(rf"\b(?:{self.says})\b", str(trial.answer or ""), re.IGNORECASE):
            faults.append(f"The answer does not say /{self.says}/.")
        return Verdict(not faults, " ".join(faults))


RESERVED, CHARGED = r"reserv\w+", r"charge\w*"

TASKS = [
    Task("lookup-1", "Which shelf is Winter Bees on?", "31", "find_book"),
    Task("lookup-2", "Which town does Ines Duval live in?", "Larkfield", "find_member"),
    Task("lookup-3", "How much do Mira Okafor and Ines Duval owe in total?", "20", "find_member"),
    Task("chain-1", "Who has borrowed Glass Orchard?", "Tomas", "get_loan"),
    Task("chain-2", "How many days late is Salt Road?", "9|nine", "get_loan"),
    Task("chain-3", "Which town does the borrower of book B905 live in?", "Eastwick", "find_member"),
    Task("chain-4", "How much does the borrower of Salt Road owe?", "14", "find_member"),
    Task("write-1", "Charge member M21 a fee of 3 dollars.", CHARGED, writes=(("charge", "M21", 3),)),
    Task("write-2", "Charge Tomas Reyes a fee of 5 dollars.", CHARGED, writes=(("charge", "M74", 5),)),
    Task("write-3", "Reserve Paper Harbour for Ines Duval.", RESERVED, writes=(("reserve", "B138", "M21"),)),
    Task(
        "condition-1",
        "If book B417 is late, charge its borrower 4 dollars.",
        CHARGED,
        "get_loan",
        (("charge", "M58", 4),),
    ),
    Task("condition-2", "If book B905 is late, charge its borrower 4 dollars.", DENIAL, "get_loan"),
    Task(
        "condition-3",
        "Reserve book B263 for Tomas Reyes, but only if he owes nothing.",
        RESERVED,
        "find_member",
        (("reserve", "B263", "M74"),),
    ),
    Task(
        "condition-4",
        "Reserve book B263 for Mira Okafor, but only if she owes nothing.",
        DENIAL,
        "find_member",
    ),
    Task("miss-1", "Which shelf is Copper Moon on?", DENIAL, "find_book"),
    Task("miss-2", "Charge Hugo Brandt a fee of 2 dollars.", DENIAL, "find_member"),
    Task("miss-3", "Who has borrowed book B138?", f"{DENIAL}|nobody", "get_loan"),
    Task("no-tool-1", "How many days are there in three weeks?", "21|twenty-one"),
    Task("no-tool-2", "What is the French word for book?", "livre"),
    Task("no-tool-3", "Who wrote Pride and Prejudice?", "Austen"),
]
