"""The one path by which a frequency or severity model is trained, in a review and in `fit_models` alike.

`fit_relativities` needs no tuning, `add_trees` takes what `tuning.tune` chose, and `balance` sets the level. They are
apart so that a caller can run the first beside tuning, and free the regression rows before the last.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.glm.additive import Additive
from pricing_dagster.stages.glm.fit import flat
from pricing_dagster.stages.glm.rows import Rows, thinned
from pricing_dagster.stages.models.large import fit_large
from pricing_dagster.stages.models.pricing import LargeLosses, Regression
from pricing_dagster.stages.models.relativities import Glm, fit_glm, winsorize_severity
from pricing_dagster.stages.models.trees import LEAST_FOR_TREES, Residuals, TreeParameters, Trees, tree_inputs
from pricing_dagster.stages.models.tuning import Choice

_SLOWER = 3  # times as many trees as in tuning, each with that much less of a learning rate
_CLAIM_FREE_ROWS = 8  # for each claim, in the sample that the trees are fitted to
_LEAST_ROWS = 10_000


@dataclass(frozen=True)
class Fit:
    """A model's relativities, before it has a level. `large` holds those of the cost above the cap, if they vary."""

    additive: Additive
    claims: float
    converged: bool
    large: Additive | None = None
    trees: Trees | None = None


def fit_relativities(
    rows: Rows,
    features: Sequence[Feature],
    excess: Floats | None = None,
    size: Additive | None = None,
    *,
    is_departure: bool = False,
) -> Fit:
    """The additive model and, given each severity row's `excess` over the cap, the model of large losses.

    A model that `is_departure` from a tariff says nothing of the size of a claim, so large losses do not follow it.
    """
    glm = fit_glm(rows, features, size)
    if excess is None:
        return Fit(glm.additive, rows.claims, glm.converged)
    if is_departure:
        unexplained = excess / np.exp(glm.additive.log_relativity(rows.codes))
        large = fit_large(rows, unexplained, Glm(flat(features)), features)
    else:
        large = fit_large(rows, excess, glm, features)
    return Fit(glm.additive, rows.claims, glm.converged and large.converged, None if large.is_flat else large)


def add_trees(fit: Fit, rows: Rows, features: Sequence[Feature], choice: Choice | None, seed: int) -> Fit:
    """Fit the trees that tuning chose, if any, with the additive model as their offset."""
    if choice is None or rows.claims < LEAST_FOR_TREES:
        return fit
    inputs = tree_inputs(rows, features, fit.additive)
    if not inputs.features:
        return fit
    relativity = np.exp(fit.additive.log_relativity(rows.codes))
    rows = winsorize_severity(rows, relativity)
    predicted = rows.levelled_by_period(relativity)
    residuals = Residuals.of(*thinned(rows, predicted, _CLAIM_FREE_ROWS, _LEAST_ROWS), inputs, features)
    booster = residuals.booster(_slowed(choice, rows.claims), seed, rows.dispersion(predicted))
    return replace(fit, trees=Trees(inputs, booster.fit(residuals.pool)))


def _slowed(choice: Choice, claims: float) -> TreeParameters:
    """Trials learn fast to be cheap. The kept model takes smaller steps, and more of them with more data."""
    more = np.sqrt(claims / choice.claims)
    return replace(
        choice.parameters,
        iterations=max(1, round(choice.parameters.iterations * _SLOWER * more)),
        learning_rate=choice.parameters.learning_rate / _SLOWER,
    )


@dataclass(frozen=True)
class Balanced:
    """A model, and the weighted `total` of its predictions for the risks that it was balanced on."""

    model: Regression
    total: float


def balance(
    fit: Fit,
    codes: Ints,
    exposure: Floats,
    actual: float,
    frequency: Regression | None = None,
    excess_share: float = 0.0,
) -> Balanced:
    """The model at the level where its weighted total over these risks is `actual`.

    Frequency is weighted by exposure, and severity by the claims that `frequency` expects. `excess_share` of the
    price moves to the risks that bring large losses, which changes no total.
    """
    weight = exposure
    glm_weight = exposure
    if frequency is not None:
        weight = exposure * frequency.predict(codes)
        glm_weight = exposure * frequency.predict(codes, glm=True)
    model = Regression(fit.additive, fit.trees)
    relativity = model.predict(codes)
    glm_relativity = model.predict(codes, glm=True) if model.trees else relativity
    model = replace(
        model, level=_level(actual, relativity, weight), glm_level=_level(actual, glm_relativity, glm_weight)
    )
    if fit.large is not None and excess_share > 0 and model.level > 0:
        average = np.average(np.exp(fit.large.log_relativity(codes)), weights=weight * (model.level * relativity))
        model = replace(model, large=LargeLosses(fit.large, float(1 / average), excess_share))
    return Balanced(model, float(model.level * relativity @ weight))


def _level(actual: float, relativity: Floats, weight: Floats) -> float:
    total = float(relativity @ weight)
    return actual / total if total else 0.0
