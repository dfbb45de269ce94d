"""Whether the indicated change finds the truth, with inflation, a shifting mix, late reports and a tariff 10%
too cheap.

python -m benchmarks.indication [BOOKS] [TERMS]
"""

import multiprocessing
import sys
import tempfile
from datetime import date
from pathlib import Path

import numpy as np
import polars as pl

from benchmarks.books import VALUATION, make_project, review_in_memory
from pricing_dagster.periods import DAY, YEAR_DAYS
from pricing_dagster.project.demo import INFLATION, simulate_book

TARGET = 0.70
TRUE_CHANGE = 1 / 0.9 - 1
_UNUSED = ("predict_policies", "explain_models", "calibrate_intervals", "check_coverage")


def indication_of(job):
    """Premium is scaled so that the latest year's true cost, at the priced date, needs exactly the true change."""
    terms, seed, trials = job
    book = simulate_book(terms, VALUATION, seed, ageing=2.5)
    start, end = pl.col("start_date"), pl.col("end_date")
    days = (end.clip(upper_bound=VALUATION + DAY) - start.clip(date(VALUATION.year, 1, 1))).dt.total_days().clip(0)
    latest = book.policies.select(
        years=days / YEAR_DAYS, premium=pl.col("premium") * days / (end - start).dt.total_days()
    )
    level = (1 + INFLATION) ** ((date(VALUATION.year + 2, 4, 1) - VALUATION).days / YEAR_DAYS)
    needed = latest["years"].dot(book.truth["pure_premium"]) * level / TARGET
    policies = book.policies.with_columns(pl.col("premium") * needed / (1 + TRUE_CHANGE) / latest["premium"].sum())
    with tempfile.TemporaryDirectory() as folder:
        project = make_project(
            Path(folder), book, {"rates": {"target_loss_ratio": TARGET}, "models.trials": trials}, policies=policies
        )
        return (
            review_in_memory(project, "indicate_change", _UNUSED)
            .frames["indication"]
            .select("change", "lower", "upper")
            .row(0)
        )


def main(books=100, terms=100_000):
    with multiprocessing.get_context("spawn").Pool() as pool:
        change, lower, upper = np.array(
            pool.map(indication_of, [(terms, seed, 20) for seed in range(2_000, 2_000 + books)])
        ).T
    print(
        f"True change {TRUE_CHANGE:+.1%}. Mean indicated {change.mean():+.1%}, standard error "
        f"{change.std() / books**0.5:.1%}."
    )
    print(
        f"The 90% interval covered the truth in {np.mean((lower <= TRUE_CHANGE) & (upper >= TRUE_CHANGE)):.0%} of "
        f"{books} books."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
