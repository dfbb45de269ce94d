"""Signs that an extract is wrong although its rows can be read. Each check gives the messages that stop the run."""

import polars as pl

from pricing_dagster.stages.ingest.reconciliation import LIMIT, SURELY_SOME
from pricing_dagster.stages.ingest.settings import ControlTotals, DataQuality

_UNNUMBERED_REPEATS = 0.4  # with no claim number, two like rows are usually two claims
_LEAST_TO_COMPARE = 40  # claims
_APART = 100  # times the next claim. A Pareto tail of index 1.5 leaves such a gap once in a thousand books.
_APART_IF_NINES = 2
_PAST_ANY_TAIL = 5_000  # times the claim that one in a hundred exceeds
_ALL_NINES = "^9{6,}$"
# The quantile of claim size from which a gap is looked for.
_NEAR_TOP = 0.95
_NEAR_TOP_IF_NINES = 0.5
c = pl.col


def missing_years(periods: pl.DataFrame) -> list[str]:
    """A year of policies with no claims at all is a gap in the extract, and would be priced as good experience."""
    years = periods.group_by("period").agg(c("label").first(), c("exposure", "claim_count").sum()).sort("period")
    years = years.with_columns(due=c("exposure") * c("claim_count").sum() / c("exposure").sum())
    return [
        f"The year {label} has no claims, where about {due:,.0f} would be expected. Export policies and claims for "
        "the same years."
        for label, due in years.filter(c("claim_count") == 0, c("due") >= SURELY_SOME).select("label", "due").rows()
    ]


def repeated_claims(raw_claims: pl.DataFrame, controls: ControlTotals) -> list[str]:
    """Equal payments and flat-fee claims do repeat, but many repeats mean an export that holds its rows twice."""
    same = pl.struct("claim_id", "match_key", "policy_row", "peril", "date", "booked", "claim_amount")
    costed = raw_claims.filter(c("claim_amount") != 0).with_columns(
        c("claim_amount").abs(), again=~same.is_first_distinct()
    )
    repeats = costed.filter("again")
    share = float(repeats["claim_amount"].sum()) / (float(costed["claim_amount"].sum()) or 1)
    if controls.claim_amount is not None or share <= (LIMIT if costed["claim_id"].count() else _UNNUMBERED_REPEATS):
        return []
    return [
        f"{share:.1%} of claim amount is in {repeats.height:,} rows that repeat another's claim, dates and amount, "
        f"such as row {repeats['source_row'][0]}. Remove them or, if each is real, confirm the total in "
        "review.yaml with data_quality.control_totals.claim_amount."
    ]


def placeholder_claims(raw_claims: pl.DataFrame, quality: DataQuality) -> list[str]:
    """A placeholder such as 9,999,999 stands far above every real claim, and would be priced as a large loss."""
    claims = raw_claims.group_by("claim").agg(c("claim_amount", "claim_count").sum(), c("source_row").min())
    claims = claims.with_columns(c("claim_amount").abs(), signed=c("claim_amount")).filter(c("claim_amount") > 0)
    claims = claims.with_columns(each=c("claim_amount") / c("claim_count").clip(1)).sort("each", "source_row")
    if claims.height < _LEAST_TO_COMPARE:
        return []
    is_nines = c("claim_amount").floor().cast(pl.Int64, strict=False).cast(pl.String).str.contains(_ALL_NINES)
    stands_apart = c("each") >= c("each").shift() * pl.when(is_nines).then(_APART_IF_NINES).otherwise(_APART)
    stands_apart |= c("each") > _PAST_ANY_TAIL * c("each").quantile(0.99, "lower")
    is_near_top = pl.int_range(pl.len()) >= pl.len() * pl.when(is_nines).then(_NEAR_TOP_IF_NINES).otherwise(_NEAR_TOP)
    top = claims.with_columns(below=c("each").shift(), apart=stands_apart).filter(is_near_top)
    suspect = top.filter(c("apart").cum_max(), c("each") > (quality.largest_claim or 0))
    share = float(suspect["claim_amount"].sum()) / float(claims["claim_amount"].sum())
    if share <= LIMIT:
        return []
    noun = "claims" if suspect.height > 1 else "claim"
    return [
        f"{share:.1%} of claim amount is in {suspect.height:,} {noun} far above the rest: row "
        f"{suspect['source_row'][-1]} is for {suspect['signed'][-1]:,.0f}, and the largest of the others is "
        f"{suspect['below'][0]:,.0f}. Correct any placeholder or, if it is real, give its amount in review.yaml as "
        "data_quality.largest_claim."
    ]


def control_problems(totals: dict[str, float], controls: ControlTotals) -> list[str]:
    """The totals as read must match those from the source system."""
    return [
        f"review.yaml: data_quality.control_totals.{name} is {expected:,.2f}, but the extract has {totals[name]:,.2f}. "
        "Export it again, or correct the mapping or the total."
        for name, expected in controls
        if name in totals and expected is not None and abs(totals[name] - expected) > controls.tolerance
    ]
