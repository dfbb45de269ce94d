"""What was found in the premium, and how much of the latest year's it puts in doubt."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Mask
from pricing_dagster.stages.ingest.settings import Policies
from pricing_dagster.stages.rates.like_risks import ODD_RATIO, PremiumReview
from pricing_dagster.stages.rates.rate_level import RateLevel
from pricing_dagster.stages.rates.settings import AsCharged

_EXAMPLES = 5
_DIFFERS = 0.01  # of a row's premium
_LATE_IN_THE_YEAR = 6  # a year's premium shows only about a sixth of a change made in its June
_ODD = {"nil": "nil or negative", "outlying": f"over {ODD_RATIO:.0f} times from like risks'"}
_MEANINGS = {
    "written": "that of each row's own term",
    "annual": "a whole year's, whatever the row's length",
    "earned": "already earned at the valuation date",
}


@dataclass(frozen=True)
class Check:
    """A row of `premium_checks`."""

    check: str
    effect: float
    finding: str
    reason: str | None = None
    on_level_factor: float | None = None
    standard_error: float | None = None


def _rows(source_rows: pl.Series, chosen: Mask, stake: Floats) -> str:
    """How many, and those that matter most."""
    rows = np.flatnonzero(chosen)
    examples = ", ".join(map(str, source_rows.gather(rows[np.argsort(-stake[rows], kind="stable")[:_EXAMPLES]])))
    return f"{len(rows):,} rows of policies, such as row {examples}" if len(rows) > 1 else f"row {examples} of policies"


def of_the_file(
    premium: PremiumReview, latest: Floats, source_rows: pl.Series, policies: Policies, as_charged: AsCharged
) -> Iterator[Check]:
    """`latest` is each term's exposure in the latest year. Premiums too high and too low do not offset."""
    total = np.where(premium.is_odd, premium.like, premium.reread) @ latest
    if premium.reading != policies.premium_is:
        gap = np.abs(premium.as_read - premium.reread)
        rows = _rows(source_rows, gap > _DIFFERS * np.abs(premium.reread), gap * latest)
        finding = (
            f"policies.premium_is says {policies.premium_is}, but against like risks the premium looks like "
            f"{_MEANINGS[premium.reading]}, which changes {rows}. It is read so here. If that is right, set "
            f"policies.premium_is: {premium.reading}."
        )
        yield Check("reading", float(gap @ latest / total), finding)
    if premium.out_of_step is not None:
        gap = premium.out_of_step
        rows = _rows(source_rows, gap > _DIFFERS * np.abs(premium.reread), gap * latest)
        finding = (
            f"policies.premium is out of step with the term's length on {rows}. Some rows may not follow "
            "policies.premium_is. If it is a short-period scale, say so in rates.premium_as_charged.short_terms."
        )
        yield Check("reading", float(gap @ latest / total), finding)
    for kind, is_odd in premium.odd_kinds.items():
        if is_odd.any():
            gap = np.abs(premium.reread - premium.like) * is_odd
            reason = getattr(as_charged, kind)
            treatment = f"It is taken as charged ({reason})." if reason else "Like risks' premium is used in its place."
            finding = f"policies.premium is {_ODD[kind]} on {_rows(source_rows, is_odd, gap * latest)}. {treatment}"
            yield Check(kind, float(gap @ latest / total), finding, reason)


def of_the_level(level: RateLevel, used: float, declared: float, policies: Policies, has_declared: bool) -> Check:
    """`used` and `declared` are factors from the latest year's premium to today's rates."""
    beyond = ", beyond the declared changes" if has_declared else ""
    gap = used / declared - 1 if has_declared and not policies.year else 0.0
    move = float(np.expm1(level.last_move))
    if abs(move) > abs(gap):  # one total cannot show when rates moved within it, and so not where they stand today
        year = "policy" if policies.by_policy_year else "accident"
        when = (
            f"from one recent {year} year to the next (policies.year_is)"
            if policies.year
            else f"from {level.since[-1]}"
        )
        finding = f"Net of mix, premium moved {move:+.1%} {when}{beyond}. That alone cannot show today's rates."
        effect = move
        if policies.year and not has_declared:
            effect = move * _LATE_IN_THE_YEAR
            finding += f" A change late in the year would have to be about {effect:+.0%}."
        return Check("rate_level", effect, finding, on_level_factor=used, standard_error=level.today_error)
    if policies.year:
        finding = f"Net of mix, the latest year's premium shows no change of rates{beyond}"
    else:
        finding = f"Net of mix, the policy file puts today's rates {used - 1:+.1%} from the latest year's average"
        if has_declared:
            finding += f", and the declared changes put them {declared - 1:+.1%} from it"
    return Check("rate_level", gap, f"{finding}.", on_level_factor=used, standard_error=level.today_error)


def of_the_tariff(tariff: float, charged: float, error: float) -> Check:
    """A supplied tariff should give the latest year's book about the premium that it was charged."""
    gap = tariff / charged - 1
    finding = (
        f"rates.current_tariff prices the latest year's book {gap:+.1%} from the premium charged, at today's rates."
    )
    return Check("current_tariff", gap, finding, standard_error=error)
