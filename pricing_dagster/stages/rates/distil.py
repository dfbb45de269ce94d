"""The multiplicative tariff that comes nearest to a set of prices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.columns import Columns
from pricing_dagster.core.levels import level_key
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.models.pricing import PricingModels
from pricing_dagster.stages.rates.banding import best_pair, level_factor, numeric_factor
from pricing_dagster.stages.rates.design import Design
from pricing_dagster.stages.rates.settings import Rates
from pricing_dagster.stages.rates.tariff import MISSING, UNSEEN, Factor, Tariff

_PAIR_CANDIDATES = 12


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
    """Marginal totals: the tariff's total equals the prices' in every band.

    Each table averages 1, as do its empty cells.
    """
    design, mean = Design(cells, tariff.sizes, len(price)), float(np.average(price, weights=exposure))
    weight, target = exposure / exposure.sum(), price / mean
    # A slight pull to 1 settles what the data cannot, and gives one-way tables first claim on any effect.
    in_pair = np.arange(design.width) >= design.starts[len(tariff.factors)]
    ridge = 1e-8 + design.totals(weight) * np.where(in_pair, 1e-2, 1e-6)
    logs, fitted, length = np.zeros(design.width), np.ones(len(price)), 1.0
    for iteration in range(200):
        if iteration % 3 == 0 or length < 1:
            inverse = np.linalg.inv(design.gram(weight * fitted) + np.diag(ridge))
        step = inverse @ (design.totals(weight * (target - fitted)) - ridge * logs)
        shift = design.times(step)
        length = min(1.0, 0.5 / max(np.abs(shift).max(), 1e-12))
        logs, fitted = logs + length * step, fitted * np.exp(length * shift)
        if np.abs(shift).max() < 1e-3:
            break
    else:
        raise ArithmeticError("the rating tables did not converge")
    relativities = []
    for number, (log, share) in enumerate(zip(design.split(logs), design.split(design.totals(weight)), strict=True)):
        relativity = np.where(share > 0, np.exp(log) / (np.exp(log) @ share), 1.0)
        if number < len(tariff.factors) and (direction := directions.get(tariff.factors[number].feature)):
            from scipy.optimize import isotonic_regression  # slow to import, and seldom needed

            relativity[:-1] = isotonic_regression(
                relativity[:-1], weights=share[:-1] + 1e-12, increasing=direction > 0
            ).x
        relativities.append(relativity)
    return rebased(replace(tariff, relativities=tuple(relativities)).rounded(), cells, price, exposure)


def rebased(tariff: Tariff, cells: Sequence[Ints], price: Floats, exposure: Floats) -> Tariff:
    """The base at which the tariff's total equals the prices'."""
    return replace(
        tariff, base=tariff.base * float(price @ exposure / (tariff.rate(cells, len(price)) @ exposure))
    ).rounded()


def distil(
    models: PricingModels, technical: Priced, charged: Priced | None, supplied: Tariff | None, settings: Rates
) -> Tariff:
    """A supplied tariff keeps its own bands. Otherwise they follow both the model and the premium `charged`."""
    features, share = models.spec.features, technical.exposure / technical.exposure.sum()
    log_price = np.log(technical.price)
    variance = float(share @ (log_price - share @ log_price) ** 2)
    signals = [_effects(technical, _additive_effects(models, technical), 2)]
    if charged is not None and supplied is None:
        signals.append(_effects(charged, [np.zeros(feature.size) for feature in features], 8))
    tariff = supplied or Tariff(())
    factors, spread = {factor.feature: factor for factor in tariff.factors}, {}
    rule = settings.renewal_rule
    for index, feature in enumerate(features):
        weight = total_by(technical.codes[index], share, feature.size)
        effects = np.column_stack([signal[index] for signal in signals])
        sizes = np.sqrt(weight @ (effects - weight @ effects) ** 2)
        spread[feature.name], is_tenure = sizes[0], rule is not None and rule.feature == feature.name
        if feature.name in factors:
            factors[feature.name] = _with_new_levels(factors[feature.name], feature, weight)
        elif (sizes > [0.004, 0.02][: len(sizes)]).any() or is_tenure:
            shape = (feature, effects, weight, settings.max_bands, 0.0002 * variance + 1e-6)
            apart = pl.Series([rule.new_business]).cast(pl.Float64, strict=False).item() if rule and is_tenure else None
            factor = numeric_factor(*shape, apart) if feature.is_numeric else level_factor(*shape)
            if factor.ordinary + feature.has_missing > 1 or is_tenure:
                factors[feature.name] = factor
    tariff = _widened(tariff, tuple(factors.values()))
    fixed = {feature.name for feature in features if feature.monotone} | ({rule.feature} if rule else set())
    free = sorted(
        (i for i, name in enumerate(factors) if name not in fixed), key=lambda i: -spread[tariff.factors[i].feature]
    )
    bands = tariff.cells(technical.rows)[: len(factors)]
    directions = {feature.name: feature.monotone for feature in features}
    while True:
        cells = tariff.with_pair_cells(bands)
        tariff = fit_relativities(tariff, cells, technical.price, technical.exposure, directions)
        left = log_price - np.log(tariff.rate(cells, len(log_price)))
        room = len(tariff.pairs) < settings.max_interactions
        pair = (
            best_pair(
                tariff, bands, left - share @ left, share, sorted(free[:_PAIR_CANDIDATES]), 0.005 * variance + 1e-5
            )
            if room
            else None
        )
        if pair is None:
            return tariff
        tariff = replace(tariff, pairs=(*tariff.pairs, pair))


def _additive_effects(models: PricingModels, technical: Priced) -> list[Floats]:
    """Each feature's effect averaged over perils. It knows the rare levels that a sample of rows does not."""
    prices = models.price(technical.codes[:, :: technical.codes.shape[1] // 1_000 + 1])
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
    left = np.log(np.maximum(priced.price, np.median(priced.price) / 100 + 1e-9))
    left = left - sum(effect.take(codes) for effect, codes in zip(effects, priced.codes, strict=True))
    for _ in range(sweeps):
        for effect, codes in zip(effects, priced.codes, strict=True):
            left -= np.average(left, weights=weight)
            step = total_by(codes, weight * left, len(effect)) / (total_by(codes, weight, len(effect)) + 50)
            effect += step
            left -= step.take(codes)
    return effects


def _with_new_levels(factor: Factor, feature: Feature, share: Floats) -> Factor:
    """A sizeable level that the current tariff prices as unseen gets a band of its own."""
    if factor.levels is None or feature.is_numeric:
        return factor
    known = set(map(level_key, factor.levels))
    new = [
        level
        for level, size in zip(feature.levels, share[1:], strict=False)
        if size > 0.005 and level_key(level) not in known and level not in factor.bands
    ]
    levels = {**factor.levels, **{level: factor.ordinary + number for number, level in enumerate(new)}}
    return Factor(factor.feature, (*factor.bands[:-2], *new, MISSING, UNSEEN), levels=levels)


def _former_bands(old: Factor, new: Factor) -> Ints:
    added = len(new.bands) - len(old.bands)
    return np.asarray(
        np.r_[
            np.arange(old.ordinary), np.full(added, len(old.bands) - 1), np.arange(old.ordinary, len(old.bands))
        ].astype(int)
    )


def _widened(tariff: Tariff, factors: tuple[Factor, ...]) -> Tariff:
    former = [_former_bands(old, new) for old, new in zip(tariff.factors, factors, strict=False)]
    return Tariff(
        factors,
        tuple(replace(pair, cell=pair.cell[np.ix_(former[pair.first], former[pair.second])]) for pair in tariff.pairs),
    )


def on_layout(supplied: Tariff, layout: Tariff) -> Tariff:
    """The supplied tariff's own prices, written in the wider layout that grew from it."""
    relativities, own = [np.ones(size) for size in layout.sizes], len(supplied.factors)
    for number, (old, new) in enumerate(zip(supplied.factors, layout.factors, strict=False)):
        relativities[number] = supplied.relativities[number][_former_bands(old, new)]
    relativities[len(layout.factors) : len(layout.factors) + len(supplied.pairs)] = supplied.relativities[own:]
    return replace(layout, base=supplied.base, relativities=tuple(relativities))
