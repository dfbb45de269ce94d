"""Experiments on the transforms: that each row stands alone, and which columns feed each feature."""

from collections.abc import Sequence
from functools import partial

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.row_wise import awkward_rows, differing, moved_by_other_rows
from pricing_dagster.stages.features.transforms import (
    FILE,
    Transform,
    apply_transform,
    apply_transforms,
    load_transforms,
    name_of,
)

_SAMPLE_ROWS = 1_000


def apply_checked(transforms: Sequence[Transform], rows: pl.DataFrame) -> pl.DataFrame:
    """Apply the transforms, refusing one that would price a lone quote differently from the same risk in the book."""
    awkward: set[int] = set()
    before = pl.DataFrame()
    for transform in transforms:
        # The other columns' awkward rows are known already.
        new_columns = pl.DataFrame([rows[name] for name in differing(rows, before)])
        awkward.update(awkward_rows(new_columns))
        result = apply_transform(transform, rows)
        changed = moved_by_other_rows(partial(apply_transform, transform), rows, result, sorted(awkward))
        if changed:
            by_chance = differing(result, apply_transform(transform, rows))
            cause = "on chance" if by_chance else "on the other rows, as a mean, rank, count or sort does"
            raise SettingsError(
                f"{FILE}: in {name_of(transform)}, the column {changed[0]!r} depends {cause}. A quote would be "
                "priced differently from the same risk in the book. Use the row's own values and fixed numbers."
            )
        before = rows
        rows = result
    return rows


def sample_of(rows: pl.DataFrame) -> pl.DataFrame:
    """Rows at even steps, and the awkward ones."""
    return pl.concat([rows.gather_every(rows.height // _SAMPLE_ROWS + 1), rows[awkward_rows(rows)]])


def _other_values(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return cells.fill_null("") + "?"
    if cells.dtype == pl.Boolean:
        return ~cells.fill_null(False)
    return (cells.to_physical().fill_null(0) + 1_000).cast(cells.dtype, strict=False)


def columns_unread(source: str | None, features: Sequence[str], rows: Columns, unnamed: list[str]) -> list[str]:
    """Of the columns that the transforms never name, those that no risk's features could need.

    A pattern or a loop can read a column without naming it, and one that is all zeros in the book may not be so in
    a quote. So each is given other values, then a type that nothing can compute with, and is last left out.
    """
    transforms = load_transforms(source)

    def features_of(derived: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([derived[name] for name in features if name in derived.columns])

    def gives(expected: pl.DataFrame, changed: pl.DataFrame) -> bool:
        try:
            return not differing(expected, apply_transforms(transforms, changed))
        except SettingsError:
            return False

    def can_do_without(*names: str) -> bool:
        return all(gives(features_of(apply_transforms(transforms, part)), part.drop(names)) for part in rows.parts())

    sample = pl.concat(map(sample_of, rows.parts()))
    sampled = features_of(apply_checked(transforms, sample))
    idle = [
        name
        for name in unnamed
        if gives(sampled, sample.with_columns(_other_values(sample[name])))
        and gives(sampled, sample.with_columns(pl.struct(name)))
    ]
    if not idle or can_do_without(*idle):
        return idle
    unread: list[str] = []
    for name in idle:
        if can_do_without(*unread, name):
            unread.append(name)
    return unread


def trace_columns(
    transforms: Sequence[Transform], sample: pl.DataFrame, features: Sequence[str]
) -> list[dict[str, object]]:
    """For each column: the features that move when it does, and whether scoring can do without it."""
    expected = apply_transforms(transforms, sample).select(features)

    def moved(changed: pl.DataFrame) -> list[str] | None:
        try:
            return differing(expected, apply_transforms(transforms, changed))
        except SettingsError:
            return None

    traced: list[dict[str, object]] = []
    for name in sample.columns:
        without = moved(sample.drop(name))
        feeds = {*(moved(sample.with_columns(pl.col(name).reverse())) or ()), *(without or ())}
        traced.append({"column": name, "required": without != [], "features": sorted(feeds)})
    return traced
