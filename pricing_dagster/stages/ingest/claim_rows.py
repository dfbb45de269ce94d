"""The rows of `raw_claims`, from a claims file or from columns of the policy file."""

import polars as pl

from pricing_dagster.core.errors import DataError
from pricing_dagster.stages.ingest.expressions import unreadable
from pricing_dagster.stages.ingest.roles import Roles
from pricing_dagster.stages.ingest.settings import Claims

MAX_PERILS = 50
ONLY_PERIL = "all"
_NO_EVENT = ["0", "false", "n", "no", "none"]  # the column may be a flag
c = pl.col


def claims_in_policy_file(roles: Roles, claims: Claims) -> pl.DataFrame:
    """A row for each term and peril that has a claim or a cost. An empty cost is nil only if there is no claim."""

    def cell(mapping: str, key: str) -> pl.Expr:
        return pl.when(~pl.lit(unreadable(mapping, roles.typed))).then(roles.number(mapping, key).fill_null(0))

    perils = []
    for name, peril in claims.per_policy.items():
        count = cell(peril.count, f"{name}.count")
        amount = roles.number(peril.amount, f"{name}.amount")
        amount = pl.when(count == 0).then(cell(peril.amount, f"{name}.amount")).otherwise(amount)
        rows = roles.select(peril=pl.lit(name), claim_count=count, claim_amount=amount)
        perils.append(rows.filter(c("claim_count").ne_missing(0) | c("claim_amount").ne_missing(0)))
    return pl.concat(perils)


def claims_in_own_file(
    roles: Roles, claims: Claims, match: dict[str, str], unpadded: bool, dated: bool
) -> pl.DataFrame:
    """A row for each row of the file. A claim counts on its first row, and a cost so far becomes a movement."""
    booked = (
        roles.date(claims.transaction_date, "transaction_date")
        if claims.transaction_date
        else roles.date(claims.valued_on, "valued_on")
    )
    event = roles.level(claims.event, "event")
    rows = roles.select(
        claim_id=roles.key(claims.id, "id"),
        match_key=roles.key(match, "match", unpadded=unpadded),
        policy_row=pl.lit(None),
        peril=roles.level(claims.peril, "peril").fill_null("unknown" if claims.peril else ONLY_PERIL),
        date=roles.date(claims.date if dated else None, "date"),
        reported=roles.date(claims.report_date, "report_date"),
        booked=booked,
        event=pl.when(~event.str.to_lowercase().is_in(_NO_EVENT)).then(event),
        claim_amount=roles.amount(claims.amount, "amount"),
    )
    rows = rows.with_columns(
        c("peril").replace_strict(_one_spelling(rows["peril"], roles.typed.source.name), return_dtype=pl.String)
    )
    if claims.valued_on:  # a claim that a later snapshot recodes is still one claim
        key = ["match_key", "claim_id"]
        alone = c("claim_id").is_not_null() & (pl.len() == c("booked").n_unique()).over(key)
        rows = rows.with_columns(
            pl.when(alone).then(c(name).last().over(key, order_by="booked")).otherwise(name)
            for name in ("date", "peril")
        )
    identity = ["match_key", "date", "peril", "claim_id"]
    rows = rows.sort(
        *identity, c("claim_amount").is_null(), "booked", "claim_amount", "reported", "event", nulls_last=True
    )
    is_new = c("claim_id").is_null() | pl.struct(identity).is_first_distinct()
    rows = rows.with_columns(claim_count=is_new.cast(pl.Float64), claim=is_new.cum_sum() - 1)
    if claims.valued_on:
        rows = rows.with_columns(c("claim_amount") - c("claim_amount").shift(fill_value=0).over("claim"))
    return rows.with_columns(reported=pl.coalesce(c("reported").min().over("claim"), c("booked").min().over("claim")))


def _one_spelling(perils: pl.Series, source: str) -> dict[str, str]:
    """Perils that differ only in case take the commonest spelling."""
    counts = perils.value_counts().sort("count", "peril")
    commonest = {name.casefold(): name for name in counts["peril"]}
    if len(commonest) > MAX_PERILS:
        raise DataError(
            f"{source}: claims.peril has {len(commonest):,} values, and the limit is {MAX_PERILS}. "
            "Name another column, or group them with a CASE expression."
        )
    return {name: commonest[name.casefold()] for name in counts["peril"]}
