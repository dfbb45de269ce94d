"""What the intervals stage's tables show."""

import polars as pl

from pricing_dagster.core import words
from pricing_dagster.stages.intervals.summary import coverage_summary
from pricing_dagster.stages.view import Reader, View, as_metrics, first_row
from pricing_dagster.store.tracker import Logged

_SHARES = ("level", "marginal", "min_decile", "max_decile", "spread", "annual_loss", "annual_loss_among_claimants")


def _calibration(table: Reader) -> Logged:
    overall = table("conformal_calibration").filter(pl.col("peril").is_null(), basis="judged", interval="claim_cost")
    params = {
        "conformal_score": overall["score"][0],
        "conformal_level": str(overall["level"][0]),
        "calibration_size": str(overall["size"].sum()),
    }
    return Logged(params=params)


VIEWS = {
    "conformal_calibration": View(logged=_calibration),
    "referral": View(figures=first_row),
    "coverage": View(
        figures=lambda rows: coverage_summary(rows.frame()),
        formats={words.percent: _SHARES},
        chart="coverage",
        logged=lambda table: as_metrics("coverage", coverage_summary(table("coverage"))),
    ),
}
