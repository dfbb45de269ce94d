"""The multiplicative tariff that comes nearest to a set of prices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.errors import DataError
from pricing_dagster.core.levels import level_key
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.models.pricing import PricingModels
from pricing_dagster.stages.rates.banding import best_pair, level_factor, numeric_factor
from pricing_dagster.stages.rates.design import Design
from pricing_dagster.stages.rates.settings import Rates
from pricing_dagster.stages.rates.tariff import MISSING, UNSEEN, Factor, Tariff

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


def fit_relativities(
    tariff: Tariff, cells: Sequence[Ints], price: Floats, exposure: Floats, directions: Mapping[str, int]
) -> Tariff:
    """The relativities at which the tariff's total equals the prices' in every band.

    This is the method of marginal totals (Bailey, Insurance Rates with Minimum Bias, 1963). Each table averages 1, as
    do its empty cells. A table with a declared direction is then made monotone by isotonic regression.
    """
    design = Design(cells, tariff.sizes, len(price))
    weight = exposure / exposure.sum()
    in_pair = np.arange(design.width) >= design.starts[len(tariff.factors)]
    ridge = 1e-8 + design.totals(weight) * np.where(in_pair, _TWO_WAY_RIDGE, _ONE_WAY_RIDGE)
    logs = _marginal_totals(design, price / float(np.average(price, weights=exposure)), weight, ridge)
    relativities = []
    for number, (log, share) in enumerate(zip(design.split(logs), design.split(design.totals(weight)), strict=True)):
        relativity = np.where(share > 0, np.exp(log) / (np.exp(log) @ share), 1.0)
        direction = directions.get(tariff.factors[number].feature) if number < len(tariff.factors) else None
        if direction:
            from scipy.optimize import isotonic_regression  # slow to import, and seldom needed

            relativity[:-1] = isotonic_regression(
                relativity[:-1], weights=share[:-1] + 1e-12, increasing=direction > 0
            ).x
        relativities.append(relativity)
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


def distil(
    models: PricingModels, technical: Priced, charged: Priced | None, supplied: Tariff | None, settings: Rates
) -> Tariff:
    """Band each feature that matters, fit the tables, and add two-way tables for as long as they gain enough.

    A supplied tariff keeps its own bands. Otherwise they follow both the model and the premium `charged`.
    """
    features = models.spec.features
    share = technical.exposure / technical.exposure.sum()
    log_price = np.log(technical.price)
    variance = float(share @ (log_price - share @ log_price) ** 2)
    signals = [_effects(technical, _additive_effects(models, technical), _SWEEPS_FROM_MODEL)]
    if charged is not None and supplied is None:
        signals.append(_effects(charged, [np.zeros(feature.size) for feature in features], _SWEEPS_FROM_FLAT))
    tariff = supplied or Tariff(())
    factors = {factor.feature: factor for factor in tariff.factors}
    importance = {}
    tenure = settings.renewal_rule.feature if settings.renewal_rule else None
    for index, feature in enumerate(features):
        weight = total_by(technical.codes[index], share, feature.size)
        effects = np.column_stack([signal[index] for signal in signals])
        deviations = np.sqrt(weight @ (effects - weight @ effects) ** 2)
        importance[feature.name] = deviations[0]
        if feature.name in factors:
            factors[feature.name] = _with_new_levels(factors[feature.name], feature, weight)
        elif (deviations > _LEAST_EFFECTS[: len(signals)]).any() or feature.name == tenure:
            factor = _banded(feature, effects, weight, _BAND_TOLERANCE * variance + 1e-6, settings)
            if factor.ordinary + feature.has_missing > 1 or feature.name == tenure:
                factors[feature.name] = factor
    tariff = _widened(tariff, tuple(factors.values()))

    # A two-way table could undo a declared direction or the renewal rule.
    ordered = {feature.name for feature in features if feature.monotone} | {tenure}
    free = [number for number, name in enumerate(factors) if name not in ordered]
    free.sort(key=lambda number: -importance[tariff.factors[number].feature])
    candidates = sorted(free[:_PAIR_CANDIDATES])
    bands = tariff.cells(technical.rows)[: len(factors)]
    directions = {feature.name: feature.monotone for feature in features}
    while True:
        cells = tariff.with_pair_cells(bands)
        tariff = fit_relativities(tariff, cells, technical.price, technical.exposure, directions)
        if len(tariff.pairs) >= settings.max_interactions:
            return tariff
        residual = log_price - np.log(tariff.rate(cells, len(log_price)))
        least_gain = _LEAST_PAIR_GAIN * variance + 1e-5
        pair = best_pair(tariff, bands, residual - share @ residual, share, candidates, least_gain)
        if pair is None:
            return tariff
        tariff = replace(tariff, pairs=(*tariff.pairs, pair))


def _banded(feature: Feature, effects: Floats, share: Floats, tolerance: float, settings: Rates) -> Factor:
    """Under a renewal rule, new business gets a band of its own."""
    if not feature.is_numeric:
        return level_factor(feature, effects, share, settings.max_bands, tolerance)
    rule = settings.renewal_rule
    new_business = None
    if rule and rule.feature == feature.name:
        new_business = pl.Series([rule.new_business]).cast(pl.Float64, strict=False).item()
    return numeric_factor(feature, effects, share, settings.max_bands, tolerance, new_business)


def _additive_effects(models: PricingModels, technical: Priced) -> list[Floats]:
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
    return list(reduce(Additive.plus, weighted).effects)


def _effects(priced: Priced, effects: list[Floats], sweeps: int) -> list[Floats]:
    """Each code's effect on the log price, by backfitting from a first guess."""
    weight = priced.exposure / min(priced.exposure.mean(), 1)  # in terms, of which a cell holds many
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
    if factor.levels is None or feature.is_numeric:
        return factor
    known = set(map(level_key, factor.levels))
    new = [
        level
        for level, size in zip(feature.levels, share[1:], strict=False)
        if size > _SIZEABLE and level_key(level) not in known and level not in factor.bands
    ]
    levels = {**factor.levels, **{level: factor.ordinary + number for number, level in enumerate(new)}}
    return Factor(factor.feature, (*factor.bands[:-2], *new, MISSING, UNSEEN), levels=levels)


def _former_bands(old: Factor, new: Factor) -> Ints:
    """For each of the new bands, the old one that priced it. An added level was priced as unseen."""
    added = len(new.bands) - len(old.bands)
    return np.asarray(
        np.r_[
            np.arange(old.ordinary), np.full(added, len(old.bands) - 1), np.arange(old.ordinary, len(old.bands))
        ].astype(int)
    )


def _widened(tariff: Tariff, factors: tuple[Factor, ...]) -> Tariff:
    """The tariff's layout with these factors, which begin with its own."""
    former = [_former_bands(old, new) for old, new in zip(tariff.factors, factors, strict=False)]
    return Tariff(
        factors,
        tuple(replace(pair, cell=pair.cell[np.ix_(former[pair.first], former[pair.second])]) for pair in tariff.pairs),
    )


def on_layout(supplied: Tariff, layout: Tariff) -> Tariff:
    """The supplied tariff's own prices, written in the wider layout that grew from it."""
    relativities = [np.ones(size) for size in layout.sizes]
    for number, (old, new) in enumerate(zip(supplied.factors, layout.factors, strict=False)):
        relativities[number] = supplied.relativities[number][_former_bands(old, new)]
    two_way = supplied.relativities[len(supplied.factors) :]
    relativities[len(layout.factors) : len(layout.factors) + len(two_way)] = two_way
    return replace(layout, base=supplied.base, relativities=tuple(relativities))
