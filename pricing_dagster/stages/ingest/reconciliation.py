"""The account of every row read, and the limit on how much may be set aside."""

from typing import Any

import polars as pl

from pricing_dagster.core.columns import Tabular
from pricing_dagster.stages.ingest.schemas import MEASURES, RECONCILIATION, SET_ASIDE
from pricing_dagster.stages.ingest.settings import ControlTotals, DataQuality

LIMIT = 0.01
_EXAMPLES = 5  # rows named for each fault
_UNNUMBERED_REPEATS = 0.4  # with no claim number, two like rows are usually two claims
_LEAST_TO_COMPARE = 40  # claims
_APART = 100  # times the next claim. A Pareto tail of index 1.5 leaves such a gap once in a thousand books.
_APART_IF_NINES = 2
_PAST_ANY_TAIL = 5_000  # times the claim that one in a hundred exceeds
SURELY_SOME = 15  # expected claims, at which having none is not luck
# Where a claim leaves together with its term's exposure, the rest of the book is priced rightly without it.
_LOADED_BY_DEFAULT = ("invalid_claims", "unmatched_claims", "ambiguous_claims", "claims_without_exposure")
REMEDIES = {
    "missing_id": "policies.id is empty",
    "invalid_dates": (
        "a date or year is empty or unreadable, or the term ends before it starts or has no real end, as with the "
        "year 9999; an empty end date needs a term still in force, and either one usual length of term or "
        "policies.premium_is: annual"
    ),
    "invalid_exposure": (
        "exposure is empty, unreadable, negative, or far more than the term can hold; if rows hold several risks or "
        "several years, set policies.several_risks_a_row"
    ),
    "invalid_premium": "premium is empty or unreadable",
    "repeated_terms": "another row has the same id and start; if they are different risks, add a column to policies.id",
    "overlapping_terms": "the policy's next row starts before this one ends, and takes over from then",
    "invalid_claims": "the date, count or amount is empty or unreadable, or there is a cost with no claim",
    "unmatched_claims": "no term with that claims.match was in force",
    "ambiguous_claims": "several terms fit; give claims.date, or add a column to claims.match",
    "claims_without_exposure": "the claim's term has no exposure",
    "no_exposure": "the term has no exposure, which is ordinary",
}
c = pl.col


def set_aside_rows(
    terms: pl.DataFrame, claims: pl.DataFrame, quality: DataQuality, term_column: pl.Expr, claim_column: pl.Expr
) -> pl.DataFrame:
    """The `set_aside` table. The two expressions name the column that holds a term's fault, and a claim's."""
    in_policies = {"file": pl.lit("policies"), "treatment": pl.lit("left out")}
    whole = terms.filter(c("fault").is_not_null()).select(
        "source_row",
        "exposure",
        "premium",
        column=term_column,
        reason=c("fault").cast(pl.String),
        policy_rows=1.0,
        **in_policies,
    )
    overlaps = terms.filter(c("fault").is_null() & (c("overlap") > 0)).select(
        "source_row",
        exposure=c("exposure") * c("overlap"),
        premium="premium_overlap",
        reason=pl.lit("overlapping_terms"),
        **in_policies,
    )
    loaded = sorted({*_LOADED_BY_DEFAULT, *quality.load} - set(quality.accept))
    lost = claims.filter(c("fault").is_not_null()).select(
        "source_row",
        "claim_count",
        "claim_amount",
        claim_rows=1.0,
        file=pl.lit("claims"),
        column=claim_column,
        reason="fault",
        treatment=pl.when(c("fault").is_in(loaded)).then(pl.lit("loaded")).otherwise(pl.lit("left out")),
    )
    return SET_ASIDE.shaped(pl.concat([whole, overlaps, lost], how="diagonal").with_columns(c(MEASURES).fill_null(0.0)))


def totals_read(raw_policies: Tabular, raw_claims: pl.DataFrame) -> dict[str, float]:
    """The control totals: as read and mapped, before anything is set aside or cut at the valuation date."""
    return {
        "policies": raw_policies.height,
        "exposure": float(raw_policies["exposure"].sum()),
        "premium": float(raw_policies["premium"].sum()),
        "claim_count": round(float(raw_claims["claim_count"].sum())),
        "claim_amount": float(raw_claims["claim_amount"].sum()),
    }


def _measures(terms: pl.DataFrame, claims: pl.DataFrame, term_count: int) -> list[float]:
    sums = (terms["exposure"], terms["premium"], claims["claim_count"], claims["claim_amount"])
    exposure, premium, count, amount = (float(column.drop_nulls().to_numpy().sum()) for column in sums)
    return [term_count, exposure, premium, claims.height, count, amount]


def read_and_unearned(terms: pl.DataFrame, claims: pl.DataFrame) -> dict[str, list[float]]:
    unearned = terms.select(
        "earned",
        exposure=c("exposure") * (1 - c("earned") - c("overlap")),
        premium=c("premium") - c("premium_earned") - c("premium_overlap"),
    ).filter(terms["fault"].is_null())
    return {
        "read": _measures(terms, claims, terms.height),
        "not_yet_earned": _measures(unearned, claims.filter("later"), int((unearned["earned"] == 0).sum())),
    }


def reconcile(
    read: dict[str, list[float]], experience: pl.DataFrame, used_claims: pl.DataFrame, set_aside: pl.DataFrame
) -> pl.DataFrame:
    """Each column is added up from its own table, so that the check on their sum can fail."""
    columns = {
        "measure": MEASURES,
        **read,
        "used": _measures(experience, used_claims, experience["policy_row"].set_sorted().n_unique()),
        "set_aside": [float(set_aside[measure].to_numpy().sum()) for measure in MEASURES],
    }
    return pl.DataFrame(columns, schema=RECONCILIATION.dtypes, strict=False)


def faults(set_aside: pl.DataFrame, reconciliation: pl.DataFrame) -> pl.DataFrame:
    """For each reason: its rows, a few examples, and its share of each measure. Refunds do not offset costs."""
    due = dict(reconciliation.select("measure", (c("read") - c("not_yet_earned")).abs().clip(1e-9)).rows())
    shares = (c(measure).abs().sum() / due[measure] for measure in MEASURES)
    examples = pl.struct("source_row", "column").sort().head(_EXAMPLES)
    grouped = set_aside.group_by("file", "reason").agg(*shares, rows=pl.len(), examples=examples)
    return grouped.sort("file", "reason", descending=[True, False])


def describe_fault(fault: dict[str, Any]) -> str:
    """A row of `faults` in words: how many rows, where to find a few, and what to do."""
    rows_by_column: dict[str | None, list[str]] = {}
    for example in fault["examples"]:
        rows_by_column.setdefault(example["column"], []).append(str(example["source_row"]))
    places = [
        f"row {', '.join(rows)}" + (f" in column {column}" if column else "") for column, rows in rows_by_column.items()
    ]
    return (
        f"{fault['reason']}: {fault['rows']:,} rows of {fault['file']}, such as {' and '.join(places)} "
        f"({REMEDIES[fault['reason']]})"
    )


def quality_problems(set_aside: pl.DataFrame, reconciliation: pl.DataFrame, quality: DataQuality) -> list[str]:
    """Why the run must stop, if it must."""
    unnamed = faults(set_aside, reconciliation).filter(
        ~c("reason").is_in([*quality.accept, *quality.load, "no_exposure"])
    )
    shares = unnamed.select(c(MEASURES).sum()).row(0, named=True)
    worst = max(MEASURES, key=shares.__getitem__)
    if shares[worst] > LIMIT:
        culprits = unnamed.filter(c(worst) > 0).sort(worst, descending=True)
        return [
            f"{shares[worst]:.1%} of {worst.replace('_', ' ')} would be set aside, and the limit is {LIMIT:.0%}. "
            f"{'; '.join(map(describe_fault, culprits.to_dicts()))}. Correct the data or the mapping, or name the "
            "fault in "
            "review.yaml under data_quality.accept (these rows are not this book's) or data_quality.load (spread "
            "their cost)."
        ]
    used = dict(reconciliation.select("measure", "used").rows())
    if used["exposure"] <= 0 or used["claim_count"] <= 0 or used["claim_amount"] <= 0:
        return [
            "No exposure, or no claim with a cost, is left by the valuation date. Check the quarter, "
            "valuation_date and the claims mapping."
        ]
    return []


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


def absurd_claims(raw_claims: pl.DataFrame, quality: DataQuality) -> list[str]:
    """A placeholder such as 9,999,999 stands far above every real claim, and would be priced as a large loss."""
    claims = raw_claims.group_by("claim").agg(c("claim_amount", "claim_count").sum(), c("source_row").min())
    claims = claims.with_columns(c("claim_amount").abs(), signed=c("claim_amount")).filter(c("claim_amount") > 0)
    claims = claims.with_columns(each=c("claim_amount") / c("claim_count").clip(1)).sort("each", "source_row")
    if claims.height < _LEAST_TO_COMPARE:
        return []
    is_nines = c("claim_amount").floor().cast(pl.Int64, strict=False).cast(pl.String).str.contains("^9{6,}$")
    stands_apart = c("each") >= c("each").shift() * pl.when(is_nines).then(_APART_IF_NINES).otherwise(_APART)
    stands_apart |= c("each") > _PAST_ANY_TAIL * c("each").quantile(0.99, "lower")
    is_near_top = pl.int_range(pl.len()) >= pl.len() * pl.when(is_nines).then(0.5).otherwise(0.95)
    top = claims.with_columns(below=c("each").shift(), apart=stands_apart).filter(is_near_top)
    absurd = top.filter(c("apart").cum_max(), c("each") > (quality.largest_claim or 0))
    share = float(absurd["claim_amount"].sum()) / float(claims["claim_amount"].sum())
    if share <= LIMIT:
        return []
    return [
        f"{share:.1%} of claim amount is in {absurd.height:,} claim{'s' * (absurd.height > 1)} far above the rest: row "
        f"{absurd['source_row'][-1]} is for {absurd['signed'][-1]:,.0f}, and the largest of the others is "
        f"{absurd['below'][0]:,.0f}. Correct any placeholder or, if it is real, give its amount in review.yaml as "
        "data_quality.largest_claim."
    ]


def control_problems(totals: dict[str, float], controls: ControlTotals) -> list[str]:
    return [
        f"review.yaml: data_quality.control_totals.{name} is {expected:,.2f}, but the extract has {totals[name]:,.2f}. "
        "Export it again, or correct the mapping or the total."
        for name, expected in controls
        if name in totals and expected is not None and abs(totals[name] - expected) > controls.tolerance
    ]
