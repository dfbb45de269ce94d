"""A project's tables, and the ledger of every version written to them."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

import polars as pl
from deltalake import DeltaTable

from pricing_dagster.core.columns import Columns, is_large
from pricing_dagster.core.errors import StoreError
from pricing_dagster.store import bucket, delta
from pricing_dagster.store.hashing import content_hash, json_hash

FORMAT = 2
LEDGER = "asset_versions"
_FORMAT_KEY = "pricing.format"
_POSITION = "_position"  # the last column, as Delta does not keep rows in order
_LEDGER_COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("asset", "quarter"), pl.String),
    "delta_version": pl.Int64,
    "content_hash": pl.String,
    "rows": pl.Int64,
    **dict.fromkeys(
        ("inputs", "settings_hash", "code_hash", "dagster_run_id", "mlflow_run_id", "written_at"), pl.String
    ),
    "sequence": pl.Int64,
}


@dataclass(frozen=True)
class AssetVersion:
    """One version of an asset, and what it was made from. `inputs` gives each input's version and hash."""

    asset: str
    quarter: str
    delta_version: int
    content_hash: str
    rows: int
    inputs: dict[str, dict[str, Any]]
    settings_hash: str
    code_hash: str
    dagster_run_id: str | None
    mlflow_run_id: str | None
    written_at: str

    def __str__(self) -> str:
        return f"{self.asset} at Delta version {self.delta_version}"

    @property
    def key(self) -> str:
        """Names this row of the ledger."""
        return json_hash(vars(self))[:16]

    @property
    def input_hashes(self) -> dict[str, str]:
        return {name: version["content_hash"] for name, version in self.inputs.items()}

    @property
    def reference(self) -> dict[str, Any]:
        return {"delta_version": self.delta_version, "content_hash": self.content_hash}


class Store:
    """Each write replaces a table's rows as a new version, so quarters never mix and features may change freely."""

    def __init__(self, root: str, book: str | None = None) -> None:
        self.root, self._book, self._is_ready = root.rstrip("/"), book, False
        if bucket.is_remote(root):
            bucket.require_own(self.root, book)
        with delta.reporting(f"open {self.uri(LEDGER)}"):
            self._ledger = delta.open_table(self.uri(LEDGER))
        found = _format_of(self._ledger) if self._ledger else FORMAT
        if found > FORMAT:
            raise StoreError(
                f"The store {root} has format {found}, and this release reads up to format {FORMAT}. Upgrade "
                "pricing_dagster."
            )

    def uri(self, table: str) -> str:
        return f"{self.root}/tables/{table}"

    def _open_ledger(self) -> DeltaTable:
        if self._ledger is None:
            properties = {"delta.appendOnly": "true", _FORMAT_KEY: str(FORMAT)}
            self._ledger = delta.ensure_table(
                self.uri(LEDGER), pl.DataFrame(schema=_LEDGER_COLUMNS), properties, "quarter"
            )
        self._ledger.update_incremental()
        return self._ledger

    def _raise_format(self) -> None:
        """An earlier release must refuse the store once this one has written to it."""
        ledger = self._open_ledger()
        if _format_of(ledger) < FORMAT:
            delta.set_property(ledger, _FORMAT_KEY, str(FORMAT))

    def prepare_to_write(self) -> None:
        """Commits are seen to be safe, and the format is on record, before any data is written."""
        if not self._is_ready:
            if bucket.is_remote(self.root):
                bucket.require_conditional_writes(self.root)
                bucket.require_own(self.root, self._book, claim=True)
            delta.retrying(self._raise_format)
            self._is_ready = True

    def write(self, asset: str, frame: pl.DataFrame, quarter: str, run_id: str) -> int:
        """The commit names its quarter and run, for whoever reads the table's history without the ledger."""
        about = {"pricing.quarter": quarter, "pricing.dagster_run_id": run_id}
        position = _POSITION
        while position in map(str.casefold, frame.columns):  # a feature may have any name
            position += "_"
        rows = frame.hstack([pl.int_range(frame.height, dtype=pl.Int32, eager=True).alias(position)])
        uri = self.uri(asset)
        with delta.reporting(f"write {asset}"):
            self.prepare_to_write()
            return delta.retrying(
                lambda: delta.commit(uri, delta.ensure_table(uri, rows), rows, "overwrite", about=about)
            )

    def read(self, version: AssetVersion) -> Columns:
        """The rows of exactly this version, checked against its hash."""
        if content_hash(table := self.read_unchecked(version)) != version.content_hash:
            raise DamageError(
                version.asset,
                f"{version} does not match its recorded hash: a data file was changed or swapped. Restore it from "
                "a backup.",
            )
        return table

    def read_unchecked(self, version: AssetVersion) -> Columns:
        """For a version that this process wrote. A large table stays in its files until a column is asked for."""

        def read(name: str, first: int, count: int) -> pl.Series:
            column = rows.select(pl.nth(schema.names().index(name)))
            with _reading(version):
                return column.slice(first, count).collect().to_series().rechunk()

        with _reading(version):
            if (table := delta.open_table(self.uri(version.asset), version.delta_version)) is None:
                raise FileNotFoundError(f"there is no table {self.uri(version.asset)}")
            rows = delta.scan(table)
            schema = rows.collect_schema()
            last, _ = schema.popitem()
            if not is_large(version.rows, len(schema)):
                frame = rows.collect().rechunk()
                return Columns.of((frame if frame[last].is_sorted() else frame.sort(last)).drop(last))
            position = rows.select(last).collect().to_series()
        as_stored = Columns(schema, len(position), read)
        return as_stored if position.is_sorted() else as_stored[position.arg_sort()]

    def share(self, folder: str, files: Mapping[str, bytes], outdated: Sequence[str] = ()) -> None:
        """Where machines share no disk, files for people go beside the tables."""
        if bucket.is_remote(self.root):
            bucket.remove([f"{self.root}/{folder}/{name}" for name in outdated])
            bucket.upload(f"{self.root}/{folder}", files)

    def log(self, versions: Sequence[AssetVersion]) -> None:
        rows = [asdict(version) | {"inputs": json.dumps(version.inputs)} for version in versions]

        def attempt() -> int:
            ledger = self._open_ledger()
            frame = pl.DataFrame([row | {"sequence": ledger.version() + 1} for row in rows], schema=_LEDGER_COLUMNS)
            return delta.commit(self.uri(LEDGER), ledger, frame, "append", "quarter")

        with delta.reporting(f"write {LEDGER}"):
            self.prepare_to_write()
            delta.retrying(attempt)

    def versions(self, quarter: str) -> list[AssetVersion]:
        """A quarter's ledger rows, oldest first."""
        with delta.reporting(f"read {LEDGER}"):
            if self._ledger is None and delta.open_table(self.uri(LEDGER)) is None:
                return []
            rows = delta.scan(self._open_ledger(), ("quarter", quarter)).sort("sequence").drop("sequence").collect()
        return [AssetVersion(quarter=quarter, inputs=json.loads(row.pop("inputs")), **row) for row in rows.to_dicts()]

    def quarters(self) -> list[str]:
        """Those with a version in the ledger, oldest first."""
        names = [partition["quarter"] for partition in self._ledger.partitions()] if self._ledger else []
        return sorted(name for name in names if name[0].isdigit())


def _format_of(ledger: DeltaTable) -> int:
    return int(ledger.metadata().configuration.get(_FORMAT_KEY, FORMAT))


class DamageError(StoreError):
    """Something stored is not what its record says."""

    def __init__(self, asset: str, message: str) -> None:
        super().__init__(message)
        self.asset = asset


@contextmanager
def _reading(version: AssetVersion) -> Iterator[None]:
    try:
        with delta.reporting(f"read {version}", "a file of it is missing or damaged"):
            yield
    except StoreError as error:
        raise DamageError(version.asset, str(error)) from None
