"""Actual against expected, drift, ranking and coverage on new experience, and what to do about them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, total_by
from pricing_dagster.core.metrics import gini
from pricing_dagster.reviews.fresh import Fresh
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.features.spec import apply_spec, unfamiliar
from pricing_dagster.stages.governance.behaviour import drift_of, drift_results
from pricing_dagster.stages.governance.settings import Governance
from pricing_dagster.stages.governance.significance import LEAST_CLAIMS, critical_z, z_score
from pricing_dagster.stages.intervals.conformal import steadied
from pricing_dagster.stages.intervals.coverage import FALSE_ALARMS, judge_bins
from pricing_dagster.stages.losses.noise import claim_squares
from pricing_dagster.stages.models.explain import display_bands

MOST_UNSEEN = 0.05  # of new exposure
GINI_FALL = 0.03
_COUNT_DISPERSION = 1.2  # variance over mean: claim numbers scatter a little more than Poisson
_SEGMENT_NOISE = 1.5  # a segment's price had sampling error of its own, taken as half that of its new experience
_SEGMENT_BANDS = 5
_MEASURES = ("exposure", "count", "expected_count", "cost", "expected_cost")

Conclusion = Literal["refit", "rebase the level", "recalibrate the intervals", "no action"]


@dataclass
class Monitoring:
    """`overall` and each row of `by_period` and `by_segment` give exposure and actual and expected claims and cost."""

    review_id: str
    conclusion: Conclusion = "no action"
    reasons: list[str] = field(default_factory=list)
    valuation_date: str | None = None
    overall: dict[str, float] = field(default_factory=dict)
    by_period: list[dict[str, Any]] = field(default_factory=list)
    by_segment: list[dict[str, Any]] = field(default_factory=list)
    drift: dict[str, float] = field(default_factory=dict)
    unseen: dict[str, float] = field(default_factory=dict)
    gini: dict[str, float] = field(default_factory=dict)
    coverage: dict[str, Any] = field(default_factory=dict)


def monitor(review: Sealed, fresh: Fresh | None, settings: Governance) -> Monitoring:
    """As with the gates, only a departure that is both material and significant calls for action."""
    found = Monitoring(review.review_id)
    if fresh is None:
        found.reasons = [f"The extract has no experience after the review's valuation date, {review.valuation_date}."]
        return found
    term = fresh.cells["term"].to_numpy()
    by_term = {name: total_by(term, fresh.cells[name].to_numpy(), fresh.codes.shape[1]) for name in _MEASURES}
    by_quarter = fresh.cells.group_by("quarter").agg(pl.col(_MEASURES).sum()).sort("quarter")
    found.valuation_date = str(fresh.valuation_date)
    found.overall = _with_ratios({name: float(values.sum()) for name, values in by_term.items()})
    found.by_period = [_with_ratios(row) for row in by_quarter.to_dicts()]
    dispersion = _cost_dispersion(review, by_term)
    # The first action that has a reason is the conclusion, as a refit also rebases and recalibrates.
    reasons: dict[Conclusion, list[str]] = {"refit": _mix(review, fresh, by_term, settings, found)}
    reasons["refit"] += _departing_segments(found, dispersion, settings.calibration_by_band)
    otherwise = "There are too few new claims to judge the prices yet."
    if found.overall["expected_count"] >= LEAST_CLAIMS:
        otherwise = "No departure is both material and clear."
        reasons["refit"] += _ranking(fresh, by_term, found)
        reasons["rebase the level"] = _level(found.overall, dispersion, fresh.part_year_variance, settings.calibration)
        reasons["recalibrate the intervals"] = _coverage(review, fresh, found)
    found.conclusion = next((action for action in reasons if reasons[action]), "no action")
    found.reasons = [reason for listed in reasons.values() for reason in listed] or [otherwise]
    return found


def _with_ratios(row: dict[str, Any]) -> dict[str, Any]:
    return row | {
        "count_ratio": row["count"] / max(row["expected_count"], 1e-300),
        "cost_ratio": row["cost"] / max(row["expected_cost"], 1e-300),
    }


def _cost_dispersion(review: Sealed, by_term: Mapping[str, Floats]) -> float:
    """Variance over mean of total capped cost: the greater of what the review's claims and the new ones show."""
    caps = review.table("caps").select("basis", "peril", "scatter")
    past = review.table("capped_claims").filter(basis="release").join(caps, on=["basis", "peril"])
    amount, count, scatter = past.select("capped_amount", "claim_count", "scatter").to_numpy().T
    in_review = claim_squares(amount, count, scatter).sum() / amount.sum()
    squared_errors = ((by_term["cost"] - by_term["expected_cost"]) ** 2).sum()
    since = float(squared_errors / max(by_term["cost"].sum(), by_term["expected_cost"].sum()))
    return max(float(in_review), since)


def _level(overall: Mapping[str, float], dispersion: float, level_variance: float, limit: float) -> list[str]:
    """The gap is in cost. Either cost or claim numbers may make it significant."""
    gap = overall["cost_ratio"] - 1
    z_scores = (
        z_score(overall["cost"], overall["expected_cost"], dispersion, level_variance),
        z_score(overall["count"], overall["expected_count"], _COUNT_DISPERSION, level_variance),
    )
    if abs(gap) > limit and max(np.sign(gap) * z for z in z_scores) > critical_z(2):
        ratio = overall["cost_ratio"]
        return [f"Cost is {ratio:.0%} of expected, after the review's development, trend and any seasons."]
    return []


def _mix(
    review: Sealed, fresh: Fresh, by_term: Mapping[str, Floats], settings: Governance, found: Monitoring
) -> list[str]:
    """Fill in each feature's drift, unseen values and segments, and give the reasons in the first two to refit."""
    spec = review.scorer.models.spec
    exposure = by_term["exposure"]
    past = apply_spec(spec, review.columns("features"))
    past_exposure = review.columns("policy_predictions").where("basis", "release")["exposure"].to_numpy()
    drifts = {}
    for feature, codes, past_codes in zip(spec.features, fresh.codes, past, strict=True):
        before = total_by(past_codes, past_exposure, feature.size)
        drifts[feature.name] = drift_of(feature, before, codes, exposure)
        unseen = float(exposure @ unfamiliar(feature, codes) / exposure.sum())
        if unseen:
            found.unseen[feature.name] = unseen
        band, names = display_bands(feature, before, _SEGMENT_BANDS)
        totals = {name: total_by(band[codes], values, len(names)) for name, values in by_term.items()}
        for at in np.flatnonzero(totals["exposure"]):
            figures = {name: float(values[at]) for name, values in totals.items()}
            found.by_segment.append(_with_ratios({"feature": feature.name, "band": names[at], **figures}))
    found.drift = {name: drift.stability_index for name, drift in drifts.items()}
    drifted = [
        f"{result.subject} has drifted: its stability index is {result.figure:.2f}."
        for result in drift_results(drifts, settings)
        if result.verdict == "fail"
    ]
    return drifted + [
        f"{name} is a value never seen on {share:.0%} of new exposure."
        for name, share in found.unseen.items()
        if share > MOST_UNSEEN
    ]


def _departing_segments(found: Monitoring, dispersion: float, limit: float) -> Iterator[str]:
    """Mark the segments whose actual over expected departs from the book's own, and name them."""
    book = found.overall
    if min(book["cost"], book["count"]) <= 0:
        return
    critical = critical_z(2 * len(found.by_segment))
    for row in found.by_segment:
        if row["expected_count"] < LEAST_CLAIMS:
            continue
        gap = row["cost_ratio"] / book["cost_ratio"] - 1
        relative_severity = (
            row["expected_cost"] / row["expected_count"] * book["expected_count"] / book["expected_cost"]
        )
        dispersions = {"cost": dispersion * max(relative_severity, 1), "count": _COUNT_DISPERSION}
        z_scores = [
            z_score(row[name], row[f"expected_{name}"] * book[f"{name}_ratio"], _SEGMENT_NOISE * own)
            for name, own in dispersions.items()
        ]
        row["departs"] = bool(abs(gap) > limit and max(np.sign(gap) * z for z in z_scores) > critical)
        if row["departs"]:
            yield f"{row['feature']} {row['band']} costs {gap:+.0%} against expected, beyond the book's own change."


def _ranking(fresh: Fresh, by_term: Mapping[str, Floats], found: Monitoring) -> list[str]:
    """The Gini of claim counts, against what it would be if the frequencies were right."""
    exposure = by_term["exposure"]
    actual = gini(by_term["count"], fresh.prices.frequency, exposure)
    expected = gini(by_term["expected_count"], fresh.prices.frequency, exposure)
    of_cost = gini(by_term["cost"], fresh.prices.pure_premium, exposure)
    found.gini = {"claims": actual, "claims_expected": expected, "cost": of_cost}
    # Each claim's rank is near uniform, so the Gini's variance is about 1 / (3 x claims).
    standard_error = np.sqrt(1 / (3 * max(found.overall["count"], 1)))
    if expected - actual > GINI_FALL + critical_z() * standard_error:
        return [f"The Gini of claim counts is {actual:.3f}, where {expected:.3f} was expected."]
    return []


def _coverage(review: Sealed, fresh: Fresh, found: Monitoring) -> list[str]:
    """The coverage gate's test on the new single claims: over all perils, and for each that has its own interval."""
    scorer = review.scorer
    if scorer.verdict == "fail":
        return ["The review's intervals failed their gate, and are withheld."]
    level = review.results["coverage"]["level"]
    severities: dict[str | None, Floats] = {None: fresh.prices.severity}
    for name, severity in zip(scorer.models.perils, fresh.prices.severities, strict=True):
        if ("claim_cost", name) in scorer.intervals:
            severities[name] = severity
    reasons = []
    for peril, severity in severities.items():
        claims = fresh.claims.filter(pl.col("peril").str.to_lowercase() == peril.lower()) if peril else fresh.claims
        interval = scorer.intervals["claim_cost", peril]
        predicted = steadied(severity[claims["term"].to_numpy()])
        lower, upper = interval.around(predicted)
        cost = claims["cost"].to_numpy()
        covered = (cost >= lower) & (cost <= upper)
        bins = judge_bins(covered, predicted, interval.least_size, level, FALSE_ALARMS / len(severities))
        if peril is None:
            found.coverage["marginal"] = float(covered.mean()) if len(covered) else None
            found.coverage["verdict"] = bins[0]["verdict"]
        failed = next((row for row in bins if row["verdict"] == "fail"), None)
        if failed:
            what = f"{peril} claims" if peril else "claims"
            reasons.append(f"Intervals cover {failed['coverage']:.0%} of new {what} in risk band {failed['decile']}.")
            found.coverage["verdict"] = "fail"
    return reasons
