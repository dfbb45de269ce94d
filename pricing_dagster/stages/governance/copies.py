"""Tests, for the leakage gate, of whether a numeric feature copies a claim's cost or a price."""

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.stages.features.spec import Feature, as_numbers
from pricing_dagster.stages.governance.evidence import Evidence

_SAMPLE = 20_000  # terms
_LEAST_TERMS = 100
_LEAST_VALUES = 30
# Spearman's correlations.
_COPIES_COST = 0.95
_COPIES_PREMIUM = 0.98
_SETS_PRICE = 0.85

_MOST_INSTALMENTS = 15  # a month's premium is a copy of it too
_INSURED_AMOUNT = 2.5  # times the price, above which a feature is something insured and no premium

# Shares of variance that the other features explain.
_FORMULA_TOGETHER = 0.85
_FORMULA_ALONE = 0.8  # more, and it merely restates one feature
_RATE_EXPLAINED = 0.5
_LEAST_RATE_SPREAD = 0.02  # on the log scale
_TERMS_A_LEVEL = 20  # with fewer, a feature would explain anything
_BACKFITTING_PASSES = 4


def _correlation(first: Floats, second: Floats) -> float:
    """Of ranks, and 0 where either side does not vary."""
    ranks = pl.DataFrame({"a": first, "b": second}).select(pl.corr("a", "b", method="spearman")).item()
    return abs(ranks) if ranks is not None and np.isfinite(ranks) else 0.0


def copies_cost(evidence: Evidence, index: int) -> str | None:
    """A sum insured gives the cost of a total loss too, but terms without a claim have one as well."""
    release = evidence.release
    codes = release.codes[index]
    claimed = np.flatnonzero(release.amount > 0)[:_SAMPLE]
    others = np.bincount(codes[release.amount == 0], minlength=1)
    if len(claimed) < _LEAST_TERMS or others.max() <= others.sum() / 2:
        return None
    gives_cost = _correlation(codes[claimed].astype(float), release.amount[claimed]) > _COPIES_COST
    return "It all but gives the cost of a term's claims." if gives_cost else None


def copies_a_price(evidence: Evidence, index: int, feature: Feature) -> str | None:
    """Premium also follows what it is a rate on, such as a sum insured, which is a true rating factor."""
    release = evidence.release
    at = np.arange(0, len(release.terms), len(release.terms) // _SAMPLE + 1)
    values = as_numbers(evidence.features[feature.name].gather(at))
    at = at[~np.isnan(values)]
    values = values[~np.isnan(values)]
    if len(feature.points) < _LEAST_VALUES or not len(at):
        return None
    others = np.delete(release.codes[:, at], index, axis=0)
    price = release.prices.pure_premium[at]
    premiums = [] if evidence.rates is None else [evidence.rates[at], evidence.rates[at] * release.exposure[at]]
    could_be_insured = np.median(values) > _INSURED_AMOUNT * max(np.median(money) for money in (price, *premiums))
    for premium in premiums:
        is_as_large = np.median(values) > np.median(premium) / _MOST_INSTALMENTS
        follows = is_as_large and _correlation(values, premium) > _COPIES_PREMIUM
        if not follows or _is_a_rate_on(premium, values, others):
            continue
        if not could_be_insured or _is_a_formula(values, others):
            return "It is all but the premium, so the model would copy today's prices."
    if not could_be_insured and _correlation(values, price) > _SETS_PRICE and _is_a_formula(values, others):
        return "It is made from several other features and all but sets the price, as a technical premium does."
    return None


def _is_a_formula(values: Floats, others: Ints) -> bool:
    together, alone = _explained(np.log(values) if values.min() > 0 else values, others)
    return together > _FORMULA_TOGETHER and alone < _FORMULA_ALONE


def _is_a_rate_on(premium: Floats, values: Floats, others: Ints) -> bool:
    """Whether the other features set the premium for each unit of it. A copy of the premium holds them already."""
    both = (premium > 0) & (values > 0)
    if both.sum() < _LEAST_TERMS:
        return False
    log_rate = np.log(premium[both] / values[both])
    return bool(log_rate.std() > _LEAST_RATE_SPREAD and _explained(log_rate, others[:, both])[0] > _RATE_EXPLAINED)


def _explained(values: Floats, others: Ints) -> tuple[float, float]:
    """The share of its variance that the other features explain together, by backfitting, and the best alone."""
    residual = values - values.mean()
    whole = max(float(residual @ residual), 1e-300)
    usable = [codes for codes in others if _TERMS_A_LEVEL * len(np.unique(codes)) < len(codes)]

    def means(codes: Ints) -> Floats:
        return np.asarray((np.bincount(codes, residual) / np.maximum(np.bincount(codes), 1))[codes])

    alone = max((float(residual @ means(codes)) for codes in usable), default=0.0)
    for codes in usable * _BACKFITTING_PASSES:
        residual -= means(codes)
    return 1 - float(residual @ residual) / whole, alone / whole
