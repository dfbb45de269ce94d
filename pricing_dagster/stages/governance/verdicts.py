"""The gates by name, and the rule that they share: fail only what is both material and clear."""

from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats
from pricing_dagster.stages.governance.settings import METRICS

# Each gate's chance of failing a correct model. With the coverage gate's own 1%, all together stay under 5%.
FALSE_ALARM = 0.003
_BOUND = "Improve the features, or review the bound under governance.performance."
ADVICE = {
    "coverage": "Do not quote the intervals: find what changed in the holdout, or try another intervals.score.",
    **dict.fromkeys(map(str, METRICS), _BOUND),
    "challenger_flat": "The models found patterns that did not last: find what changed, or use fewer features.",
    "challenger_glm": "The trees cost accuracy on the holdout: set models.trials to 0 to release the GLM.",
    "challenger_tariff": "Today's tariff ranks risks better: add the rating factors that it has and the model lacks.",
    "challenger_approved": "Keep the approved review, or restore the features that it had.",
    "calibration": "Find what moved the level, and select the trend, step or development that explains it.",
    "calibration_by_band": "Look at the band that is off in the lift chart, or at its large losses, and for a feature "
    "missing there.",
    "stability": "Find what changed between the folds' years before relying on the ranking.",
    "loss_ratio_parity": "Find why today's premium loads one group more, and correct the tariff or justify it.",
    "group_mean_gap": "Record which risk factors explain the gap.",
    "calibration_parity": "The model misprices a group: look for a lawful feature that explains the difference.",
    "error_parity": "The model is less accurate for one group: look for a feature missing there.",
    "proxy": "Justify the feature as a risk factor in its own right, or remove it.",
    "out_of_time": "Give the policies dates or a year, and at least two years of them, or waive this gate.",
    "split_overlap": "Check policies.id and policies.group, and materialise cv_folds again.",
    "train_serve_skew": "Make every transform depend on its own row alone, and run the review again.",
    "leakage": "Remove the feature, or replace it with its value as known when the term began.",
    "robustness": "Smooth or band the feature, or declare its direction under features.monotone.",
    "monotonicity": "Check the direction under features.monotone against the one-way chart.",
    "drift": "Check that the feature is coded as before, and that the change of mix is real.",
    "maturity": "Load the missing claims, give development under losses, or set an earlier valuation_date.",
    "unexplained_experience": "Find the cause. Correct the data, or declare a real step under losses.selections.",
    "development": "Give claims.valued_on or claims.transaction_date, or a triangle or factors under "
    "losses.development; select a tail; or if claims do not move, say why in losses.development.final.",
    "trend": "Check that no claims are missing, then select the trend or the step under losses.selections.",
    "premium": "Correct policies.premium or policies.premium_is, or say why it is real under rates.premium_as_charged.",
    "rate_level": "Give every change of the last two years in rates.rate_changes, as it worked out on the book, and "
    "any indexation that no feature shows in rates.premium_trend.",
    "current_tariff": "Supply the tariff in force, or give the change that brought it in under rates.rate_changes.",
}
_WORST_FIRST = ("fail", "warn", "pass", "insufficient_data", "not_applicable")


@dataclass(frozen=True)
class Result:
    gate: str
    verdict: str
    finding: str
    figure: float | None = None
    threshold: float | None = None
    subject: str | None = None
    lower: float | None = None
    upper: float | None = None


def clear(tests: int = 1) -> float:
    """The standard errors at which the worst of this many one-sided tests is more than chance."""
    return NormalDist().inv_cdf(1 - FALSE_ALARM / max(tests, 1))


def verdict(material: bool, is_clear: bool) -> str:
    return "fail" if material and is_clear else "warn" if material else "pass"


def surprise(
    actual: Floats | float, expected: Floats | float, dispersion: Floats | float, doubt: float = 0.0
) -> Floats:
    """How many standard errors a total is from what was expected, by the signed root of its deviance.

    That follows a Poisson or compound Poisson total closely even where claims are few. `dispersion`
    is its variance over its mean, and `doubt` the variance of ln(expected) itself.
    """
    actual = np.maximum(actual, 1e-12)
    deviance = 2 * (actual * np.log(actual / expected) - actual + expected)
    return np.asarray(np.sign(actual - expected) * np.sqrt(np.maximum(deviance, 0) / (dispersion + doubt * expected)))


def verdicts(gates: pl.DataFrame) -> dict[str, str]:
    """Each gate's worst verdict over its subjects."""
    worst = gates.group_by("gate", maintain_order=True).agg("verdict")
    return {gate: min(found, key=_WORST_FIRST.index) for gate, found in worst.rows()}
