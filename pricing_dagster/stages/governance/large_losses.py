"""Tests of the cost above the cap, which the other tests of calibration leave out as too noisy."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, Mask, total_by
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.governance.evidence import Evidence
from pricing_dagster.stages.governance.significance import critical_z, verdict, z_score
from pricing_dagster.stages.governance.verdicts import Result
from pricing_dagster.stages.losses.noise import as_events
from pricing_dagster.stages.models.explain import display_bands
from pricing_dagster.stages.models.validation import Validation

_LEAST_TO_TEST = 5  # large losses
_NOTABLE = 0.005  # of all cost. A peril with less above its cap cannot leave a segment much underpriced.
# The standard error of ln(expected excess). Over a fixed cap, cost inflates faster and emerges later.
_GEARING = 0.25


def _expected_excess(valid: Validation, peril: str, load: float) -> tuple[Floats, Floats]:
    """Each term's expected cost above the cap, and its mean capped claim at the same cost level."""
    count, cost = valid.expected_of(peril)
    large = valid.models.severity[peril].large
    return cost * load * (large.relativity(valid.codes) if large else 1.0), cost / np.maximum(count, 1e-300)


def _loads(evidence: Evidence, basis: str, column: str) -> dict[str, float]:
    return dict(evidence.table("large_losses").filter(basis=basis).select("peril", column).rows())


def underpriced_book(evidence: Evidence) -> Iterator[Result]:
    """The estimated load is tested and not a selected one, which may leave out what a reinsurer pays."""
    holdout = evidence.holdout
    limit = evidence.settings.calibration
    loads = _loads(evidence, "judged", "estimated_excess_load")
    expected = sum(_expected_excess(holdout, peril, load)[0].sum() for peril, load in loads.items())
    if np.count_nonzero(holdout.excess) < _LEAST_TO_TEST:
        return
    actual = holdout.excess.sum()
    past = evidence.release.excess
    gap = (holdout.capped.sum() + actual) / (holdout.expected_capped.sum() + expected) - 1
    one_loss = float(past @ past / past.sum())  # the cost-weighted mean excess, which is also the total's dispersion
    plausible = max(expected, one_loss * evidence.learning_share)  # years with no large loss might well have had one
    z = z_score(actual, plausible, one_loss * (1 + evidence.learning_share), _GEARING**2)
    if gap > limit and z > critical_z(2):
        finding = f"With what is above the cap, holdout cost is {1 + gap:.0%} of expected."
        yield Result("fail", finding, 1 + gap, 1 + limit, "large losses")


def segments(feature: Feature, exposure: Floats) -> tuple[list[str], Mask]:
    """Each band and, for a number, the bands up to and from each: their names, and the codes in them."""
    band, names = display_bands(feature, exposure)
    found = {name: band == number for number, name in enumerate(names)}
    ordered = names[:-1] if feature.is_numeric else []
    for number, name in list(enumerate(ordered))[1:-1]:
        ends = name.split(" to ")
        found[f"up to {ends[-1]}"] = band <= number
        found[f"from {ends[0]}"] = (band >= number) & (band < len(ordered))
    return list(found), np.array(list(found.values()))


@dataclass(frozen=True)
class _Segment:
    """`gap` is its excess beyond its share of the book's, over its whole expected cost.

    `total_z` tests that total, and `size_z` whether its large losses outrank the rest (Wilcoxon's rank-sum test).
    """

    feature: str
    words: str
    gap: float
    total_z: float
    size_z: float


def _segments_of(valid: Validation, peril: str, load: float, when: str) -> Iterator[_Segment]:
    own = valid.perils[peril]
    excess = own.by_term(own.excess, valid.blocks)[valid.terms]
    expected, mean_claim = _expected_excess(valid, peril, load)
    large = np.flatnonzero((excess > 0) & (mean_claim > 0))
    if len(large) < _LEAST_TO_TEST or expected.sum() < _NOTABLE * valid.expected_amount.sum():
        return
    size = excess[large] / mean_claim[large]
    events = as_events(size)
    centred_rank = pl.Series(size).rank().to_numpy() - (len(large) + 1) / 2
    # Both are scaled to the book, so that only a segment's share is tested.
    expected_events = expected / np.maximum(mean_claim, 1e-300)
    expected_events *= events.sum() / expected_events.sum()
    excess = excess[large] * expected.sum() / excess[large].sum()
    for feature, codes in zip(valid.models.spec.features, valid.codes, strict=True):
        names, inside = segments(feature, total_by(codes, valid.exposure, feature.size))
        losses = _by_segment(inside, codes[large], np.ones(len(large)))
        rank_variance = np.maximum(losses * (len(large) - losses), 1) * (len(large) + 1) / 12
        size_z = _by_segment(inside, codes[large], centred_rank) / np.sqrt(rank_variance)
        events_seen = _by_segment(inside, codes[large], events)
        events_due = _by_segment(inside, codes, expected_events)
        cost = _by_segment(inside, codes[large], excess)
        priced = _by_segment(inside, codes, expected)
        whole_cost = _by_segment(inside, codes, valid.expected_amount)
        for at in np.flatnonzero(priced > 0):
            times = cost[at] / priced[at]
            words = f"{when}, {feature.name} {names[at]} has {times:.1f} times the large losses that it is priced for"
            total_z = float(z_score(events_seen[at], events_due[at], 1.0))
            yield _Segment(feature.name, words, (cost[at] - priced[at]) / whole_cost[at], total_z, size_z[at])


def _by_segment(inside: Mask, codes: Ints, values: Floats) -> Floats:
    return np.asarray(inside @ total_by(codes, values, inside.shape[1]))


def underpriced_segments(evidence: Evidence) -> Iterator[Result]:
    """The holdout has few large losses, so the released prices are also set against those of all years."""
    tests = (("judged", evidence.holdout, "In the holdout"), ("release", evidence.release, "Over all years"))
    found: list[_Segment] = []
    for basis, valid, when in tests:
        for peril, load in _loads(evidence, basis, "excess_load").items():
            found += _segments_of(valid, peril, load, f"{when} for {peril}" if evidence.subject(peril) else when)
    limit = evidence.settings.calibration_by_band
    short = [segment for segment in found if segment.gap > limit and segment.total_z > critical_z()]
    # One segment among so many will be short by chance, so its total or its losses' sizes must single it out.
    failed = [segment for segment in short if max(segment.total_z, segment.size_z) > critical_z(2 * len(found))]
    if short:
        worst = max(failed or short, key=lambda segment: segment.total_z)
        finding = f"{worst.words}, which adds {worst.gap:.0%} to its cost."
        judged = verdict(is_material=True, is_significant=bool(failed))
        yield Result(judged, finding, 1 + worst.gap, 1 + limit, worst.feature)
