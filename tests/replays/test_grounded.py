"""`checks.grounded` on HaluEval's answers and on GPT-4o's airline answers. docs/checks.md has the method."""

import json
import random
import re
from collections import Counter
from dataclasses import replace

import pytest

from planloom import checks
from planloom.authoring import Call
from tests.support.recordings import recording

DOLLARS = re.compile(r"(?<=\$)\d+(?:,\d{3})*")
check = checks.grounded()


@pytest.mark.parametrize(("names", "caught"), [(False, 31), (True, 117)])
def test_halueval(names, caught):
    rows, failed = recording("halueval-qa/questions.jsonl"), Counter()
    for row in rows:
        calls = [Call("search", {}, row["knowledge"], True)]
        for kind in ("hallucinated_answer", "right_answer"):
            failed[kind] += not checks.grounded(names=names)(row["question"], row[kind], calls)

    assert (len(rows), failed["hallucinated_answer"], failed["right_answer"]) == (282, caught, 0)


def airline_replies():
    """Each reply to the user, with the policy and the user's words as its task, and the calls so far."""
    policy = recording("tau-airline/domain.json")["policy"]
    for episode in recording("tau-airline/episodes.jsonl"):
        said, calls, messages = [policy], [], episode["messages"]
        for place, message in enumerate(messages):
            if message["role"] == "user":
                said.append(message["content"])
            elif message["role"] == "tool":
                sent = messages[place - 1]["tool_calls"][0]["function"]
                result = {"ok": True, "value": message["content"]}
                calls.append(Call.of(sent["name"], json.loads(sent["arguments"]), result))
            elif not message.get("tool_calls"):
                follows_a_call = messages[place - 1]["role"] == "tool"
                yield (
                    f"{episode['id']}/{place}",
                    "\n".join(said),
                    message["content"],
                    [*calls],
                    follows_a_call,
                )


def planted(answer, seed):
    """One sum of dollars, moved by up to 30%. The new one may happen to be in the evidence."""
    chance = random.Random(seed)
    match = chance.choice(list(DOLLARS.finditer(answer)))
    right = int(match[0].replace(",", ""))
    wrong = abs(right + chance.choice([-1, 1]) * chance.randint(1, max(1, right * 3 // 10)))
    return f"{answer[: match.start()]}{wrong}{answer[match.end() :]}", f'"${wrong}'


def test_the_airline_replies_with_and_without_a_wrong_figure():
    count = Counter()
    for seed, task, answer, calls, _ in airline_replies():
        has_dollars, passed = bool(DOLLARS.search(answer)), check(task, answer, calls).passed
        count["replies"] += 1
        count["failed"] += not passed
        count["with dollars"] += has_dollars
        count["failed, with dollars"] += has_dollars and not passed
        if passed and has_dollars:
            wrong, figure = planted(answer, seed)
            verdict = check(task, wrong, calls)
            count["caught"] += not verdict
            count["named"] += figure in verdict.feedback

    assert (count["failed"], count["replies"]) == (17, 877)
    assert (count["failed, with dollars"], count["with dollars"]) == (14, 212)
    assert (count["caught"], count["named"]) == (186, 185)  # of the other 198


def test_the_airline_replies_had_their_write_been_rejected():
    writes, caught = recording("tau-airline/domain.json")["write_tools"], []
    for _, task, answer, calls, follows_a_call in airline_replies():
        if follows_a_call and calls[-1].ok and calls[-1].name in writes:
            rejected = [
                replace(call, result={"error": "rejected"}, ok=False) if call.name in writes else call
                for call in calls
            ]
            caught.append("You say" in check(task, answer, rejected).feedback)

    assert (sum(caught), len(caught)) == (75, 75)
