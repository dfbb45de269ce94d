"""Fitting one frequency or severity model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, weighted_quantile
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.glm.fit import fit_additive, fit_if_promising, fit_size, flat
from pricing_dagster.stages.glm.rows import Rows, thinned
from pricing_dagster.stages.models.pricing import LargeLosses, Regression
from pricing_dagster.stages.models.trees import Residuals, Trees, tree_inputs

LEAST_TO_COMPARE = 2  # rows with a claim
LEAST_FOR_TREES = 50  # claims
_LIMITS = (0.95, 0.98, 0.995, 1.0)
_SLOWER = 3


def tamed(rows: Rows, predicted: Floats, shares: tuple[float, ...] = (0.998,)) -> Rows:
    """Severity rows with the most surprising costs drawn in, so that none decides a relativity alone.

    The limit is whichever of these quantiles of actual over expected estimates relativities most
    precisely. The cost taken off returns when the model is balanced.
    """
    if rows.is_poisson:
        return rows
    ratio = rows.observed / predicted

    def precision(limit: float) -> float:
        return float(
            np.average(ratio * (ratio <= limit), weights=rows.weight) ** 2 / (np.var(np.minimum(ratio, limit)) + 1e-12)
        )

    limit = max(weighted_quantile(ratio, rows.weight, np.array(shares)), key=precision)
    return replace(rows, observed=np.where(ratio > limit, limit * predicted, rows.observed))


@dataclass(frozen=True)
class Glm:
    """The relativities of the `usual` claim, and what the `tail` of surprising costs adds. Frequency has no tail."""

    usual: Additive
    tail: Additive | None = None

    @property
    def additive(self) -> Additive:
        return self.usual if self.tail is None else replace(self.usual.plus(self.tail), variances=self.usual.variances)


def fit_glm(rows: Rows, features: Sequence[Feature], size: Additive | None = None) -> Glm:
    """However few the claims, a feature is priced as far as they bear it out. `size` saves severity one fit."""
    if np.count_nonzero(rows.observed) < LEAST_TO_COMPARE:
        return Glm(flat(features))
    if rows.is_poisson:
        return Glm(fit_additive(rows, features))
    # A cost is surprising only for its own risk, so sizes are measured before any cost is drawn in.
    size = size or fit_size(rows, features)
    steady = tamed(rows, np.exp(size.log_relativity(rows.codes)), _LIMITS)
    additive = fit_additive(steady, features, detail=not size.is_flat)
    if np.mean(steady.observed < rows.observed) < 0.01:
        return Glm(additive)
    # Large claims may fall on some risks more than others. Where that is clear, it is priced.
    offset = additive.log_relativity(rows.codes)
    tail = fit_if_promising(tamed(rows, np.exp(offset)), features, offset, step=True)
    return Glm(additive, None if tail.is_flat else tail)


def add_trees(
    rows: Rows, features: Sequence[Feature], additive: Additive, choice: dict[str, Any] | None, seed: int
) -> Regression:
    """Fit the trees that tuning chose, if any. The result is not yet balanced."""
    if choice is None or rows.claims < LEAST_FOR_TREES:
        return Regression(additive)
    inputs = tree_inputs(rows, features, additive)
    if not inputs.features:
        return Regression(additive)
    relativity = np.exp(additive.log_relativity(rows.codes))
    rows = tamed(rows, relativity)
    predicted = rows.levelled_by_period(relativity)
    residuals = Residuals.of(*thinned(rows, predicted, per_claim=8, least=10_000), inputs, features)
    booster = residuals.booster(_slowed(choice, rows.claims), seed, rows.dispersion(predicted))
    return Regression(additive, Trees(inputs, booster.fit(residuals.pool)))


def _slowed(choice: dict[str, Any], claims: float) -> dict[str, Any]:
    """Trials learn fast to be cheap.

    The kept model covers the same ground in smaller steps, and more with more data.
    """
    parameters = dict(choice)
    more = np.sqrt(claims / parameters.pop("claims"))
    parameters["iterations"] = max(1, round(parameters["iterations"] * _SLOWER * more))
    parameters["learning_rate"] /= _SLOWER
    return parameters


def balanced(
    model: Regression, codes: Ints, weight: Floats, actual: float, glm_weight: Floats | None = None
) -> Regression:
    """The model with the levels at which its predictions, times `weight`, add up to `actual`."""
    unit = replace(model, level=1.0, glm_level=1.0)
    whole = unit.predict(codes)
    additive = unit.predict(codes, glm=True) if model.trees else whole
    totals = float(whole @ weight), float(additive @ (weight if glm_weight is None else glm_weight))
    level, glm_level = (actual / total if total else 0.0 for total in totals)
    return replace(model, level=level, glm_level=glm_level)


def with_large_losses(
    model: Regression, large: Additive | None, share: float, codes: Ints, expected_claims: Floats
) -> Regression:
    """The severity model with `share` of its price moved to the risks that bring large losses. No total changes."""
    if large is None or share <= 0 or model.level <= 0:
        return model
    average = np.average(np.exp(large.log_relativity(codes)), weights=expected_claims * model.predict(codes))
    return replace(model, large=LargeLosses(large, float(1 / average), share))
