"""A table that is read a column at a time, so that a large one need never be whole in memory."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, cast, overload

import polars as pl

from pricing_dagster.core.arrays import Ints

MOST_CELLS = 30_000_000  # about 300 MB; a larger table stays stored or packed, and its columns are read as needed


def is_large(rows: int, columns: int) -> bool:
    return rows * columns > MOST_CELLS


@dataclass(frozen=True)
class Columns:
    """Indexed like a DataFrame: a name gives that column, and row numbers give those rows, still unread.

    `read` takes a column's name, the first row wanted and the number of rows.
    """

    schema: pl.Schema
    height: int
    read: Callable[[str, int, int], pl.Series]

    @classmethod
    def of(cls, table: Tabular) -> Columns:
        if isinstance(table, Columns):
            return table
        frame = table.clone()
        return cls(frame.schema, frame.height, lambda name, first, rows: frame.get_column(name).slice(first, rows))

    @classmethod
    def beside(cls, tables: Iterable[Columns]) -> Columns:
        """Tables of one height, side by side."""
        table_of = {name: table for table in tables for name in table.columns}
        schema = pl.Schema({name: table.schema[name] for name, table in table_of.items()})
        height = max((table.height for table in table_of.values()), default=0)
        return cls(schema, height, lambda name, first, rows: table_of[name].read(name, first, rows))

    @classmethod
    def stacked(cls, parts: list[Columns]) -> Columns:
        """Tables with the same columns, one after another. Each column takes a type that holds all its parts."""
        if len(parts) == 1:
            return parts[0]
        schema = pl.concat((part.schema.to_frame() for part in parts), how="vertical_relaxed").schema
        *starts, height = accumulate((part.height for part in parts), initial=0)

        def read(name: str, first: int, rows: int) -> pl.Series:
            pieces = [pl.Series(name, dtype=schema[name])]
            for start, part in zip(starts, parts, strict=True):
                since, until = max(first - start, 0), min(first + rows - start, part.height)
                if since < until:
                    pieces.append(part.read(name, since, until - since).cast(schema[name]))
            return pl.concat(pieces, rechunk=False)

        return cls(schema, height, read)

    @property
    def columns(self) -> list[str]:
        return self.schema.names()

    @property
    def is_large(self) -> bool:
        return is_large(self.height, len(self.schema))

    @overload
    def __getitem__(self, key: str) -> pl.Series: ...
    @overload
    def __getitem__(self, key: Ints | pl.Series) -> Columns: ...
    def __getitem__(self, key: str | Ints | pl.Series) -> pl.Series | Columns:
        if isinstance(key, str):
            return self.read(key, 0, self.height)
        picked = pl.Series(key).cast(pl.get_index_type())
        if len(picked) == self.height and picked.equals(pl.int_range(self.height, eager=True)):
            return self

        def read(name: str, first: int, rows: int) -> pl.Series:
            at = picked.slice(first, rows)
            least = cast(int, at.min() or 0)
            greatest = cast(int, at.max() or 0)
            return self.read(name, least, greatest + 1 - least).rechunk().gather(at - least if least else at)

        return Columns(self.schema, len(picked), read)

    def __iter__(self) -> Iterator[pl.Series]:
        return (self[name] for name in self.columns)

    def where(self, name: str, value: Any) -> Columns:
        rows: pl.Series = (self[name] == value).arg_true()
        return self[rows]

    def named(self, old_names: Mapping[str, str]) -> Columns:
        """Some of the columns, each under a new name."""
        schema = pl.Schema({new: self.schema[old] for new, old in old_names.items()})
        return Columns(schema, self.height, lambda new, first, rows: self.read(old_names[new], first, rows).alias(new))

    def only(self, names: Iterable[str]) -> Columns:
        return Columns(pl.Schema({name: self.schema[name] for name in names}), self.height, self.read)

    def without(self, *names: str) -> Columns:
        return self.only(name for name in self.columns if name not in names)

    def frame(self, names: Iterable[str] | None = None) -> pl.DataFrame:
        """These columns, or all of them, in memory."""
        return pl.DataFrame([self[name] for name in (self.columns if names is None else names)])

    def parts(self) -> Iterator[pl.DataFrame]:
        """All the rows in order: at once, or for a large table in parts that are not large."""
        size = MOST_CELLS // max(len(self.schema), 1)
        for first in range(0, max(self.height, 1), size):
            yield pl.DataFrame([self.read(name, first, min(size, self.height - first)) for name in self.columns])


type Tabular = pl.DataFrame | Columns


def in_memory(table: Tabular) -> pl.DataFrame:
    return table.frame() if isinstance(table, Columns) else table
