"""Gates on how the released models respond to their features, and on whether those features have moved."""

from collections.abc import Iterator

import numpy as np

from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.core.metrics import stability_index
from pricing_dagster.stages.features.spec import Feature, as_numbers
from pricing_dagster.stages.governance.definition import gate
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.settings import Governance
from pricing_dagster.stages.governance.significance import critical_z, verdict
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.models.explain import display_bands, sample_by_exposure
from pricing_dagster.stages.rates.tariff import Tariff

NUDGE = 0.02


@gate(advice="Smooth or band the feature, or declare its direction under features.monotone.")
def robustness(evidence: Evidence) -> Iterator[Result]:
    release, limit = evidence.release, evidence.settings.robustness
    sample = sample_by_exposure(release.exposure, 1_000)
    codes, changes = release.codes[:, sample], {}
    price = release.models.price(codes).pure_premium
    for index, feature in enumerate(release.models.spec.features):
        if len(feature.points) > 1:
            values = as_numbers(evidence.features[feature.name].gather(sample))
            # 2% of a calendar year or a latitude is most of its range, so the move is held to a fifth of the spread.
            step = np.minimum(NUDGE * np.abs(values), np.std(feature.points) / 5)
            moved = np.tile(codes, 2)
            moved[index] = feature.encode_numbers(np.r_[values + step, values - step])
            changes[feature.name] = float(
                np.abs(release.models.price(moved).pure_premium / np.tile(price, 2) - 1).mean()
            )
    if not changes:
        yield Result("not_applicable", "There is no numeric feature.")
        return
    worst = max(changes, key=changes.__getitem__)
    yield Result(
        verdict(changes[worst] > limit, True),
        f"Moving {worst} by 2% moves prices most, by {changes[worst]:.1%} on average.",
        changes[worst],
        limit,
    )


@gate(advice="Check the direction under features.monotone against the one-way chart.")
def monotonicity(evidence: Evidence) -> Iterator[Result]:
    declared = [
        (index, feature)
        for index, feature in enumerate(evidence.release.models.spec.features)
        if feature.monotone and len(feature.points) > 1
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
    release, steps = evidence.release, len(feature.points)
    grid = np.repeat(release.codes[:, sample_by_exposure(release.exposure, 40)], steps, axis=1)
    grid[index] = np.tile(np.arange(1, steps + 1), 40)
    price = np.log(release.models.price(grid).pure_premium).reshape(40, steps)
    return (
        "The models move against the declared direction." if (feature.monotone * np.diff(price) < -1e-9).any() else None
    )


def _breaks_in_tables(evidence: Evidence, feature: Feature) -> str | None:
    tariff = Tariff.from_frame(evidence.table("proposed_tables"), "relativity")
    for factor, relativity in zip(tariff.factors, tariff.relativities, strict=False):
        if factor.feature == feature.name and (feature.monotone * np.diff(relativity[:-1]) < -1e-9).any():
            return (
                "The proposed table moves against the declared direction: today's is too far out of order for "
                "rates.level_bound to mend."
            )
    return None


def _data_disagree(evidence: Evidence, index: int, feature: Feature, tests: int) -> str | None:
    """A model held to the wrong direction is merely flat, so the claims themselves are asked."""
    release = evidence.release
    codes, expected = release.codes[index], release.expected_count
    share = total_by(codes, expected, feature.size)[1:]
    rank = np.r_[0, (np.cumsum(share) - share / 2) / share.sum() - 0.5][codes]
    information = float(expected @ rank**2)
    slope = feature.monotone * float((release.count - expected) @ rank) / information
    cost_slope = feature.monotone * float(
        (release.capped - release.expected_capped) @ rank / (release.expected_capped @ rank**2)
    )
    if max(slope, cost_slope) < -0.1 and -slope * np.sqrt(information / evidence.counts.dispersion) > critical_z(tests):
        return f"Claims clearly run the other way, by {-cost_slope:.0%} of cost from one end to the other."
    return None


def drift_of(feature: Feature, before: Floats, codes: Ints, exposure: Floats) -> tuple[float, bool]:
    """The stability index of some rows against earlier exposure by code, and whether it is more than chance."""
    after = total_by(codes, exposure, feature.size)
    band, names = display_bands(feature, before, 10)
    index = stability_index(total_by(band, before, len(names)), total_by(band, after, len(names)))
    return index, index * min(before.sum(), after.sum()) / 2 > len(names) + 5 * np.sqrt(2 * len(names))


def drift_results(drifts: dict[str, tuple[float, bool]], settings: Governance) -> Iterator[Result]:
    """A row for each feature that has moved, or else for the one that has moved most."""
    ranked = sorted(drifts, key=lambda name: -drifts[name][0])
    for name in [name for name in ranked if drifts[name][0] >= settings.drift_warn] or ranked[:1]:
        index, is_clear = drifts[name]
        found = verdict(index >= settings.drift_warn, is_clear and index >= settings.drift)
        yield Result(
            found,
            f"The stability index of its mix against the training years is {index:.3f}.",
            index,
            settings.drift,
            name,
        )


@gate(advice="Check that the feature is coded as before, and that the change of mix is real.")
def drift(evidence: Evidence) -> Iterator[Result]:
    holdout, book = evidence.holdout, evidence.book
    if book.cv_folds["split"][-1] != "out_of_time":
        yield Result("not_applicable", "The holdout is no later than the training rows.")
        return
    trained = book.by_term(book.exposure, ~book.holdout)
    drifts = {
        feature.name: drift_of(feature, total_by(codes, trained, feature.size), codes[holdout.terms], holdout.exposure)
        for feature, codes in zip(holdout.models.spec.features, holdout.all_codes, strict=True)
    }
    yield from drift_results(drifts, evidence.settings)
