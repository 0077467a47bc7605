"""An AG-UI server in a thread, and the protocol's own client in Node."""

import json
import os
import subprocess
import threading
from contextlib import contextmanager
from pathlib import Path

import uvicorn

from tests.support.system import free_port, node_modules, wait_for

CLIENT = "@ag-ui/client@1.0.5"


@contextmanager
def served(app):
    port = free_port()
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="critical", timeout_graceful_shutdown=5))
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        wait_for(lambda: server.started)
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()


class Client:
    """One `HttpAgent`, which checks every event against the protocol's schema and its rules of order."""

    def __init__(self, url, who, thread_id):
        self._node = subprocess.Popen(
            ["node", Path(__file__).with_suffix(".cjs"), url, who, thread_id],
            env=os.environ | {"NODE_PATH": str(node_modules(CLIENT))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def run(self, say=None, **options):
        """Its events, and then the client's messages and open interrupts."""
        print(json.dumps({"say": say, **options}), file=self._node.stdin, flush=True)
        seen = json.loads(self._node.stdout.readline())
        assert seen.pop("complaints") == []
        return seen

    def close(self):
        self._node.kill()
        self._node.communicate()
