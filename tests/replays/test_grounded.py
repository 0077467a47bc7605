"""`checks.grounded` on HaluEval's answers and on GPT-4o's airline answers. docs/checks.md has the method."""

import json
import random
import re

from planloom.authoring import Call
from tests.support.recordings import recording

DOLLARS = re.compile(r"(?<=\$)\d+(?:,\d{3})*")


def questions(half):
    for row in recording("halueval-qa/questions.jsonl")[half::2]:
        yield row, [Call("search", {}, row["knowledge"], True)]


def airline_answers(half):
    """Each reply to the user, with the policy and the user's words as its task, and the calls so far."""
    episodes, policy = recording("tau-airline/episodes.jsonl"), recording("tau-airline/domain.json")["policy"]
    tasks = sorted({episode["task_id"] for episode in episodes})[half::2]
    for episode in (each for each in episodes if each["task_id"] in tasks):
        said, calls = [policy], []
        for place, message in enumerate(episode["messages"]):
            if message["role"] == "user":
                said.append(message["content"])
            elif message["role"] == "tool":
                sent = episode["messages"][place - 1]["tool_calls"][0]["function"]
                result = {"ok": True, "value": message["content"]}
                calls.append(Call.of(sent["name"], json.loads(sent["arguments"]), result))
            elif not message.get("tool_calls"):
                yield f"{episode['id']}/{place}", "\n".join(said), message["content"], list(calls)


def planted(answer, seed):
    """One sum of dollars, moved by up to 30%. The new one may happen to be in the evidence."""
    chance = random.Random(seed)
    match = chance.choice(list(DOLLARS.finditer(answer)))
    right = int(match[0].replace(",", ""))
    wrong = abs(right + chance.choice([-1, 1]) * chance.randint(1, max(1, right * 3 // 10)))
    return f"{answer[: match.start()]}{wrong}{answer[match.end() :]}", f'"${wrong}'
