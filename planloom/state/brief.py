"""What a parent tells a child agent."""

from pydantic import BaseModel, ConfigDict, Field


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


def bullets(items: list[str]) -> str:
    return "\n".join(f"- {item}" for item in items)
