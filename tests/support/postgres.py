"""A real Postgres for the tests: from the local binaries, else Compose, else Debian's package."""

import os
import shutil
import subprocess
import tempfile
import uuid
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import psycopg

from tests.support.system import ROOT, free_port, install, unprivileged


class Cluster:
    def __init__(self, binaries, durable):
        self.binaries, self.folder = binaries, Path(tempfile.mkdtemp(prefix="planloom-pg-"))
        self.port = free_port()
        self.url = f"postgresql://postgres@127.0.0.1:{self.port}/postgres"
        settings = (
            f"-p {self.port} -h 127.0.0.1 -k {self.folder} -N 300 -c fsync={'on' if durable else 'off'}"
        )
        self._start = ["-w", "-l", self.folder / "log", "-o", settings]
        self._run("initdb", "-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync")
        self._run("pg_ctl", "start", *self._start)

    def restart(self):
        """Stop with no warning, as in a crash, and recover."""
        self._run("pg_ctl", "restart", "-m", "immediate", *self._start)

    @contextmanager
    def outage(self):
        self._run("pg_ctl", "stop", "-m", "immediate")
        try:
            yield
        finally:
            self._run("pg_ctl", "start", *self._start)

    def stop(self):
        self._run("pg_ctl", "stop", "-m", "immediate")
        shutil.rmtree(self.folder)

    def _run(self, program, *args):
        command = [self.binaries / program, "-D", self.folder / "data", *args]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **unprivileged(self.folder))


class Composed:
    def __init__(self):
        self.port, self.project = free_port(), f"planloom-test-{uuid.uuid4().hex[:8]}"
        self.url = f"postgresql://planloom:planloom@127.0.0.1:{self.port}/planloom"
        self._run("up", "--wait", "postgres")

    def restart(self):
        with self.outage():
            pass

    @contextmanager
    def outage(self):
        self._run("kill", "postgres")
        try:
            yield
        finally:
            self._run("up", "--wait", "postgres")

    def stop(self):
        self._run("down", "--volumes")

    def _run(self, *args):
        env = os.environ | {"POSTGRES_PORT": str(self.port), "POSTGRES_PASSWORD": "planloom"}
        subprocess.run(["docker", "compose", "-p", self.project, *args], check=True, cwd=ROOT, env=env)


@contextmanager
def own_server(*, durable=False):
    """A server that the caller may restart."""
    if not _binaries() and not _has_docker():
        install("postgresql")
    server = Cluster(_binaries(), durable) if _binaries() else Composed()
    try:
        yield server
    finally:
        server.stop()


@contextmanager
def server_with_pgvector():
    """From conda-forge, since Debian 12 has no package of it."""
    prefix = Path(tempfile.gettempdir()) / f"planloom-pgvector-{os.geteuid()}"
    if not (prefix / "bin/initdb").exists():
        if not shutil.which("micromamba"):
            raise RuntimeError("These tests install pgvector with micromamba. Put that on PATH.")
        create = ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", "postgresql", "pgvector"]
        subprocess.run(create, check=True)
    server = Cluster(prefix / "bin", durable=False)
    try:
        yield server
    finally:
        server.stop()


@contextmanager
def new_database(server_url):
    name = f"planloom_test_{uuid.uuid4().hex[:12]}"
    with psycopg.connect(server_url, autocommit=True) as admin:
        admin.execute(f"CREATE DATABASE {name}")
    try:
        yield urlsplit(server_url)._replace(path=f"/{name}").geturl()
    finally:
        with psycopg.connect(server_url, autocommit=True) as admin:
            admin.execute(f"DROP DATABASE {name} WITH (FORCE)")


def _binaries():
    on_path = [Path(found).resolve()] if (found := shutil.which("initdb")) else []
    packaged = [*Path("/usr/lib/postgresql").glob("*/bin/initdb"), *Path("/usr").glob("pgsql-*/bin/initdb")]
    return next(
        (p.parent for p in [*on_path, *sorted(packaged, reverse=True)] if p.with_name("postgres").exists()),
        None,
    )


def _has_docker():
    return shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0
