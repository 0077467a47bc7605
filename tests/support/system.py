"""Programs and ports that the tests need from the machine."""

import fcntl
import os
import shutil
import socket
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

ROOT = Path(__file__).parents[2]
IS_ROOT = os.geteuid() == 0


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=60):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.02)
    return value


def install(package):
    """Install a Debian package. Parallel test workers take turns."""
    if not shutil.which("apt-get"):
        raise RuntimeError(f"These tests need {package}. Install it, and put it on PATH.")
    apt = [*([] if IS_ROOT else ["sudo"]), "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    with (Path(tempfile.gettempdir()) / f"planloom-apt-{os.geteuid()}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        subprocess.run([*apt, "update"], check=True)
        subprocess.run([*apt, "install", "-y", "--no-install-recommends", package], check=True)


def unprivileged(folder):
    """Arguments for `subprocess` that run a server as nobody, since Postgres and PgBouncer refuse root."""
    if not IS_ROOT:
        return {}
    os.chown(folder, 65534, 65534)
    return {"user": 65534, "group": 65534, "extra_groups": [], "cwd": folder}


def require(program, package):
    """Install the Debian package unless its program is there."""
    if not shutil.which(program):
        install(package)


@cache
def node_modules(package):
    """The folder that this npm package is installed in. Parallel test workers take turns."""
    require("npm", "npm")
    folder = Path(tempfile.gettempdir()) / f"planloom-{os.geteuid()}-{package.replace('/', '-')}"
    folder.mkdir(exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "ready").exists():
            quiet = ["--no-audit", "--no-fund", "--no-update-notifier", "--ignore-scripts"]
            subprocess.run(["npm", "install", "--prefix", folder, *quiet, package], check=True)
            (folder / "ready").touch()
    return folder / "node_modules"
