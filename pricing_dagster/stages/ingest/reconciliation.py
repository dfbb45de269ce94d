"""The account of every row read, and the limit on how much may be set aside."""

from collections.abc import Mapping
from operator import add
from typing import Any

import polars as pl

from pricing_dagster.core.columns import Tabular
from pricing_dagster.stages.ingest.schemas import EXCLUDED, MEASURES, RECONCILIATION, SET_ASIDE
from pricing_dagster.stages.ingest.settings import DataQuality

LIMIT = 0.01  # the share of any measure that may be set aside without a decision
_EXAMPLES = 5  # rows named for each fault
SURELY_SOME = 15  # expected claims, at which having none is not chance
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
    terms: pl.DataFrame,
    claims: pl.DataFrame,
    excluded_rows: pl.DataFrame,
    quality: DataQuality,
    term_column: pl.Expr,
    claim_column: pl.Expr,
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
    excluded = excluded_rows.with_columns(
        reason=pl.lit(EXCLUDED),
        treatment=pl.lit("left out"),
        policy_rows=(c("file") == "policies").cast(pl.Float64),
        claim_rows=(c("file") == "claims").cast(pl.Float64),
    )
    rows = pl.concat([whole, overlaps, lost, excluded], how="diagonal")
    return SET_ASIDE.shaped(rows.with_columns(c(MEASURES).fill_null(0.0)))


def totals_read(raw_policies: Tabular, raw_claims: pl.DataFrame, excluded_rows: pl.DataFrame) -> dict[str, float]:
    """The control totals: as read and mapped, before anything is excluded, set aside or cut at the valuation date."""

    def total(rows: Tabular, name: str) -> float:
        return float(rows[name].sum()) + float(excluded_rows[name].sum())

    return {
        "policies": raw_policies.height + excluded_rows.filter(file="policies").height,
        "exposure": total(raw_policies, "exposure"),
        "premium": total(raw_policies, "premium"),
        "claim_count": round(total(raw_claims, "claim_count")),
        "claim_amount": total(raw_claims, "claim_amount"),
    }


def _measures(terms: pl.DataFrame, claims: pl.DataFrame, term_count: int) -> list[float]:
    """Totals in the order of `MEASURES`."""
    sums = (terms["exposure"], terms["premium"], claims["claim_count"], claims["claim_amount"])
    exposure, premium, count, amount = (float(column.drop_nulls().to_numpy().sum()) for column in sums)
    return [term_count, exposure, premium, claims.height, count, amount]


def read_and_unearned(terms: pl.DataFrame, claims: pl.DataFrame, excluded_rows: pl.DataFrame) -> dict[str, list[float]]:
    """Two columns of `reconciliation`. They are taken early, so that the terms can be let go."""
    unearned = terms.select(
        "earned",
        exposure=c("exposure") * (1 - c("earned") - c("overlap")),
        premium=c("premium") - c("premium_earned") - c("premium_overlap"),
    ).filter(terms["fault"].is_null())
    kept = _measures(terms, claims, terms.height)
    excluded_terms = excluded_rows.filter(file="policies")
    excluded = _measures(excluded_terms, excluded_rows.filter(file="claims"), excluded_terms.height)
    return {
        "read": list(map(add, kept, excluded, strict=True)),
        "not_yet_earned": _measures(unearned, claims.filter("later"), int((unearned["earned"] == 0).sum())),
    }


def reconcile(
    read: dict[str, list[float]], experience: pl.DataFrame, used_claims: pl.DataFrame, set_aside: pl.DataFrame
) -> pl.DataFrame:
    """Each column is added up from its own table, so that the check on their sum can fail."""

    def totals(rows: pl.DataFrame) -> list[float]:
        return [float(rows[measure].to_numpy().sum()) for measure in MEASURES]

    columns = {
        "measure": MEASURES,
        **read,
        "used": _measures(experience, used_claims, experience["policy_row"].set_sorted().n_unique()),
        "set_aside": totals(set_aside.filter(c("reason") != EXCLUDED)),
        "excluded": totals(set_aside.filter(reason=EXCLUDED)),
    }
    return pl.DataFrame(columns, schema=RECONCILIATION.dtypes, strict=False)


def faults(set_aside: pl.DataFrame, reconciliation: pl.DataFrame) -> pl.DataFrame:
    """For each reason: its rows, a few examples, and its share of each measure. Refunds do not offset costs."""
    in_the_review = c("read") - c("not_yet_earned") - c("excluded")
    due = dict(reconciliation.select("measure", in_the_review.abs().clip(1e-9)).rows())
    shares = (c(measure).abs().sum() / due[measure] for measure in MEASURES)
    examples = c("source_row", "column").sort_by("source_row", "column").head(_EXAMPLES)
    grouped = set_aside.filter(c("reason") != EXCLUDED).group_by("file", "reason").agg(*shares, examples, rows=pl.len())
    grouped = grouped.rename({"source_row": "examples", "column": "columns"})
    return grouped.sort("file", "reason", descending=[True, False])


def describe_fault(fault: Mapping[str, Any]) -> str:
    """A row of `faults` in words: how many rows, where to find a few, and what to do."""
    rows_by_column: dict[str | None, list[str]] = {}
    for row, column in zip(fault["examples"], fault["columns"], strict=True):
        rows_by_column.setdefault(column, []).append(str(row))
    places = [
        f"row {', '.join(rows)}" + (f" in column {column}" if column else "") for column, rows in rows_by_column.items()
    ]
    return (
        f"{fault['reason']}: {fault['rows']:,} rows of {fault['file']}, such as {' and '.join(places)} "
        f"({REMEDIES[fault['reason']]})"
    )


def quality_problems(set_aside: pl.DataFrame, reconciliation: pl.DataFrame, quality: DataQuality) -> list[str]:
    """Why the run must stop, if it must."""
    undecided = faults(set_aside, reconciliation).filter(
        ~c("reason").is_in([*quality.accept, *quality.load, "no_exposure"])
    )
    shares = undecided.select(c(MEASURES).sum()).row(0, named=True)
    worst = max(MEASURES, key=shares.__getitem__)
    if shares[worst] > LIMIT:
        causes = undecided.filter(c(worst) > 0).sort(worst, descending=True)
        return [
            f"{shares[worst]:.1%} of {worst.replace('_', ' ')} would be set aside, and the limit is {LIMIT:.0%}. "
            f"{'; '.join(map(describe_fault, causes.to_dicts()))}. Correct the data or the mapping, or name the "
            "fault in review.yaml under data_quality.accept (these rows are not this book's) or data_quality.load "
            "(spread their cost)."
        ]
    used = dict(reconciliation.select("measure", "used").rows())
    if used["exposure"] <= 0 or used["claim_count"] <= 0 or used["claim_amount"] <= 0:
        rules = "policies.exclude, " if reconciliation["excluded"].sum() else ""
        return [
            f"No exposure, or no claim with a cost, is left by the valuation date. Check {rules}the quarter, "
            "valuation_date and the claims mapping."
        ]
    return []
