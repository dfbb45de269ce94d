"""Gates on how each protected group is priced. Protected columns are read here and nowhere else."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.levels import level_names
from pricing_dagster.stages.features.spec import fit_spec
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.schemas import FAIRNESS
from pricing_dagster.stages.governance.verdicts import Result, clear, verdict
from pricing_dagster.stages.ingest.schemas import FILE_PREFIX
from pricing_dagster.stages.models.explain import display_bands, log_factors, sample_by_exposure

LEAST_TERMS = 30
NAMES = ("loss_ratio_parity", "group_mean_gap", "calibration_parity", "error_parity", "proxy")
_MOST_VALUES = 12


def parity_gap(values: Floats, overall: float) -> float:
    """(greatest - least) / overall.

    >>> round(parity_gap(np.array([1.412, 1.123]), 1.225), 3)
    0.236
    """
    return float(np.ptp(values) / overall)


def _groups(evidence: Evidence, column: str) -> tuple[Ints, list[str]]:
    """A number with many values, such as age, is put in bands."""
    cells = evidence.raw_policies[FILE_PREFIX + column].gather(evidence.holdout.column("policy_row"))
    numbers = level_names(cells).cast(pl.Float64, strict=False)
    if numbers.count() == cells.count() and cells.n_unique() > _MOST_VALUES:
        feature = fit_spec(numbers.to_frame(), [cells.name], [], {}).features[0]
        codes = feature.encode(numbers)
        band, names = display_bands(feature, total_by(codes, evidence.holdout.exposure, feature.size), 5)
        return band[codes], names
    feature = fit_spec(cells.to_frame(), [], [cells.name], {}).features[0]
    return feature.encode(cells), feature.labels


def _ratios(evidence: Evidence) -> dict[str, tuple[Floats, Floats]]:
    """Each figure of the fairness table, as a numerator and a denominator for each term."""
    holdout, book, costs = evidence.holdout, evidence.book, evidence.costs
    price = holdout.prices.pure_premium * holdout.exposure
    ratios = {
        "mean_price": (price, holdout.exposure),
        "actual_over_expected": (costs.actual, costs.expected),
        "relative_error": (np.abs(costs.actual - costs.expected), costs.expected),
    }
    if book.has_premium:
        ratios["premium_over_expected"] = (
            evidence.charged[holdout.terms] * holdout.exposure,
            price,
        )
    return ratios


def fairness_table(evidence: Evidence) -> pl.DataFrame:
    rows: list[dict[str, Any]] = []
    for column in evidence.protected:
        group, names = _groups(evidence, column)
        terms = np.bincount(group, minlength=len(names))
        exposure = total_by(group, evidence.holdout.exposure, len(names))
        totals = {
            name: [total_by(group, part, len(names)) for part in parts] for name, parts in _ratios(evidence).items()
        }
        rows += [
            {"column": column, "group": names[i], "terms": terms[i], "exposure": exposure[i]}
            | {name: a[i] / b[i] for name, (a, b) in totals.items()}
            for i in np.flatnonzero(terms)
        ]
    return FAIRNESS.from_rows(rows)


def fairness_gates(evidence: Evidence) -> Iterator[Result]:
    if not evidence.protected:
        yield from (Result(gate, "not_applicable", "No protected column is named.") for gate in NAMES)
    for column in evidence.protected:
        group, names = _groups(evidence, column)
        scored = np.flatnonzero(np.bincount(group) >= LEAST_TERMS)
        if len(scored) < 2:
            yield from (
                Result(gate, "insufficient_data", f"Fewer than two groups have {LEAST_TERMS} terms.", subject=column)
                for gate in NAMES
            )
        else:
            yield from _parities(evidence, column, group, names, scored)
            yield _proxy(evidence, column, group, scored)


def _parities(evidence: Evidence, column: str, group: Ints, names: list[str], scored: Ints) -> Iterator[Result]:
    ratios, share = _ratios(evidence), evidence.learning_share
    # The variance of each group's log cost in the holdout. The models learned that cost with `share` times as much.
    _, expected, dispersion = evidence.costs.by(group, len(names))
    noise = dispersion[scored] / expected[scored]
    gates = (
        ("loss_ratio_parity", "premium_over_expected", "Premium over expected cost", noise * share),
        ("group_mean_gap", "mean_price", "The mean price", None),
        ("calibration_parity", "actual_over_expected", "Actual over expected cost", noise * (1 + share)),
        ("error_parity", "relative_error", "Error for each unit of expected cost", noise * (1 + share) / 2),
    )
    for gate, name, words, variance in gates:
        if name not in ratios or ratios[name][0].sum() <= 0:
            yield Result(
                gate,
                "not_applicable",
                "The holdout has no premium." if gate == NAMES[0] else "The holdout has no cost.",
                subject=column,
            )
            continue
        top, bottom = (total_by(group, part, len(names))[scored] for part in ratios[name])
        values, limit = top / bottom / (top.sum() / bottom.sum()), getattr(evidence.settings, gate)
        is_clear, gaps = False, values[:, None] - values
        if variance is not None:  # square roots, on which scale a small group's chance excess is not so lopsided
            roots = 2 * np.sqrt(np.maximum(values, 0))
            z = (roots[:, None] - roots) / np.sqrt(variance[:, None] + variance)
            is_clear = bool(
                ((gaps > limit) & (z > clear(len(scored) * (len(scored) - 1) * len(evidence.protected)))).any()
            )
        gap = parity_gap(values, 1.0)
        finding = (
            f"{words} is {gap:.1%} higher for {names[scored[values.argmax()]]} than for "
            f"{names[scored[values.argmin()]]}, relative to the book."
        )
        yield Result(gate, verdict(gap > limit, is_clear), finding, gap, limit, column)


def _proxy(evidence: Evidence, column: str, group: Ints, scored: Ints) -> Result:
    """A feature that hardly moves the price cannot carry a group into it, and is passed over."""
    holdout, limit = evidence.holdout, evidence.settings.proxy
    sample = sample_by_exposure(holdout.exposure)
    shap = log_factors(holdout.models, holdout.codes[:, sample])[1]
    shap -= shap.mean(axis=1, keepdims=True)
    size = np.abs(shap).mean(axis=1)
    means = [
        shap[:, group[sample] == number].mean(axis=1) for number in scored if (group[sample] == number).sum() >= 100
    ]
    gaps = np.where(size > 0.01, np.ptp(means, axis=0) / np.maximum(size, 0.01), 0) if means else np.zeros(len(size))
    worst = int(gaps.argmax())
    finding = (
        f"{holdout.models.spec.names[worst]} differs most between groups, by {gaps[worst]:.2f} of its mean effect."
        if gaps.any()
        else "No feature's effect differs between groups."
    )
    return Result("proxy", verdict(gaps[worst] > limit, False), finding, gaps[worst], limit, column)
