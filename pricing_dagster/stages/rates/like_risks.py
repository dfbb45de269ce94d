"""The premium in the policy file, checked against the length of its term and against like risks."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, Mask, robust_spread
from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.features.spec import Feature
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.glm.convergence import warn_not_converged
from pricing_dagster.stages.glm.fit import fit_additive
from pricing_dagster.stages.glm.rows import Rows
from pricing_dagster.stages.ingest.settings import Policies
from pricing_dagster.stages.rates.settings import AsCharged

ODD_RATIO = 8.0  # to like risks, either way
_ODD_SPREADS = 6.0  # in a book whose premium the features explain poorly, this many standard deviations
_IMPLAUSIBLE_RATIO = 30.0  # to the book's median, past which a row cannot help to say what like risks pay
_EXTREME = 0.01  # the share of a number's points at each end, where one point stands for a wide range
_SAMPLE = 20_000
_LEAST_TERMS = 30
_RECENT_QUARTERS = 8
_MOST_QUARTERS = 40
# The slope of a premium's departure from like risks' on what another reading would change. At 1 it is all misread.
_OUT_OF_STEP = 0.3
_MISREAD = 0.8
_MONTH_LENGTHS = 0.11  # ln(31 / 28) and a little. One price for a month of any length is no misreading.
_SIGNIFICANT = 5.0  # standard errors
_MOST_DEPARTURE = 400  # times like risks' premium, a little more than a day's mistaken for a year's
_REFIT_SHARE = 0.001  # of terms. With more found odd, like risks' premium is fitted again without them.


@dataclass(frozen=True)
class PremiumReview:
    """Annual premiums, one for each term.

    `as_read` follows `policies.premium_is`, and `reread` follows `reading`, which fits like risks best. `like` is
    what like risks paid at about the same time, and `relativity` the same with time left out. `out_of_step`
    is the premium in doubt where another reading fits only in part.
    """

    as_read: Floats
    reading: str
    reread: Floats
    like: Floats
    relativity: Floats
    is_odd: Mask
    out_of_step: Floats | None

    @property
    def odd_kinds(self) -> dict[str, Mask]:
        return {"nil": self.reread <= 0, "outlying": self.is_odd & (self.reread > 0)}

    def charged(self, as_charged: AsCharged) -> Floats:
        """With like risks' premium in place of any odd one that is not stated to be real."""
        rate = self.reread.copy()
        for kind, rows in self.odd_kinds.items():
            if not getattr(as_charged, kind):
                rate[rows] = self.like[rows]
        return rate


def _sample(keep: Mask) -> Ints:
    rows = np.flatnonzero(keep)
    return rows if len(rows) <= _SAMPLE else np.sort(np.random.default_rng(0).choice(rows, _SAMPLE, replace=False))


def _log(rate: Floats) -> Floats:
    return np.asarray(np.log(np.maximum(rate, 1e-300)))


def _relativity(rate: Floats, usable: Mask, quarter: Ints, features: Sequence[Feature], codes: Ints) -> Floats:
    """An additive model of the premium. Each quarter has a level of its own, so no feature stands in for time."""
    rows = _sample(usable)
    if len(rows) < _LEAST_TERMS:
        return np.ones(len(rate))
    sample = Rows(False, codes.take(rows, axis=1), rate[rows], np.ones(len(rows)), quarter[rows])
    tariff = fit_additive(sample, features, detail=False)
    if not tariff.converged:
        warn_not_converged("The model of like risks' premium")
    return np.asarray(np.exp(tariff.log_relativity(codes)))


def _plausible(rate: Floats, exposure: Floats, cost: Floats) -> Mask:
    """The terms whose rate can be learned from.

    Rates far from the book's are taken for placeholders, unless their claims' cost lies at least half as far in the
    same direction, on a log scale. Then they are a real class of risk.
    """
    paid = _log(rate[_sample(rate > 0)])
    distance = _log(rate) - np.median(paid)
    is_usual = np.abs(distance) < max(np.log(_IMPLAUSIBLE_RATIO), _ODD_SPREADS * robust_spread(paid))

    def log_cost(rows: Mask) -> float:
        return float(np.log(max(cost[rows].sum() / exposure[rows].sum(), 1e-300)))

    usable = is_usual.copy()
    for far in (~is_usual & (distance > 0), ~is_usual & (distance < 0) & (rate > 0)):
        if far.sum() >= _LEAST_TERMS:
            gap = np.median(distance[far]) - np.log(np.average(np.exp(distance[is_usual]), weights=exposure[is_usual]))
            usable |= far & ((log_cost(far) - log_cost(is_usual)) / gap > 0.5)
    return np.asarray(usable)


def _readings(book: Book, raw_policies: Columns, exposure: Floats, policies: Policies) -> dict[str, Floats]:
    """The annual premium that each other value of `policies.premium_is` would give."""
    rows = book.experience["policy_row"].gather(book.first_row)
    raw = raw_policies[rows].frame(["premium", "term_share", "start_date", "end_date"])
    premium = raw["premium"].to_numpy()
    readings = {"written": premium / exposure}
    if policies.time == "dates":
        earned_to = book.experience["to_date"].gather(book.last_row)
        days = (pl.col("end_date") - pl.col("start_date")).dt.total_days().clip(1)
        elapsed = raw.select((earned_to - pl.col("start_date")).dt.total_days() / days * pl.col("term_share"))
        readings = {"earned": premium / exposure, "written": premium * elapsed.to_series().to_numpy() / exposure}
    if not policies.several_risks_a_row:
        readings["annual"] = premium
    return {name: rate for name, rate in readings.items() if name != policies.premium_is}


def _better_reading(
    as_read: Floats, others: dict[str, Floats], relativity: Floats, exposure: Floats, recent: Mask
) -> tuple[str | None, float]:
    """A misread premium departs from like risks' by just what the right reading would change.

    Gives the reading that explains most, if any does, and the share of its change that is seen.
    """
    rows = _sample(recent & (as_read > 0))
    if len(rows) < _LEAST_TERMS:
        return None, 0.0
    weight = exposure[rows] / exposure[rows].sum()
    departure = _log(as_read[rows] / relativity[rows])
    departure = np.clip(departure - np.median(departure), -np.log(_MOST_DEPARTURE), np.log(_MOST_DEPARTURE))
    departure -= weight @ departure
    explained = []
    for name, rate in others.items():
        change = _log(rate[rows]) - _log(as_read[rows])
        change -= np.median(change)
        change[np.abs(change) < _MONTH_LENGTHS] = 0
        change -= weight @ change
        spread = weight @ change**2
        if spread < 1e-4:  # the two readings hardly differ
            continue
        slope = -(weight * change) @ departure / spread
        error = np.linalg.norm(weight * change * (departure + slope * change)) / spread
        if slope > max(_OUT_OF_STEP, _SIGNIFICANT * error):
            explained.append((slope**2 * spread, name, float(slope)))
    return max(explained)[1:] if explained else (None, 0.0)


def _is_extreme(features: Sequence[Feature], codes: Ints) -> Mask:
    """The terms at either end of a numeric feature, where like risks' premium is least certain."""
    found = np.zeros(codes.shape[1], dtype=bool)
    for feature, code in zip(features, codes, strict=True):
        ends = int(len(feature.points) * _EXTREME)
        if ends:
            found |= (code > 0) & ((code <= ends) | (code >= feature.size - ends))
    return found


def _against_like_risks(
    rate: Floats, relativity: Floats, quarter: Ints, features: Sequence[Feature], codes: Ints
) -> tuple[Floats, Mask]:
    """What like risks paid in each term's quarter, and which terms are too far from that to be believed."""
    paid = rate > 0
    departure = _log(rate / relativity)
    by_quarter = pl.DataFrame({"quarter": quarter, "departure": departure}).filter(paid).group_by("quarter")
    medians = by_quarter.agg(pl.col("departure").median(), pl.len()).filter(pl.col("len") >= _LEAST_TERMS)
    overall = np.median(departure[_sample(paid)])
    level = np.full(quarter.max() + 1, overall)
    # A whole quarter of placeholders is not a rate change.
    is_credible = np.abs(medians["departure"].to_numpy() - overall) < np.log(ODD_RATIO)
    level[medians["quarter"].to_numpy()[is_credible]] = medians["departure"].to_numpy()[is_credible]
    departure -= level[quarter]

    limit = max(np.log(ODD_RATIO), _ODD_SPREADS * robust_spread(departure[_sample(paid)]))
    is_odd = np.abs(departure) > limit
    far = np.flatnonzero(is_odd & paid)
    is_extreme = _is_extreme(features, codes.take(far, axis=1))
    is_odd[far] = np.abs(departure[far]) > np.where(is_extreme, 2 * limit, limit)
    like = relativity * np.exp(level)[quarter]
    return like * rate[~is_odd].sum() / like[~is_odd].sum(), is_odd


def review_premium(
    book: Book,
    raw_policies: Columns,
    features: Sequence[Feature],
    codes: Ints,
    policies: Policies,
    as_charged: AsCharged,
) -> PremiumReview:
    """Find whether premium is misread as a whole, and then which terms' premiums are nil or outlying."""
    everything = book.training("release")
    exposure = book.by_term(book.exposure, everything)
    as_read = book.premium_by_term(everything) / exposure
    age = book.age_of(book.term_starts)
    quarter = np.minimum((age - age.min()) // 3, _MOST_QUARTERS).astype(np.uint16)

    cost = book.by_term(book.experience["claim_amount"].to_numpy(), everything)
    usable = _plausible(as_read, exposure, cost)
    relativity = _relativity(as_read, usable, quarter, features, codes)
    others = _readings(book, raw_policies, exposure, policies)
    if as_charged.short_terms:
        others = {name: rate for name, rate in others.items() if "earned" in (name, policies.premium_is)}
    suspected, seen = _better_reading(as_read, others, relativity, exposure, quarter < _RECENT_QUARTERS)
    reading = suspected if seen > _MISREAD else None
    reread = others[reading] if reading else as_read
    out_of_step = seen * np.abs(others[suspected] - as_read) if suspected and not reading else None
    like, is_odd = _against_like_risks(reread, relativity, quarter, features, codes)
    if reading or (is_odd & usable).mean() > _REFIT_SHARE:
        relativity = _relativity(reread, _plausible(reread, exposure, cost) & ~is_odd, quarter, features, codes)
        like, is_odd = _against_like_risks(reread, relativity, quarter, features, codes)
    return PremiumReview(as_read, reading or policies.premium_is, reread, like, relativity, is_odd, out_of_step)
