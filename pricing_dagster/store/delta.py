"""Delta tables whose versions never expire, and whose commits either follow a known version or fail."""

import io
import json
import random
import re
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import polars as pl
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema
from deltalake.exceptions import CommitFailedError, DeltaError, TableNotFoundError
from deltalake.transaction import AddAction

from pricing_dagster.core.errors import DataError, StoreError
from pricing_dagster.store import bucket, places

# "100 years" is silently ignored, and so is configuration given for a table that exists.
_FOREVER = "interval 36500 days"
_KEEP = {
    "delta.logRetentionDuration": _FOREVER,
    "delta.deletedFileRetentionDuration": _FOREVER,
    "delta.enableExpiredLogCleanup": "false",
}
_ONCE = CommitProperties(max_commit_retries=0)


@contextmanager
def reporting(doing: str, cause: str = "") -> Iterator[None]:
    try:
        yield
    except (OSError, DeltaError, pl.exceptions.PolarsError) as error:
        reason = str(error).strip().splitlines()[0][:300]
        if re.search("S3 error|Error performing", str(error)) and "404 Not Found" not in str(error):
            raise bucket.outage(doing, reason) from None
        raise StoreError(
            f"Could not {doing}{f', as {cause}' if cause else ''}: {reason}. Check the store's free space and "
            "permissions, or restore it from a backup."
        ) from None


def _options(uri: str) -> dict[str, str] | None:
    """Stated, so that no AWS_* variable can switch safe commits off. Requests give up after about ten seconds."""
    safe = {"aws_conditional_put": "etag", "AWS_S3_ALLOW_UNSAFE_RENAME": "false", "max_retries": "7"}
    return safe if bucket.is_remote(uri) else None


def open_table(uri: str, version: int | None = None) -> DeltaTable | None:
    try:
        return DeltaTable(uri, version, _options(uri))
    except TableNotFoundError:
        return None


def retrying[Result](attempt: Callable[[], Result]) -> Result:
    """Try again for as long as other writers get in first."""
    for number in range(60):
        try:
            return attempt()
        except CommitFailedError:
            time.sleep(random.uniform(0, 0.02 * min(number + 1, 25)))  # noqa: S311
    return attempt()


def ensure_table(
    uri: str, like: pl.DataFrame, properties: dict[str, str] | None = None, partition_by: str | None = None
) -> DeltaTable:
    """Tables are created empty, because two writers that race to create one with rows both succeed."""

    def attempt() -> DeltaTable:
        return open_table(uri) or DeltaTable.create(
            uri,
            _schema_of(like),
            mode="ignore",
            storage_options=_options(uri),
            partition_by=partition_by,
            configuration=_KEEP | (properties or {}),
            raise_if_key_not_exists=False,
            commit_properties=_ONCE,
        )

    return retrying(attempt)


def set_property(table: DeltaTable, key: str, value: str) -> None:
    table.alter.set_table_properties({key: value}, raise_if_not_exists=False, commit_properties=_ONCE)


def _schema_of(frame: pl.DataFrame) -> Schema:
    return Schema.from_arrow(frame.clear().to_arrow(compat_level=pl.CompatLevel.oldest()).schema)


def _added(uri: str, rows: pl.DataFrame, partition: dict[str, str]) -> AddAction:
    name = "".join(f"{key}={value}/" for key, value in partition.items()) + f"part-{uuid.uuid4()}.parquet"
    content = io.BytesIO()
    rows.write_parquet(content, compression="snappy")
    places.write(f"{uri}/{name}", content.getvalue())
    statistics = json.dumps({"numRecords": rows.height})
    return AddAction(name, content.tell(), partition, int(time.time() * 1_000), True, statistics)


def commit(
    uri: str,
    table: DeltaTable,
    frame: pl.DataFrame,
    mode: Literal["append", "overwrite"],
    partition_by: str | None = None,
    about: dict[str, str] | None = None,
) -> int:
    """Write the version after the one that `table` is at. Raises CommitFailedError if another writer has.

    Delta's own writer would quote each column's least and greatest value in the log, and panics on a [ in the path.
    """
    if partition_by:
        parts = frame.partition_by(partition_by, as_dict=True, include_key=False)
        files = [_added(uri, rows, {partition_by: str(value)}) for (value,), rows in parts.items()]
    else:
        files = [_added(uri, frame, {})]
    version = table.version() + 1
    table.create_write_transaction(
        [*files],
        mode,
        _schema_of(frame),
        partition_by,
        commit_properties=CommitProperties(custom_metadata=about, max_commit_retries=0),
        post_commithook_properties=PostCommitHookProperties(cleanup_expired_logs=False),
    )
    return version


def scan(table: DeltaTable, partition: tuple[str, str] | None = None) -> pl.LazyFrame:
    """Our own tables are plain Parquet files, and reading them directly is quickest. Partition columns are left out."""
    files = table.file_uris(file_pruning_predicate=[(partition[0], "=", partition[1])] if partition else None)
    if not files:
        return pl.LazyFrame(schema=pl.Schema(table.schema().to_arrow()))
    if bucket.is_remote(files[0]):
        return pl.scan_parquet(bucket.download(files))
    return pl.scan_parquet(files, glob=False, hive_partitioning=False)


def read_latest(uri: str) -> tuple[pl.DataFrame, int]:
    """A team's own table, which may use any feature of Delta, and the version read."""
    try:
        table = DeltaTable(uri)
        return pl.read_delta(table), table.version()
    except (OSError, DeltaError, pl.exceptions.PolarsError) as error:
        raise DataError(
            f"The Delta table {uri} could not be read ({str(error).splitlines()[0]}). Check it, or export it to "
            "Parquet."
        ) from None
