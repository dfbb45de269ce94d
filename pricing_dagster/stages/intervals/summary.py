"""The coverage table in a few figures."""

from typing import Any

import polars as pl


def claim_coverage(coverage: pl.DataFrame) -> pl.DataFrame:
    """The rows for the cost of a claim over all perils, which the headline figures are about."""
    return coverage.filter(pl.col("peril").is_null(), interval="claim_cost")


def coverage_summary(coverage: pl.DataFrame) -> dict[str, Any]:
    """The figures that the audit record keeps. The verdict is the worst of any interval."""
    overall = claim_coverage(coverage)
    annual = coverage.filter(interval="annual_loss")
    least, greatest = overall.select(pl.col("coverage").min(), greatest=pl.col("coverage").max()).row(0)
    return {
        "level": overall["level"][0],
        "marginal": overall["marginal"][0],
        "min_decile": least,
        "max_decile": greatest,
        "spread": None if least is None else greatest - least,
        "pattern": overall["pattern"][0],
        "annual_loss": annual["marginal"][0],
        "annual_loss_among_claimants": annual["among_claimants"][0],
        "verdict": next((worst for worst in ("fail", "warn") if worst in coverage["verdict"]), overall["verdict"][0]),
    }
