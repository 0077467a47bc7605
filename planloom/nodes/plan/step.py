"""Run one step of a plan, as soon as its own inputs are ready."""

import re
from typing import Any, TypedDict, cast

from langgraph.types import Send
from pydantic import JsonValue

from planloom.authoring import Action, Brief, Halt, Member, PatternRun, Result, Update
from planloom.errors import ModelCallError
from planloom.nodes.checks import judge
from planloom.nodes.plan.inputs import cannot_be_filled, unfit_input
from planloom.nodes.plan.progress import REPORTED, as_given, is_for_the_joiner, runnable
from planloom.plumbing.data import as_text, digest, plain, shorten
from planloom.state.evidence import as_data, calls_behind, lists_errors, reports_an_error
from planloom.state.messages import HELD, failure, is_a_persons_reply, result_text
from planloom.state.plan import PlanState, Step, StepResult, dependencies
from planloom.state.references import BadReferenceError, substitute
from planloom.state.structured import without_thinking

# How an answer begins if the work was not done. "I could not find any errors" is a finding.
_GAVE_UP = re.compile(
    r"[\W_]*(?:(?-i:FAILED)\b(?!:? \d+,)|failed[*_]*(?:[:.](?! \d+,)|$| because\b)"
    r"|(?:(?:i(?:['\u2019]m| am) )?(?:sorry|afraid)|i apologi[sz]e|unfortunately|but|[\W_]"
    r"|i (?:searched|looked|tried|checked)\b[^.,\n]{0,100}?(?:[.,]| but\b))*+"
    r"(?:i(?: could ?n[o'\u2019]t| can(?:no|['\u2019])t|(?: was| am|['\u2019]m) (?:unable|not able)| failed"
    r"| do ?n[o'\u2019]t have access)|unable to|could ?n[o'\u2019]t|failed to|it (?:was|is) not possible)\b"
    r"(?! wait\b|(?: to)? (?:find|see) any (?:errors?|problems?|issues?|mistakes?|conflicts?)\b))",
    re.IGNORECASE,
)
_FIND_ANOTHER_WAY = "Find what it needs in another way. If it needs nothing of that step, drop the link."


class Assignment(TypedDict):
    step: Step
    round: int
    awaits: list[str]  # its inputs that are being worked out in this same superstep


def fan_out(state: PlanState) -> list[Send]:
    steps = runnable(state)
    sent = {step["id"] for step in steps}

    def assigned(step: Step) -> Assignment:
        return {"step": step, "round": state["round"], "awaits": [i for i in dependencies(step) if i in sent]}

    return [Send("step", assigned(step)) for step in steps]


async def step(run: PatternRun, assignment: Assignment, *, executor: Member) -> Update:
    step_id = assignment["step"]["id"]
    earlier = run.read(PlanState)["results"]
    futures = run.futures("results", lambda written: written)
    with futures.working_on(step_id):
        awaited = await futures.wait(assignment["awaits"])
        inputs = {i: awaited.get(i) or earlier[i] for i in dependencies(assignment["step"])}
        result = await _Work(run, assignment, inputs, earlier).result(executor)
    futures.post(step_id, result)
    run.publish({"event": "step_finished", "id": step_id, "ok": result["ok"]})
    # A new plan may reuse an id for other work. What was done under it is kept, under another.
    before = earlier.get(step_id)
    if before and (before["ok"] or "written" in before) and before.get("work") != result.get("work"):
        return {"results": {f"{step_id}@{before['round']}": before, step_id: result}}
    return {"results": {step_id: result}}


class _Work:
    def __init__(
        self,
        run: PatternRun,
        assignment: Assignment,
        inputs: dict[str, StepResult],
        earlier: dict[str, StepResult],
    ) -> None:
        self.run, self.step, self.inputs, self.earlier = run, assignment["step"], inputs, earlier
        self.has_new_inputs = bool(assignment["awaits"])
        self.record: dict[str, Any] = {"step": self.step, "round": assignment["round"]}

    async def result(self, executor: Member) -> StepResult:
        try:
            result = await self._carry_out(executor)
        except BadReferenceError as error:
            result = failure("bad_reference", str(error), "Refer to a part that the result has.")
        except ModelCallError as error:
            if error.is_outage:
                raise  # no fault of the plan's: the thread resumes from here
            result = failure(
                "model_failed", repr(error.__cause__), "The step may have acted before it failed."
            )
        except Halt as halt:
            self.record["halted"] = halt.reason
            result = failure(halt.status, f"The run stopped ({halt.reason}) before this step ended.", "")
        return cast(StepResult, result | self.record)

    async def _carry_out(self, executor: Member) -> Result:
        for needed, given in self.inputs.items():
            if "halted" in given:
                raise Halt("budget", given["halted"])
            if not given["ok"]:
                if all(each["ok"] or is_for_the_joiner(each) for each in self.inputs.values()):
                    await self._note_a_misfit()
                return failure("skipped", f"It needs step {needed}, which did not finish.", "")
            if is_a_persons_reply(given) or "follows_a_reply" in given:
                self.record["follows_a_reply"] = given.get("follows_a_reply", needed)
        is_judged = not self.run.replays_first_release
        is_write = "tool" in self.step and self.run.toolbox.is_write(self.step["tool"])
        if is_write and (replied := self.record.get("follows_a_reply")):
            return failure(
                "not_run", f"It rests on step {replied}, which did not run: a person replied instead.", ""
            )
        if is_judged and (unfit := unfit_input(self.run, self.step, self.inputs, await self._values())):
            self.record["follows_nothing"] = unfit
            why = f"as it rests on step {unfit}, which gave nothing to act on."
            if is_write:
                await self._note_a_misfit()
                return failure(HELD, f"It did not run, {why}", _FIND_ANOTHER_WAY)
            with self.run.without_writes(f"This write did not run, {why}") as refused:
                result = await self._do(executor)
            if (refused or self._was_refused_before_a_pause()) and "halted" not in self.record:
                return failure(HELD, f"Its write did not run, {why}", _FIND_ANOTHER_WAY)
        else:
            result = await self._do(executor)
        if result["ok"] and "done_when" in self.step:
            standard = await self._fill(self.step["done_when"])
            calls = calls_behind(self.record) or None
            verdict = await judge(
                self.run, as_text(self.step), result_text(result), standard, calls, reserve=1
            )
            if not verdict.passed:
                ran = f"The step ran, and gave: {shorten(result_text(result), 1000)}"
                return failure("done_when", f"Not met: {standard}. {verdict.feedback}".strip(), ran)
        if result["ok"] and is_judged and await self._reports_failure(result):
            return failure(REPORTED, shorten(result_text(result), self.run.longest_result), "")
        return result

    async def _do(self, executor: Member) -> Result:
        await self.run.check(refresh=True)
        if "tool" in self.step:
            return await self._call(substitute(self.step.get("args", {}), await self._values()))
        return await self._delegate(executor)

    async def _values(self) -> dict[str, JsonValue]:
        return {
            needed: await self.run.whole(result) if result["ok"] else as_data(as_given(result)["value"])
            for needed, result in self.inputs.items()
        }

    async def _note_a_misfit(self) -> None:
        if cannot_be_filled(self.run, self.step, await self._values()):
            self.record["cannot_be_filled"] = True

    def _was_refused_before_a_pause(self) -> bool:
        failed = (call.result for call in calls_behind(self.record) if not call.ok)
        return any(isinstance(told, dict) and told.get("type") == HELD for told in failed)

    async def _reports_failure(self, result: Result) -> bool:
        if is_a_persons_reply(result):
            return False
        value, tool = await self.run.whole(result), self.run.toolbox.get(self.step.get("tool", ""))
        if tool and not tool.agent:  # a read's list of errors may be what it was asked for, as a linter's is
            return reports_an_error(value) or (tool.writes and lists_errors(value))
        if tool and isinstance(value, dict):  # an agent's answer comes with its status
            value = value.get("answer")
        return bool(_GAVE_UP.match(without_thinking(as_text(value)))) or reports_an_error(value)

    async def _call(self, args: dict[str, Any]) -> Result:
        name, self.record["args"] = self.step["tool"], args
        tool = self.run.toolbox.get(name)
        if kept := self._done_before(digest(name, args)):
            result = kept
        else:
            action: Action = {
                "id": self.run.id_for(self.run.read(PlanState)["plan_id"], self.step),
                "name": name,
                "args": args,
                "tool_call_id": self.step["id"],
                "reason": self.step.get("goal", f"Step {self.step['id']} of the plan."),
            }
            if continues := self._halted_child():
                action["continues"] = continues
            result = await self.run.act(action)
        if result["ok"] and tool and tool.writes and not is_a_persons_reply(result):
            self.record["written"] = result
        return result

    async def _delegate(self, executor: Member) -> Result:
        goal = await self._fill(self.step["goal"])
        if kept := self._done_before(digest(goal)):
            return kept
        known = [f"Step {needed} gave: {result_text(result)}" for needed, result in self.inputs.items()]
        done_when = await self._fill(self.step.get("done_when", ""))
        brief = Brief(
            goal=goal or self.step["goal"],
            why=self.run.task,
            constraints=self.run.rules_for(executor),
            decisions=known,
            done_when=done_when,
        )
        report = await self.run.delegate(executor, brief, continues=self._halted_child())
        self.record["child_ns"] = report.ns
        if report.calls:
            self.record["calls"] = [vars(call) for call in report.calls]
        if report.halt:
            self.record["halted"] = report.halt.reason
        if report.status != "completed":
            return failure(report.status, f"The executor stopped: {as_text(report.summary())}", "")
        return await self.run.bounded(plain(report.answer))

    def _halted_child(self) -> str | None:
        before = self.earlier.get(self.step["id"])
        return before.get("child_ns") if before and "halted" in before else None

    def _done_before(self, work: str) -> Result | None:
        """Finished work that a replan repeats: the same write under any id, or this step if still fresh."""
        self.record["work"] = work
        is_fresh = not ("tool" in self.step and self.has_new_inputs)
        for step_id, result in self.earlier.items():
            is_earlier = result["round"] < self.record["round"] and not is_a_persons_reply(result)
            if is_earlier and result.get("work") == work:
                if "written" in result:
                    return result["written"]
                if result["ok"] and step_id == self.step["id"] and is_fresh:
                    return cast(Result, {k: v for k, v in result.items() if k in Result.__annotations__})
        return None

    async def _fill(self, text: str) -> str:
        return shorten(as_text(substitute(text, await self._values())), 2 * self.run.longest_result)
