"""One tool call, made in each of the ways that an agent can make it."""

import json

from langgraph.graph import START, MessagesState, StateGraph

from planloom import create_agent, current_run, from_graph, react, tool
from planloom.kits import code_tool
from planloom.testing import ScriptedModel
from tests.support.agents import PATTERNS, build, one_call_script

WAYS = [*PATTERNS, "create_agent", "graph", "child", "program"]


def agent_calling(way, declared, args, **options):
    """The agent, and the model that makes the call. `args` may be a function of all that it has read."""

    def model_calling(name, args_of):
        def reply(sent):
            text = " ".join(message.text for message in sent.messages)
            return one_call_script(name, **args_of(text))(sent)

        return ScriptedModel(reply)

    args_of = args if callable(args) else lambda text: args
    model = model_calling(declared.name, args_of)
    if way == "create_agent":
        return create_agent(model, [declared], **options), model
    if way == "child":
        child = tool(react(model, [declared], name="clerk"))
        return react(model_calling("clerk", lambda text: {"goal": text[-200:]}), [child], **options), model
    if way == "program":
        code = code_tool()
        model = model_calling(
            code.name, lambda text: {"code": f"{declared.name}(**{json.dumps(args_of(text))})"}
        )
        return react(model, [code, declared], **options), model
    if way == "graph":

        def node(state):
            result = current_run().call_tool(declared.name, args_of(state["messages"][-1].text))
            return {"messages": [current_run().call_model(result.text)]}

        graph = StateGraph(MessagesState).add_node(node).add_edge(START, "node")
        return from_graph(graph, model=model, tools=[declared], **options), model
    return build(way, model, [declared], **options), model


def told(model):
    return " ".join(
        f"{message.text} {getattr(message, 'tool_calls', '')}"
        for sent in model.calls
        for message in sent.messages
    )
