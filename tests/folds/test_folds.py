from datetime import date

import numpy as np
import polars as pl
import pytest
from insurance_cv import walk_forward_split

from pricing_dagster.project.demo import simulate_book
from pricing_dagster.stages.folds.split import SHARES, split_groups
from simulation.books import VALUATION, make_project, review_in_memory
from tests.support import write_files


def by_year(folder, years, size=6_000, until="split_folds"):
    rng = np.random.default_rng(0)
    count = rng.poisson(0.1, size)
    rows = pl.DataFrame(
        {
            "id": range(size),
            "fleet": rng.integers(0, size // 5, size),
            "year": rng.choice(years or [0], size),
            "age": rng.integers(18, 80, size),
        }
    )
    settings = {
        "name": "years",
        "policies": {"source": "policies.parquet", "id": "id", "group": "fleet", "exposure": 1}
        | ({"year": "year"} if years else {}),
        "claims": {"per_policy": {"all": {"count": "n", "amount": "cost"}}},
        "features": {"numeric": ["age"]},
    }
    return review_in_memory(
        write_files(
            folder, settings, policies_parquet=rows.with_columns(n=count, cost=count * rng.gamma(2, 900, size))
        ),
        until,
    )


def test_five_years_give_the_reference_folds_as_insurance_cv_does(tmp_path):
    book = simulate_book(12_000, date(2024, 12, 31))
    folds = review_in_memory(make_project(tmp_path, book), "split_folds").frames["cv_folds"]
    ours = folds.select("train_end", "valid_start", "valid_end").rows()
    assert ours == [(date(year - 1, 6, 30), date(year, 1, 1), date(year, 12, 31)) for year in (2022, 2023, 2024)]
    days = pl.date_range(date(2020, 1, 1), date(2024, 12, 31), eager=True).alias("day").to_frame()
    theirs = walk_forward_split(days, "day", min_train_months=18, test_months=12, step_months=12, ibnr_buffer_months=6)
    assert ours == [(split.train_end.date(), split.test_start.date(), split.test_end.date()) for split in theirs]


def test_four_accident_years_calibrate_on_2023_and_are_judged_on_2024(tmp_path):
    frames = by_year(tmp_path, [2021, 2022, 2023, 2024], 100_000, "judge_gates").frames
    found = frames["cv_folds"].select("role", "split", pl.col("valid_start").dt.year()).rows()
    assert found == [
        ("tuning", "out_of_time", 2022),
        ("calibration", "out_of_time", 2023),
        ("holdout", "out_of_time", 2024),
    ]
    assert frames["gates"].filter(gate="out_of_time")["verdict"].item() == "pass"


@pytest.mark.parametrize(("years", "by_group"), [([2022, 2023, 2024], 1), ([2023, 2024], 2), ([2024], 3), ([], 3)])
def test_a_short_book_gets_the_best_split_it_allows_and_says_so(years, by_group, tmp_path):
    book = by_year(tmp_path, years).table.book
    assert book.cv_folds["split"].to_list() == ["by_group"] * by_group + ["out_of_time"] * (3 - by_group)
    assert "split by group" in book.cv_folds["note"][0]
    group = book.experience["group"].to_numpy()
    for _, train, valid in book.folds()[:by_group]:
        assert not set(group[train[book.block]]) & set(group[valid[book.block]])
    (_, tune_train, tune_valid), (_, _, calibration), _ = book.folds()
    assert not ((tune_train | tune_valid) & (calibration | book.holdout)).any()


def test_more_folds_all_tune_but_the_last_two(small_book, tmp_path):
    folder = make_project(tmp_path, small_book, {"folds": {"count": 4, "least_training_months": 6}})
    frames = review_in_memory(folder, "tune_frequency").frames
    assert frames["cv_folds"]["role"].to_list() == ["tuning", "tuning", "calibration", "holdout"]
    assert frames["cv_folds"]["valid_end"][-1] == VALUATION


def test_large_claims_are_dealt_out_in_proportion():
    largest = np.r_[np.full(20, 300_000.0), np.zeros(5_000)]
    part = split_groups(largest, np.zeros(5_020, dtype=int), SHARES[3], seed=1)
    assert np.abs(np.bincount(part[:20]) - 20 * np.array(SHARES[3])).max() <= 1
