"""A real PgBouncer in transaction mode."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from psycopg.conninfo import conninfo_to_dict

from tests.support.system import free_port, install, unprivileged, wait_for


def _program():
    return shutil.which("pgbouncer", path=f"{os.environ['PATH']}:/usr/sbin")


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextmanager
def pgbouncer(url, *, resets=True):
    """With `resets`, session state is lost after each transaction. Without, it reaches other clients."""
    if not _program():
        install("pgbouncer")
    port, target = free_port(), " ".join(f"{key}={value}" for key, value in conninfo_to_dict(url).items())
    settings = f"""[databases]
app = {target}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
server_reset_query_always = {int(resets)}
"""
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / "ini").write_text(settings)
        server = subprocess.Popen([_program(), "--quiet", f"{folder}/ini"], **unprivileged(folder))
        try:
            wait_for(lambda: _listens(port))
            yield f"postgresql://app@127.0.0.1:{port}/app"
        finally:
            server.kill()
            server.wait()
