"""From a URL to a database. Agents and inboxes with the same URL share its connections.

Postgres's driver and the stores are slow to import, so they load here, when first asked for.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from langchain_core.embeddings import Embeddings
from langgraph.store.base import BaseStore

from planloom.errors import ConfigError
from planloom.storage.checkpoints import OpaqueSerializer, OwnSaver, TypeNames
from planloom.storage.sqlite.database import Sqlite
from planloom.storage.sqlite.saver import SqliteCheckpoints

if TYPE_CHECKING:
    from planloom.storage.postgres.database import Postgres

_shared = WeakValueDictionary[str, "Postgres | Sqlite"]()


def connect(url: str) -> "Postgres | Sqlite":
    """Check the URL now; connect at first use."""
    scheme, separator, rest = url.partition("://") if isinstance(url, str) else ("", "", "")
    if separator and scheme.partition("+")[0] in ("postgresql", "postgres"):
        from planloom.storage.postgres.database import Postgres

        return _shared.setdefault(url, Postgres(f"postgresql://{rest}"))
    if scheme == "sqlite" and re.match("/.", rest) and ":memory:" not in rest:
        path = Path(rest[1:]).expanduser()
        # A relative path may mean another file by now, and so may one that was deleted.
        if not path.exists() and (earlier := _shared.get(str(path.absolute()))) and earlier.has_opened:
            _shared.pop(str(path.absolute()), None)
        return _shared.setdefault(str(path.absolute()), Sqlite(path.absolute()))
    got = f"one that starts {scheme}://" if separator and scheme.isalnum() else "something that is not a URL"
    raise ConfigError(
        f"db must be 'postgresql://user:password@host/database' or 'sqlite:///path/to/file.db'; got {got}. "
        "For a file in this folder, write 'sqlite:///agent.db'. To save nothing, give no db."
    )


def saver_for(db: "Postgres | Sqlite", types: TypeNames | None = None) -> OwnSaver:
    if isinstance(db, Sqlite):
        return SqliteCheckpoints(db).with_types(types)
    from planloom.storage.postgres.saver import PostgresCheckpoints

    return PostgresCheckpoints(db).with_types(types)


def reader_for(db: "Postgres | Sqlite") -> OwnSaver:
    """Reads any agent's checkpoints, with none of its code."""
    saver = saver_for(db)
    saver.serde = OpaqueSerializer()
    return saver


def store_for(db: "Postgres | Sqlite", embeddings: Embeddings | None = None) -> BaseStore:
    if isinstance(db, Sqlite):
        from planloom.storage.sqlite.store import StoreOnSqlite

        return StoreOnSqlite(db, embeddings)
    from planloom.storage.postgres.store import StoreOnPostgres

    return StoreOnPostgres(db, embeddings)
