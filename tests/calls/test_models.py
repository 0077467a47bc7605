import pytest
from langchain_core.callbacks import BaseCallbackHandler, get_usage_metadata_callback
from langchain_core.exceptions import ModelAPIError, ModelInvalidRequestError, ModelRateLimitError
from langchain_core.messages import AIMessage

from planloom import Model, plan_execute, react, reflexion, tree_of_thoughts
from planloom.errors import ModelCallError
from planloom.models import calling
from planloom.testing import ScriptedModel
from tests.support.agents import PATTERNS, ask, build, echo, one_call_model


@pytest.fixture(autouse=True)
def no_waiting(monkeypatch):
    monkeypatch.setattr(calling, "wait_before_retry", lambda *args: 0)


def test_a_retryable_error_is_retried_within_one_step():
    run = react(ScriptedModel([ModelRateLimitError(), ModelAPIError(), "ok"])).run("Go.")

    assert (run.answer, run.usage.steps) == ("ok", 1)


@pytest.mark.parametrize(
    ("error", "calls"), [(ModelInvalidRequestError("no"), 1), (ModelAPIError("down"), 3)]
)
def test_a_fallback_follows_the_retries(error, calls):
    first = ScriptedModel(lambda sent: error)

    assert react(Model(first, fallbacks=[ScriptedModel(["second"])])).run("Go.").answer == "second"
    assert len(first.calls) == calls


def test_langchains_own_bindings_and_fallbacks_are_understood():
    second = ScriptedModel(["second"])
    model = ScriptedModel([ValueError()]).with_fallbacks([second.bind(seed=1)])

    assert (react(model, [echo]).run("Go.").answer, second.calls[0].settings) == ("second", {"seed": 1})


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_failure_that_outlasts_the_retries_raises_and_the_thread_resumes(pattern, db):
    with pytest.raises(ModelCallError, match="ModelAPIError: down"):
        build(pattern, ScriptedModel(lambda sent: ModelAPIError("down")), [echo], db=db).run(
            "Go.", thread_id="t"
        )

    assert build(pattern, one_call_model("echo", value=1), [echo], db=db).resume("t").answer == "done"


@pytest.mark.parametrize("pattern", [react, reflexion])
def test_a_failed_check_goes_to_the_stronger_model(pattern):
    agent = pattern(
        ScriptedModel(lambda sent: "41"),
        stronger=ScriptedModel(["42"]),
        verify=lambda task, answer: answer == "42",
    )

    assert agent.run("6 x 7?").answer == "42"


def test_each_role_may_have_its_own_model_and_effort():
    planner = ScriptedModel([{"steps": [{"id": "g", "goal": "Work.", "done_when": "it is done"}]}])
    executor, judge = ScriptedModel(["worked"]), ScriptedModel([{"passed": True}, {"score": 5}])
    roles = {
        "planner": Model(planner, effort="high"),
        "executor": Model(executor, effort="low"),
        "judge": judge,
    }

    assert plan_execute(ScriptedModel(["ok"]), **roles).run("Go.").usage.steps == 4
    assert (
        tree_of_thoughts(ScriptedModel([{"thoughts": ["Answer: x"]}]), judge=judge).run("Go.").answer == "x"
    )
    assert [model.calls[0].settings.get("reasoning_effort") for model in (planner, executor, judge)] == [
        "high",
        "low",
        None,
    ]


def test_callbacks_hear_every_call_however_they_are_attached():
    class Listener(BaseCallbackHandler):
        heard = 0

        def on_llm_end(self, response, **kwargs):
            self.heard += 1

    listener = Listener()
    react(ScriptedModel(["ok"])).invoke(ask(), {"callbacks": [listener]})
    react(ScriptedModel(["ok"], callbacks=[listener])).invoke(ask())
    reply = AIMessage("ok", response_metadata={"model_name": "m"})
    with get_usage_metadata_callback() as usage:
        react(ScriptedModel([reply])).invoke(ask())

    assert (listener.heard, list(usage.usage_metadata)) == (2, ["m"])


def test_an_image_in_an_older_form_is_still_converted():
    model, image = (
        ScriptedModel(["ok"]),
        {"type": "image", "source_type": "base64", "data": "AA", "mime_type": "image/png"},
    )
    react(model).invoke({"messages": [("user", [image])]})

    assert model.calls[0].messages[-1].content[0]["base64"] == "AA"
