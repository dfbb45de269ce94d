"""What the ingest stage's tables show."""

import polars as pl

from pricing_dagster.core import words
from pricing_dagster.stages.ingest.reconciliation import REMEDIES
from pricing_dagster.stages.ingest.schemas import EXCLUDED
from pricing_dagster.stages.view import Reader, View, counts, first_row, sums, whole


def _faults(table: Reader) -> pl.DataFrame:
    """Where each fault is, and not what the cell holds. The kinds take turns, so that a rare one is seen."""
    faults = table("set_aside").filter(~pl.col("reason").is_in(["no_exposure", EXCLUDED]))
    places = faults.select("file", pl.col("source_row").alias("row"), "column", "reason").unique(maintain_order=True)
    turn = pl.int_range(pl.len()).over("file", "column", "reason")
    return places.sort(turn, maintain_order=True).with_columns(meaning=pl.col("reason").replace(REMEDIES))


def _set_aside(table: Reader) -> str:
    first = [f"{file} row {row} ({column or reason})" for file, row, column, reason, _ in _faults(table).head(3).rows()]
    such_as = f", such as {words.listed(first)}. Rows count from 1 below the header" if first else ""
    excluded = table("set_aside").filter(reason=EXCLUDED).height
    by_rule = f" Rows excluded: {words.count(excluded)}." if excluded else ""
    return f"Rows set aside: {words.count(table('set_aside').height - excluded)}{such_as}.{by_rule}"


_CLAIM_TOTALS = sums("claim_count", "claim_amount")
VIEWS = {
    "raw_policies": View(figures=sums("exposure", "premium")),
    "raw_claims": View(figures=_CLAIM_TOTALS),
    "extract": View(figures=first_row),
    "excluded_rows": View(figures=sums("exposure", "premium", "claim_count", "claim_amount")),
    "experience": View(figures=sums("exposure", "premium", "claim_count", "claim_amount")),
    "used_claims": View(figures=_CLAIM_TOTALS),
    "periods": View(chart="experience"),
    "set_aside": View(_set_aside, counts("reason"), rows=_faults),
    "reconciliation": View(rows=whole("reconciliation")),
}
