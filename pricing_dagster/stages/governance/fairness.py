"""Gates on how each protected group is priced, and the table of the groups' figures."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.protected import LEAST_TERMS, Groups
from pricing_dagster.stages.governance.schemas import FAIRNESS
from pricing_dagster.stages.governance.significance import critical_z, verdict
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.models.explain import log_factors, sample_by_exposure

_LEAST_SAMPLED_TERMS = 100  # for a group's mean SHAP value
_LEAST_EFFECT = 0.01  # a feature that moves the log price less cannot carry a group into it


def parity_gap(values: Floats, overall: float) -> float:
    """(greatest - least) / overall.

    >>> round(parity_gap(np.array([1.412, 1.123]), 1.225), 3)
    0.236
    """
    return float(np.ptp(values) / overall)


class _Ratio(NamedTuple):
    """Each is given for each holdout term."""

    numerator: Floats
    denominator: Floats


def _ratios(evidence: Evidence) -> dict[str, _Ratio]:
    """The figures of the fairness table, by column."""
    holdout = evidence.holdout
    costs = evidence.costs
    price = holdout.prices.pure_premium * holdout.exposure
    ratios = {
        "mean_price": _Ratio(price, holdout.exposure),
        "actual_over_expected": _Ratio(costs.actual, costs.expected),
        "relative_error": _Ratio(np.abs(costs.actual - costs.expected), costs.expected),
    }
    if evidence.book.has_premium:
        ratios["premium_over_expected"] = _Ratio(evidence.charged[holdout.terms] * holdout.exposure, price)
    return ratios


def fairness_table(evidence: Evidence) -> pl.DataFrame:
    rows = []
    for groups in evidence.protected_groups:
        exposure = groups.total(evidence.holdout.exposure)
        totals = {name: [groups.total(part) for part in ratio] for name, ratio in _ratios(evidence).items()}
        for at in np.flatnonzero(groups.terms):
            size = {"terms": groups.terms[at], "exposure": exposure[at]}
            figures = {name: numerator[at] / denominator[at] for name, (numerator, denominator) in totals.items()}
            rows.append({"column": groups.column, "group": groups.names[at], **size, **figures})
    return FAIRNESS.from_rows(rows)


def _for_each_column(evidence: Evidence, test: Callable[[Groups], Result]) -> Iterator[Result]:
    if not evidence.protected:
        yield Result("not_applicable", "No protected column is named.")
    for groups in evidence.protected_groups:
        if len(groups.scored) < 2:
            yield Result("insufficient_data", f"Fewer than two groups have {LEAST_TERMS} terms.", subject=groups.column)
        else:
            yield test(groups)


def _parity(evidence: Evidence, figure: str, words: str, limit: float, noise: float | None) -> Iterator[Result]:
    """The gap in a figure between groups, relative to the book.

    `noise` is the figure's variance as a multiple of that of a group's holdout cost. With None the gate only warns.
    """

    def test(groups: Groups) -> Result:
        ratio = _ratios(evidence).get(figure)
        if ratio is None or ratio.numerator.sum() <= 0:
            lacking = "premium" if figure == "premium_over_expected" else "cost"
            return Result("not_applicable", f"The holdout has no {lacking}.", subject=groups.column)
        numerator = groups.total(ratio.numerator)[groups.scored]
        denominator = groups.total(ratio.denominator)[groups.scored]
        relative = numerator / denominator / (numerator.sum() / denominator.sum())
        gap = parity_gap(relative, 1.0)
        is_significant = noise is not None and _some_pair_differs(evidence, groups, relative, limit, noise)
        highest = groups.names[groups.scored[relative.argmax()]]
        lowest = groups.names[groups.scored[relative.argmin()]]
        finding = f"{words} is {gap:.1%} higher for {highest} than for {lowest}, relative to the book."
        return Result(verdict(gap > limit, is_significant), finding, gap, limit, groups.column)

    return _for_each_column(evidence, test)


def _some_pair_differs(evidence: Evidence, groups: Groups, relative: Floats, limit: float, noise: float) -> bool:
    """Groups are compared by 2 x the square root, on which scale a small group's chance excess is less skewed."""
    _, expected, dispersion = evidence.costs.by(groups.of_term, len(groups.names))
    variance = dispersion[groups.scored] / expected[groups.scored] * noise
    roots = 2 * np.sqrt(np.maximum(relative, 0))
    z = (roots[:, None] - roots) / np.sqrt(variance[:, None] + variance)
    pairs = len(relative) * (len(relative) - 1) * len(evidence.protected)
    is_material = relative[:, None] - relative > limit
    return bool((is_material & (z > critical_z(pairs))).any())


@gate(
    advice="Find why today's premium loads one group more. The proposed tables cannot use the column, so until they "
    "have earned, record the cause under governance.waivers."
)
def loss_ratio_parity(evidence: Evidence) -> Iterator[Result]:
    """Premium is known, so the only noise is the models' own sampling error."""
    limit = evidence.settings.loss_ratio_parity
    return _parity(evidence, "premium_over_expected", "Premium over expected cost", limit, evidence.learning_share)


@gate(
    advice="Record which risk factors explain the gap, or make the column a control under models.factors, so that "
    "none stands in for it."
)
def group_mean_gap(evidence: Evidence) -> Iterator[Result]:
    """Lawful risk factors may explain a gap in the mean price, so this only warns."""
    return _parity(evidence, "mean_price", "The mean price", evidence.settings.group_mean_gap, noise=None)


@gate(
    advice="The models misprice a group. Look for a lawful feature with models.candidates. If only the protected "
    "column explains it, say so under governance.waivers."
)
def calibration_parity(evidence: Evidence) -> Iterator[Result]:
    """Actual over expected capped cost, which has the noise of both the holdout and the models."""
    noise = 1 + evidence.learning_share
    limit = evidence.settings.calibration_parity
    return _parity(evidence, "actual_over_expected", "Actual over expected cost", limit, noise)


@gate(
    advice="The models are less accurate for one group. Look for a missing feature with models.candidates. If the "
    "group only has fewer claims, say so under governance.waivers."
)
def error_parity(evidence: Evidence) -> Iterator[Result]:
    """Sum of |actual - expected| over expected cost, which is taken to have half the variance of their ratio."""
    noise = (1 + evidence.learning_share) / 2
    limit = evidence.settings.error_parity
    return _parity(evidence, "relative_error", "Error for each unit of expected cost", limit, noise)


@gate(
    advice="Justify the feature as a risk factor in its own right, or under models.factors leave it out or make the "
    "protected column a control."
)
def proxy(evidence: Evidence) -> Iterator[Result]:
    """The range over groups of a feature's mean SHAP value, over its mean absolute value. It only warns."""
    return _for_each_column(evidence, lambda groups: _strongest_proxy(evidence, groups))


def _strongest_proxy(evidence: Evidence, groups: Groups) -> Result:
    holdout = evidence.holdout
    limit = evidence.settings.proxy
    sample = sample_by_exposure(holdout.exposure)
    shap = log_factors(holdout.models, holdout.codes[:, sample])[1]
    shap -= shap.mean(axis=1, keepdims=True)
    effect = np.abs(shap).mean(axis=1)
    members = (groups.of_term[sample] == group for group in groups.scored)
    means = [shap[:, inside].mean(axis=1) for inside in members if inside.sum() >= _LEAST_SAMPLED_TERMS]
    gaps = np.zeros(len(effect))
    if means:
        gaps = np.where(effect > _LEAST_EFFECT, np.ptp(means, axis=0) / np.maximum(effect, _LEAST_EFFECT), 0)
    worst = int(gaps.argmax())
    finding = "No feature's effect differs between groups."
    if gaps.any():
        feature = holdout.models.spec.names[worst]
        finding = f"{feature} differs most between groups, by {gaps[worst]:.2f} of its mean effect."
    return Result(verdict(gaps[worst] > limit, is_significant=False), finding, gaps[worst], limit, groups.column)
