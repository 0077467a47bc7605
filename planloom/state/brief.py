"""What a parent tells a child agent."""

from typing import Any

from langchain_core.messages import HumanMessage
from pydantic import BaseModel, ConfigDict, Field

_WORDS = ("text", "input_text", "tool_result")


class Brief(BaseModel):
    """The child starts with no other context, so the brief must stand alone."""

    model_config = ConfigDict(extra="forbid")

    goal: str = Field(min_length=1, description="What to achieve. Include every fact that is needed.")
    why: str = Field(default="", description="The larger task that this serves.")
    constraints: list[str] = Field(default=[], description="Rules to keep to.")
    decisions: list[str] = Field(default=[], description="What is already settled or known.")
    done_when: str = Field(default="", description="How to tell that the goal is met.")

    def text(self) -> str:
        sections = {
            "Why": self.why,
            "Constraints": bullets(self.constraints),
            "Decisions made and facts found": bullets(self.decisions),
            "Done when": self.done_when,
        }
        return "\n\n".join([self.goal, *(f"{title}:\n{body}" for title, body in sections.items() if body)])


def attachments(messages: object, since: str | None) -> list[dict[str, Any]]:
    """The blocks other than text that the user has sent, from the message with that id on."""
    found: list[dict[str, Any]] = []
    for message in reversed(messages) if isinstance(messages, list) else ():
        if isinstance(message, HumanMessage):
            blocks = message.content if isinstance(message.content, list) else []
            found[:0] = (b for b in blocks if isinstance(b, dict) and b.get("type") not in _WORDS)
        if since and message.id == since:
            break
    return found


def bullets(items: list[str]) -> str:
    return "\n".join(f"- {item}" for item in items)
