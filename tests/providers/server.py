"""A loopback server for the real LangChain clients. It answers, fails and refuses as their providers do."""

import json
import re
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from tests.providers.anthropic import Anthropic
from tests.providers.bedrock import Bedrock, inference_profile
from tests.providers.completions import Azure, OpenAI
from tests.providers.dialects import DeepSeek, Groq, Mistral, OpenRouter
from tests.providers.gemini import Gemini
from tests.providers.ollama import Ollama
from tests.providers.responses import Responses
from tests.providers.wire import BREAK, Failure, Reply

__all__ = ["BAD_ENDINGS", "CLIENTS", "Failure", "Reply", "serve"]

_PROVIDERS = {
    provider.__name__.lower(): provider
    for provider in (
        *(OpenAI, Responses, Azure, Anthropic, Gemini, Bedrock, Ollama),
        *(Mistral, Groq, DeepSeek, OpenRouter),
    )
}
CLIENTS = tuple(_PROVIDERS)
BAD_ENDINGS = {client: provider.bad_endings for client, provider in _PROVIDERS.items()}


@contextmanager
def serve(client, *replies):
    with Server(client, replies) as server:
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class Server(ThreadingHTTPServer):
    def __init__(self, client, replies):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.provider, self.replies = _PROVIDERS[client], list(replies)
        self.requests, self.paths, self.refusals = [], [], []
        self.url = f"http://127.0.0.1:{self.server_port}"

    def chat(self, **options):
        return self.provider.connect(self.url, **options)

    def receive(self, path, body):
        self.paths.append(path)
        self.requests.append(body)
        return next(p for p in (self.provider, *_PROVIDERS.values()) if re.search(p.route, path))(path, body)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        provider = self.server.receive(unquote(urlsplit(self.path).path), body)
        if faults := list(provider.faults()) or ([] if self.server.replies else ["no reply is left"]):
            self.server.refusals += faults
            self._send_json(*provider.refusal(faults[0]))
        elif isinstance(reply := self.server.replies.pop(0), Failure):
            self._fail(provider, reply)
        elif provider.streamed:
            self._stream(provider, provider.events(reply), reply.broken)
        else:
            self._send_json(200, {}, provider.whole(reply), reply.broken)

    def do_GET(self):
        if self.path.startswith("/inference-profiles/"):
            self._send_json(200, {}, inference_profile())
        else:
            self.send_error(404)

    def _fail(self, provider, failure):
        if failure.kind != "overloaded_in_stream":
            self._send_json(*provider.failure(failure))
        elif provider.streamed:
            self._stream(provider, provider.events(Reply("Let me see.")), True, provider.error_event())
        else:
            self._send_json(*provider.failure(Failure("overloaded")))

    def _stream(self, provider, events, broken, last=b""):
        events = list(events)
        if broken:
            events = events[: len(events) - events[::-1].index(BREAK)]
        body = b"".join(provider.frame(event) for event in events if event is not BREAK)
        self._send(200, {"Content-Type": provider.stream_type}, body + last)

    def _send_json(self, status, headers, body, broken=False):
        self._send(status, {"Content-Type": "application/json"} | headers, json.dumps(body).encode(), broken)

    def _send(self, status, headers, body, broken=False):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        with suppress(ConnectionError):  # a client may leave early
            self.end_headers()
            self.wfile.write(body[: len(body) // 2] if broken else body)

    def log_message(self, *args):
        pass
