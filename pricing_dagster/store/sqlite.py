"""Quicker SQLite under Dagster and MLflow, which open a connection and flush the disk for every small write."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from sqlalchemy import event
from sqlalchemy.pool import Pool


@contextmanager
def quick_writes(folder: Path) -> Iterator[None]:
    """For databases under `folder`: with a write-ahead log, flushing only at checkpoints is as safe from corruption.

    Closing the last connection forces a checkpoint, so one is held open until the end.
    """
    held: set[str] = set()

    def tune(connection: Any, _: Any) -> None:
        path = (
            connection.execute("PRAGMA database_list").fetchone()[2]
            if isinstance(connection, sqlite3.Connection)
            else ""
        )
        if not Path(path).is_relative_to(folder):
            return
        if Path(path).relative_to(folder).parts[0].startswith("."):  # a draft, thrown away unless it is finished
            connection.execute("PRAGMA synchronous = OFF")
        elif connection.execute("PRAGMA journal_mode").fetchone()[0] == "wal":
            connection.execute("PRAGMA synchronous = NORMAL")
            if path not in held:
                held.add(path)
                stack.enter_context(closing(sqlite3.connect(path, check_same_thread=False))).execute(
                    "PRAGMA schema_version"
                ).fetchone()

    with ExitStack() as stack:
        event.listen(Pool, "connect", tune)
        stack.callback(event.remove, Pool, "connect", tune)
        yield
