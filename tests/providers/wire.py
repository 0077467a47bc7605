"""What a test scripts, and the parts that every wire format shares."""

import base64
import hashlib
import itertools
import json
from dataclasses import dataclass, field

# Among a stream's events, a place where it can break. A broken stream ends at the last one.
BREAK = object()

_serial = itertools.count(1)


@dataclass(frozen=True)
class Reply:
    text: str = ""
    calls: tuple = ()  # (name, arguments), the arguments a dict or raw text
    thinking: str = ""
    ending: str | None = None  # the provider's own word
    broken: bool = False
    usage: tuple = (100, 10)
    model: str | None = None
    extra: dict = field(default_factory=dict)  # shaped like the body of a reply that is not streamed


@dataclass(frozen=True)
class Failure:
    kind: str
    retry_after: int = 0  # seconds, where the provider sends the header


class Provider:
    """One request to one provider. A subclass gives:

    route              a pattern for the paths that it serves
    connect(url)       the LangChain client, with its own retries off
    bad_endings        the documented endings of a reply that is not whole
    errors             the status, code and message of each kind of failure
    error(...)         the body that holds those three
    whole(reply)       the body of a reply
    events(reply)      the same reply as a stream
    error_event()      an overload, once a stream has begun
    faults()           the rules that the request breaks
    """

    stream_type = "text/event-stream"
    sends_retry_after = True

    def __init__(self, path, body):
        self.path, self.body = path, body

    @property
    def model(self):
        return self.body["model"]

    @property
    def streamed(self):
        return bool(self.body.get("stream"))

    def frame(self, event):
        return sse(event)

    def failure(self, failure):
        status, *error = self.errors[failure.kind]
        waits = failure.kind == "rate_limit" and self.sends_retry_after
        return status, {"Retry-After": failure.retry_after} if waits else {}, self.error(status, *error)

    def refusal(self, fault):
        return 400, {}, self.error(400, self.errors["invalid"][1], fault)


def sse(data, name=None):
    text = data if isinstance(data, str) else json.dumps(data)
    return (f"event: {name}\n" * bool(name) + f"data: {text}\n\n").encode()


def text_events(text, event):
    half = (len(text) + 1) // 2
    return _split(text[:half], text[half:], event)


def argument_events(arguments, event):
    text = as_text(arguments)
    return _split(text[:-2], text[-2:], event)


def _split(head, tail, event):
    if head:
        yield event(head)
    if head or tail:
        yield BREAK
    if tail:
        yield event(tail)


def as_text(arguments):
    return arguments if isinstance(arguments, str) else json.dumps(arguments)


def as_object(arguments):
    """Where arguments travel as an object, text that is not JSON arrives as an empty one."""
    try:
        return json.loads(as_text(arguments))
    except ValueError:
        return {}


def new_id(prefix="", length=24):
    return prefix + hashlib.sha256(str(next(_serial)).encode()).hexdigest()[:length]


def sign(*signed):
    """A signature that any server can check, as a conversation may outlive the server that began it."""
    return base64.b64encode(hashlib.sha384(repr(signed).encode()).digest()).decode()


def merge(body, extra):
    nested = {key: merge(body[key], extra[key]) for key in extra if isinstance(body.get(key), dict)}
    return body | extra | nested
