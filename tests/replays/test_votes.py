"""Real models' samples, through `best_of`."""

import re

from planloom import react, teams
from planloom.testing import ScriptedModel
from tests.support.recordings import recording


def sampler(problems):
    """An agent that gives each problem's samples in turn."""
    left = {each["question"]: iter(each["samples"]) for each in problems}
    return react(ScriptedModel(lambda sent: next(left[sent.messages[-1].text])["text"]))


def after_a(answer):
    found = re.findall(r"^A: (.*)", answer, re.MULTILINE)
    return found[-1].replace(",", "").strip() if found else None


def is_right(run, replies):
    return next(reply["correct"] for reply in replies if reply["text"].strip() == run.answer.strip())


def voted(**options):
    """Each problem's run, and its samples."""
    problems = recording("gsm8k-votes/problems.jsonl.gz")
    agent = teams.best_of(sampler(problems), 4, concurrency=1, **options)
    return [(agent.run(each["question"]), each["samples"]) for each in problems]


def test_a_vote_on_the_final_answer_gets_417_of_930():
    runs = voted(vote=after_a)

    assert sum(is_right(*each) for each in runs) == 417
    for run, samples in runs:
        votes = [vote for sample in samples if (vote := after_a(sample["text"]))]
        assert run.reason.startswith("no two of 4 attempts agreed") == (len(set(votes)) == len(votes))


def test_and_so_does_the_default():
    assert sum(is_right(*each) for each in voted()) == 417


def test_agreement_or_else_the_strong_model_gets_786_with_31_percent_fewer_strong_calls():
    problems = recording("gsm8k-votes/problems.jsonl.gz")
    by_id = {each["id"]: each["strong"] for each in recording("routellm-gsm8k/prompts.jsonl")}
    replies = {each["question"]: by_id[each["id"]] for each in problems}
    strong = ScriptedModel(lambda sent: replies[sent.messages[-1].text]["text"])
    agent = teams.best_of(sampler(problems), 4, agree=3, otherwise=react(strong), concurrency=1)

    runs = [(agent.run(each["question"]), each) for each in problems]

    right = sum(is_right(run, [*each["samples"], by_id[each["id"]]]) for run, each in runs)
    assert (right, sum(reply["correct"] for reply in by_id.values())) == (786, 796)
    assert len(strong.calls) == 640
    assert sum(run.usage.steps for run, _ in runs) - 640 == 3057  # of 3,720 samples
