"""Reading a review of an earlier format. Nothing stored is rewritten, so its hashes still hold."""

import polars as pl

from pricing_dagster.losses import schemas as losses
from pricing_dagster.rates import schemas as rates

METHODS = 2  # raise it when a corrected method would no longer replay an earlier review's figures
# Since format 1: the tables that were added, and those that gained columns.
ADDED = {
    table.name: table
    for table in (
        losses.CLAIM_HISTORY,
        losses.STEPS,
        losses.SEASONS,
        rates.CURRENT_PREMIUM,
        rates.RATE_LEVEL,
        rates.PREMIUM_CHECKS,
    )
}
_WIDENED = {
    table.name: table
    for table in (
        losses.CAPPED_CLAIMS,
        losses.DEVELOPMENT,
        losses.TREND,
        losses.TREND_POINTS,
        losses.ADJUSTED_EXPERIENCE,
        rates.INDICATION,
    )
}


def widened(name: str, stored: pl.DataFrame) -> pl.DataFrame:
    """A stored table, with an empty column for each that has been added since."""
    dtypes = _WIDENED[name].dtypes if name in _WIDENED else {}
    return stored.with_columns(pl.lit(None, dtype).alias(new) for new, dtype in dtypes.items() if new not in stored)
