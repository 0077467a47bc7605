"""Messages that a user sends to a run under way: to its models, and into its conversation."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage

from planloom.plumbing import pregel
from planloom.runtime.lifecycle.inputs import CALLER_KEYS
from planloom.runtime.scope import Scope, Session
from planloom.runtime.task import Task, counts_direct_calls
from planloom.state.agent import RunInfo, Update
from planloom.state.messages import STEERED
from planloom.storage import queue, steering
from planloom.storage.checkpoints import StrictSerializer
from planloom.storage.leases import Lease
from planloom.storage.steering import Steer

_UNKEPT, _KEPT = "in one prompt", "in the conversation"


async def fetch(session: Session) -> None:
    waiting = await session.db.call(steering.waiting, session.db, session.thread_id)
    session.steering = [steer for steer in waiting if steer["id"] not in session.run.get("left_over", ())]
    if session.vault and session.steering:
        await session.vault.reload()


async def left_over(lease: Lease, run: RunInfo) -> list[HumanMessage]:
    """Those that came too late for the last run. They go before this one's message, as they were sent."""
    late = await lease.db.call(steering.sent_before, lease.db, lease.thread_id, run["id"])
    run["left_over"] = [steer["id"] for steer in late]
    return [as_message(steer, _KEPT) for steer in late]


def unread(scope: Scope, prompt: Sequence[BaseMessage]) -> list[Steer]:
    """Those that this prompt lacks. An agent that keeps a conversation has each in it from then on."""
    has = {message.id for message in prompt} | scope.kept_steering
    return [steer for steer in scope.session.steering if steer["id"] not in has]


async def pass_to_direct_calls(session: Session) -> None:
    """Before a node of a user's graph, which may call a model itself."""
    await fetch(session)
    pregel.extend_chat_prompts(_for_a_direct_call)


def _for_a_direct_call(prompt: list[BaseMessage]) -> list[HumanMessage]:
    task = Task.running() if counts_direct_calls() else None
    if not task or task.is_in_tool or task.scope.config.pattern != "graph":
        return []
    return list(map(as_message, unread(task.scope, prompt)))


def split_off(scope: Scope, prompt: list[BaseMessage]) -> tuple[list[BaseMessage], list[Steer]]:
    """A direct call's prompt as its node wrote it, and what was added."""
    own = [message for message in prompt if message.response_metadata.get(STEERED) != _UNKEPT]
    return own, unread(scope, own) if len(own) < len(prompt) else []


def as_message(steer: Steer, state: str = _UNKEPT) -> HumanMessage:
    return HumanMessage(steer["content"], id=steer["id"], response_metadata={STEERED: state})


def take_from(scope: Scope, reply: AIMessage) -> list[AnyMessage]:
    """Those that the model read just before this reply, for the agent to keep before it."""
    messages: list[AnyMessage] = [
        as_message(each, _KEPT) for each in reply.response_metadata.pop(STEERED, ())
    ]
    scope.kept_steering |= {message.id for message in messages}
    return messages


def keep_in(scope: Scope, update: Update) -> None:
    """Where a user's node writes a reply to `messages`, what the model had just read goes before it."""
    written = update.get("messages")
    *earlier, reply = written if isinstance(written, list) and written else [written]
    if isinstance(reply, AIMessage) and STEERED in reply.response_metadata:
        update["messages"] = [*earlier, *take_from(scope, reply), reply]


def with_all_that_was_read(scope: Scope, ending: Update) -> Update:
    """A planner or a child reads them, and keeps none in the thread's own messages."""
    said: list[AnyMessage] = ending.get("messages", [])
    has = {message.id for message in (*pregel.read_state("messages"), *said)}
    missing = [as_message(steer, _KEPT) for steer in scope.session.steering if steer["id"] not in has]
    return ending | {"messages": [*missing, *said]} if missing and said else ending


def settle(session: Session) -> None:
    """Once the run has ended. A late one starts a worker's next run, or goes with the next message."""
    db, thread_id, run = session.db, session.thread_id, session.run
    steering.remove(db, thread_id, [*run.get("left_over", ()), *(steer["id"] for steer in session.steering)])
    if not session.options.background or any(s.run_id != run["id"] for s in queue.waiting(db, thread_id)):
        return
    limits = session.meters[""].limits.items()
    for late in steering.waiting(db, thread_id):
        given = {"messages": [HumanMessage(late["content"], id=late["id"])]}
        message = {
            "task": given["messages"][0].text,
            "input": StrictSerializer(session.config.graph.types).pack(given),
            "caller": {key: value for key, value in run.items() if key in CALLER_KEYS},
            "limits": {name: limit for name, limit in limits if limit != session.config.limits.get(name)},
        }
        queue.submit(db, thread_id, queue.Submission(late["id"], session.config.name, message))
        steering.remove(db, thread_id, [late["id"]])
