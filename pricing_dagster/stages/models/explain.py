"""Why a risk has its price: factors that multiply back to it, and their summaries over the book."""

from itertools import combinations
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.models.pricing import TINY, PricingModels, Regression

SAMPLE = 4_000
CURVE_BANDS = 12
MOST_LEVELS = 20
_DEPENDENCE_RISKS = 400  # each is priced once in every band
_LEADING_FEATURES = 8  # whose pairs are all tried, since trees may join any of them
_LEAST_STRENGTH = 0.01


def _contributions(model: Regression, codes: Ints) -> tuple[float, Floats]:
    """A constant, and each feature's part of ln(prediction).

    A pair's effect is shared equally, and the trees' by SHAP.
    """
    parts = np.array(
        [table.take(feature_codes) for table, feature_codes in zip(model.additive.effects, codes, strict=True)]
    )
    for pair in model.additive.interactions:
        parts[list(pair.features)] += pair.effect(codes) / 2
    constant = 0.0
    if model.trees and codes.shape[1]:
        constant, shap = model.trees.shap(codes)
        parts[list(model.trees.inputs.features)] += shap
    return constant, parts


def log_factors(models: PricingModels, codes: Ints) -> tuple[float, Floats]:
    """A base, and for each feature and risk a log factor: base x exp(their sum) is the pure premium.

    Perils and their large losses add, and factors multiply, so a feature's factors are averaged over them with
    logarithmic-mean weights (the log-mean Divisia index), which leaves no remainder.
    """
    bases = []
    parts = []
    for frequency, severity in zip(models.frequency.values(), models.severity.values(), strict=True):
        frequency_constant, frequency_parts = _contributions(frequency, codes)
        severity_constant, severity_parts = _contributions(severity, codes)
        base = frequency.level * frequency.load * severity.level * severity.load
        base *= np.exp(frequency_constant + severity_constant)
        large = severity.large
        if large:
            bases.append(base * large.share * large.level)
            parts.append(frequency_parts + severity_parts + _contributions(Regression(large.additive), codes)[1])
            base *= 1 - large.share
        bases.append(base)
        parts.append(frequency_parts + severity_parts)
    logs = [part.sum(axis=0) for part in parts]
    base = float(sum(bases))
    whole = _log_mean(base, np.log(sum(each * np.exp(log) for each, log in zip(bases, logs, strict=True)) / base))
    return base, np.asarray(
        sum(_log_mean(each, log) / whole * part for each, log, part in zip(bases, logs, parts, strict=True))
    )


def _log_mean(base: float, log_ratio: Floats) -> Floats:
    """The logarithmic mean, (b - a) / ln(b / a), of a = `base` and b = `base` x exp(`log_ratio`)."""
    safe = np.where(log_ratio == 0, 1.0, log_ratio)
    return base * np.where(log_ratio == 0, 1.0, np.expm1(safe) / safe)


def factor_table(models: PricingModels, codes: Ints) -> pl.DataFrame:
    """For each risk: `base`, a factor for each feature, and their product, `pure_premium`."""
    base, logs = log_factors(models, codes)
    factors = {f"factor_{name}": np.exp(log) for name, log in zip(models.spec.names, logs, strict=True)}
    return pl.DataFrame(
        {"base": np.full(codes.shape[1], base), **factors, "pure_premium": base * np.exp(logs.sum(axis=0))}
    )


def sample_by_exposure(exposure: Floats, size: int = SAMPLE) -> Ints:
    """Rows at even steps through the book's exposure, so that plain means over them are weighted ones."""
    return np.asarray(np.searchsorted(np.cumsum(exposure), (np.arange(size) + 0.5) / size * exposure.sum()))


def importance(models: PricingModels, sample: Ints) -> list[dict[str, Any]]:
    """Each feature's mean absolute log factor about its own mean, largest first."""
    logs = log_factors(models, sample)[1]
    size = np.abs(logs - logs.mean(axis=1, keepdims=True)).mean(axis=1).round(12)
    return [
        {"feature": models.spec.names[i], "importance": size[i], "share": size[i] / max(size.sum(), TINY)}
        for i in np.argsort(-size, kind="stable")
    ]


def display_bands(
    feature: Feature, exposure: Floats, count: int = CURVE_BANDS, levels: int = MOST_LEVELS
) -> tuple[Ints, list[str]]:
    """A band for each code, and the bands' names: `count` ranges of about equal exposure, or the largest `levels`."""
    seen = np.flatnonzero(exposure)
    if not feature.is_numeric:
        shown = np.sort(seen[np.argsort(-exposure[seen], kind="stable")[:levels]])
        band = np.full(feature.size, len(shown))
        band[shown] = np.arange(len(shown))
        return band, [*(feature.labels[code] for code in shown), "(other)"]
    share = (np.cumsum(exposure[1:]) - exposure[1:] / 2) / max(exposure[1:].sum(), TINY)
    place = np.arange(len(share))
    if len(share) > count:  # narrower bands at both ends, where risk often moves fastest
        angle = np.arccos(np.clip(1 - 2 * share, -1, 1))
        place = np.minimum(angle / np.pi * count, count - 1).astype(int)
    band = np.unique(place, return_inverse=True)[1]
    ends = [np.array(feature.points)[band == number][[0, -1]] for number in range(band.max(initial=-1) + 1)]
    names = [short(low) if low == high else f"{short(low)} to {short(high)}" for low, high in ends]
    return np.r_[len(names), band], [*names, "(missing)"]


def short(number: float) -> str:
    """Four figures have no comma, as they are often a year."""
    if abs(number) < 1_000:
        return f"{number:.4g}"
    return f"{number:.0f}" if abs(number) < 10_000 else f"{number:,.0f}"


def curves(models: PricingModels, codes: Ints, sample: Ints, totals: dict[str, Floats]) -> list[dict[str, Any]]:
    """One-way experience and partial dependence, by band of each feature.

    `totals` holds each term's exposure, claims, large claims and loaded cost, what a flat rate and the model
    expect of that cost, and the model's capped cost.
    """
    few = sample[:, :: max(1, sample.shape[1] // _DEPENDENCE_RISKS)]
    average = models.price(few).pure_premium.mean()
    rows = []
    for index, feature in enumerate(models.spec.features):
        by_code = {name: total_by(codes[index], values, feature.size) for name, values in totals.items()}
        band, names = display_bands(feature, by_code["exposure"])
        by_band = {name: total_by(band, values, len(names)) for name, values in by_code.items()}
        present = np.flatnonzero(by_band["exposure"])
        moved = np.tile(few, len(present))
        moved[index] = np.concatenate(
            [sample_by_exposure(by_code["exposure"] * (band == number), few.shape[1]) for number in present]
        )
        dependence = models.price(moved).pure_premium.reshape(len(present), -1).mean(axis=1) / average
        relative = {
            name: by_band[name][present] / by_band["flat"][present] / (totals[name].sum() / totals["flat"].sum())
            for name in ("observed", "modelled")
        }
        rows += [
            {
                "feature": feature.name,
                "position": position,
                "band": names[number],
                "partial_dependence": dependence[position],
                "load": by_band["modelled"][number] / by_band["capped"][number] - 1,
                **{name: by_band[name][number] for name in ("exposure", "claims", "large_claims")},
                **{name: values[position] for name, values in relative.items()},
            }
            for position, number in enumerate(present)
        ]
    return rows


def interactions(models: PricingModels, sample: Ints, ranked: list[str], most: int = 10) -> list[dict[str, Any]]:
    """For risks x and z, f(x) - f(x with z's a) - f(x with z's b) + f(x with both) is zero unless a and b interact."""
    regressions = [*models.frequency.values(), *models.severity.values()]
    pairs = {pair.features for model in regressions for pair in model.additive.interactions}
    pairs |= set(combinations(sorted(models.spec.names.index(name) for name in ranked[:_LEADING_FEATURES]), 2))
    own = sample[:, ::4]
    other = own[:, np.random.default_rng(0).permutation(own.shape[1])]

    def swapped(*features: int) -> Floats:
        codes = own.copy()
        codes[list(features)] = other[list(features)]
        return np.log(models.price(codes).pure_premium)

    start = swapped()
    alone = {index: swapped(index) for index in set().union(*pairs)}
    strength = {(a, b): float(np.std(start - alone[a] - alone[b] + swapped(a, b)) / 2) for a, b in sorted(pairs)}
    strongest = sorted(
        (pair for pair in strength if strength[pair] > _LEAST_STRENGTH), key=lambda pair: -strength[pair]
    )[:most]
    return [
        {"feature": models.spec.names[a], "other_feature": models.spec.names[b], "strength": strength[a, b]}
        for a, b in strongest
    ]
