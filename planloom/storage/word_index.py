"""The indexes that find rows by a part of a word: pg_trgm's on Postgres, and FTS5's on SQLite."""

from collections.abc import Iterator

from planloom.storage.database import Database

# Each table's searched text.
SEARCHED = {"planloom_requests": "words", "planloom_runs": "words", "planloom_audit": "detail"}
# SQLite indexes this many rows at once, which takes far less than each alone. A search reads the rest.
ROWS_AT_ONCE = 64


def on_postgres() -> Iterator[str]:
    """A search works without them, by reading rows, so a server or a role that lacks pg_trgm is no error."""
    indexes = "".join(
        f"""EXECUTE 'CREATE INDEX {table}_searched ON {table}
            USING gin ({column} ' || trigrams || ') WITH (gin_pending_list_limit = 256)';"""
        for table, column in SEARCHED.items()
    )
    yield f"""DO $$ DECLARE trigrams TEXT; BEGIN
        CREATE EXTENSION IF NOT EXISTS pg_trgm;
        SELECT extnamespace::regnamespace || '.gin_trgm_ops' INTO trigrams
        FROM pg_extension WHERE extname = 'pg_trgm';
        {indexes}
        EXCEPTION WHEN insufficient_privilege OR feature_not_supported OR undefined_file OR unique_violation
        THEN NULL; END $$"""


def on_sqlite() -> Iterator[str]:
    """Each holds its table's rows up to `last_indexed`, and no copy of their text."""
    for table, column in SEARCHED.items():
        index, last = f"{table}_searched", last_indexed(table)
        add = f"INSERT INTO {index} (rowid, said)"
        catch_up = f"{add} SELECT seq, {column} FROM {table} WHERE seq > {last} ORDER BY seq"
        remove = f"INSERT INTO {index} ({index}, rowid, said) VALUES ('delete', OLD.seq, OLD.{column})"
        yield f"CREATE VIRTUAL TABLE {index} USING fts5(said, content='', detail=none, tokenize='trigram')"
        yield catch_up
        yield f"""CREATE TRIGGER {index}_add AFTER INSERT ON {table}
            WHEN NEW.seq % {ROWS_AT_ONCE} = 0 BEGIN {catch_up}; END"""
        yield f"""CREATE TRIGGER {index}_change AFTER UPDATE OF {column} ON {table}
            WHEN OLD.seq <= {last} BEGIN {remove}; {add} VALUES (NEW.seq, NEW.{column}); END"""
        yield f"""CREATE TRIGGER {index}_remove AFTER DELETE ON {table}
            WHEN OLD.seq <= {last} BEGIN {remove}; END"""


def last_indexed(table: str) -> str:
    """It falls as the last rows are deleted, so a row that takes over their `seq` lies beyond it."""
    return f"(SELECT coalesce(max(id), 0) FROM {table}_searched_docsize)"


def purge(db: Database) -> None:
    """After deleting: FTS5 only marks words as gone, and keeps them until it rewrites the index."""
    if db.has_fts:
        for table in SEARCHED:
            db.query(f"INSERT INTO {table}_searched ({table}_searched) VALUES ('optimize')")
