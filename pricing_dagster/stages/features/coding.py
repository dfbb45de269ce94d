"""Features coded so that an actuary's bands, scales and orders fall exactly between codes."""

from dataclasses import replace

import numpy as np
import polars as pl

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.levels import level_key, level_name, level_names
from pricing_dagster.core.words import listed
from pricing_dagster.stages.features.settings import Coding
from pricing_dagster.stages.features.spec import SPECIAL_LABELS, Feature, fit_spec

_MOST_VALUES_AS_LEVELS = 12


def with_coding(feature: Feature, coding: Coding | None) -> Feature:
    """A value that a judgement names gets a code even if the book lacks it, so that a quote is priced as said."""
    if coding is None:
        return feature
    named = [level for level in coding.levels if level not in SPECIAL_LABELS]
    if feature.is_numeric:
        scale = sorted(map(float, named))
        coded = _with_cuts(feature, sorted({*coding.cuts, *scale[1:]}))
        return replace(coded, cuts=tuple(sorted({*coded.cuts, *scale[1:]})))  # a scale is exact for any quote
    spelling = {level_key(level): level_name(level) or "" for level in (*named, *feature.levels)}
    if not coding.is_ordered:
        return replace(feature, levels=tuple(spelling[key] for key in sorted(spelling, key=str)))
    unplaced = list(spelling.values())[len(named) :]
    if unplaced:
        raise SettingsError(
            f"review.yaml: under models.factors, the order of {feature.name} lacks {listed(unplaced, 10)}. List every "
            "level."
        )
    return replace(feature, levels=tuple(spelling.values()), is_ordered=True)


def _with_cuts(feature: Feature, cuts: list[float]) -> Feature:
    """Whole numbers either side of a cut have their own codes already, so banding them disturbs no other estimate."""
    points = set(feature.points)
    is_whole = all(point.is_integer() for point in points)
    needed = [cut for cut in cuts if not (is_whole and {cut - 1, cut} <= points)]
    if not needed:
        return feature
    points.update(needed)
    if needed[0] == min(points):  # the first band must have a point too
        points.add(needed[0] - max(np.ptp(list(points)) / len(points), 1e-6 * abs(needed[0]), 1e-6))
    return replace(feature, points=tuple(sorted(map(float, points))), cuts=tuple(needed))


def as_found(cells: pl.Series) -> pl.Series:
    """A column of the policy file that is no feature: numbers if it holds many, such as ages, and otherwise levels."""
    levels = level_names(cells)
    numbers = levels.cast(pl.Float64, strict=False)
    is_numeric = numbers.count() == levels.count() and levels.n_unique() > _MOST_VALUES_AS_LEVELS
    return numbers if is_numeric and numbers.is_finite().all() else levels


def feature_of(cells: pl.Series) -> Feature:
    """For a column that `as_found` gave."""
    kinds = ([cells.name], []) if cells.dtype.is_numeric() else ([], [cells.name])
    return fit_spec(cells.to_frame(), *kinds, {}).features[0]
