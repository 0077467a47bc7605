"""Ollama."""

from planloom.models.providers.base import EFFORTS, LOW_TO_HIGH, Provider, Schema, Settings


class Ollama(Provider):
    client = "langchain_ollama.ChatOllama"
    label = signs_as = "ollama"
    endings = {"whole": "stop", "cut_off": "length", "failed": "unload"}
    errors = {
        "no_such_model": r"\(status code: 404\)",
        "lasting": "image input",  # that a model lacks it, with a status of 500
        "passing": r"\(status code: -1\)",  # inside a stream
    }
    always_streams = True
    media = ("image",)

    def effort(self, effort: str) -> Settings:
        if "gpt-oss" in str(self.name):
            return {"reasoning": self.checked_effort(effort, LOW_TO_HIGH)}
        return {"reasoning": self.checked_effort(effort, EFFORTS) != "none"}  # the others have no levels

    def reply_format(self, schema: Schema, *, has_tools: bool) -> Settings:
        """It holds the whole reply to the schema, which leaves no way to think or to call a tool."""
        return {} if has_tools or self.setting("reasoning") else {"format": schema}

    @classmethod
    def listed_name(cls, name: str) -> str:
        return ""  # its models share their names with hosted ones, but not their prices
