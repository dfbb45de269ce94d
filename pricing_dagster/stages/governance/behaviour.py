"""Gates on how the released models respond to their features, and on whether those features have moved."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.metrics import stability_index
from pricing_dagster.stages.features.spec import Feature, as_numbers
from pricing_dagster.stages.features.tariff.tables import Tariff
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.settings import Governance
from pricing_dagster.stages.governance.significance import critical_z, verdict, worst_of
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.models.explain import display_bands, sample_by_exposure

NUDGE = 0.02
_NUDGED_TERMS = 1_000
_SWEPT_TERMS = 40  # each is priced at every value of a monotone feature
_ROUNDING = 1e-9
_MATERIAL_REVERSAL = 0.1  # in actual over expected, from one end of a feature to the other
_DRIFT_BANDS = 10
_DRIFT_STANDARD_DEVIATIONS = 5


class Drift(NamedTuple):
    stability_index: float
    is_significant: bool


@gate(advice="Give the feature more smoothing under models.factors, which also keeps it from the trees.")
def robustness(evidence: Evidence) -> Iterator[Result]:
    """The mean absolute change in price when a numeric feature moves 2% either way, for those with most."""
    release = evidence.release
    limit = evidence.settings.robustness
    sample = sample_by_exposure(release.exposure, _NUDGED_TERMS)
    codes = release.codes[:, sample]
    changes = {}
    price = release.models.price(codes).pure_premium
    for index, feature in enumerate(release.models.spec.features):
        if len(feature.points) > 1:
            values = as_numbers(evidence.features[feature.name].gather(sample))
            # 2% of a calendar year or a latitude is most of its range, so the move is held to a fifth of the spread.
            step = np.minimum(NUDGE * np.abs(values), np.std(feature.points) / 5)
            moved = np.tile(codes, 2)
            moved[index] = feature.encode_numbers(np.r_[values + step, values - step])
            moved_price = release.models.price(moved).pure_premium
            changes[feature.name] = float(np.abs(moved_price / np.tile(price, 2) - 1).mean())
    if not changes:
        yield Result("not_applicable", "There is no numeric feature.")
        return
    moves = np.array(list(changes.values()))
    for at in worst_of(moves, moves > limit):
        finding = f"Moving it by 2% moves prices by {moves[at]:.1%} on average."
        yield Result(verdict(moves[at] > limit, is_significant=True), finding, moves[at], limit, list(changes)[at])


@gate(advice="Check the direction against the one-way chart, and correct or remove it under features.monotone.")
def monotonicity(evidence: Evidence) -> Iterator[Result]:
    """A declared direction must hold in the models, in the proposed tables and in the claims."""
    declared = [
        (index, feature)
        for index, feature in enumerate(evidence.release.models.spec.features)
        if feature.monotone and len(feature.points or feature.levels) > 1
    ]
    if not declared:
        yield Result("not_applicable", "No direction is declared.")
    for index, feature in declared:
        broken = (
            _breaks_in_model(evidence, index, feature)
            or _breaks_in_tables(evidence, feature)
            or _data_disagree(evidence, index, feature, len(declared))
        )
        way = "rises" if feature.monotone > 0 else "falls"
        yield Result(
            "fail" if broken else "pass",
            broken or f"The price only {way} with it, in the models and in the tables.",
            subject=feature.name,
        )


def _breaks_in_model(evidence: Evidence, index: int, feature: Feature) -> str | None:
    release = evidence.release
    points = len(feature.points or feature.levels)
    grid = np.repeat(release.codes[:, sample_by_exposure(release.exposure, _SWEPT_TERMS)], points, axis=1)
    grid[index] = np.tile(np.arange(1, points + 1), _SWEPT_TERMS)
    log_price = np.log(release.models.price(grid).pure_premium).reshape(_SWEPT_TERMS, points)
    if (feature.monotone * np.diff(log_price) < -_ROUNDING).any():
        return "The models move against the declared direction."
    return None


def _breaks_in_tables(evidence: Evidence, feature: Feature) -> str | None:
    tariff = Tariff.from_frame(evidence.table("proposed_tables"), "relativity")
    for factor, relativity in zip(tariff.factors, tariff.relativities, strict=False):
        moves = feature.monotone * np.diff(relativity[: factor.ordinary])
        if factor.feature == feature.name and (moves < -_ROUNDING).any():
            return (
                "The proposed table moves against the declared direction: today's is too far out of order for "
                "rates.level_bound to mend, or a selection under rates.tables breaks it."
            )
    return None


def _data_disagree(evidence: Evidence, index: int, feature: Feature, tests: int) -> str | None:
    """A model held to the wrong direction is merely flat, so its residuals are tested for a slope (a score test).

    slope = sum of (actual - expected) x rank / sum of expected x rank^2, with the rank from -0.5 to 0.5.
    """
    release = evidence.release
    codes = release.codes[index]
    expected = release.expected_count
    by_value = total_by(codes, expected, feature.size)[1:]
    rank = np.r_[0, (np.cumsum(by_value) - by_value / 2) / by_value.sum() - 0.5][codes]  # code 0 is a missing value
    information = float(expected @ rank**2)
    count_slope = feature.monotone * float((release.count - expected) @ rank) / information
    cost_residual = release.capped - release.expected_capped
    cost_slope = feature.monotone * float(cost_residual @ rank / (release.expected_capped @ rank**2))
    z = -count_slope * np.sqrt(information / evidence.counts.dispersion)
    if max(count_slope, cost_slope) < -_MATERIAL_REVERSAL and z > critical_z(tests):
        return f"Claims clearly run the other way, by {-cost_slope:.0%} of cost from one end to the other."
    return None


def drift_of(feature: Feature, before: Floats, codes: Ints, exposure: Floats) -> Drift:
    """The population stability index of some rows, against the earlier exposure by code in `before`.

    With no drift, the index x half the lesser exposure is at most about chi-squared, with a degree for each band.
    """
    after = total_by(codes, exposure, feature.size)
    band, names = display_bands(feature, before, _DRIFT_BANDS)
    bands = len(names)
    index = stability_index(total_by(band, before, bands), total_by(band, after, bands))
    chi_squared = index * min(before.sum(), after.sum()) / 2
    return Drift(index, chi_squared > bands + _DRIFT_STANDARD_DEVIATIONS * np.sqrt(2 * bands))


def drift_results(drifts: Mapping[str, Drift], settings: Governance) -> Iterator[Result]:
    """A result for each feature that has moved, or else for the one that has moved most."""
    ranked = sorted(drifts, key=lambda name: -drifts[name].stability_index)
    moved = [name for name in ranked if drifts[name].stability_index >= settings.drift_warn]
    for name in moved or ranked[:1]:
        index, is_significant = drifts[name]
        found = verdict(index >= settings.drift_warn, is_significant and index >= settings.drift)
        finding = f"The stability index of its mix against the training years is {index:.3f}."
        yield Result(found, finding, index, settings.drift, name)


@gate(
    advice="If the feature was recoded, map it back in features.transforms. If part of the book has gone, take it out"
    " with policies.exclude. If the mix has really moved, say so under governance.waivers."
)
def drift(evidence: Evidence) -> Iterator[Result]:
    """Each feature's mix in the holdout, against that in the training years."""
    holdout = evidence.holdout
    book = evidence.book
    if not evidence.is_out_of_time:
        yield Result("not_applicable", "The holdout is no later than the training rows.")
        return
    trained = book.by_term(book.exposure, ~book.holdout)
    drifts = {
        feature.name: drift_of(feature, total_by(codes, trained, feature.size), codes[holdout.terms], holdout.exposure)
        for feature, codes in zip(holdout.models.spec.features, holdout.all_codes, strict=True)
    }
    yield from drift_results(drifts, evidence.settings)
