"""The multiplicative tariff that comes nearest to a set of prices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.levels import level_key
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.features.tariff.tables import Factor, Tariff
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.models.pricing import PricingModels
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.rates.banding import Fineness, best_pair, level_factor, numeric_factor
from pricing_dagster.stages.rates.declared import declared_factor, held_tables
from pricing_dagster.stages.rates.layouts import crossed, own_bands, widened
from pricing_dagster.stages.rates.marginal_totals import fit_relativities
from pricing_dagster.stages.rates.settings import Rates

# The standard deviation of log price that earns a feature a table: in the model, and in the premium charged.
_LEAST_EFFECTS = (0.004, 0.02)
# Shares of the variance of log price: the most that joining two bands may lose, and the least a two-way table adds.
_BAND_TOLERANCE = 0.0002
_LEAST_PAIR_GAIN = 0.005
_PAIR_CANDIDATES = 12
_SWEEPS_FROM_MODEL = 2
_SWEEPS_FROM_FLAT = 8
_CREDIBILITY_TERMS = 50  # a code with this many terms takes half of its residual in a sweep
_SAMPLE = 1_000  # terms, to weigh the perils by
_SIZEABLE = 0.005  # of exposure


@dataclass(frozen=True)
class Priced:
    """Some terms, with an annual price for each."""

    rows: Columns
    codes: Ints
    exposure: Floats
    price: Floats

    @property
    def terms(self) -> Floats:
        """How many terms each row stands for. A cell holds many."""
        return np.asarray(self.exposure / min(self.exposure.mean(), 1))


@dataclass(frozen=True)
class Brief:
    """What the tables are to follow: any that are `supplied`, the settings, and the models' `judgements`."""

    supplied: Tariff | None
    settings: Rates
    judgements: Models

    @property
    def tenure(self) -> str | None:
        return self.settings.renewal_rule.feature if self.settings.renewal_rule else None


def distil(models: PricingModels, technical: Priced, charged: Priced | None, brief: Brief) -> Tariff:
    """Band each feature that matters, fit the tables, and add two-way tables for as long as they gain enough."""
    features = models.spec.features
    share = technical.exposure / technical.exposure.sum()
    log_price = np.log(technical.price)
    variance = float(share @ (log_price - share @ log_price) ** 2)
    tariff, importance = _one_way_layout(models, technical, charged, brief, variance)
    required, optional = _possible_pairs(tariff, features, importance, brief)
    bands = tariff.cells(technical.rows)[: len(tariff.factors)]
    directions = {feature.name: feature.monotone for feature in features}
    while True:
        cells = tariff.with_pair_cells(bands)
        held = held_tables(tariff, brief.judgements)
        tariff = fit_relativities(tariff, cells, technical.price, technical.exposure, directions, held)
        has_room = len(tariff.pairs) < brief.settings.max_interactions
        if not (has_room or required):
            return tariff
        residual = log_price - np.log(tariff.rate(cells, len(log_price)))
        residual -= share @ residual
        pair = best_pair(tariff, bands, residual, share, required, 0.0)
        if pair is None and has_room:
            pair = best_pair(tariff, bands, residual, share, optional, _LEAST_PAIR_GAIN * variance + 1e-5)
        if pair is None:
            return tariff
        tariff = replace(tariff, pairs=(*tariff.pairs, pair))


def _one_way_layout(
    models: PricingModels, technical: Priced, charged: Priced | None, brief: Brief, variance: float
) -> tuple[Tariff, dict[str, float]]:
    """The factors, and how far each feature moves the log price.

    Bands follow both the model and the premium `charged`, unless a tariff is supplied. An actuary's are added to any
    that today's prices need, or every move and bound would be measured from an average that nobody paid.
    """
    features = models.spec.features
    share = technical.exposure / technical.exposure.sum()
    additive = _over_perils(models, technical)
    signals = [_effects(technical, list(additive.effects), _SWEEPS_FROM_MODEL)]
    in_pairs = _variance_in_pairs(additive, technical.codes, share)
    noise = None
    if charged is not None and brief.supplied is None:
        signals.append(_effects(charged, [np.zeros(feature.size) for feature in features], _SWEEPS_FROM_FLAT))
        noise = float(np.var(_residual(charged, signals[1])) / charged.terms.sum())
    tariff = brief.supplied or Tariff(())
    factors = {factor.feature: factor for factor in tariff.factors}
    required = {brief.tenure, *(name for pair in brief.judgements.interactions if pair.use for name in pair.features)}
    tolerance = _BAND_TOLERANCE * variance + 1e-6
    fineness = Fineness.of_a_factor(brief.settings.max_bands, tolerance, technical.terms.sum())
    importance = {}
    for index, feature in enumerate(features):
        weight = total_by(technical.codes[index], share, feature.size)
        effects = np.column_stack([signal[index] for signal in signals])
        deviations = np.sqrt(weight @ (effects - weight @ effects) ** 2)
        deviations[0] = np.sqrt(deviations[0] ** 2 + in_pairs[index])
        importance[feature.name] = float(deviations[0])
        declared = declared_factor(feature, brief.judgements)
        today = factors.get(feature.name)
        if declared and noise is not None and _differs_within(declared, feature, signals[1][index], weight, noise):
            today = _banded(feature, effects[:, 1:], weight, fineness, brief.settings)
        if today and declared:
            both = crossed(declared, today) if feature.is_ordered else crossed(today, declared)
            factors[feature.name] = _with_new_levels(both, feature, weight)
        elif today:
            factors[feature.name] = _with_new_levels(today, feature, weight)
        elif declared:
            factors[feature.name] = _with_the_rest(declared, feature, effects, weight, fineness)
        elif (deviations > _LEAST_EFFECTS[: len(signals)]).any() or feature.name in required:
            factor = _banded(feature, effects, weight, fineness, brief.settings)
            if factor.ordinary + feature.has_missing > 1 or feature.name in required:
                factors[feature.name] = factor
    return widened(tariff, tuple(factors.values())), importance


def _possible_pairs(
    tariff: Tariff, features: Sequence[Feature], importance: Mapping[str, float], brief: Brief
) -> tuple[list[tuple[int, int]], list[tuple[int, int]]]:
    """The pairs of factors that must have a two-way table, and those that may.

    A two-way table could undo a declared direction, a fixed scale or the renewal rule.
    """
    names = [factor.feature for factor in tariff.factors]
    held = held_tables(tariff, brief.judgements)
    ordered = {feature.name for feature in features if feature.monotone} | {brief.tenure}
    free = [number for number, name in enumerate(names) if name not in ordered and number not in held]
    free.sort(key=lambda number: -importance[names[number]])
    use = {frozenset(pair.features): pair.use for pair in brief.judgements.interactions}

    def verdict(pair: tuple[int, int]) -> bool | None:
        return use.get(frozenset(names[number] for number in pair))

    required = [pair for pair in combinations(sorted(free), 2) if verdict(pair)]
    return required, [pair for pair in combinations(sorted(free[:_PAIR_CANDIDATES]), 2) if verdict(pair) is None]


def _banded(feature: Feature, effects: Floats, share: Floats, fineness: Fineness, settings: Rates) -> Factor:
    """Under a renewal rule, new business gets a band of its own."""
    if not feature.is_numeric:
        return level_factor(feature, effects, share, fineness)
    rule = settings.renewal_rule
    new_business = None
    if rule and rule.feature == feature.name:
        new_business = pl.Series([rule.new_business]).cast(pl.Float64, strict=False).item()
    return numeric_factor(feature, effects, share, fineness, new_business)


def _differs_within(declared: Factor, feature: Feature, effect: Floats, share: Floats, noise: float) -> bool:
    """Whether today's prices differ within an actuary's bands by enough to earn a table, and by more than chance.

    Chance adds `noise` to the variance for each code. A level in none of the bands has one of its own.
    """
    values = pl.Series(feature.points if feature.is_numeric else feature.levels)
    band = declared.band_of(values)
    codes = 1 + np.flatnonzero(band < declared.ordinary)
    band = band[codes - 1]
    weight = share[codes] + 1e-12
    totals, weights = (total_by(band, each, declared.ordinary) for each in (weight * effect[codes], weight))
    variance = weight @ (effect[codes] - totals[band] / weights[band]) ** 2
    return bool(variance - noise * len(codes) > _LEAST_EFFECTS[1] ** 2)


def _with_the_rest(declared: Factor, feature: Feature, effects: Floats, share: Floats, fineness: Fineness) -> Factor:
    """The levels that are in none of an actuary's groups are banded as usual."""
    rest = [code for code, level in enumerate(feature.levels, 1) if level not in (declared.levels or ())]
    if not rest:
        return declared
    codes = [0, *rest, feature.size - 1]
    others = replace(feature, levels=tuple(feature.levels[code - 1] for code in rest))
    return crossed(declared, level_factor(others, effects[codes], share[codes], fineness))


def _variance_in_pairs(additive: Additive, codes: Ints, share: Floats) -> Floats:
    """What each feature's interactions add to the variance of log price. A two-way table needs both one-way tables."""
    variances = np.zeros(len(codes))
    for pair in additive.interactions:
        effect = pair.effect(codes)
        variances[list(pair.features)] += share @ (effect - share @ effect) ** 2
    return variances


def _over_perils(models: PricingModels, technical: Priced) -> Additive:
    """Each feature's effect averaged over perils. It knows the rare levels that a sample of rows does not."""
    prices = models.price(technical.codes[:, :: technical.codes.shape[1] // _SAMPLE + 1])
    costs = (prices.frequencies * prices.severities).sum(axis=1)
    regressions = [
        (cost / costs.sum(), model)
        for group in (models.frequency, models.severity)
        for cost, model in zip(costs, group.values(), strict=True)
    ]
    weighted = [model.additive.scaled(share) for share, model in regressions]
    weighted += [model.large.additive.scaled(share * model.large.share) for share, model in regressions if model.large]
    return reduce(Additive.plus, weighted)


def _residual(priced: Priced, effects: list[Floats]) -> Floats:
    """Each term's log price, less these effects."""
    least_price = np.median(priced.price) / 100 + 1e-9  # a nil premium has no logarithm
    explained = sum(effect.take(codes) for effect, codes in zip(effects, priced.codes, strict=True))
    return np.asarray(np.log(np.maximum(priced.price, least_price)) - explained)


def _effects(priced: Priced, effects: list[Floats], sweeps: int) -> list[Floats]:
    """Each code's effect on the log price, by backfitting from a first guess."""
    weight = priced.terms
    residual = _residual(priced, effects)
    for _ in range(sweeps):
        for effect, codes in zip(effects, priced.codes, strict=True):
            residual -= np.average(residual, weights=weight)
            terms = total_by(codes, weight, len(effect))
            step = total_by(codes, weight * residual, len(effect)) / (terms + _CREDIBILITY_TERMS)
            effect += step
            residual -= step.take(codes)
    return effects


def _with_new_levels(factor: Factor, feature: Feature, share: Floats) -> Factor:
    """A sizeable level that the current tariff prices as unseen gets a band of its own."""
    if factor.levels is None:
        return factor
    known = set(map(level_key, factor.levels))
    sizes = zip(feature.levels, share[1:], strict=False)
    new = [level for level, size in sizes if size > _SIZEABLE and level_key(level) not in known]
    return crossed(factor, own_bands(factor.feature, new))
