"""Holdout metrics, their standard errors, and the gates on them."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations

import numpy as np
import polars as pl

from pricing_dagster.core import metrics
from pricing_dagster.core.arrays import Z90, Floats, Mask
from pricing_dagster.stages.governance.definition import Gate, gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.schemas import PERFORMANCE
from pricing_dagster.stages.governance.settings import METRICS, SCORES, Bound, Metric
from pricing_dagster.stages.governance.significance import LEAST_CLAIMS, critical_z, verdict
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.models.validation import Validation

_CLAIMS_A_SET = 15
_FEWEST_SETS = 4
_MOST_SETS = 20
_UNKNOWN_ERROR = 1e9  # as good as infinite, which a table may not hold


def measure(valid: Validation, metric: str, keep: Mask | None = None, *, flat: bool = False) -> float | None:
    """One metric, on all terms or some. `flat` measures one price for all, at the model's level."""
    at = slice(None) if keep is None else keep
    exposure = valid.exposure[at]
    if metric in ("gamma_deviance", "mape"):
        claims = valid.claims
        own = np.ones(len(claims.at), dtype=bool) if keep is None else keep[claims.at]
        cost = claims.capped[own]
        count = claims.count[own]
        peril = claims.peril[own]
        expected = claims.expected_capped[own]
        if flat:
            expected = (np.bincount(peril, count * expected) / np.maximum(np.bincount(peril, count), 1e-300))[peril]
        return float(getattr(metrics, metric)(cost, expected, count)) if own.any() else None
    if metric.endswith("gini"):
        cost = valid.capped if metric == "capped_gini" else valid.amount
        return 0.0 if flat else metrics.gini(cost[at], valid.prices.pure_premium[at], exposure)
    actual, expected = (
        (valid.count[at], valid.expected_count[at])
        if metric == "poisson_deviance"
        else (valid.amount[at], valid.expected_amount[at])
    )
    if flat:
        expected = exposure * expected.sum() / exposure.sum()
    if metric == "poisson_deviance":
        return metrics.poisson_deviance(actual, expected, exposure)
    return float(getattr(metrics, metric)(actual / exposure, expected / exposure, exposure))


def _measured(basis: str, model: str, valid: Validation) -> dict[str, str | float | None]:
    """Every metric, and Murphy's decomposition of the Poisson deviance."""
    flat = model == "flat"
    expected = valid.exposure * valid.expected_count.sum() / valid.exposure.sum() if flat else valid.expected_count
    return {
        "basis": basis,
        "model": model,
        **{str(metric): measure(valid, metric, flat=flat) for metric in METRICS},
        **metrics.murphy(valid.count, expected, valid.exposure),
        "actual_over_expected": valid.capped.sum() / valid.expected_capped.sum(),
    }


def performance_of_folds(folds: Mapping[str, Validation]) -> pl.DataFrame:
    return PERFORMANCE.from_rows([_measured(name, "model", valid.afresh()) for name, valid in folds.items()])


def performance(holdout: Validation, glm: Validation, folds: Mapping[str, Validation]) -> pl.DataFrame:
    rivals = {"model": holdout, "glm": glm, "flat": holdout}
    judged = PERFORMANCE.from_rows([_measured("judged", model, valid) for model, valid in rivals.items()])
    return pl.concat([judged, performance_of_folds(folds)])


def standard_error(valid: Validation, metric: str) -> float:
    """By random groups: the metric's standard deviation over k sets of policyholders, over the root of k."""
    sets = int(np.clip(valid.count.sum() // _CLAIMS_A_SET, _FEWEST_SETS, _MOST_SETS))
    group = valid.column("group")
    set_of_term = np.random.default_rng(0).integers(sets, size=group.max() + 1)[group]
    measured = (measure(valid, metric, set_of_term == number) for number in np.unique(set_of_term))
    values = [value for value in measured if value is not None]
    if len(values) < 2:
        return _UNKNOWN_ERROR
    widening = 1 + 2.5 / (len(values) - 1)  # about Student's t over the normal, at the gates' level
    return float(np.std(values, ddof=1) / np.sqrt(len(values)) * widening)


def _gini_error_from_variance(valid: Validation, cost: Floats, variance: Floats) -> float:
    """From each term's variance of cost. Gini is the mean, by cost, of 2 x a risk's rank - 1."""
    tie = np.unique(valid.prices.pure_premium, return_inverse=True)[1]
    share = np.bincount(tie, valid.exposure) / valid.exposure.sum()
    place = (2 * share.cumsum() - share - 1)[tie]
    place -= place @ cost / cost.sum()
    return float(np.sqrt(place**2 @ variance) / cost.sum())


def _metric_error(valid: Validation, metric: str) -> float:
    """A random group may hold only two or three cells, whose Gini cannot show what one large loss does."""
    error = standard_error(valid, metric)
    if metric != "lorenz_gini" or valid.amount.sum() <= 0:
        return error
    return max(error, _gini_error_from_variance(valid, valid.amount, (valid.amount - valid.expected_amount) ** 2))


def _metric_gate(metric: Metric) -> Gate[Evidence]:
    @gate(name=metric, advice="Add to features, or review the bound under governance.performance.")
    def within_bound(evidence: Evidence) -> Result:
        bounds = {"lorenz_gini": Bound(min_score=0), **evidence.settings.performance}
        figure = evidence.table("performance").filter(basis="judged", model="model")[metric][0]
        if metric not in bounds:
            return Result("not_applicable", "No bound is set.", figure)
        if figure is None or evidence.holdout.count.sum() < LEAST_CLAIMS:
            return Result("insufficient_data", f"The holdout has under {LEAST_CLAIMS} claims.", figure)
        is_score = metric in SCORES
        limit = (bounds[metric].min_score if is_score else bounds[metric].max_error) or 0.0
        miss = limit - figure if is_score else figure - limit
        error = _metric_error(evidence.holdout, metric)
        return Result(
            verdict(miss >= 0, miss > critical_z(len(bounds)) * error),
            f"It is {figure:.4g} on the holdout, against a {'floor' if is_score else 'ceiling'} of {limit:g}.",
            figure,
            limit,
            lower=figure - Z90 * error,
            upper=figure + Z90 * error,
        )

    return within_bound


METRIC_GATES = tuple(_metric_gate(metric) for metric in METRICS)


def _gini_error(evidence: Evidence, valid: Validation) -> float:
    """A year's own scatter misses the large claims that it happened not to have, so the model's is a floor."""
    modelled = _gini_error_from_variance(valid, valid.expected_capped, evidence.cost_variance_in(valid))
    return max(standard_error(valid, "capped_gini"), modelled)


@gate(
    advice="Find what changed, in actual_over_expected by year. Leave the feature out under models.factors, or end "
    "the review before unsound data with valuation_date."
)
def stability(evidence: Evidence) -> Iterator[Result]:
    """The greatest fall in Gini on capped cost, from one fold to a later one."""
    folds = ((name, valid.afresh()) for name, valid in evidence.folds.items())
    gini = {name: measure(valid, "capped_gini") or 0.0 for name, valid in folds if valid.count.sum() >= LEAST_CLAIMS}
    if len(gini) < 2:
        yield Result("insufficient_data", f"Fewer than two folds validate on {LEAST_CLAIMS} claims.")
        return
    # A later fold has more to learn from, so only a fall is a sign of trouble.
    earlier, later = max(combinations(gini, 2), key=lambda pair: gini[pair[0]] - gini[pair[1]])
    fall = max(gini[earlier] - gini[later], 0.0)
    limit = evidence.settings.stability
    errors = (_gini_error(evidence, evidence.folds[name].afresh()) for name in (earlier, later))
    is_significant = fall > limit and fall > critical_z(len(gini)) * math.hypot(*errors)
    finding = f"Gini on capped cost, by fold, is {', '.join(f'{value:.3f}' for value in gini.values())}."
    yield Result(verdict(fall > limit, is_significant), finding, fall, limit)
