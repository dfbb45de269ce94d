"""The multiplicative tariff that comes nearest to a set of prices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import combinations

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError
from pricing_dagster.core.levels import level_key
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.features.tariff.tables import Factor, Tariff
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.models.pricing import PricingModels
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.rates.banding import Fineness, best_pair, level_factor, numeric_factor
from pricing_dagster.stages.rates.declared import declared_factor, held_tables
from pricing_dagster.stages.rates.design import Design
from pricing_dagster.stages.rates.layouts import crossed, own_bands, widened
from pricing_dagster.stages.rates.settings import Rates

_MOST_ITERATIONS = 200
_TOLERANCE = 1e-3  # in a term's log price
_LONGEST_MOVE = 0.5  # the same, in one iteration
_ITERATIONS_A_HESSIAN = 3
# A slight pull to 1 settles what the data cannot, and gives one-way tables first claim on any effect.
_ONE_WAY_RIDGE = 1e-6
_TWO_WAY_RIDGE = 1e-2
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


def fit_relativities(
    tariff: Tariff,
    cells: Sequence[Ints],
    price: Floats,
    exposure: Floats,
    directions: Mapping[str, int],
    held: Mapping[int, Floats],
) -> Tariff:
    """The relativities at which the tariff's total equals the prices' in every band.

    This is the method of marginal totals (Bailey, Insurance Rates with Minimum Bias, 1963). Each table averages 1, as
    do its empty cells. A table with a declared direction is then made monotone by isotonic regression. The rest
    are fitted around the tables that are `held`.
    """
    free = [0 * cell if number in held else cell for number, cell in enumerate(cells)]
    design = Design(free, tariff.sizes, len(price))
    left = price / np.prod([relativities[cells[number]] for number, relativities in held.items()], axis=0)
    weight = exposure / exposure.sum()
    in_pair = np.arange(design.width) >= design.starts[len(tariff.factors)]
    ridge = 1e-8 + design.totals(weight) * np.where(in_pair, _TWO_WAY_RIDGE, _ONE_WAY_RIDGE)
    logs = _marginal_totals(design, left / float(np.average(left, weights=exposure)), weight, ridge)
    relativities = []
    for number, (log, share) in enumerate(zip(design.split(logs), design.split(design.totals(weight)), strict=True)):
        relativity = np.where(share > 0, np.exp(log) / (np.exp(log) @ share), 1.0)
        direction = directions.get(tariff.factors[number].feature) if number < len(tariff.factors) else None
        if direction:
            from scipy.optimize import isotonic_regression  # slow to import, and seldom needed

            ordinary = slice(tariff.factors[number].ordinary)
            weights = share[ordinary] + 1e-12
            relativity[ordinary] = isotonic_regression(
                relativity[ordinary], weights=weights, increasing=direction > 0
            ).x
        relativities.append(held.get(number, relativity))
    return rebased(replace(tariff, relativities=tuple(relativities)).rounded(), cells, price, exposure)


def _marginal_totals(design: Design, target: Floats, weight: Floats, ridge: Floats) -> Floats:
    """The b that solves X'W(target - exp(Xb)) = ridge x b, by Newton's method, as for a Poisson GLM."""
    logs = np.zeros(design.width)
    fitted = np.ones(len(target))
    length = 1.0
    for iteration in range(_MOST_ITERATIONS):
        if iteration % _ITERATIONS_A_HESSIAN == 0 or length < 1:
            inverse = np.linalg.inv(design.gram(weight * fitted) + np.diag(ridge))
        step = inverse @ (design.totals(weight * (target - fitted)) - ridge * logs)
        shift = design.times(step)
        largest = np.abs(shift).max()
        length = min(1.0, _LONGEST_MOVE / max(largest, 1e-12))
        logs = logs + length * step
        fitted = fitted * np.exp(length * shift)
        if largest < _TOLERANCE:
            return logs
    raise DataError(
        f"The rating tables could not be fitted to the prices: the fit did not converge in {_MOST_ITERATIONS} "
        "iterations. Look for extreme premiums or claims, or lower rates.max_bands or rates.max_interactions in "
        "review.yaml."
    )


def rebased(tariff: Tariff, cells: Sequence[Ints], price: Floats, exposure: Floats) -> Tariff:
    """The tariff with the base at which its total equals the prices'."""
    factor = float(price @ exposure / (tariff.rate(cells, len(price)) @ exposure))
    return replace(tariff, base=tariff.base * factor).rounded()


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

    A supplied tariff keeps its own bands, and an actuary's are added to them. Otherwise bands follow both the model
    and the premium `charged`.
    """
    features = models.spec.features
    share = technical.exposure / technical.exposure.sum()
    additive = _over_perils(models, technical)
    signals = [_effects(technical, list(additive.effects), _SWEEPS_FROM_MODEL)]
    in_pairs = _variance_in_pairs(additive, technical.codes, share)
    if charged is not None and brief.supplied is None:
        signals.append(_effects(charged, [np.zeros(feature.size) for feature in features], _SWEEPS_FROM_FLAT))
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


def _effects(priced: Priced, effects: list[Floats], sweeps: int) -> list[Floats]:
    """Each code's effect on the log price, by backfitting from a first guess."""
    weight = priced.terms
    least_price = np.median(priced.price) / 100 + 1e-9  # a nil premium has no logarithm
    residual = np.log(np.maximum(priced.price, least_price))
    residual = residual - sum(effect.take(codes) for effect, codes in zip(effects, priced.codes, strict=True))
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
