"""Reading a review of an earlier format. Nothing stored is rewritten, so its hashes still hold."""

from collections.abc import Callable

import polars as pl

from pricing_dagster.stages.audit.format_1 import with_old_level_names
from pricing_dagster.stages.audit.judgements import JUDGEMENTS
from pricing_dagster.stages.features import schemas as features
from pricing_dagster.stages.folds import schemas as folds
from pricing_dagster.stages.governance import schemas as governance
from pricing_dagster.stages.ingest import schemas as ingest
from pricing_dagster.stages.losses import schemas as losses
from pricing_dagster.stages.models import schemas as models
from pricing_dagster.stages.rates import schemas as rates
from pricing_dagster.stages.rates.scenarios import SCENARIOS
from pricing_dagster.store.records import ReviewRecord

METHODS = 2  # raise it when a corrected method would no longer replay an earlier review's figures
# Since format 1: the tables that were added, and those that gained columns.
ADDED = {
    table.name: table
    for table in (
        ingest.EXCLUDED_ROWS,
        folds.YEAR_WEIGHTS,
        features.CONTROLS,
        losses.CAPS,
        losses.CLAIM_HISTORY,
        losses.STEPS,
        losses.SEASONS,
        models.CURRENT_RELATIVITIES,
        models.FACTOR_RELATIVITIES,
        models.ACTUAL_OVER_EXPECTED,
        rates.CURRENT_PREMIUM,
        rates.RATE_LEVEL,
        rates.PREMIUM_CHECKS,
        rates.ACCIDENT_MONTHS,
        SCENARIOS,
        JUDGEMENTS,
    )
}
_WIDENED = {
    table.name: table
    for table in (
        ingest.SET_ASIDE,
        ingest.RECONCILIATION,
        losses.CAPPED_CLAIMS,
        losses.DEVELOPMENT,
        losses.TREND,
        losses.TREND_POINTS,
        losses.ADJUSTED_EXPERIENCE,
        losses.LARGE_LOSSES,
        models.FREQUENCY_MODEL,
        models.SEVERITY_MODEL,
        models.FEATURE_CURVES,
        rates.INDICATION,
        rates.DEMAND,
        rates.PROPOSED_TABLES,
        rates.RATE_ACTION,
        rates.FRONTIER,
        governance.GATES,
    )
}


def stand_in_for(name: str, table: Callable[[str], pl.DataFrame]) -> pl.DataFrame:
    """A table that the review lacks. Format 1 had one cap for all of a peril's risks."""
    if name == "caps":
        return losses.CAPS.shaped(table("large_losses").with_columns(size_model=None, scatter=0.0))
    return ADDED[name].from_rows([])


def transforms_of(record: ReviewRecord) -> str | None:
    """The transforms that give this review's own prices under today's code."""
    source = record["transforms"]
    return source if record["format"] > 1 else with_old_level_names(source)


def widened(name: str, stored: pl.DataFrame) -> pl.DataFrame:
    """A stored table, with an empty column for each that has been added since."""
    dtypes = _WIDENED[name].dtypes if name in _WIDENED else {}
    return stored.with_columns(pl.lit(None, dtype).alias(new) for new, dtype in dtypes.items() if new not in stored)
