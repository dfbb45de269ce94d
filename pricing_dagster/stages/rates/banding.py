"""Choosing a tariff's bands, groups of levels and two-way tables, so as to lose little of a model's price."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.features.tariff.tables import MISSING, UNSEEN, Factor, Pair, Tariff

OWN_LEVELS = 25  # a factor with no more levels than this keeps a relativity for each
_DISTINCT = 0.07  # neighbours whose log prices are this far apart are not joined merely because one is thin
_AT_AN_END = 4  # the first and last bands hold the extremes, so there half that distance is enough
_LEAST_TERMS = 50  # in a band, if that is within the next line's shares of exposure
_LEAST_SHARES = (0.001, 0.004)
_MOST_SLOTS = 250  # many levels are first pooled into this many, in order of their effect
_PAIR_GROUPS = 6  # at most, along each side of a two-way table
_PAIR_CREDIBILITY_TERMS = 5  # a cell with this many terms shows half of its residual
_PAIR_TOLERANCE = 40  # joining two bands may lose one part in this of the table's gain


@dataclass(frozen=True)
class Fineness:
    """At `most` this many bands, none under `least_weight`. Joining two may cost up to `tolerance`.

    A band of `least_weight` or more counts as if it weighed at least `counts_as`.
    """

    most: int
    tolerance: float
    least_weight: float = 0.0
    counts_as: float = 0.0

    @classmethod
    def of_a_factor(cls, most: int, tolerance: float, terms: float) -> Fineness:
        """Weights are shares of exposure. By those alone, young drivers or a malus would join their neighbours."""
        return cls(most, tolerance, float(np.clip(_LEAST_TERMS / terms, *_LEAST_SHARES)), tolerance / _DISTINCT**2)


def merge_neighbours(values: Floats, weight: Floats, fineness: Fineness) -> Ints:
    """A group for each row of `values`.

    Neighbours join, cheapest first, until few enough are left and the next would cost too much. The cost is
    Ward's: w1 w2 / (w1 + w2) x the squared distance between their means.
    """
    starts = rows = np.arange(len(weight))
    values = values.astype(float)
    weight = weight + 1e-12
    while len(starts) > 1:
        joint = weight[:-1] + weight[1:]
        fullness = np.minimum(np.minimum(weight[:-1], weight[1:]) / max(fineness.least_weight, 1e-12), 1)
        least_at_stake = fineness.counts_as * fullness
        least_at_stake[[0, -1]] *= _AT_AN_END
        at_stake = np.maximum(weight[:-1] * weight[1:] / joint, least_at_stake)
        cost = at_stake * (np.diff(values, axis=0) ** 2).sum(axis=1)
        if len(starts) <= fineness.most and cost.min() > fineness.tolerance:
            thin = fullness < 1
            if not thin.any():
                break
            cost = np.where(thin, cost, np.inf)
        at = int(cost.argmin())
        values[at] = weight[at : at + 2] @ values[at : at + 2] / joint[at]
        weight[at] = joint[at]
        kept = np.arange(len(starts)) != at + 1
        values, weight, starts = values[kept], weight[kept], starts[kept]
    return np.searchsorted(starts, rows, side="right") - 1


def roundest(above: float, up_to: float) -> float:
    """The number with fewest digits that is over `above` and no more than `up_to`.

    >>> roundest(14_730.0, 15_210.0), roundest(24.0, 25.0)
    (15000.0, 25.0)
    """
    for digits in range(-15, 16):
        for candidate in (round((above + up_to) / 2, digits), round(up_to, digits)):
            if above < candidate <= up_to:
                return float(candidate)
    return up_to


def range_names(cuts: Sequence[float]) -> list[str]:
    if not cuts:
        return ["any"]
    text = [f"{cut:.12g}" for cut in cuts]
    return [f"under {text[0]}", *(f"{low} to under {high}" for low, high in pairwise(text)), f"{text[-1]} and over"]


def numeric_factor(feature: Feature, effects: Floats, share: Floats, fineness: Fineness, apart: float | None) -> Factor:
    """`effects` has a row for each code, and a column for each price to be followed.

    The value `apart` gets its own band.
    """
    points = np.array(feature.points)
    changes = (
        np.diff(merge_neighbours(effects[1:], share[1:], fineness)) != 0 if len(points) else np.zeros(0, dtype=bool)
    )
    changes |= (points[:-1] == apart) | (points[1:] == apart)
    cuts = tuple(roundest(float(points[at]), float(points[at + 1])) for at in np.flatnonzero(changes))
    return Factor(feature.name, (*range_names(cuts), MISSING), cuts)


def natural_order(level: str) -> str:
    """So that P2 comes before P10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), level)


def level_factor(feature: Feature, effects: Floats, share: Floats, fineness: Fineness) -> Factor:
    """A band for each level or, where there are many, for each group of levels with like effects."""
    if len(feature.levels) <= OWN_LEVELS:
        names = sorted(feature.levels, key=natural_order)
        return Factor(feature.name, (*names, MISSING, UNSEEN), levels={level: band for band, level in enumerate(names)})
    effects = effects[1:-1]  # without the codes for missing and unseen
    share = share[1:-1] + 1e-12
    order = np.argsort(effects[:, 0], kind="stable")
    slot = np.arange(len(order)) * min(len(order), _MOST_SLOTS) // len(order)
    weight = np.bincount(slot, share[order])
    means = np.bincount(slot, (share * effects[:, 0])[order]) / weight
    group = merge_neighbours(means[:, None], weight, replace(fineness, tolerance=fineness.tolerance / 4))[slot]
    levels = {feature.levels[level]: int(band) for level, band in zip(order, group, strict=True)}
    return Factor(
        feature.name, (*(f"group {band + 1}" for band in range(group.max() + 1)), MISSING, UNSEEN), levels=levels
    )


def best_pair(
    tariff: Tariff,
    bands: Sequence[Ints],
    residual: Floats,
    share: Floats,
    pairs: Iterable[tuple[int, int]],
    least: float,
) -> Pair | None:
    """The two-way table among `pairs` that explains most of the `residual` log price, if its gain reaches `least`.

    The gain is the variance of the cells' mean residuals, each drawn towards 0 where the cell has few terms.
    """
    sizes = tariff.sizes
    taken = {frozenset((pair.first, pair.second)) for pair in tariff.pairs}

    def grid(first: int, second: int) -> tuple[Floats, Floats]:
        cell = bands[first].astype(np.intp) * sizes[second] + bands[second]
        size = sizes[first] * sizes[second]
        weight = total_by(cell, share, size).reshape(sizes[first], -1)
        total = total_by(cell, share * residual, size).reshape(sizes[first], -1)
        return total / (weight + _PAIR_CREDIBILITY_TERMS * share.mean()), weight

    grids = {pair: grid(*pair) for pair in pairs if frozenset(pair) not in taken}
    gains = {pair: float((mean**2 * weight).sum()) for pair, (mean, weight) in grids.items()}
    best = max(gains, key=gains.__getitem__, default=None)
    if best is None or gains[best] < least:
        return None
    mean, weight = grids[best]
    rows = _groups(tariff.factors[best[0]], mean, weight, gains[best])
    columns = _groups(tariff.factors[best[1]], mean.T, weight.T, gains[best])
    return Pair(best[0], best[1], rows[:, None] * (columns.max() + 1) + columns)


def _groups(factor: Factor, mean: Floats, weight: Floats, gain: float) -> Ints:
    """Bands that behave alike across the other factor.

    Levels have no order, so they are put in that of their first principal component.
    """
    profile = mean * np.sqrt(weight.sum(axis=0))
    size = weight.sum(axis=1)
    order = np.arange(len(size))
    if factor.levels is not None:
        pattern = np.linalg.svd(profile * np.sqrt(size)[:, None], full_matrices=False)[2][0]
        order = np.argsort(profile @ (pattern * np.sign(pattern[np.abs(pattern).argmax()])), kind="stable")
    group = np.empty(len(size), dtype=int)
    group[order] = merge_neighbours(profile[order], size[order], Fineness(_PAIR_GROUPS, gain / _PAIR_TOLERANCE))
    return group
