"""Each claim goes to the one term that was in force, or has a reason why not."""

from datetime import date

import polars as pl

c = pl.col
_COUNT = c("claim_count")
INVALID_COUNT = _COUNT.is_null() | (_COUNT < 0) | (_COUNT.floor() != _COUNT)
COST_WITHOUT_CLAIM = (_COUNT == 0) & (c("claim_amount") > 0) & c("claim_id").is_null()


def match_claims(
    raw_claims: pl.DataFrame, terms: pl.DataFrame, is_contested: pl.Series, dated: bool, valuation: date
) -> pl.DataFrame:
    """The claims with their `policy_row` and `fault`.

    One that is `later` is not yet known at the valuation date. One that is `outside_cover` names a policy of the
    book, on a day when none of its terms was in force. One that `is_contested` also fits an excluded term.
    """
    claims = raw_claims.with_row_index("line")
    if claims["policy_row"].null_count():
        claims = _matched_by_key(claims, terms, dated).with_columns(c("candidates") + is_contested)
    else:
        claims = claims.with_columns(candidates=1, outside_cover=False)
    known = terms.select("policy_row", "earned", term_fault="fault")
    claims = claims.join(known, on="policy_row", how="left", maintain_order="left")
    claims = claims.cast({"term_fault": pl.String})
    invalid = INVALID_COUNT | COST_WITHOUT_CLAIM | c("claim_amount").is_null() | (dated & c("date").is_null())
    fault = (
        pl.when(c("term_fault") == "no_exposure").then(pl.lit("claims_without_exposure"))
        .when(c("term_fault").is_not_null()).then("term_fault")
        .when(invalid).then(pl.lit("invalid_claims"))
        .when(c("policy_row").is_null()).then(pl.lit("unmatched_claims"))
        .when(c("candidates") > 1).then(pl.lit("ambiguous_claims"))
    )  # fmt: skip
    dated_later = pl.max_horizontal("date", "reported", "booked") > valuation
    unearned_term = c("term_fault").is_null() & (c("earned") == 0) & (c("candidates") == 1)
    later = dated_later.fill_null(False) | unearned_term.fill_null(False)
    return claims.with_columns(later=later, fault=pl.when(~later).then(fault))


def _matched_by_key(claims: pl.DataFrame, terms: pl.DataFrame, dated: bool) -> pl.DataFrame:
    """A usable term is preferred to a faulty one, and of two in force, the one that started later."""
    usable = c("fault").is_null()
    columns = ("policy_row", "policy", "match_key", "start_date", "cover_end", "fault")
    pairs = claims.select("line", "match_key", "date").join(terms.select(columns), on="match_key")
    names_a_policy = c("line").is_in(pairs["line"].unique().implode())
    if dated:
        in_force = (c("date") >= c("start_date")) & (c("date") < c("cover_end"))
        pairs = pairs.filter(in_force | (c("fault") == "invalid_dates"))
    candidates = c("policy" if dated else "policy_row").filter(usable).n_unique().clip(1)
    best_first = pairs.sort("line", ~usable, "start_date", "policy_row", descending=[False, False, True, False])
    found = best_first.group_by("line").agg(c("policy_row").first(), candidates=candidates)
    claims = claims.drop("policy_row").join(found, on="line", how="left", maintain_order="left")
    return claims.with_columns(outside_cover=names_a_policy & c("policy_row").is_null())
