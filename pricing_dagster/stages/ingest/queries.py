"""Rows from a database. Its URL comes from the environment, and no message repeats any part of it that is secret."""

import os
import re
from collections.abc import Sequence
from datetime import datetime
from typing import Any
from urllib.parse import quote
from uuid import UUID

import polars as pl

from pricing_dagster.core.errors import DataError, SettingsError
from pricing_dagster.stages.ingest.settings import Query

_ROWS_A_FETCH = 100_000


def _column(name: str, cells: Sequence[Any], time_zone: str | None) -> pl.Series:
    """Polars has no type for a UUID, and would move a time with an offset to UTC, perhaps into another day."""
    first = next((cell for cell in cells if cell is not None), None)
    if isinstance(first, UUID):
        cells = [cell and str(cell) for cell in cells]
    elif isinstance(first, datetime) and not time_zone and any(cell and cell.utcoffset() for cell in cells):
        cells = [cell and cell.replace(tzinfo=None) for cell in cells]
    return pl.Series(name, list(cells), strict=False)


def _header(names: list[str]) -> list[str]:
    """SQLite calls the second of two columns named a `a:1`."""
    stems = (re.sub(r":\d+$", "", name) for name in names)
    return [stem if stem in names else name for stem, name in zip(stems, names, strict=True)]


def read_query(source: Query, time_zone: str | None) -> tuple[list[str], pl.DataFrame]:
    """The columns' names, which may repeat, and the rows with their columns numbered."""
    import sqlalchemy

    address = os.environ.get(source.url_env)
    if not address:
        raise SettingsError(f"The environment variable {source.url_env} is not set. Set it to the database's URL.")
    secrets = [address]
    try:
        url = sqlalchemy.make_url(address)
        secrets += [str(part) for part in (url.password, url.username, *url.query.values()) if part]
        if url.get_backend_name() == "sqlite":
            url = url.set(database=f"file:{quote(url.database or '')}", query={"mode": "ro", "uri": "true"})
        engine = sqlalchemy.create_engine(
            url, poolclass=sqlalchemy.NullPool, execution_options={"postgresql_readonly": True}
        )
        with engine.connect() as connection:
            # As a subquery, the text can only be one statement that gives rows.
            query = f"SELECT * FROM (\n{source.query.strip().rstrip(';')}\n) extract_rows"  # noqa: S608
            result = connection.execution_options(no_parameters=True, stream_results=True).exec_driver_sql(query)
            header = _header(list(result.keys()))
            numbers = [str(number) for number in range(len(header))]
            parts = [
                pl.DataFrame([_column(*each, time_zone) for each in zip(numbers, zip(*rows, strict=True), strict=True)])
                for rows in result.partitions(_ROWS_A_FETCH)
            ]
            empty = pl.DataFrame(schema=dict.fromkeys(numbers, pl.String))
            return header, pl.concat(parts or [empty], how="vertical_relaxed")
    except (sqlalchemy.exc.SQLAlchemyError, ImportError, ValueError) as error:
        reason = str(getattr(error, "orig", None) or error).splitlines()[0]
        for secret in secrets:
            reason = reason.replace(secret, "***")
        raise DataError(
            f"The query on ${source.url_env} failed: {reason}. Check the query, the URL and its driver."
        ) from None
