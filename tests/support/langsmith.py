"""A loopback stand-in for LangSmith, with the routes and shapes that its client's source uses."""

import json
import threading
import uuid
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

KEY, _TENANT, _MADE = "a-key", str(uuid.uuid4()), {"created_at": "2026-01-01T00:00:00Z"}


class LangSmith(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tables = {name: [] for name in ("datasets", "examples", "sessions", "runs", "feedback")}
        self.forbidden = set()  # the tables that the key may not add to
        self.env = {"LANGSMITH_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "LANGSMITH_API_KEY": KEY}

    def add_dataset(self, name, examples):
        """Each example is its inputs and outputs. Returns the dataset's id and theirs."""
        dataset = str(uuid.uuid4())
        rows = [
            {"id": str(uuid.uuid4()), "inputs": i, "outputs": o, "dataset_id": dataset} for i, o in examples
        ]
        self.tables["datasets"].append({"id": dataset, "name": name} | _MADE)
        self.tables["examples"] += (row | _MADE for row in rows)
        return dataset, [row["id"] for row in rows]

    def find(self, table, **fields):
        return [row for row in self.tables[table] if all(row.get(k) == v for k, v in fields.items())]

    def answer(self, method, path, query, body):
        match method, path.strip("/").split("/"):
            case "GET", ["info"]:
                return 200, {}
            case "GET", ["datasets" | "examples" | "sessions" as table]:
                filters = {"name": query.get("name"), "dataset_id": query.get("dataset")}
                rows = self.find(table, **{field: value for field, value in filters.items() if value})
                return 200, rows[int(query.get("offset", 0)) :][: int(query["limit"])]
            case "POST", [table] if table in self.forbidden:
                return 403, {"detail": "Permission denied"}
            case "POST", ["sessions" | "runs" | "feedback" as table] if self._refers_to_what_exists(body):
                self.tables[table].append(row := body | {"tenant_id": _TENANT})
                return 200, {"reference_dataset_id": None} | row
            case "PATCH", ["sessions", project]:
                [row] = self.find("sessions", id=project)
                row |= {field: value for field, value in body.items() if value is not None}
                return 200, {"reference_dataset_id": None} | row
        return 422, {"detail": f"Cannot {method} {path}"}

    def _refers_to_what_exists(self, body):
        references = {
            "reference_dataset_id": ("datasets", "id"),
            "reference_example_id": ("examples", "id"),
            "session_name": ("sessions", "name"),
            "session_id": ("sessions", "id"),
            "run_id": ("runs", "id"),
        }
        return all(
            self.find(table, **{key: body[field]})
            for field, (table, key) in references.items()
            if body.get(field)
        )


@contextmanager
def serve():
    with LangSmith() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        address, sent = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if address.path.startswith("/app/"):  # the web application, whose address users take for the API's
            return self._send(200, "<!doctype html>")
        if self.headers["X-API-Key"] != KEY:
            return self._send(401, '{"detail": "Invalid token"}')
        query, body = dict(parse_qsl(address.query)), json.loads(sent or "{}")
        status, answer = self.server.answer(self.command, address.path, query, body)
        return self._send(status, json.dumps(answer))

    do_POST = do_PATCH = do_GET

    def _send(self, status, text):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(text.encode())

    def log_message(self, *args):
        pass
