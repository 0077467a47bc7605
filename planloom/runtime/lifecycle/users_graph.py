"""The lifecycle of a user's graph, whose input is its own and whose nodes write no outcome."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langgraph.types import Command, Interrupt

from planloom.models.calling import bad_ending
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text, plain
from planloom.runtime import guards
from planloom.runtime.approvals import interrupts, resuming
from planloom.runtime.lifecycle import inputs
from planloom.runtime.lifecycle.saving import Saved
from planloom.runtime.lifecycle.start import Admission, Admitted, Started
from planloom.runtime.scope import Scope
from planloom.state.agent import RESERVED_CHANNELS, RunInfo, Status
from planloom.state.budget import Halt
from planloom.state.structured import UnreadableError, as_json_data, is_instance_of, name_of, read
from planloom.storage import runs
from planloom.storage.checkpoints import StrictSerializer
from planloom.storage.leases import writing_for


class GraphAdmission(Admission):
    async def start(self, given: Any, base: Saved | None) -> Admitted:
        config, options = self.config, self.options
        is_screened = options.run_id or options.playback
        given, task = await inputs.screened_input(
            replace(config, guards=[]) if is_screened else config, given, None if is_screened else self.vault
        )
        run = await self._new_graph_run(task, base)
        if (
            (config.memory or run["replaces"] or self.lease.is_steered)
            and not options.playback
            and (messages := inputs.messages_in(given))
        ):
            recalled = await config.memory.at_start(task, run) if config.memory else None
            answers = await self.loose_ends(run, base)
            given = inputs.with_messages(given, [*answers, *inputs.with_recalled(messages, recalled)])
        opening = {"head": base and base.id, "budget": options.limits, "deltas": config.graph.deltas}
        if config.is_taped:
            opening["input"] = StrictSerializer(config.graph.types).pack(given)
        exposure = guards.stamped_on(inputs.messages_in(given))
        return Admitted(
            run=run, input=given, limits=config.limits | options.limits, opening=opening, exposure=exposure
        )

    async def resume(self, given: Any, saved: Saved | None) -> Admitted:
        if isinstance(given, Command) and given.resume == {}:  # to LangGraph, a map of no answers
            given = replace(given, resume=None) if given.update or given.goto else None
        command = given if isinstance(given, Command) else None
        is_new = await self._is_new_work(command, saved)
        return await (self._take_over(command, saved) if is_new else super().resume(given, saved))

    async def still_shown(self, saved: Saved, admitted: Admitted) -> list[Interrupt]:
        """After `update_state` in a subgraph, its parent goes on showing an interrupt whose id is gone."""
        shown = saved.interrupts
        group = interrupts.grouped(admitted.requests).get(shown[0].id) if len(shown) == 1 else None
        ns = (group[0].terms.interrupt_task or "").rpartition(pregel.keys.NS_SEP)[0] if group else ""
        inner = await Saved.load(self.saver, self.lease.thread_id, ns) if ns else None
        return [] if inner and inner.is_an_update and not inner.interrupts else shown

    def address(self, value: object, admitted: Admitted, shown: list[Interrupt]) -> dict[str, Any]:
        """With no interrupt shown, as at a breakpoint or after `update_state`, LangGraph takes the value."""
        row, requests = admitted.row, admitted.requests
        if not (shown or (resuming.is_keyed(value) and row and not self.is_rewind)):
            admitted.is_left_to_the_graph = (
                self.is_rewind or not requests or bool(row and row.status == "waiting")
            )
        is_pending = not self.is_rewind and any(stored.status == "pending" for stored in requests.values())
        if admitted.is_left_to_the_graph and not is_pending:
            return {}
        return super().address(value, admitted, shown)

    def is_out_of_budget(self, admitted: Admitted) -> bool:
        return bool(
            admitted.row and admitted.row.status == "budget" and not (admitted.outcome or self.is_rewind)
        )

    def after_budget(self, admitted: Admitted, *, goes_on: bool) -> None:
        """The node that was stopped goes on by itself, unless it is told not to."""
        if admitted.row and not goes_on:
            admitted.halt = Halt("budget", admitted.row.reason)

    def may_be_unfinished(self, head: Saved, row: runs.RunRow | None) -> bool:
        """With no db=, a new message drops a paused run, as it does in LangGraph."""
        if head.is_an_update and not pregel.next_nodes(head.point):
            return False  # `update_state` has taken it to its end
        return bool(self.lease.db.durable and row and row.status in runs.UNFINISHED_STATUSES)

    async def _is_new_work(self, given: Command[Any] | None, saved: Saved | None) -> bool:
        """It can be sent on with no input: from a state that we did not write, or past its end."""
        steers = given is not None and given.resume is None
        if not (saved and saved.run):
            return bool(saved or steers)
        if not steers or (saved.interrupts and not saved.outcome):
            return False
        row = await self.lease.db.call(runs.find, self.lease.db, self.lease.thread_id, saved.run["id"])
        return not (row and row.status in runs.UNFINISHED_STATUSES)

    async def _take_over(self, given: Command[Any] | None, base: Saved | None) -> Admitted:
        run, given = await self._new_graph_run("", base), given or Command()
        ours = [(RESERVED_CHANNELS.run, run), (RESERVED_CHANNELS.outcome, None)]
        command = replace(given, update=[*pregel.updates_of(given), *ours])
        return Admitted(
            run=run,
            input=command,
            limits=self.config.limits | self.options.limits,
            opening={},
            is_resuming=True,
        )

    async def _new_graph_run(self, task: str, base: Saved | None) -> RunInfo:
        caller = inputs.caller_in(self.conf) if self.options.caller is None else self.options.caller
        return await self.new_run(task, caller, base)


async def going_on_at_once(start: Started) -> Started | None:
    """If a user's interrupt was decided before it was raised: by a recording, or between a crash and now."""
    scope, session = start.scope, start.scope.session
    unanswered = session.interrupted_by - session.answers_sent.keys()
    if not (answers := interrupts.answers(session.requests, unanswered)):
        return None
    if session.vault:
        answers = await interrupts.with_placeholders(session.vault, session.requests, answers)
    session.answers_sent |= dict.fromkeys(answers, False)
    session.is_resumed, scope.is_paused = True, False
    session.waiting_on.clear()
    session.sleeping_on.clear()
    return Started(scope, Command(resume=answers), start.conf | {"checkpoint_id": None, "checkpoint_map": {}})


async def conclude(scope: Scope, state: Mapping[str, Any], output: object) -> None:
    """Give a user's graph, which has stopped or reached its end, an outcome."""
    config = scope.config
    if not scope.outcome:
        outcome = scope.end(*_ending(scope, state, output))
        is_screened = as_text(outcome["answer"]) in scope.memo(set[str])
        if not is_screened and await guards.screen_outcome(scope, outcome):
            scope.answer = None
        scope.say_the_answer()
    if config.memory and scope.outcome:
        await scope.session.lease.confirm()  # its store may be someone else's
        with writing_for(scope.session.lease):
            await config.memory.at_end(scope, scope.outcome)


def _ending(scope: Scope, state: Mapping[str, Any], output: object) -> tuple[Status, str, object]:
    """Its answer is its structured response, else the last thing said since the task, else its output."""
    said, halt, shape = _since(scope.task, state.get("messages")), scope.halt, scope.config.output
    if not halt and (flaw := _flaw_in(said)):
        scope.answer = None
        return "incomplete", f"The model's reply {flaw}.", None
    answer = next(
        (str(m.text) for m in said if isinstance(m, AIMessage) and m.text.strip()), None if halt else output
    )
    if not halt and said and isinstance(said[0], ToolMessage):
        answer = str(said[0].text)  # as from a tool with `return_direct`
    is_structured = not halt and state.get("structured_response") is not None
    scope.answer = answer = state["structured_response"] if is_structured else answer
    status, reason = (halt.status, halt.reason) if halt else ("completed", "")
    if not shape or answer is None:
        return status, reason, plain(answer)
    if is_instance_of(shape, answer):
        return status, reason, as_json_data(answer)
    scope.answer = None
    try:
        return status, reason, read(shape, as_text(answer)).written
    except UnreadableError as error:
        if halt:
            return status, reason, None
        return "incomplete", f"the answer is not a valid {name_of(shape)}: {error}", None


def _since(task: str, messages: object) -> list[object]:
    """Newest first."""
    newest = reversed(messages) if isinstance(messages, list) else ()
    return list(takewhile(lambda m: not (isinstance(m, HumanMessage) and m.text == task), newest))


def _flaw_in(said: list[object]) -> object:
    """Of the last reply, which a structured response or a tool's direct answer may follow."""
    if not (reply := next((m for m in said if isinstance(m, AIMessage)), None)):
        return None
    return bad_ending(reply) or (
        "held a malformed call" if reply is said[0] and reply.invalid_tool_calls else None
    )
