"""What a thread has been exposed to, for the Rule of Two."""

from collections.abc import Iterable
from typing import TypeAlias

from langchain_core.messages import BaseMessage

# "untrusted" and "private", each with the tool that brought it in.
Exposure: TypeAlias = dict[str, str]

_STAMP = "planloom_exposure"


def stamp(message: BaseMessage, exposure: Exposure) -> None:
    """Let the exposure travel with the conversation, as through a graph that keeps only its messages."""
    if exposure:
        message.response_metadata = message.response_metadata | {_STAMP: dict(exposure)}


def stamped_on(messages: Iterable[BaseMessage]) -> Exposure:
    return merged(message.response_metadata.get(_STAMP) for message in messages)


def merged(exposures: Iterable[Exposure | None]) -> Exposure:
    return {label: source for exposure in exposures for label, source in (exposure or {}).items()}
