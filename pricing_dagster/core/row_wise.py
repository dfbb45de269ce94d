"""Testing by experiment that a calculation gives each row the same result alone as it does among the rest."""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

_MOST_SHUFFLED = 20_000


def differing(first: pl.DataFrame, second: pl.DataFrame) -> list[str]:
    def same(a: pl.Series, b: pl.Series) -> bool:
        if a.null_count() == b.null_count() == len(a) or (a.dtype == b.dtype and a.equals(b)):
            return True
        if a.dtype.is_numeric() and b.dtype.is_numeric():
            return np.allclose(a.cast(pl.Float64), b.cast(pl.Float64), rtol=1e-10, atol=0, equal_nan=True)
        return a.equals(b) or (not a.dtype.is_nested() and a.cast(pl.String).equals(b.cast(pl.String)))

    return [name for name in first.columns if name not in second.columns or not same(first[name], second[name])]


def awkward_rows(rows: pl.DataFrame) -> list[int]:
    """Each column's least, greatest and first empty cell: where a mean, a quantile or a rank would show."""
    if rows.is_empty():
        return []
    plain = [cells for cells in rows if cells.dtype.is_numeric() or cells.dtype in (pl.Date, pl.String)]
    places = (place for cells in plain for place in (cells.arg_min(), cells.arg_max(), cells.is_null().arg_max()))
    return sorted({0, rows.height - 1, *(place for place in places if place is not None)})


def moved_by_other_rows(
    calculate: Callable[[pl.DataFrame], pl.DataFrame], rows: pl.DataFrame, result: pl.DataFrame, awkward: Iterable[int]
) -> list[str]:
    """The columns of `result` that come out differently for a shuffled half of the rows, or for an awkward one."""
    if rows.is_empty():
        return []
    count = min(rows.height // 2 + 1, _MOST_SHUFFLED)
    shuffled = np.random.default_rng(0).choice(rows.height, count, replace=False).tolist()
    for picked in (shuffled, *([row] for row in awkward)):
        if changed := differing(result[picked], calculate(rows[picked])):
            return changed
    return []
