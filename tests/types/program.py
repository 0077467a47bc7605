"""Never run. Both type checkers must flag each line that ends in "mistake", and no other."""

from typing import assert_type

from langchain.agents.middleware import ToolRetryMiddleware
from langgraph.graph import MessagesState, StateGraph
from pydantic import BaseModel

from planloom import (
    Agent,
    Budget,
    Run,
    RunContext,
    Verdict,
    checks,
    create_agent,
    current_run,
    from_graph,
    plan_execute,
    react,
    reasoning,
    reflexion,
    tool,
    tool_node,
    tree_of_thoughts,
)
from planloom.guards import Guard
from planloom.teams import supervisor
from planloom.testing import ScriptedModel

model, builder = ScriptedModel(), StateGraph(MessagesState)


class Refund(BaseModel):
    cents: int


@tool(approval=True)
def pay(to: str, cents: int) -> str:
    return to


def is_polite(task: str, answer: str) -> Verdict:
    return Verdict("please" in answer)


def takes_one(answer: str) -> bool:
    return True


assert_type(react(model, [pay], verify=is_polite, budget=Budget(steps=3)).run("Go.").answer, str | None)
assert_type(react(model, output=Refund, verify=checks.schema(Refund)), Agent[Refund])
assert_type(plan_execute(model, [pay], output=Refund).run("Go.").answer, Refund | None)
assert_type(tree_of_thoughts(model, output=Refund).resume("t"), Run[Refund])
assert_type(reflexion(model, output=Refund), Agent[Refund])
assert_type(reasoning(model, middleware=[ToolRetryMiddleware()]), Agent[str])
assert_type(supervisor(model, [react(model)], output=Refund), Agent[Refund])
assert_type(create_agent(model, [pay], middleware=[ToolRetryMiddleware()]), Agent[str])
assert_type(create_agent(model, [pay], response_format=Refund), Agent[Refund])
assert_type(from_graph(builder, output=Refund, interrupt_before=["pay"]), Agent[Refund])
assert_type(current_run().call_model("How much?", output=Refund), Refund)
assert_type(current_run().call_agent(react(model, output=Refund), "Go."), Run[Refund])
assert_type(current_run().ask_person("Whom?"), str)
assert_type(pay("ann", 5), str)

react(model, budgit=Budget())  # mistake
create_agent(model, budgit=Budget())  # mistake
from_graph(builder, budgit=Budget())  # mistake
tool_node([pay], message_key="chat")  # mistake
tool(takes_one, aproval=True)  # mistake
tool(takes_one, effect="writes")  # mistake
Budget(stpes=3)  # mistake
Budget(steps="3")  # mistake
react(model, tools=[42])  # mistake
create_agent(model, tools=[42])  # mistake
react(model, verify=takes_one)  # mistake
Guard(result=takes_one)  # mistake
pay("ann", "five")  # mistake
current_run().end("Done.", status="done")  # mistake
is_done = react(model).run("Go.").status == "done"  # mistake


async def prompt_for(run: RunContext) -> str:
    return f"You work for {run.tenant}."


def is_large(args: dict[str, int], *, run: RunContext) -> bool:
    return args["cents"] > 100


react(lambda run: model if run.tenant else "openai:gpt-5", [pay], prompt=prompt_for, judge=lambda run: model)
plan_execute(model, [pay], prompt=lambda run: run.task, select_tools=lambda run: ["pay"])
create_agent(lambda run: model, system_prompt=prompt_for, deps_factory=lambda run: {run.thread_id: 1})
from_graph(builder, model=lambda run: model, select_tools=lambda run: [pay])
tool(pay, approval=lambda args: args["cents"] > 100, undo=lambda args, result: None)
tool(pay, approval=lambda args, run: run.tenant == "acme", undo=lambda args, result, run: run.deps)
tool(pay, approval=is_large)
react(model, prompt=lambda run: 5)  # mistake
react(model, select_tools=["pay"])  # mistake
react(model, select_tools=lambda run: run.tennant)  # mistake
react(model, deps_factory=lambda: 5)  # mistake
react(lambda run: 5)  # mistake
