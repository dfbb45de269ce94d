"""Actual against expected, drift, ranking and coverage on new experience, and what to do about them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, total_by
from pricing_dagster.core.metrics import gini
from pricing_dagster.reviews.fresh import Fresh
from pricing_dagster.stages.audit.sealed import Sealed
from pricing_dagster.stages.features.spec import apply_spec, unfamiliar
from pricing_dagster.stages.governance.behaviour import drift_of, drift_results
from pricing_dagster.stages.governance.settings import Governance
from pricing_dagster.stages.governance.significance import critical_z, z_score
from pricing_dagster.stages.intervals.conformal import steadied
from pricing_dagster.stages.intervals.coverage import FALSE_ALARMS, judge_bins
from pricing_dagster.stages.losses.noise import claim_squares
from pricing_dagster.stages.models.explain import display_bands

LEAST_CLAIMS = 30
MOST_UNSEEN = 0.05
GINI_FALL = 0.03
_MEASURES = ("exposure", "count", "expected_count", "cost", "expected_cost")
# The first that has a reason is the conclusion: a refit also rebases and recalibrates.
ACTIONS = ("refit", "rebase the level", "recalibrate the intervals")


@dataclass
class Monitoring:
    review_id: str
    conclusion: str = "no action"
    reasons: list[str] = field(default_factory=list)
    valuation_date: str | None = None
    overall: dict[str, float] = field(default_factory=dict)
    by_period: list[dict[str, Any]] = field(default_factory=list)
    by_segment: list[dict[str, Any]] = field(default_factory=list)
    drift: dict[str, float] = field(default_factory=dict)
    unseen: dict[str, float] = field(default_factory=dict)
    gini: dict[str, float] = field(default_factory=dict)
    coverage: dict[str, Any] = field(default_factory=dict)


def _with_ratios(row: dict[str, Any]) -> dict[str, Any]:
    return row | {
        "count_ratio": row["count"] / max(row["expected_count"], 1e-300),
        "cost_ratio": row["cost"] / max(row["expected_cost"], 1e-300),
    }


def monitor(review: Sealed, fresh: Fresh | None, settings: Governance) -> Monitoring:
    found = Monitoring(review.review_id)
    if fresh is None:
        found.reasons = [f"The extract has no experience after the review's valuation date, {review.valuation_date}."]
        return found
    cells, terms = fresh.cells, fresh.codes.shape[1]
    by_term = {name: total_by(cells["term"].to_numpy(), cells[name].to_numpy(), terms) for name in _MEASURES}
    found.valuation_date = str(fresh.valuation_date)
    found.overall = _with_ratios({name: float(values.sum()) for name, values in by_term.items()})
    found.by_period = [
        _with_ratios(row) for row in cells.group_by("quarter").agg(pl.col(_MEASURES).sum()).sort("quarter").to_dicts()
    ]
    past = review.table("capped_claims").filter(basis="release")
    past = past.join(review.table("caps").select("basis", "peril", "scatter"), on=["basis", "peril"])
    amount, count, scatter = past.select("capped_amount", "claim_count", "scatter").to_numpy().T
    dispersion = max(
        float(claim_squares(amount, count, scatter).sum() / amount.sum()),
        float(
            ((by_term["cost"] - by_term["expected_cost"]) ** 2).sum()
            / max(found.overall["cost"], found.overall["expected_cost"])
        ),
    )
    reasons = {"refit": _mix(review, fresh, by_term, dispersion, settings, found), ACTIONS[1]: [], ACTIONS[2]: []}
    if found.overall["expected_count"] >= LEAST_CLAIMS:
        reasons["refit"] += _ranking(fresh, by_term, found)
        reasons[ACTIONS[1]] = _level(found.overall, dispersion, fresh.part_year_doubt, settings)
        reasons[ACTIONS[2]] = _coverage(review, fresh, found)
    found.conclusion = next((action for action in ACTIONS if reasons[action]), "no action")
    calm = (
        "No departure is both material and clear."
        if found.overall["expected_count"] >= LEAST_CLAIMS
        else "There are too few new claims to judge the prices yet."
    )
    found.reasons = [reason for action in ACTIONS for reason in reasons[action]] or [calm]
    return found


def _level(overall: dict[str, float], dispersion: float, doubt: float, settings: Governance) -> list[str]:
    gap = overall["cost_ratio"] - 1
    surprises = (
        z_score(overall["cost"], overall["expected_cost"], dispersion, doubt),
        z_score(overall["count"], overall["expected_count"], 1.2, doubt),
    )
    is_off = abs(gap) > settings.calibration and max(np.sign(gap) * z for z in surprises) > critical_z(2)
    return [
        f"Cost is {overall['cost_ratio']:.0%} of expected, after the review's development, trend and any seasons."
    ] * bool(is_off)


def _mix(
    review: Sealed, fresh: Fresh, by_term: dict[str, Floats], dispersion: float, settings: Governance, found: Monitoring
) -> list[str]:
    """Drift, unseen levels, and segments that depart from the book's own actual over expected."""
    spec, exposure = review.scorer.models.spec, by_term["exposure"]
    past = apply_spec(spec, review.columns("features"))
    past_exposure = review.columns("policy_predictions").where("basis", "release")["exposure"].to_numpy()
    drifts = {}
    for feature, codes, past_codes in zip(spec.features, fresh.codes, past, strict=True):
        before = total_by(past_codes, past_exposure, feature.size)
        drifts[feature.name] = drift_of(feature, before, codes, exposure)
        if share := float(exposure @ unfamiliar(feature, codes) / exposure.sum()):
            found.unseen[feature.name] = share
        band, names = display_bands(feature, before, 5)
        totals = {name: total_by(band[codes], values, len(names)) for name, values in by_term.items()}
        found.by_segment += [
            _with_ratios(
                {"feature": feature.name, "band": names[i]} | {name: float(totals[name][i]) for name in totals}
            )
            for i in np.flatnonzero(totals["exposure"])
        ]
    found.drift = {name: index for name, (index, _) in drifts.items()}
    reasons = [
        f"{result.subject} has drifted: its stability index is {result.figure:.2f}."
        for result in drift_results(drifts, settings)
        if result.verdict == "fail"
    ]
    reasons += [
        f"{name} is a value never seen on {share:.0%} of new exposure."
        for name, share in found.unseen.items()
        if share > MOST_UNSEEN
    ]
    overall, tests = found.overall, 2 * len(found.by_segment)
    for row in (
        row
        for row in found.by_segment
        if row["expected_count"] >= LEAST_CLAIMS and min(overall["cost"], overall["count"]) > 0
    ):
        gap = row["cost_ratio"] / overall["cost_ratio"] - 1
        claim_size = row["expected_cost"] / row["expected_count"] * overall["expected_count"] / overall["expected_cost"]
        # The segment's price had sampling error of its own, allowed for as half as much again.
        surprises = [
            z_score(row[name], row[f"expected_{name}"] * overall[f"{name}_ratio"], 1.5 * spread)
            for name, spread in (("cost", dispersion * max(claim_size, 1)), ("count", 1.2))
        ]
        row["departs"] = bool(
            abs(gap) > settings.calibration_by_band and max(np.sign(gap) * z for z in surprises) > critical_z(tests)
        )
        reasons += [
            f"{row['feature']} {row['band']} costs {gap:+.0%} against expected, beyond the book's own change."
        ] * row["departs"]
    return reasons


def _ranking(fresh: Fresh, by_term: dict[str, Floats], found: Monitoring) -> list[str]:
    """The Gini of claim counts, against what it would be if the frequencies were right."""
    rate, exposure = fresh.prices.frequency, by_term["exposure"]
    actual, expected = (gini(by_term[name], rate, exposure) for name in ("count", "expected_count"))
    found.gini = {
        "claims": actual,
        "claims_expected": expected,
        "cost": gini(by_term["cost"], fresh.prices.pure_premium, exposure),
    }
    # Each claim's rank is near uniform, so the Gini's variance is about 1 / (3 x claims).
    fell = expected - actual > GINI_FALL + critical_z() * np.sqrt(1 / (3 * max(found.overall["count"], 1)))
    return [f"The Gini of claim counts is {actual:.3f}, where {expected:.3f} was expected."] * bool(fell)


def _coverage(review: Sealed, fresh: Fresh, found: Monitoring) -> list[str]:
    if review.scorer.verdict == "fail":
        return ["The review's intervals failed their gate, and are withheld."]
    scorer, level, reasons, verdicts = review.scorer, review.results["coverage"]["level"], [], []
    by_peril = zip(scorer.models.perils, fresh.prices.severities, strict=True)
    severities = {None: fresh.prices.severity} | {
        peril: own for peril, own in by_peril if ("claim_cost", peril) in scorer.intervals
    }
    for peril, severity in severities.items():
        claims = fresh.claims.filter(pl.col("peril").str.to_lowercase() == peril.lower()) if peril else fresh.claims
        interval, predicted = scorer.intervals["claim_cost", peril], steadied(severity[claims["term"].to_numpy()])
        (lower, upper), cost = interval.around(predicted), claims["cost"].to_numpy()
        covered = (cost >= lower) & (cost <= upper)
        bins = judge_bins(covered, predicted, interval.least_size, level, FALSE_ALARMS / len(severities))
        verdicts.append(bins[0]["verdict"])
        found.coverage.setdefault("marginal", float(covered.mean()) if len(covered) else None)
        failed = (row for row in bins if row["verdict"] == "fail")
        reasons += [
            f"Intervals cover {row['coverage']:.0%} of new {peril + ' ' if peril else ''}claims in risk band "
            f"{row['decile']}."
            for row in failed
        ][:1]
    found.coverage["verdict"] = "fail" if reasons else verdicts[0]
    return reasons
