"""What checks, judges, reflectors and proposers are shown; stalls; and whose words the prompts are."""

from itertools import product

import pytest
from langchain_core.messages import SystemMessage

from planloom import (
    Inbox,
    Model,
    Threads,
    Verdict,
    checks,
    create_agent,
    plan_execute,
    prompts,
    react,
    reflexion,
    teams,
    tool,
    tree_of_thoughts,
)
from planloom.errors import ConfigError, HookError
from planloom.state.messages import BYTES_PER_TOKEN
from planloom.testing import ReplayError, ScriptedModel, call, replay
from tests.support.agents import PATTERNS, WRITING_PATTERNS, build, echo, one_call_model, payments
from tests.support.system import ROOT


def noting(seen):
    def verify(task, answer, calls):
        seen[:] = [(each.name, each.args, each.result, each.ok) for each in calls]
        return True

    return verify


@pytest.mark.parametrize("pattern", PATTERNS)
def test_verify_can_take_the_calls(pattern):
    build(pattern, one_call_model("echo", value={"n": 1}), [echo], verify=noting(seen := [])).run("Go.")

    assert seen == [("echo", {"value": {"n": 1}}, {"n": 1}, True)]


def test_so_can_that_of_a_search_that_acts():
    model = ScriptedModel([call("echo", value="x"), {"score": 9}, "Done."])
    tree_of_thoughts(model, [echo], search="mcts", breadth=1, verify=noting(seen := [])).run("Go.")

    assert seen == [("echo", {"value": "x"}, "x", True)]


def test_under_another_name_the_error_gives_the_right_one():
    with pytest.raises(HookError, match=r"'tool_calls' that nothing fills.*call it 'calls'"):
        react(ScriptedModel(["Hi."]), verify=lambda task, answer, tool_calls: True).run("Go.")


def test_an_error_that_was_too_long_to_keep_is_not_ok():
    fetch = tool(lambda: {"error": "down", "trace": "x " * 40_000}, name="fetch", effect="read")
    react(one_call_model("fetch"), [fetch], verify=noting(seen := [])).run("Go.")

    assert [ok for *_, ok in seen] == [False]


@pytest.mark.parametrize("pattern", WRITING_PATTERNS)
@pytest.mark.parametrize(
    ("decide", "args", "ok"),
    [
        (lambda inbox, id: inbox.reject(id, by="ops"), {"to": "ann"}, False),
        (lambda inbox, id: inbox.respond(id, "Ask first.", by="ops"), {"to": "ann"}, False),
        (lambda inbox, id: inbox.edit(id, {"to": "bob"}, by="ops"), {"to": "bob"}, True),
    ],
    ids=["rejected", "replied", "edited"],
)
def test_the_calls_say_what_really_happened(pattern, decide, args, ok, sqlite):
    options = {"replans": 0} if pattern == "plan_execute" else {}
    model, tools = one_call_model("pay", to="ann"), [payments()[0]]
    agent = build(pattern, model, tools, verify=noting(seen := []), db=sqlite, **options)

    decide(Inbox(sqlite), agent.run("Go.", thread_id="t").pending[0].id)
    agent.resume("t")

    assert [(name, given, worked) for name, given, _, worked in seen] == [("pay", args, ok)]


def test_they_include_a_childs_writes_and_not_those_that_were_undone():
    pay, _ = payments(approval=False, undo=lambda args, result: None)
    child = react(one_call_model("pay", to="ann"), [pay], name="clerk")
    react(one_call_model("clerk", goal="Pay."), [child], verify=noting(seen := [])).run("Go.")
    assert [name for name, *_ in seen] == ["clerk", "pay"]

    def verify(task, answer, calls):
        return noting(seen)(task, answer, calls) and answer == "Right."

    reflexion(
        ScriptedModel([call("pay", to="ann"), "Wrong.", "Lesson.", "Right."]), [pay], verify=verify
    ).run("Go.")
    assert seen == []


@pytest.mark.parametrize("pattern", WRITING_PATTERNS)
def test_a_judge_sees_the_calls_and_the_users_rules(pattern):
    judge, model = ScriptedModel([{"passed": True}]), one_call_model("echo", value={"error": "declined"})
    options = {} if pattern == "reflexion" else {"verify": checks.rubric("It is true.")}

    build(pattern, model, [echo], judge=judge, prompt="Never round.", **options).run("Go.")

    assert 'FAILED: {"error": "declined"}' in judge.calls[0].messages[1].text
    assert "rules:\nNever round." in judge.calls[0].messages[0].text


@pytest.mark.parametrize("options", [{}, {"scoring": "vote"}, {"search": "mcts", "rollouts": 2}])
def test_the_users_rules_reach_every_model_of_a_search(options):
    model = ScriptedModel(lambda sent: {"thoughts": ["a", "b"], "score": 1, "best": 1})
    tree_of_thoughts(model, depth=2, prompt="Never round.", **options).run("Go.")

    assert len({sent.messages[0].text for sent in model.calls if "Never round." in sent.text}) >= 2
    assert all("Never round." in sent.messages[0].text for sent in model.calls)


def test_the_reflector_sees_the_whole_attempt_and_the_next_one_the_answer_that_failed():
    looks = [call("echo", value=f"page {n} " + "x" * 3000) for n in range(5)]
    model = ScriptedModel([*looks, "It is 41.", "Count again.", "42"])

    reflexion(model, [echo], prompt="Never round.", verify=lambda t, a: Verdict(a == "42", "Too low.")).run(
        "Go."
    )

    assert all(text in model.calls[6].text for text in ("page 0", "page 4", "Never round."))
    assert "It is 41.\n  Why: Too low." in model.calls[7].text


def test_it_sees_the_calls_of_an_actor_that_plans():
    steps = {"steps": [{"id": "a", "tool": "echo", "args": {"value": "page 1"}}]}
    actor, model = plan_execute(ScriptedModel([steps, "41", steps, "42"]), [echo]), ScriptedModel(["Count."])

    reflexion(model, actor=actor, verify=checks.exact("42")).run("Go.")

    assert "gave: page 1" in model.calls[0].text


@pytest.mark.parametrize(
    ("make", "prompt"),
    [
        *product([react, create_agent], ["Serve acme.", lambda run: f"Serve {run.tenant}."]),
        (lambda model, prompt: create_agent(model, system_prompt=prompt), SystemMessage("Serve acme.")),
    ],
)
def test_they_reach_the_judge_of_the_attempts(make, prompt):
    judge = ScriptedModel([{"better": "A"}])

    teams.best_of(make(ScriptedModel(["1", "2"]), prompt=prompt), 2, judge=judge).run("Go.", tenant="acme")

    assert "rules:\nServe acme.\n" in judge.calls[0].messages[0].text


def test_even_through_a_team_and_from_the_agents_own_deps():
    judge = ScriptedModel([{"better": "A"}])
    agent = react(
        ScriptedModel(["1", "2"]), prompt=lambda run: run.deps, deps_factory=lambda run: "Never round."
    )

    teams.best_of(teams.best_of(agent, 1), 2, judge=judge).run("Go.")

    assert "rules:\nNever round.\n" in judge.calls[0].messages[0].text


@pytest.mark.parametrize("prompt", ["Keep every id.", "Keep every id. " + "Mind the rules. " * 200], ids=len)
def test_they_reach_the_summariser_within_its_window(prompt):
    summariser = ScriptedModel(lambda sent: "So far, so good.")
    model = ScriptedModel([*(call("echo", value=f"page {n} " * 100) for n in range(12)), "Done."])
    options = {"summariser": Model(summariser, window=1000), "prompt": prompt}

    assert react(Model(model, window=4000), [echo], **options).run("Go.").answer == "Done."
    assert {"rules:\nKeep every id." in sent.messages[0].text for sent in summariser.calls} == {True}
    assert max(len(sent.text) for sent in summariser.calls) <= 1000 * BYTES_PER_TOKEN


def with_worker(role, worker, **options):
    if role == "actor":
        return reflexion(ScriptedModel(), actor=worker, verify=checks.exact("Done."), **options)
    return plan_execute(
        ScriptedModel([{"steps": [{"id": "a", "goal": "Do."}]}, "Done."]), executor=worker, **options
    )


@pytest.mark.parametrize("role", ["actor", "executor"])
@pytest.mark.parametrize("make", [react, create_agent])
@pytest.mark.parametrize("prompt", ["Never round.", lambda run: "Never round."], ids=["text", "function"])
def test_a_ready_made_worker_keeps_its_prompt_and_is_told_the_patterns(role, make, prompt):
    with_worker(role, make(model := ScriptedModel(["Done."]), prompt="Be brief."), prompt=prompt).run("Go.")

    system, task = model.calls[0].messages
    assert (system.text.startswith("Be brief."), "Constraints:\n- Never round." in task.text) == (True, True)


@pytest.mark.parametrize("role", ["actor", "executor"])
@pytest.mark.parametrize("is_ready_made", [False, True])
@pytest.mark.parametrize("prompt", ["Never round.", lambda run: "Never round."], ids=["text", "function"])
def test_one_that_has_them_is_not_told_twice(role, is_ready_made, prompt):
    model = ScriptedModel(["Done."])

    with_worker(role, react(model, prompt=prompt) if is_ready_made else model, prompt=prompt).run("Go.")

    assert model.calls[0].text.count("Never round.") == 1


def test_the_users_rules_reach_the_formatter():
    model = ScriptedModel([{"thoughts": ["Answer: seven dollars"]}, {"score": 9}, "700"])

    assert tree_of_thoughts(model, output=int, prompt="Give cents.").run("Go.").answer == 700
    assert "Give cents." in model.calls[2].text


@pytest.mark.parametrize("search", ["beam", "dfs", "best_first", "mcts"])
def test_a_failed_checks_feedback_reaches_the_next_proposal(search):
    def reply(sent):
        thoughts = ["Answer: 42"] if "41\n  Why: Too low." in sent.text else ["Answer: 41", "Think."]
        return {"thoughts": thoughts, "score": 5}

    agent = tree_of_thoughts(
        ScriptedModel(reply), search=search, verify=lambda t, a: Verdict(a == "42", "Too low.")
    )

    assert agent.run("Go.").answer == "42"


def test_and_a_hook_that_asks_for_it():
    agent = tree_of_thoughts(
        ScriptedModel(),
        propose=lambda task, path, feedback: ["42" if "Too low." in str(feedback) else "41"],
        evaluate=lambda task, path: 1,
        verify=lambda task, answer: Verdict(answer == "42", "Too low."),
    )

    assert agent.run("Go.").answer == "42"


@pytest.mark.parametrize(
    "thought",
    [
        "Final answer: -24",
        "**Final Answer:** -24",
        "**Answer**: -24",
        "**Final answer: -24**",
        "FINAL ANSWER - -24",
        "3. The answer is -24",
        "6 * -4 = -24, so the final answer is -24",
        "6 * -4 = -24.\nAnswer = -24",
        "## Final answer\n-24",
        "6 * -4 = -24. Answer: -24",
        "6 * -4 = -24, so the answer is -24",
        "Hence, the correct answer is -24",
        "Final answer -24",
        "Final result: -24",
        "The final answer is $\\boxed{-24}$.",
        "6 * -4\n#### -24",
        "<answer>-24</answer>",
    ],
)
def test_a_final_thought_is_recognised_however_it_is_spelt(thought):
    run = tree_of_thoughts(ScriptedModel([{"thoughts": [thought]}, {"score": 9}])).run("Go.")

    assert (run.status, run.answer) == ("completed", "-24")


@pytest.mark.parametrize(
    "thought",
    [
        "Answer the first part.",
        "Find what the answer is not.",
        "Finally: add.",
        "The answer is not 12.",
        "The final answer is obtained by adding.",
        "To find the final answer: add.",
    ],
)
def test_and_another_is_not(thought):
    model = ScriptedModel([{"thoughts": [thought]}, {"score": 9}, {"thoughts": ["Answer: 1"]}, {"score": 9}])

    assert tree_of_thoughts(model).run("Go.").answer == "1"


WORDINGS = ["refund policy", "policy on refunds", "money back", "returns", "reimbursement rules", "refund 2"]
NAMES = ["Ann Lee", "Bob Ray", "Cy Day", "Di Fox", "Ed Poe", "Flo May"]


def searching(queries, result, effect="read", task="Go.", **options):
    search = tool(lambda query: result(query), name="search", effect=effect)
    model = ScriptedModel([*(call("search", query=query) for query in queries), "Done."])
    return react(model, [search], **options).run(task), model


@pytest.mark.parametrize(
    ("result", "effect"),
    [
        (lambda q: [], "write"),
        (lambda q: None, "read"),
        (lambda q: {"error": "no such page"}, "read"),
        (lambda q: "No documents matched.", "read"),
        (lambda q: f"No results for '{q}'.", "read"),
        (lambda q: "A page. " * 9, "read"),
    ],
)
def test_a_loop_that_rewords_its_calls_and_learns_nothing_is_a_stall(result, effect):
    run, model = searching(WORDINGS, result, effect)

    assert (run.status, len(model.calls), "in other words" in run.reason) == ("stalled", 5, True)
    assert "You are stuck" in model.calls[3].messages[-1].text


@pytest.mark.parametrize(
    ("queries", "result", "effect"),
    [
        ([f"A{n}" for n in range(6)], lambda q: [], "read"),
        (NAMES, lambda q: [], "read"),
        (WORDINGS, lambda q: "in stock", "read"),
        (WORDINGS, lambda q: None, "write"),
        (WORDINGS, lambda q: q[::-1] * 20, "read"),
        (
            WORDINGS,
            lambda q: "Your message has been queued, and will be sent within the next five minutes.",
            "write",
        ),
    ],
    ids=["ids", "the user's names", "a short fact", "silent writes", "new results", "writes"],
)
def test_one_that_works_through_a_list_is_not(queries, result, effect):
    run, model = searching(queries, result, effect, task=f"Check {', '.join(NAMES)}.")

    assert (run.status, "You are stuck" in model.calls[-1].text) == ("completed", False)


@pytest.mark.parametrize("queries", [WORDINGS, ["same"] * 6])
def test_a_stall_goes_to_the_stronger_model_which_keeps_the_run(queries):
    stronger = ScriptedModel([call("search", query="A1"), "There is none."])
    run, model = searching(queries, lambda q: [], stronger=stronger)

    assert (run.status, run.answer, len(model.calls)) == ("completed", "There is none.", 5)


def test_and_stops_if_that_stalls_too():
    stronger = ScriptedModel(lambda sent: call("search", query="same"))

    assert searching(["same"] * 6, lambda q: [], stronger=stronger)[0].status == "stalled"
    assert len(stronger.calls) == 5


@pytest.mark.parametrize("pattern", PATTERNS)
def test_every_prompt_can_be_replaced_and_a_replay_minds_only_the_users(
    pattern, sqlite, tmp_path, monkeypatch
):
    def agent(**options):
        return build(pattern, one_call_model("echo", value=1), [echo], **options)

    agent(db=sqlite).run("Go.", thread_id="t")
    Threads(sqlite).export("t", file := tmp_path / "run.json")
    reworded = {role: f"{getattr(prompts, role)} <{role}>" for role in prompts.__all__}
    (own := agent(prompts=reworded)).run("Go.")

    for sent in own.agent_config.model.chat.calls if pattern != "reasoning" else ():
        assert any(text in sent.messages[0].text for text in reworded.values())
        with pytest.raises(ReplayError, match="other instructions"):
            replay(file, own)
    for role, text in reworded.items():
        monkeypatch.setattr(prompts, role, text)
    assert replay(file, agent()).answer == "done"


def test_the_manual_lists_every_role():
    page = (ROOT / "docs/prompts.md").read_text()

    assert [role for role in prompts.__all__ if f"`{role}`" not in page] == []


@pytest.mark.parametrize(
    ("given", "fix"),
    [({"planer": "x"}, "Did you mean 'planner'"), ({"judge": 1}, "must be text"), ("x", "a dict")],
)
def test_bad_prompts_are_refused(given, fix):
    with pytest.raises(ConfigError, match=fix):
        react(ScriptedModel(), prompts=given)


def test_the_reflector_knows_the_tools_that_its_lesson_can_use():
    model = ScriptedModel(["No.", "Use echo.", "Yes."])

    reflexion(model, [echo], verify=lambda task, answer: answer == "Yes.").run("Go.")

    assert model.calls[1].messages[-1].text.startswith("The agent's tools:\n- echo: ")
