"""How `best_of` chooses without a checker.

The exports were written by `python -m tests.test_voting`, at commit 306596f. Never rewrite them.
"""

import asyncio
import itertools
import tempfile
from pathlib import Path

import pytest
from langchain_core.exceptions import ModelInvalidRequestError
from pydantic import BaseModel

from planloom import Budget, Inbox, Threads, react, teams, tool
from planloom.errors import ConfigError
from planloom.testing import ScriptedModel, call, replay
from tests.support.agents import echo, one_call_model, payments

FOLDER = Path(__file__).parent / "fixtures/first-release"


def best_of(*answers, n=None, **options):
    return teams.best_of(react(ScriptedModel(answers)), n or len(answers), concurrency=1, **options)


def strong(**options):
    return react(ScriptedModel(lambda sent: "strong"), name="strong", **options)


@pytest.mark.parametrize(
    "spellings",
    [
        [
            "1800",
            "9 * 200 = 1800\nA: 1,800",
            "She earns a lot.\n#### $1800\n",
            "So the answer is 1800.00.",
            "The answer is 1800. She sells nine.",
            "The answer is 1800 because she sells nine.",
            "Adding up.\n\n**Final Answer:** $1,800",
            "**Final answer: 1800**\n\nI hope that helps.",
            "## Final Answer\n\n**1800**",
            "The answer is 20? No.\nFINAL ANSWER: 1800",
            "Thus $x = \\boxed{1800}$.",
            "The final answer is $\\boxed{1,800}$. I hope it is correct.",
            "Answer: 1800\nThe answer is correct.",
            "A: Let us think. The answer is 1800.",
            "The answer is 1800.\n#### 1800",
        ],
        [
            "Paris",
            "Answer: paris.",
            "It is in France. The answer is Paris",
            "Answer: Paris\n\nExplanation: it is.",
        ],
        ["B", "The correct answer is (B).", "Answer: B\nIt follows from the text."],
        ["\\boxed{\\frac{1}{2}}", "Half, so \\boxed{\\frac{1}{2}}.", "Final answer: $\\frac{1}{2}$"],
    ],
)
def test_the_default_matches_a_final_answer_however_it_is_given(spellings):
    run = best_of("Something else.", *spellings).run("Go.")

    assert run.answer == spellings[0]
    assert run.reason == f"{len(spellings)} of {len(spellings) + 1} attempts gave this answer"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("A: -18", "A: 18"),
        ("A: 1,5", "A: 15"),
        ("A: 1.5", "A: 15"),
        ("A: 1.000", "A: 1"),
        ("A: $18", "A: €18"),
        ("A: 18%", "A: 18"),
        ("A: 2**3", "A: 23"),
        ("Answer: 18 cents", "Answer: 18 dollars"),
        ("The answer is 3.10", "The answer is 3.1"),
        ("The answer is 1/2.", "The answer is 3/2."),
        ("The answer is not 18.", "The answer is 18."),
        ("The answer is St. Louis.", "The answer is St. Paul."),
        ("The answer is J. Smith.", "The answer is J. Jones."),
        ("It is 18. The answer is correct.", "It is 20. The answer is correct."),
        ("Refund 5 of order 77.", "Do not refund order 77."),
        ("Answer: Dear Ann,\n\nYes.", "Answer: Dear Ann,\n\nNo."),
        ("Answer: 1. Boil it.", "Answer: 1. Fry it."),
        ("Answer:\n3\n5", "Answer:\n3\n7"),
        ("Answer:\na\nb", "Answer:\na\nc"),
        ("Answer:\n2 eggs\nflour", "Answer:\n2 eggs\nsugar"),
        ("For x the answer is 1. For y the answer is 7.", "For x the answer is 2. For y the answer is 7."),
        (
            "Part 1\nFinal answer: 1\nPart 2\nFinal answer: 7",
            "Part 1\nFinal answer: 2\nPart 2\nFinal answer: 7",
        ),
        ("\\boxed{1}, \\boxed{1}, \\boxed{2}", "\\boxed{1}, \\boxed{2}, \\boxed{2}"),
        ("Q: Tea?\nA: yes\nQ: Milk?\nA: no", "Q: Tea?\nA: no\nQ: Milk?\nA: no"),
        ("Buy.\n#### Notes\nNone.", "Sell.\n#### Notes\nNone."),
        ("```\nx = 1\n# the answer is x\n```", "```\nx = 2\n# the answer is x\n```"),
        ('{"id": 1, "note": "So the answer is 5"}', '{"id": 2, "note": "So the answer is 5"}'),
    ],
)
def test_the_default_keeps_different_answers_apart(one, other):
    run = best_of(one, other).run("Go.")

    assert (run.status, run.answer, run.reason) == ("completed", one, "no two of 2 attempts agreed")


def test_a_tie_goes_to_the_first_attempt_though_it_ends_last():
    numbers, others_are_done = itertools.count(), asyncio.Event()

    @tool(effect="read")
    async def wait(number: int) -> int:
        """Wait."""
        if number == 3:
            others_are_done.set()
        if number == 0:
            await others_are_done.wait()
            await asyncio.sleep(0.05)
        return number

    def reply(sent):
        last = sent.messages[-1]
        return (
            f"{last.text}\nA: {int(last.text) % 3 > 0}"
            if last.type == "tool"
            else call("wait", number=next(numbers))
        )

    run = teams.best_of(react(ScriptedModel(reply), [wait]), 4).run("Go.")

    assert run.answer == run.state["contributions"]["0"]["answer"]
    assert run.reason == "2 of 4 attempts gave this answer, in a tie"


async def letters(answer):
    return sorted(answer)


@pytest.mark.parametrize(
    ("vote", "answers", "chosen", "reason"),
    [
        (letters, ["x", "ab", "ba"], "ab", "2 of 3 attempts gave this answer"),
        (int, ["1", "0", "00"], "0", "2 of 3 attempts gave this answer"),
        ({"yes": True}.get, ["?", "?", "yes"], "yes", "no two of 3 attempts agreed; 2 gave no vote"),
        (
            int,
            ["four", "4", "04"],
            "4",
            "2 of 3 attempts gave this answer; 1 gave no vote (the vote hook raised ValueError(",
        ),
    ],
)
def test_a_vote_hook_says_what_to_compare(vote, answers, chosen, reason):
    run = best_of(*answers, vote=vote).run("Go.")

    assert (run.status, run.answer) == ("completed", chosen)
    assert run.reason.startswith(reason)


def test_a_hook_that_breaks_on_every_answer_is_no_success(caplog):
    run = best_of("a", "a", vote=lambda answer: answer.total).run("Go.")

    assert (run.status, run.answer) == ("incomplete", "a")
    assert "AttributeError" in run.reason
    assert "AttributeError" in caplog.text


class Total(BaseModel):
    dollars: int
    note: str = ""


@pytest.mark.parametrize("agree", [None, 2])
def test_with_output_the_hook_gets_the_instance(agree):
    model = ScriptedModel([{"dollars": 1}, {"dollars": 2, "note": "a"}, {"dollars": 2, "note": "b"}])
    agent = teams.best_of(
        react(model, output=Total), vote=lambda total: total.dollars, agree=agree, output=Total, concurrency=1
    )

    assert agent.run("Go.").answer == Total(dollars=2, note="a")


@pytest.mark.parametrize(
    ("votes", "made", "status"),
    [
        ("aaaaa", 3, "completed"),
        ("abaaa", 4, "completed"),
        ("a-aaa", 4, "completed"),
        ("ababb", 5, "completed"),
        ("abcaa", 5, "completed"),
        ("ababc", 5, "incomplete"),
        ("abcda", 5, "incomplete"),  # the last two are asked for together
        ("---aa", 3, "incomplete"),
        ("abca", 3, "incomplete"),
    ],
)
def test_sampling_stops_once_agreement_is_reached_or_out_of_reach(votes, made, status):
    seen = []
    agent = best_of(*votes, agree=3, vote=lambda answer: seen.append(answer) or answer.strip("-") or None)

    run = agent.run("Go.")

    assert (run.status, run.usage.steps, "".join(seen)) == (status, made, votes[:made])


def test_without_agreement_the_run_is_incomplete_with_the_leading_answer():
    run = best_of("a", "b", "b", "c", agree=3).run("Go.")

    assert (run.status, run.answer) == ("incomplete", "b")
    assert run.reason == "only 2 of 4 attempts agreed, short of agree=3"


def test_otherwise_answers_only_without_agreement_and_each_turn_votes_afresh(db):
    failure = ModelInvalidRequestError()
    agent = best_of("a", "b", "c", "d", "d", failure, failure, n=3, agree=2, otherwise=strong(), db=db)

    runs = [agent.run("Go.", thread_id="t") for _ in range(3)]

    assert [(run.status, run.answer) for run in runs] == [
        ("completed", each) for each in ("strong", "d", "strong")
    ]
    assert [run.usage.steps for run in runs[:2]] == [4, 2]
    assert runs[0].reason.startswith("no two of 3 attempts agreed")
    assert [message.text for message in runs[1].state["messages"]] == ["Go.", "strong", "Go.", "d"]


def test_otherwise_pauses_for_its_write_and_the_run_replays(db, tmp_path):
    pay, paid = payments()

    def build(*answers):
        return best_of(*answers, n=3, agree=2, otherwise=react(one_call_model("pay", to="ann"), [pay]), db=db)

    [request] = build("a", "b", "c").run("Go.", thread_id="t").pending
    Inbox(db).approve(request.id, by="ops")
    run = build().resume("t")
    Threads(db).export("t", tmp_path / "run.json")

    assert (run.status, run.answer, run.usage.steps) == ("completed", "done", 5)
    assert (replay(tmp_path / "run.json", build()).answer, paid) == ("done", ["ann"])


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_one_budget_covers_it_all_and_a_larger_one_repeats_nothing(steps, sqlite):
    agent = best_of("a", "b", "c", agree=2, otherwise=strong(), db=sqlite)

    stopped = agent.run("Go.", thread_id="t", budget=Budget(steps=steps))
    run = agent.resume("t", budget=Budget(steps=20))

    assert (stopped.status, stopped.usage.steps) == ("budget", steps)
    assert (run.status, run.answer, run.usage.steps) == ("completed", "strong", 4)


def longer(sent):
    a, b = sent.messages[-1].text.partition("Answer A:\n")[2].split("\n\nAnswer B:\n")
    return {"better": "A" if len(a) > len(b) else "B"}


@pytest.mark.parametrize(
    ("answers", "chosen", "is_tied"),
    [(["a", "b", "c"], "a", True), (["a", "b", "cc"], "cc", False), (["a", "bb", "cc"], "bb", True)],
)
def test_in_both_orders_a_flip_is_a_tie(answers, chosen, is_tied):
    run = best_of(*answers, judge=ScriptedModel(longer), both_orders=True).run("Go.")

    assert (run.status, run.answer, "tie" in run.reason, run.usage.steps) == ("completed", chosen, is_tied, 7)


def test_the_judge_sees_the_rules_and_each_attempts_calls_and_the_run_replays(sqlite, tmp_path):
    def build(script, judge):
        agent = react(ScriptedModel(script), [echo], prompt="Never round.")
        return teams.best_of(agent, 2, judge=judge, prompts={"comparer": "Pick."}, concurrency=1, db=sqlite)

    judge = ScriptedModel([{"better": "B"}])
    run = build(["About 7.", call("echo", value="7.25"), "7.25"], judge).run("Go.")
    Threads(sqlite).export(run.thread_id, tmp_path / "run.json")

    instructions, question = (message.text for message in judge.calls[0].messages[:2])
    assert instructions.startswith("Pick.")
    assert "rules:\nNever round." in instructions
    assert 'behind A:\n(none)\n\nTool calls behind B:\n- echo({"value": "7.25"}) gave: 7.25' in question
    assert run.answer == replay(tmp_path / "run.json", build([], ScriptedModel())).answer == "7.25"


@pytest.mark.parametrize(
    ("options", "fix"),
    [
        ({"otherwise": strong()}, "as in agree=2"),
        ({"agree": 4}, "Raise n"),
        ({"agree": 0}, "whole number"),
        ({"agree": 2, "otherwise": ScriptedModel()}, r"otherwise=react\(model\)"),
        ({"vote": "last line"}, "must be a function"),
        ({"vote": str, "verify": lambda task, answer: True}, "give verify= to the agent"),
        ({"agree": 2, "judge": ScriptedModel()}, "Remove one"),
        ({"both_orders": True}, "Give judge="),
    ],
)
def test_an_option_that_cannot_apply_is_refused(options, fix):
    with pytest.raises(ConfigError, match=fix):
        best_of(n=3, **options)


EXPORTS = {
    "best_of-whole-texts": lambda **o: best_of("A: 1", "Two.\nA: 2", "So two.\nA: 2", **o),
    "best_of-judged": lambda **o: best_of("a", "bbb", "cc", judge=ScriptedModel(longer), **o),
}


@pytest.mark.parametrize(("name", "answer"), [("best_of-whole-texts", "A: 1"), ("best_of-judged", "bbb")])
def test_the_first_releases_exports_replay_with_the_choice_that_it_made(name, answer):
    assert replay(FOLDER / f"{name}.json", EXPORTS[name]()).answer == answer


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for name, build in EXPORTS.items():
            run = build(db=(url := f"sqlite:///{folder}/threads.db")).run("Go.")
            Threads(url).export(run.thread_id, FOLDER / f"{name}.json")
