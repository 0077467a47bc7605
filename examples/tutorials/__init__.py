"""The kinds of graph that LangGraph's tutorials teach, written as they would be without Planloom.

Each module has `agent(model, **options)`, a `TASK`, and a `stand_in` that plays the model for that task. The
graphs differ from plain LangGraph only in `from_graph` for `compile`, and `tool_node` for `ToolNode`.
"""

from examples.tutorials import evaluator, mailer, orchestrator, retrieval, sign_off, tool_loop

MODULES = {
    module.__name__.rpartition(".")[2]: module
    for module in (tool_loop, retrieval, evaluator, orchestrator, sign_off, mailer)
}
