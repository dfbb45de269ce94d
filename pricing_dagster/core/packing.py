"""Large tables held as Parquet in memory, which takes about a seventh of the room and puts no row on a disk."""

import io
from collections.abc import Iterable

import polars as pl
import pyarrow as pa

from pricing_dagster.core.columns import Columns, is_large

_GROUP_ROWS = 250_000  # the least that is unpacked at a time


def packed(frame: pl.DataFrame, height: int | None = None, width: int | None = None) -> Columns:
    """Packed if it is large, or is part of a large table of this `height` and `width`."""
    if not is_large(height or frame.height, width or frame.width):
        return Columns.of(frame)
    file = io.BytesIO()
    frame.write_parquet(file, compression="lz4", statistics=False, row_group_size=_GROUP_ROWS)
    scan = pl.scan_parquet(file.getvalue())
    place = {name: number for number, name in enumerate(frame.columns)}

    def read(name: str, first: int, rows: int) -> pl.Series:
        return scan.select(pl.nth(place[name])).slice(first, rows).collect().to_series()

    return Columns(frame.schema, frame.height, read)


def packed_columns(columns: Iterable[pl.Series], width: int) -> Columns:
    """Each is packed before the next is made."""
    return Columns.beside(packed(cells.to_frame(), width=width) for cells in columns)


def packed_parts(parts: Iterable[pl.DataFrame]) -> Columns:
    """Parts with the same columns, which are packed from when they add up to a large table."""
    done: list[Columns] = []
    waiting: list[pl.DataFrame] = []
    height = 0
    for part in parts:
        height += part.height
        waiting.append(part)
        if is_large(height, part.width):
            done += [packed(each, height) for each in waiting]
            waiting.clear()
    return Columns.stacked(done + [Columns.of(each) for each in waiting])


def release_memory() -> None:
    """The C library would keep a gigabyte that a large table has freed."""
    pa.system_memory_pool().release_unused()
