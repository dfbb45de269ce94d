"""A table that is read a column at a time, so that a large one need never be whole in memory."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias, overload

import polars as pl

from pricing_dagster.arrays import Ints

MOST_CELLS = 30_000_000  # about 300 MB; a larger table stays in the store, and its columns are read as they are needed


def is_large(rows: int, columns: int) -> bool:
    return rows * columns > MOST_CELLS


@dataclass(frozen=True)
class Columns:
    """Indexed like a DataFrame: a name gives that column, and row numbers give those rows, still unread."""

    schema: pl.Schema
    height: int
    read: Callable[[str], pl.Series]

    @classmethod
    def of(cls, table: "Tabular") -> "Columns":
        return table if isinstance(table, Columns) else cls(table.schema, table.height, table.clone().get_column)

    @property
    def columns(self) -> list[str]:
        return self.schema.names()

    @property
    def is_large(self) -> bool:
        return is_large(self.height, len(self.schema))

    @overload
    def __getitem__(self, key: str) -> pl.Series: ...
    @overload
    def __getitem__(self, key: Ints | pl.Series) -> "Columns": ...
    def __getitem__(self, key: str | Ints | pl.Series) -> "pl.Series | Columns":
        if isinstance(key, str):
            return self.read(key)
        rows = pl.Series(key).cast(pl.get_index_type())
        if len(rows) == self.height and rows.equals(pl.int_range(self.height, eager=True)):
            return self
        return Columns(self.schema, len(rows), lambda name: self.read(name).gather(rows))

    def __iter__(self) -> Iterator[pl.Series]:
        return map(self.read, self.columns)

    def where(self, name: str, value: Any) -> "Columns":
        rows: pl.Series = (self[name] == value).arg_true()
        return self[rows]

    def frame(self, names: Iterable[str] | None = None) -> pl.DataFrame:
        """These columns, or all of them, in memory."""
        return pl.DataFrame([self[name] for name in (self.columns if names is None else names)])


Tabular: TypeAlias = pl.DataFrame | Columns
