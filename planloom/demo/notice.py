"""Reflexion: a text message that has to meet rules which only its checker knows."""

from typing import Any

from planloom.agents.agent import Agent
from planloom.demo.example import Example, Setting, last_request
from planloom.graphs.reflexion import reflexion
from planloom.state.verdict import Verdict
from planloom.testing.scripted import Sent

TASK = "Write a text message telling a customer that $249 was refunded for order 1042."


def fits_a_text_message(task: str, answer: str) -> Verdict:
    rules = {
        f"Keep it to 160 characters; it has {len(answer)}.": len(answer) <= 160,
        "Give the order number, 1042.": "1042" in answer,
        "Give the amount, $249.": "249" in answer,
        'End with "Reply STOP to opt out."': answer.strip().endswith("Reply STOP to opt out."),
    }
    broken = [rule for rule, kept in rules.items() if not kept]
    return Verdict(not broken, " ".join(broken), score=1 - len(broken) / len(rules))


def build(setting: Setting) -> Agent:
    verify = fits_a_text_message if setting.checked else None
    return reflexion(setting.model, name="notice", verify=verify, db=setting.db)


def stand_in(sent: Sent) -> Any:
    request = last_request(sent)
    if "It failed the check." in request:
        return f"The checker has rules that the task left out.{request.rpartition('It failed the check.')[2]}"
    if "Lessons" in request:
        return "We have refunded $249 for order 1042. Reply STOP to opt out."
    return (
        "Dear customer, we are very sorry that your purchase did not reach you in good order. We have now "
        "refunded $249 to your card, where it should appear within five working days."
    )


EXAMPLE = Example(TASK, build, stand_in)
