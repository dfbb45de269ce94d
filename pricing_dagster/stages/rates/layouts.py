"""Making a tariff's bands finer, without changing any of its prices."""

from collections import Counter
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Ints
from pricing_dagster.core.levels import level_key
from pricing_dagster.stages.features.tariff.tables import MISSING, UNSEEN, Factor, Tariff
from pricing_dagster.stages.rates.banding import range_names


def own_bands(feature: str, levels: list[str]) -> Factor:
    return Factor(feature, (*levels, MISSING, UNSEEN), levels={level: band for band, level in enumerate(levels)})


def crossed(factor: Factor, other: Factor) -> Factor:
    """The bands that keep apart all that either does. One of `factor` that is not split keeps its name."""
    if factor.levels is None or other.levels is None:
        cuts = tuple(sorted({*factor.cuts, *other.cuts}))
        kept = dict(zip(pairwise([None, *factor.cuts, None]), factor.bands, strict=False))
        ranges = zip(pairwise([None, *cuts, None]), range_names(cuts), strict=True)
        return Factor(factor.feature, (*(kept.get(ends, name) for ends, name in ranges), MISSING), cuts)
    known = set(map(level_key, factor.levels))
    levels = [*factor.levels, *(level for level in other.levels if level_key(level) not in known)]
    cells = pl.Series(levels, dtype=pl.String)
    pairs = list(zip(factor.band_of(cells).tolist(), other.band_of(cells).tolist(), strict=True))
    bands = sorted(set(pairs))
    parts = Counter(own for own, _ in bands)
    names: list[str] = []
    for own, theirs in bands:
        keeps_name = own < factor.ordinary and (parts[own] == 1 or theirs >= other.ordinary)
        name = factor.bands[own] if keeps_name else other.bands[theirs]
        is_taken = name in names or (not keeps_name and name in factor.bands)
        names.append(f"{name} ({factor.bands[own].strip('()')})" if is_taken else name)
    place = {band: number for number, band in enumerate(bands)}
    band_of_level = {level: place[pair] for level, pair in zip(levels, pairs, strict=True)}
    return Factor(factor.feature, (*names, MISSING, UNSEEN), levels=band_of_level)


def former_bands(old: Factor, new: Factor) -> Ints:
    """For each of the new bands, the old one that priced it. An added level was priced as unseen."""
    if new.levels is None:
        return np.asarray(np.r_[0, np.searchsorted(old.cuts, new.cuts, side="right"), old.ordinary].astype(int))
    example = {band: level for level, band in new.levels.items()}
    ordinary = old.band_of(pl.Series([example[band] for band in range(new.ordinary)], dtype=pl.String))
    return np.asarray(np.r_[ordinary, old.ordinary, old.ordinary + 1].astype(int))


def widened(tariff: Tariff, factors: tuple[Factor, ...]) -> Tariff:
    """The tariff's layout with these factors, which begin with its own or finer ones."""
    former = [former_bands(old, new) for old, new in zip(tariff.factors, factors, strict=False)]
    pairs = (replace(pair, cell=pair.cell[np.ix_(former[pair.first], former[pair.second])]) for pair in tariff.pairs)
    return Tariff(factors, tuple(pairs))


def on_layout(tariff: Tariff, layout: Tariff) -> Tariff:
    """The tariff's own prices, written in a wider layout that grew from it."""
    relativities = [np.ones(size) for size in layout.sizes]
    for number, (old, new) in enumerate(zip(tariff.factors, layout.factors, strict=False)):
        relativities[number] = tariff.relativities[number][former_bands(old, new)]
    two_way = tariff.relativities[len(tariff.factors) :]
    relativities[len(layout.factors) : len(layout.factors) + len(two_way)] = two_way
    return replace(layout, base=tariff.base, relativities=tuple(relativities))
