"""A paying agent, and a run of it with or without its tokens streamed."""

from types import SimpleNamespace

from langchain_core.callbacks import BaseCallbackHandler

from planloom import react, tool

PAY = [("pay", {"dollars": 249})]


def payer(model, *tools, build=react, **options):
    paid = []

    def pay(dollars: int) -> str:
        """Pay."""
        paid.append(dollars)
        return "Paid."

    return build(model, [tool(pay), *tools], **options), paid


class WantsTokens(BaseCallbackHandler):
    """LangChain streams for a handler that has these two methods, as LangGraph's own does."""

    def tap_output_iter(self, run_id, output):
        return output

    tap_output_aiter = tap_output_iter


def outcome(agent, streamed, *, said=("Pay.",), callbacks=(), **configurable):
    config = {"callbacks": [*callbacks, *[WantsTokens()] * streamed], "configurable": configurable}
    state = agent.invoke({"messages": list(said)}, config)
    return SimpleNamespace(**state["outcome"], messages=state["messages"])
