import threading

import pytest
from langchain_core.messages import AIMessage
from pydantic import BaseModel

from planloom import ToolError, Verdict, react, reasoning, tool
from planloom.errors import HookError
from planloom.testing import ScriptedModel, call
from tests.support.agents import ask, echo, payments, results


def test_calls_a_tool_and_answers():
    model = ScriptedModel([call("echo", value={"a": 1}), "It is 1."])
    run = react(model, [echo], prompt="Be brief.").run("What is a?")

    assert (run.status, run.answer, run.usage.steps) == ("completed", "It is 1.", 2)
    assert model.calls[1].messages[-1].text == '{"a": 1}'
    assert model.calls[0].messages[0].text.startswith("Be brief.")
    assert run.state["outcome"]["usage"]["steps"] == 2


def test_reads_of_one_turn_run_together_and_results_keep_call_order(db):
    everyone = threading.Barrier(12, timeout=30)

    @tool(effect="read")
    def meet(n: int) -> int:
        everyone.wait()
        return n

    agent = react(ScriptedModel([[call("meet", n=n) for n in range(12)], "ok"]), [meet], db=db)
    run = agent.run("Go.", thread_id="t")

    assert results(run.state) == results(agent.resume("t").state) == [str(n) for n in range(12)]


def test_writes_of_one_turn_run_one_at_a_time_in_call_order(db):
    log = []

    def write(n: int):
        log.append(("start", n))
        threading.Event().wait(0.01 * (4 - n))
        log.append(("end", n))

    react(ScriptedModel([[call("write", n=n) for n in range(4)], "ok"]), [write], db=db).run("Go.")

    assert log == [(edge, n) for n in range(4) for edge in ("start", "end")]


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (KeyError("sku"), {"type": "KeyError", "error": "'sku'"}),
        (ToolError("No such order.", hint="Ask again."), {"error": "No such order.", "hint": "Ask again."}),
        (StopIteration(), {"type": "RuntimeError"}),
    ],
)
def test_a_tool_error_goes_back_as_a_structured_result(error, expected):
    def fail():
        raise error

    run = react(ScriptedModel([call("fail"), "Sorry."]), [fail]).run("Go.")

    [result] = results(run.state)
    assert result.keys() == {"error", "type", "hint"}
    assert expected.items() <= result.items()
    assert run.status == "completed"


def test_a_failed_check_goes_back_to_the_model():
    model = ScriptedModel(["41", "42"])
    run = react(model, verify=lambda task, answer: Verdict(answer == "42", "One more.")).run("6 x 7?")

    assert (run.status, run.answer) == ("completed", "42")
    assert "One more." in model.calls[1].messages[-1].text


def test_a_check_that_never_passes_gives_the_best_attempt():
    async def closeness(task, answer):
        return Verdict(False, score=-abs(int(answer) - 42))

    run = react(ScriptedModel(["1", "41", "7", "8", "9"]), verify=closeness).run("6 x 7?")

    assert (run.status, run.answer, run.state["messages"][-1].text) == ("incomplete", "41", "41")


def test_a_broken_checker_leaves_the_thread_resumable(sqlite):
    with pytest.raises(HookError, match="verify hook must return a bool"):
        react(ScriptedModel(["42"]), verify=lambda task, answer: "yes", db=sqlite).run("?", thread_id="t")

    assert react(ScriptedModel(), verify=lambda task, answer: True, db=sqlite).resume("t").answer == "42"


class Total(BaseModel):
    dollars: int


def test_output_gives_a_validated_object_which_verify_receives():
    model = ScriptedModel(["About five.", 'Here:\n```json\n{"dollars": 5}\n```'])
    run = react(model, output=Total, verify=lambda task, answer: answer.dollars == 5).run("Total?")

    assert run.answer == Total(dollars=5)
    assert run.state["outcome"]["answer"] == {"dollars": 5}


def test_prose_in_place_of_output_ends_as_a_clear_failure():
    run = react(ScriptedModel(lambda sent: "About five."), output=Total).run("Total?")

    assert (run.status, run.answer, run.usage.steps) == ("incomplete", None, 3)
    assert "not a valid Total" in run.reason


def test_the_next_message_has_the_conversation_and_a_fresh_budget(db):
    model = ScriptedModel(["Hello, Ada.", "Ada."])
    agent = react(model, db=db)
    agent.run("I am Ada.", thread_id="t")
    run = agent.run("Who am I?", thread_id="t")

    assert [m.text for m in model.calls[1].messages[1:]] == ["I am Ada.", "Hello, Ada.", "Who am I?"]
    assert run.usage.steps == 1


def test_reasoning_adds_no_prompt_and_passes_effort_on():
    model = ScriptedModel(["Yes."])
    reasoning(model, effort="high").run("Is 97 prime?")

    assert [message.text for message in model.calls[0].messages] == ["Is 97 prime?"]
    assert model.calls[0].settings == {"reasoning_effort": "high"}


def test_reasoning_blocks_stream_and_are_kept_while_tools_are_gated(sqlite):
    pay, paid = payments()
    thought = {"type": "reasoning", "reasoning": "They are owed."}
    agent = reasoning(
        ScriptedModel([AIMessage([thought], tool_calls=[call("pay", to="a")])]), [pay], db=sqlite
    )

    config = {"configurable": {"thread_id": "t"}}
    chunks = [chunk for chunk, _ in agent.stream(ask(), config, stream_mode="messages")]

    assert thought in chunks[0].content
    assert thought in agent.get_state(config).values["messages"][-1].content
    assert (paid, agent.resume("t").status) == ([], "waiting")


class Section(BaseModel):
    title: str
    parts: list["Section"] = []


@pytest.mark.parametrize(
    "broken",
    ['{"title": "All", "parts": [{"title": "One"},]}', '{"title": "All", "parts": [{"title": "One"}, {"ti'],
)
def test_a_part_of_broken_json_does_not_pass_for_the_answer(broken):
    assert react(ScriptedModel([broken, {"title": "All"}]), output=Section).run("Go.").answer.title == "All"
