"""Fitting one frequency or severity model."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from pricing_dagster.arrays import Floats, Ints, total_by, weighted_quantile
from pricing_dagster.features.spec import Feature
from pricing_dagster.glm.additive import Additive
from pricing_dagster.glm.fit import fit_additive, flat
from pricing_dagster.glm.rows import Rows, thinned
from pricing_dagster.models.pricing import Regression
from pricing_dagster.models.trees import Residuals, Trees, tree_inputs

LEAST_CLAIMS = 50  # below this a peril gets a flat rate
_LIMITS = (0.95, 0.98, 0.995, 1.0)
_SLOWER = 3


def by_period(rows: Rows, relativity: Floats) -> Floats:
    """Predictions with each period at its own level, so that what is left is about the features."""
    periods = int(rows.period.max()) + 1
    score = total_by(rows.period, rows.score(relativity), periods)
    information = total_by(rows.period, rows.information(relativity), periods)
    overall = 1 + score.sum() / information.sum()
    level = 1 + score / np.maximum(information, 1e-300)
    return np.asarray(relativity * np.maximum(level, overall / 100)[rows.period])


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


def fit_glm(rows: Rows, features: Sequence[Feature]) -> Additive:
    if rows.claims < LEAST_CLAIMS:
        return flat(features)
    if rows.is_poisson:
        return fit_additive(rows, features)
    rough = fit_additive(tamed(rows, np.ones(len(rows)), _LIMITS), features, detail=False)
    steady = tamed(rows, np.exp(rough.log_relativity(rows.codes)), _LIMITS)
    additive = rough if rough.is_flat else fit_additive(steady, features)
    if np.mean(steady.observed < rows.observed) < 0.01:
        return additive
    # Large claims may fall on some risks more than others. Where that is clear, it is priced.
    offset = additive.log_relativity(rows.codes)
    tail = fit_additive(tamed(rows, np.exp(offset)), features, detail=False, offset=offset)
    return replace(additive, effects=tuple(a + b for a, b in zip(additive.effects, tail.effects, strict=True)))


def add_trees(
    rows: Rows, features: Sequence[Feature], additive: Additive, choice: dict[str, Any] | None, seed: int
) -> Regression:
    """Fit the trees that tuning chose, if any. The result is not yet balanced."""
    if choice is None or rows.claims < LEAST_CLAIMS or not (inputs := tree_inputs(rows, features, additive)).features:
        return Regression(additive)
    relativity = np.exp(additive.log_relativity(rows.codes))
    rows = tamed(rows, relativity)
    predicted = by_period(rows, relativity)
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
