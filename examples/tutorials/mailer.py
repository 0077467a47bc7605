"""LangChain's agent with its approval middleware. Only the import of `create_agent` differs."""

from typing import Any

from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.tools import tool

from planloom import Agent, create_agent
from planloom.testing import Sent, call

TASK = "Tell Ann and Bob that the shop is closed on Monday."
OUTBOX: list[str] = []  # stands in for a mail server


@tool
def send_mail(to: str, body: str) -> str:
    """Send an email."""
    OUTBOX.append(to)
    return f"Sent to {to}."


def agent(model: BaseChatModel, **options: Any) -> Agent:
    review = HumanInTheLoopMiddleware({"send_mail": {"allowed_decisions": ["approve", "reject"]}})
    prompt = "You write the shop's mail."
    return create_agent(
        model, [send_mail], system_prompt=prompt, middleware=[review], name="mailer", **options
    )


def stand_in(sent: Sent) -> object:
    if sent.messages[-1].type == "tool":
        return f"{sum(message.text.startswith('Sent') for message in sent.messages[-2:])} of 2 sent."
    return [call("send_mail", to=f"{name}@example.com", body="Closed on Monday.") for name in ("ann", "bob")]
