"""A loopback server that plays recorded replies, and refuses the requests that the providers refuse."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from langchain_anthropic import ChatAnthropic
from langchain_openai import ChatOpenAI


class Provider(ThreadingHTTPServer):
    def __init__(self, exchanges):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.exchanges, self.requests, self.refusals, self.served = list(exchanges), [], [], ""
        self.url = f"http://127.0.0.1:{self.server_port}"

    def anthropic(self, model="claude-sonnet-4-6", **options):
        return ChatAnthropic(model=model, base_url=self.url, api_key="none", **options)

    def openai(self, model="gpt-5", **options):
        return ChatOpenAI(model=model, base_url=f"{self.url}/v1", api_key="none", **options)


@contextmanager
def provider(exchanges):
    with Provider(exchanges) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request, server = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), self.server
        server.requests.append(request)
        rules = _anthropic_faults if "/messages" in self.path else _openai_faults
        if faults := [*rules(request), *_changed_secrets(request, server.served)] or ["no reply is left"] * (
            not server.exchanges
        ):
            server.refusals += faults
            exchange = {
                "status": 400,
                "response": {"error": {"type": "invalid_request_error", "message": faults[0]}},
            }
        else:
            exchange = server.exchanges.pop(0)
            exchange = exchange(request) if callable(exchange) else exchange
        body = exchange.get("response_sse") or json.dumps(exchange["response"])
        server.served += body
        self.send_response(exchange.get("status", 200))
        self.send_header(
            "Content-Type", "text/event-stream" if "response_sse" in exchange else "application/json"
        )
        self.send_header("Content-Length", str(len(body.encode())))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *args):
        pass


def secrets_in(text):
    return set(re.findall(r'"(?:signature|encrypted_content|data)": ?"([^"]{40,})"', text))


def _changed_secrets(request, served):
    return ["a signature was changed" for secret in secrets_in(json.dumps(request)) if secret not in served]


def _anthropic_faults(request):
    unanswered, seen = [], set()
    for message in request["messages"]:
        content = message["content"]
        blocks = [{"type": "text", "text": content}] if isinstance(content, str) else content
        if message["role"] == "system":
            yield "a late system message"
        if not blocks or any(block["type"] == "text" and not block["text"].strip() for block in blocks):
            yield "empty content"
        if sorted(b["tool_use_id"] for b in blocks if b["type"] == "tool_result") != sorted(unanswered):
            yield "calls and results do not match"
        unanswered = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if seen & set(unanswered) or len(set(unanswered)) < len(unanswered):
            yield "a repeated call id"
        seen.update(unanswered)
    if request["messages"][-1]["role"] != "user":
        yield "the conversation must end with a user message"
    if request.get("thinking") and request.get("tool_choice", {}).get("type") in ("any", "tool"):
        yield "a forced tool with thinking"
    yield from _bad_names(tool["name"] for tool in request.get("tools", ()))


def _openai_faults(request):
    items = request.get("messages") or request["input"]
    asked = [c["id"] for item in items for c in item.get("tool_calls") or ()]
    asked += [item["call_id"] for item in items if item.get("type") == "function_call"]
    answered = [item["tool_call_id"] for item in items if item.get("role") == "tool"]
    answered += [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    if sorted(asked) != sorted(answered):
        yield "calls and results do not match"
    yield from _bad_names(tool.get("function", tool)["name"] for tool in request.get("tools", ()))


def _bad_names(names):
    return (f"a bad tool name: {name}" for name in names if not re.fullmatch(r"[\w-]{1,64}", name, re.ASCII))
