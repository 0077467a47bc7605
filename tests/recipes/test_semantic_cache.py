import signal

import pytest
from langchain_core.messages import AIMessage

from examples.semantic_cache import SemanticCache, build, stand_in
from planloom import Threads, create_agent, react, tool
from planloom.kits import Memory
from planloom.storage.store import OwnStore
from planloom.testing import ScriptedModel, call
from tests.support.processes import Child, lapse_leases

QUESTION = "Can I return a kettle after 20 days?"


def all_alike(text):
    """The worst embedding model: only the cache's own rules tell two questions apart."""
    return [1.0]


def cached(db, reply="Yes.", tools=(), constructor=create_agent, seconds=60, **options):
    model = ScriptedModel(reply if callable(reply) else lambda sent: reply)
    return constructor(model, tools, middleware=[SemanticCache(all_alike, seconds=seconds)], db=db, **options)


def steps(agent, question=QUESTION, tenant="acme", **options):
    return agent.run(question, tenant=tenant, **options).usage.steps


@pytest.mark.parametrize("constructor", [create_agent, react])
def test_an_answer_is_reused_only_within_its_tenant(constructor, db):
    agent = cached(db, constructor=constructor)

    tenants = ["acme", "acme", "globex", 42, "42", None, None]
    assert [steps(agent, tenant=tenant) for tenant in tenants] == [1, 0, 1, 1, 1, 1, 1]


def test_questions_that_differ_in_a_specific_are_kept_apart(sqlite):
    agent = cached(sqlite)
    questions = [
        *(f"Is {sum} enough?" for sum in ("$20", "€20", "$2.0", "$200", "-$20", "20%", "$1,200", "$2,200")),
        *(f"Is it due in {time}?" for time in ("2 days", "2 weeks", "two days", "ten days", "forty days")),
        *(f"Can I fly {way}?" for way in ("from Porto to Faro", "from Faro to Porto")),
        *(
            f"Is {address} valid?"
            for address in ("ann@example.com", "bob@example.com", "[email_a]", "[email_b]")
        ),
        *(f"Why {verb} it fit?" for verb in ("does", "doesn't")),
    ]

    assert [steps(agent, question) for question in questions] == [1] * len(questions)
    assert steps(agent, "Is it due within 2 days?") == 0


def test_another_subject_is_a_miss(sqlite):
    agent = build(ScriptedModel(stand_in), sqlite)

    assert [steps(agent), steps(agent, QUESTION.replace("kettle", "mattress")), steps(agent)] == [1, 1, 0]


def test_neither_a_call_nor_what_follows_from_its_result_is_kept(sqlite):
    balance = tool(lambda: "12", name="balance", effect="read")
    agent = cached(
        sqlite,
        lambda sent: "It is 12." if sent.messages[-1].type == "tool" else ["I will look.", call("balance")],
        [balance],
    )

    assert [steps(agent), steps(agent)] == [2, 2]
    assert agent.store.search(("answers",)) == []


def test_a_later_turn_is_neither_looked_up_nor_kept(sqlite):
    agent = cached(sqlite, lambda sent: f"Turn {len(sent.messages)}.")

    answers = [agent.run(QUESTION, tenant="acme", thread_id=thread).answer for thread in "aab"]

    assert answers == ["Turn 1.", "Turn 3.", "Turn 1."]


@pytest.mark.parametrize("constructor", [create_agent, react])
def test_an_answer_from_one_users_memory_does_not_reach_another(constructor, sqlite):
    memory = Memory(sqlite)
    memory.remember("my seat is by the aisle", user="ann", tenant="acme")
    memory.remember("my seat is by the window", user="bob", tenant="acme")
    agent = cached(sqlite, lambda sent: sent.text, constructor=constructor, memory=memory)

    assert "aisle" in agent.run("where is my seat?", user="ann", tenant="acme").answer
    for user in ("bob", "cy"):
        assert "aisle" not in agent.run("where is my seat?", user=user, tenant="acme").answer


def test_another_prompt_or_another_tool_is_a_miss(sqlite):
    ping = tool(lambda: "pong", name="ping", effect="read")
    agents = [
        cached(sqlite),
        cached(sqlite, prompt="Be brief."),
        cached(sqlite, tools=[ping]),
        cached(sqlite),
    ]

    assert list(map(steps, agents)) == [1, 1, 1, 0]


@pytest.mark.parametrize(
    "ending",
    [
        {"finish_reason": "length"},
        {"stop_reason": "refusal"},
        {"stopReason": "max_tokens"},
        {"status": "incomplete"},
    ],
)
def test_a_reply_that_is_not_whole_is_not_kept(ending, sqlite):
    agent = cached(sqlite, AIMessage("Ye", response_metadata=ending))

    assert [steps(agent), steps(agent)] == [1, 1]


def test_an_answer_expires(sqlite):
    agent = cached(sqlite, seconds=0)

    assert [steps(agent), steps(agent)] == [1, 1]


def test_erasing_a_thread_erases_its_answer(db):
    agent = cached(db)
    steps(agent, thread_id="t")

    Threads(db).erase("t")

    assert steps(agent) == 1


def die_before_storing(db):
    OwnStore.put = lambda *args: signal.raise_signal(signal.SIGKILL)
    build(ScriptedModel(stand_in), db).run(QUESTION, tenant="acme", thread_id="t")


def test_a_reply_that_a_kill_kept_from_the_cache_is_not_paid_for_again(db):
    assert Child(die_before_storing, db).result() == signal.SIGKILL
    lapse_leases(db)
    agent = build(ScriptedModel(), db)  # any call of this model fails

    assert agent.resume("t").answer == "Yes: you have 30 days."
    assert agent.run(QUESTION, tenant="acme").answer == "Yes: you have 30 days."
