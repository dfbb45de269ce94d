"""Rows from a database. Its URL comes from the environment, and no message repeats any part of it that is secret."""

import os

import polars as pl

from pricing_dagster.errors import DataError, SettingsError
from pricing_dagster.ingest.settings import Query


def read_query(source: Query) -> pl.DataFrame:
    import sqlalchemy

    if not (address := os.environ.get(source.url_env)):
        raise SettingsError(f"The environment variable {source.url_env} is not set. Set it to the database's URL.")
    secrets = [address]
    try:
        url = sqlalchemy.make_url(address)
        secrets += [str(part) for part in (url.password, url.username, *url.query.values()) if part]
        if url.get_backend_name() == "sqlite":
            url = url.set(database=f"file:{url.database}", query={"mode": "ro", "uri": "true"})
        engine = sqlalchemy.create_engine(
            url, poolclass=sqlalchemy.NullPool, execution_options={"postgresql_readonly": True}
        )
        with engine.connect() as connection:
            # As a subquery, the text can only be one statement that gives rows.
            query = f"SELECT * FROM (\n{source.query.strip().rstrip(';')}\n) extract_rows"  # noqa: S608
            result = connection.execution_options(no_parameters=True, stream_results=True).exec_driver_sql(query)
            names = list(result.keys())
            parts = [
                pl.DataFrame(dict(zip(names, map(list, zip(*rows, strict=True)), strict=True)), strict=False)
                for rows in result.partitions(100_000)
            ]
            return (
                pl.concat(parts, how="vertical_relaxed")
                if parts
                else pl.DataFrame(schema=dict.fromkeys(names, pl.String))
            )
    except (sqlalchemy.exc.SQLAlchemyError, ImportError, ValueError) as error:
        reason = str(getattr(error, "orig", None) or error).splitlines()[0]
        for secret in secrets:
            reason = reason.replace(secret, "***")
        raise DataError(
            f"The query on ${source.url_env} failed: {reason}. Check the query, the URL and its driver."
        ) from None
