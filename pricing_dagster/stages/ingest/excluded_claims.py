"""Which claims leave with an excluded term. A claim belongs to the term that it would without the rule."""

import polars as pl

from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.ingest.exclusions import STAYS
from pricing_dagster.stages.ingest.schemas import EXCLUDED_ROWS

_TERM = ["policy_id", "match_key", "start_date", "end_date", "exposure"]
# How well a term fits a claim that names its policy. The last is for a term with no exposure or no usable dates.
_COVERS = 2
_MAY_COVER = 1
c = pl.col


def split_claims(
    claims: pl.DataFrame, raw_policies: Columns, excluded_terms: pl.DataFrame, dated: bool
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows of a claims file that stay, and those that leave, with their `rule`.

    A claim that could as well be on a term that stays does not leave: it is set aside later, as ambiguous.
    """
    owners = _owners(claims, raw_policies, excluded_terms, dated)
    claims = claims.with_columns(owners.select(pl.when(~c("is_contested")).then("rule")))
    kept = claims.filter(STAYS).drop("rule")
    return kept.with_columns(c("claim").rle_id()), claims.filter(~STAYS)


def contested_claims(
    raw_claims: pl.DataFrame, raw_policies: Columns, excluded_terms: pl.DataFrame, dated: bool
) -> pl.Series:
    """Whether each claim fits both a term that stays and another that is excluded."""
    return _owners(raw_claims, raw_policies, excluded_terms, dated)["is_contested"]


def excluded_rows(terms: pl.DataFrame, claims: pl.DataFrame) -> pl.DataFrame:
    """The `excluded_rows` table."""
    of_terms = terms.select("source_row", "rule", *_TERM, "premium", file=pl.lit("policies"))
    of_claims = claims.select(
        "source_row", "rule", "match_key", "date", "claim_count", "claim_amount", file=pl.lit("claims")
    )
    return EXCLUDED_ROWS.shaped(pl.concat([of_terms, of_claims], how="diagonal_relaxed"))


def _owners(claims: pl.DataFrame, raw_policies: Columns, excluded_terms: pl.DataFrame, dated: bool) -> pl.DataFrame:
    """For each claim, the `rule` of the term that fits it best, if that is excluded, and whether it `is_contested`.

    Of two terms that cover the day, the later is best. Of any others that fit alike, it is the one that stays.
    """
    shares_a_key = raw_policies["match_key"].is_in(excluded_terms["match_key"].implode())
    kept_terms = raw_policies[shares_a_key.arg_true()].frame(_TERM)
    terms = pl.concat([kept_terms, excluded_terms.select(*_TERM, "rule")], how="diagonal_relaxed")
    lines = claims.select(c("match_key").cast(pl.String), "date").with_row_index("line")
    pairs = lines.join(terms, on="match_key").with_columns(fit=_fit(dated))

    covers = c("fit") == _COVERS
    began = pl.when(covers).then("start_date")
    best_first = pairs.sort("fit", began, ~STAYS, "rule", descending=[True, True, False, False])
    # A date tells one policy's terms apart, and a row that repeats another is the same term.
    identity = c("policy_id") if dated else pl.struct("policy_id", "start_date")
    is_on_both_sides = (covers & STAYS).any() & (covers & ~STAYS).any()
    owners = best_first.group_by("line").agg(
        c("rule").first(), is_contested=is_on_both_sides & (identity.filter(covers).n_unique() > 1)
    )
    owners = lines.join(owners, on="line", how="left", maintain_order="left")
    return owners.select("rule", c("is_contested").fill_null(False))


def _fit(dated: bool) -> pl.Expr:
    start = c("start_date")
    end = c("end_date")
    in_force = c("date").is_between(start, end, "left") | (c("date") == start) if dated else pl.lit(True)
    is_misdated = (end < start).fill_null(True)
    return (
        pl.when(in_force & (c("exposure") > 0)).then(_COVERS).when(in_force | is_misdated).then(_MAY_COVER).otherwise(0)
    )
