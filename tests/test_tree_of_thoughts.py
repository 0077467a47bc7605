import threading

import pytest

from planloom import Budget, tool, tree_of_thoughts
from planloom.errors import ConfigError
from planloom.testing import ScriptedModel, call
from tests.support.agents import echo, one_call_model, payments

SEARCHES = ["beam", "dfs", "best_first", "mcts"]


def spell(task, path):
    return [(path[-1] if path else "") + letter for letter in "abc"]


def likes_a(task, path):
    return path[-1].count("a") / 3


def search(**options):
    return tree_of_thoughts(ScriptedModel(), **{"propose": spell, "evaluate": likes_a} | options)


def texts(run):
    return [thought["text"] for thought in run.state["tree"].values()][1:]


def test_beam_keeps_the_best_paths_and_the_tree_is_in_the_state(db):
    run = search(depth=2, beam=2, db=db).run("Spell.")

    assert (run.status, run.answer, run.usage.steps) == ("completed", "aa", 0)
    assert texts(run) == ["a", "b", "c", "aa", "ab", "ac", "ba", "bb", "bc"]
    assert run.state["best_path"] == ["a", "aa"]


def test_breadth_caps_children_after_identical_siblings_are_merged():
    assert texts(search(propose=lambda task, path: ["x", "x", "y", "z"], breadth=2, depth=1).run("Go.")) == [
        "x",
        "y",
    ]


def test_scoring_fans_out():
    everyone = threading.Barrier(3, timeout=30)

    assert search(depth=1, evaluate=lambda task, path: everyone.wait() * 0).run("Go.").answer == "a"


def test_the_model_proposes_and_scores_with_the_patterns_own_prompts():
    def reply(sent):
        if "Propose up to" not in sent.text:
            return {"score": 9 if "good" in sent.messages[-1].text else 2}
        return {"thoughts": ["Answer: 42"] if "1. good" in sent.text else ["bad", "good"]}

    run = tree_of_thoughts(ScriptedModel(reply), beam=1).run("6 x 7?")

    assert (run.status, run.answer, run.state["best_path"]) == ("completed", "42", ["good", "42"])


def test_the_proposer_may_use_read_tools():
    model = one_call_model("echo", value="a fact")

    assert tree_of_thoughts(model, [echo]).run("Go.").answer == "done"
    assert model.calls[1].messages[-1].text == "a fact"


def test_tools_with_effects_are_refused_when_the_agent_is_built():
    with pytest.raises(ConfigError, match="only read tools, not pay"):
        tree_of_thoughts(ScriptedModel(), [payments()[0]])


@pytest.mark.parametrize("strategy", SEARCHES)
def test_with_no_checker_each_search_finds_the_best_path(strategy):
    assert search(search=strategy).run("Spell.").answer == "aaa"


@pytest.mark.parametrize("strategy", SEARCHES)
def test_a_verified_solution_stops_the_search_early(strategy):
    run = search(search=strategy, depth=5, verify=lambda task, answer: answer == "ac").run("Spell.")

    assert (run.status, run.answer) == ("completed", "ac")
    assert max(map(len, texts(run))) == 2


@pytest.mark.parametrize("strategy", SEARCHES)
def test_when_no_branch_passes_the_run_is_incomplete(strategy):
    run = search(search=strategy, verify=lambda task, answer: False).run("Spell.")

    assert (run.status, run.reason, run.answer) == ("incomplete", "no path passed the check", "aaa")


@pytest.mark.parametrize("strategy", ["dfs", "best_first", "mcts"])
def test_a_search_backtracks_to_a_solution_that_scored_badly(strategy):
    run = search(search=strategy, rollouts=20, verify=lambda task, answer: answer == "cbc").run("Spell.")

    assert run.state["best_path"] == ["c", "cb", "cbc"]


def test_dfs_finishes_a_subtree_first_and_best_first_jumps():
    def order(strategy):
        expanded, scores = [], {"a": 0.9, "b": 0.8, "aa": 0.1, "ab": 0.2}

        def propose(task, path):
            expanded.append(path[-1] if path else "")
            return spell(task, path)[:2]

        def evaluate(task, path):
            return scores.get(path[-1], 0)

        search(search=strategy, propose=propose, evaluate=evaluate, verify=lambda task, answer: False).run(
            "Go."
        )
        return expanded[:4]

    assert order("dfs") == ["", "a", "ab", "aa"]
    assert order("best_first") == ["", "a", "b", "ab"]


@pytest.mark.parametrize("strategy", ["beam", "dfs", "best_first"])
@pytest.mark.parametrize(("threshold", "expanded"), [(None, "abc"), (0.5, "ab"), (0.6, "a"), (0.95, "")])
def test_a_threshold_prunes(strategy, threshold, expanded):
    run = search(
        search=strategy,
        threshold=threshold,
        depth=2,
        beam=3,
        evaluate=lambda task, path: {"a": 0.9, "b": 0.5, "c": 0.2}[path[0]],
        verify=lambda task, answer: False,
    ).run("Spell.")

    assert sorted(texts(run)) == sorted([*"abc", *(first + second for first in expanded for second in "abc")])


def test_states_with_equal_keys_are_merged():
    run = search(depth=2, beam=3, key=lambda task, path: frozenset(enumerate(sorted(path[-1])))).run("Spell.")

    assert texts(run)[3:] == ["aa", "ab", "ac", "bb", "bc", "cc"]


@pytest.mark.parametrize(
    ("scoring", "replies", "scores"),
    [
        ("value", [{"score": 6}] * 9, [0.6] * 3),
        ("vote", [{"best": 2}, {"best": 3}, {"best": 2}], [0, 2 / 3, 1 / 3]),
    ],
)
def test_scores_are_the_mean_of_several_samples(scoring, replies, scores):
    run = tree_of_thoughts(ScriptedModel(replies), propose=spell, depth=1, scoring=scoring, samples=3).run(
        "Go."
    )

    assert [thought["score"] for thought in list(run.state["tree"].values())[1:]] == pytest.approx(scores)
    assert run.usage.steps == len(replies)


def test_one_failing_branch_does_not_lose_the_others():
    run = search(depth=1, evaluate=lambda task, path: {"b": 1, "c": 2}[path[-1]]).run("Go.")

    assert (run.status, run.answer) == ("completed", "c")
    assert "KeyError" in run.state["tree"]["1"]["error"]


def test_a_hook_that_always_fails_is_named_in_the_outcome():
    run = search(propose=lambda task, path: "abc").run("Go.")

    assert run.status == "incomplete"
    assert "propose hook must return a list of strings" in run.reason


def test_a_search_goes_on_with_a_larger_budget_without_paying_twice(db):
    model = ScriptedModel(lambda sent: {"score": 5})
    agent = tree_of_thoughts(model, propose=spell, depth=2, db=db, budget=Budget(steps=5))
    assert agent.run("Go.", thread_id="t").status == "budget"

    run = agent.resume("t", budget=Budget(steps=50))

    assert (run.status, run.usage.steps, len({sent.text for sent in model.calls})) == ("completed", 9, 9)


def test_mcts_with_tools_acts_observes_and_learns_from_a_failed_path():
    looked_up = []

    @tool(effect="read")
    def look_up(page: str) -> str:
        looked_up.append(page)
        return {"old": "It was Bonn.", "new": "It is Berlin."}[page]

    def reply(sent):
        question = sent.messages[-1].text
        if "This path failed" in sent.text:
            return "The old page is out of date."
        if "You judge" in sent.text:
            return {"score": 9 if '"old"' in question else 3}
        if "Observation" not in question:
            return call("look_up", page="old" if "try 1" in question else "new")
        return "Berlin" if "Berlin" in question and "out of date" in question else "Bonn"

    agent = tree_of_thoughts(
        ScriptedModel(reply),
        [look_up],
        search="mcts",
        breadth=2,
        verify=lambda task, answer: answer == "Berlin",
    )
    run = agent.run("The capital?")

    assert (run.status, run.answer, sorted(looked_up)) == ("completed", "Berlin", ["new", "old"])
    assert run.state["best_path"][0] == 'look_up({"page": "new"})\nObservation: It is Berlin.'
    assert run.state["tree"]["0"]["visits"] == 1


def test_the_tree_is_drawn_with_scores_and_the_winning_path_and_text_stays_text():
    run = search(propose=lambda task, path: ['"]<b>', "a"], depth=1).run("Go.")

    assert run.draw().splitlines()[2:] == [
        '    t0 --> t1["#34;#93;#60;b#62;<br>0"]',
        '    t0 ==> t2["a<br>0.333"]',
        "    style t2 stroke-width:4px",
    ]


def test_answers_that_failed_the_check_take_no_place_in_the_beam():
    def reply(sent):
        if "Propose up to" not in sent.text:
            return {"score": 7 if "work" in sent.messages[-1].text else 9}
        return {"thoughts": ["Answer: 42"] if "1. work" in sent.text else ["Answer: 1", "Answer: 2", "work"]}

    assert (
        tree_of_thoughts(ScriptedModel(reply), verify=lambda task, answer: answer == "42").run("?").answer
        == "42"
    )


def test_a_key_that_raises_costs_one_thought():
    assert search(depth=1, key=lambda task, path: {"b": 1, "c": 2}[path[-1]]).run("Go.").answer == "b"
