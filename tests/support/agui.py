"""An AG-UI server in a thread, and the protocol's own client in Node."""

import fcntl
import json
import os
import shutil
import subprocess
import tempfile
import threading
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import uvicorn

from tests.support.system import free_port, install, wait_for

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


@cache
def installed_client():
    """The folder that it is in. Parallel test workers take turns."""
    if not shutil.which("npm"):
        install("npm")
    folder = Path(tempfile.gettempdir()) / f"planloom-{os.geteuid()}-{CLIENT.replace('/', '-')}"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
            subprocess.run(["npm", "install", "--prefix", folder, *quiet, CLIENT], check=True)
            (folder / "ready").touch()
    return folder


class Client:
    """One `HttpAgent`, which checks every event against the protocol's schema and its rules of order."""

    def __init__(self, url, who, thread_id):
        self._node = subprocess.Popen(
            ["node", Path(__file__).with_suffix(".cjs"), url, who, thread_id],
            env=os.environ | {"NODE_PATH": str(installed_client() / "node_modules")},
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
