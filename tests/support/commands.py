"""The `planloom` command, as a process of its own."""

import os
import subprocess
import sys
from contextlib import contextmanager

import httpx

from tests.support.system import ROOT, free_port, wait_for

PLANLOOM = [sys.executable, "-m", "planloom"]


def planloom(*args, typed="", cwd=ROOT, **env):
    return subprocess.run(
        [*PLANLOOM, *args], input=typed, capture_output=True, text=True, cwd=cwd, env=os.environ | env
    )


def start(*args, **env):
    return subprocess.Popen([*PLANLOOM, *args], cwd=ROOT, env=os.environ | env, stdout=subprocess.DEVNULL)


def answers(url):
    try:
        return httpx.get(url)
    except httpx.TransportError:
        return None


@contextmanager
def serving(*args, **env):
    port = free_port()
    server, url = start("serve", *args, "--port", str(port), **env), f"http://127.0.0.1:{port}"
    try:
        wait_for(lambda: server.poll() is not None or answers(url))
        assert server.poll() is None
        yield url
    finally:
        server.terminate()
        server.wait(60)
