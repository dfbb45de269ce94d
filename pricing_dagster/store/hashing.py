"""Hashes of content. They depend on values alone, not on how a library happens to lay them out."""

import json
from hashlib import sha256
from typing import Any

import polars as pl

from pricing_dagster.core.columns import Tabular
from pricing_dagster.core.parallel import each_if_large


def json_hash(value: Any) -> str:
    return sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def content_hash(frame: Tabular) -> str:
    """SHA-256 over each column's name, kind, empty cells and values, in row order. Stored records rely on it."""
    columns = each_if_large(lambda name: [name, *_column_hash(frame[name])], frame.columns, frame.height)
    return json_hash([frame.height, *columns])


def _column_hash(column: pl.Series) -> tuple[str, str]:
    digest = sha256(column.is_null().arg_true().to_numpy().astype("<i8").data)
    present = column.drop_nulls()
    if column.dtype in (pl.String, pl.Categorical):
        kind = "text"
        digest.update(present.cast(pl.String).str.len_bytes().to_numpy().astype("<i4").data)
        for start in range(0, len(present), 1_000_000):
            digest.update(present.slice(start, 1_000_000).cast(pl.String).str.join("").item().encode())
    elif column.dtype == pl.Binary or column.dtype.is_nested():
        kind = "bytes" if column.dtype == pl.Binary else "list"
        digest.update(json.dumps(present.to_list(), default=bytes.hex).encode())
    else:
        kind = "number" if column.dtype.is_float() else "date" if column.dtype == pl.Date else "integer"
        digest.update(present.to_physical().to_numpy().astype("<f8" if kind == "number" else "<i8").data)
    return kind, digest.hexdigest()
