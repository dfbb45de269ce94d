"""Opening the PostgreSQL database of Dagster or MLflow, which each make their tables on first use."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from pricing_dagster.core.errors import OutageError, require_extra

_LOCK = 0x70726963  # any number that nothing else locks


@contextmanager
def one_at_a_time(url: str, whose: str) -> Iterator[None]:
    """Processes that race to make the tables leave them half made. The lock goes with the connection."""
    require_extra("psycopg", f"{whose.lower()}_url_env")
    import sqlalchemy

    with ExitStack() as stack:
        try:
            engine = sqlalchemy.create_engine(url, poolclass=sqlalchemy.NullPool, connect_args={"connect_timeout": 20})
            connection = stack.enter_context(engine.connect()).execution_options(isolation_level="AUTOCOMMIT")
            connection.exec_driver_sql(f"SELECT pg_advisory_lock({_LOCK})")
        except sqlalchemy.exc.SQLAlchemyError, ValueError:  # their words may repeat part of the URL
            raise OutageError(
                f"{whose}'s database could not be opened. Check that PostgreSQL is up, that the database exists, and "
                f"the URL that {whose.lower()}_url_env names in deployment.yaml."
            ) from None
        yield
