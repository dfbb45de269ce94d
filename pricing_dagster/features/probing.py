"""Experiments on the transforms: that each row stands alone, and which columns feed each feature."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from pricing_dagster.errors import SettingsError
from pricing_dagster.features.transforms import FILE, Transform, apply_transform, apply_transforms, name_of


def _differing(first: pl.DataFrame, second: pl.DataFrame) -> list[str]:
    def same(a: pl.Series, b: pl.Series) -> bool:
        if a.null_count() == b.null_count() == len(a):
            return True
        if a.dtype.is_numeric() and b.dtype.is_numeric():
            return np.allclose(a.cast(pl.Float64), b.cast(pl.Float64), rtol=1e-10, atol=0, equal_nan=True)
        return a.equals(b) or (not a.dtype.is_nested() and a.cast(pl.String).equals(b.cast(pl.String)))

    return [name for name in first.columns if name not in second.columns or not same(first[name], second[name])]


def _awkward_rows(rows: pl.DataFrame) -> list[int]:
    """Each column's least, greatest and first empty cell: where a mean, a quantile or a rank would show."""
    plain = [pl.col(name) for name, dtype in rows.schema.items() if dtype.is_numeric() or dtype in (pl.Date, pl.String)]
    places = [place for cell in plain for place in (cell.arg_min(), cell.arg_max(), cell.is_null().arg_max())]
    found = rows.select(place.alias(str(number)) for number, place in enumerate(places)).row(0) if places else ()
    return sorted({0, rows.height - 1, *(place for place in found if place is not None)})


def apply_checked(transforms: Sequence[Transform], rows: pl.DataFrame) -> pl.DataFrame:
    """Apply the transforms, refusing one that would price a lone quote differently from the same risk in the book."""
    rng = np.random.default_rng(0)
    for transform in transforms:
        result = apply_transform(transform, rows)
        shuffled = rng.choice(rows.height, min(rows.height // 2 + 1, 20_000), replace=False).tolist()
        for picked in (shuffled, *([row] for row in _awkward_rows(rows))):
            if changed := _differing(result[picked], apply_transform(transform, rows[picked])):
                by_chance = _differing(result, apply_transform(transform, rows))
                cause = "on chance" if by_chance else "on the other rows, as a mean, rank, count or sort does"
                raise SettingsError(
                    f"{FILE}: in {name_of(transform)}, the column {changed[0]!r} depends {cause}. A quote would be "
                    "priced differently from the same risk in the book. Use the row's own values and fixed numbers."
                )
        rows = result
    return rows


def trace_columns(
    transforms: Sequence[Transform], rows: pl.DataFrame, features: Sequence[str]
) -> list[dict[str, object]]:
    """For each column: the features that move when it does, and whether scoring can do without it."""
    sample = pl.concat([rows.gather_every(rows.height // 1_000 + 1), rows[_awkward_rows(rows)]])
    expected = apply_transforms(transforms, sample).select(features)

    def moved(changed: pl.DataFrame) -> list[str] | None:
        try:
            return _differing(expected, apply_transforms(transforms, changed))
        except SettingsError:
            return None

    traced: list[dict[str, object]] = []
    for name in rows.columns:
        without = moved(sample.drop(name))
        feeds = {*(moved(sample.with_columns(pl.col(name).reverse())) or ()), *(without or ())}
        traced.append({"column": name, "required": without != [], "features": sorted(feeds)})
    return traced
