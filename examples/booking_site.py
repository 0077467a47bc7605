"""The local site that `browser_agent` works on: one form, which books a table."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl

FORM = """<h1>Book a table</h1><form method="post">
<label>Name <input name="name" required></label> <label>Guests <input name="guests" required></label>
<button>Book</button></form>"""


@contextmanager
def serve() -> Iterator[tuple[str, list[dict[str, str]]]]:
    """Its address, and the bookings that it has taken."""
    bookings: list[dict[str, str]] = []

    class Pages(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            self.send(FORM)

        def do_POST(self) -> None:
            bookings.append(dict(parse_qsl(self.rfile.read(int(self.headers["Content-Length"])).decode())))
            self.send(f"<h1>Booking {len(bookings)} is confirmed</h1>")

        def send(self, page: str) -> None:
            self.send_response(200)
            self.send_header("Content-Type", "text/html; charset=utf-8")
            self.end_headers()
            self.wfile.write(page.encode())

        def log_message(self, format: str, *args: object) -> None:
            """Keeps the requests out of the recipe's output."""

    with ThreadingHTTPServer(("127.0.0.1", 0), Pages) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", bookings
        finally:
            server.shutdown()
