"""The Reflexion paper's HotpotQA attempts, step by step, through `reflexion`."""

import re
import string

from planloom import reflexion, tool
from planloom.testing import ScriptedModel, call
from tests.support.recordings import recording


def normalised(text):
    words = text.lower().translate(str.maketrans("", "", string.punctuation))
    return " ".join(re.sub(r"\b(a|an|the)\b", " ", words).split())


def replay(question):
    trials, begun = question["trials"], []

    @tool(effect="read")
    def wikipedia(action: str) -> str:
        return next(step["observation"] for step in begun[-1]["steps"] if step["action"] == action)

    def act(sent):
        if not (taken := sum(message.type == "ai" for message in sent.messages)):
            begun.append(trials[len(begun)])
        steps = [step for step in begun[-1]["steps"] if not step["action"].startswith("Finish")]
        if taken < len(steps):
            return [steps[taken]["thought"], call("wikipedia", action=steps[taken]["action"])]
        return begun[-1]["answer"] or "I found no answer."

    lessons = ScriptedModel([(trial["reflections_given"] or ["None."])[-1] for trial in trials[1:]])
    agent = reflexion(
        lessons,
        [wikipedia],
        actor=ScriptedModel(act),
        attempts=len(trials),
        verify=lambda task, answer: normalised(answer) == normalised(question["gold"]),
    )
    return agent.run(question["question"])


def test_solves_19_at_the_first_attempt_and_31_by_the_fifth():
    runs = [replay(question) for question in recording("reflexion-hotpotqa/questions.jsonl")]
    solved_at = [len(run.state["attempts"]) for run in runs if run.status == "completed"]

    assert (solved_at.count(1), len(solved_at), len(runs)) == (19, 31, 68)
    assert max(solved_at) <= 5
    assert sum(len(run.state["attempts"]) for run in runs) == 233
