"""A row may be the total of many risks, and exposure may be in any unit."""

import numpy as np
import polars as pl
import pytest

from pricing_dagster import Project
from pricing_dagster.stages.governance.verdicts import verdicts
from simulation.cells import SETTINGS, by_cell, by_row, coarsely, outcome, reviewed
from simulation.segments import injuries
from tests.support import findings, write_files

c = pl.col


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_book_summed_to_cells_gets_the_same_review(seed, tmp_path):
    rows = by_row(seed)
    whole, summed = reviewed(tmp_path / "rows", rows), reviewed(tmp_path / "cells", by_cell(rows))
    (change, lower, upper), (same, *interval) = (
        frames["indication"].select("change", "lower", "upper").row(0) for frames in (whole, summed)
    )
    assert same == pytest.approx(change, abs=0.015)
    assert np.ptp(interval) == pytest.approx(upper - lower, rel=0.25)
    assert findings(summed) == findings(whole) == {}
    assert verdicts(summed["gates"])["coverage"] == "insufficient_data"


@pytest.mark.parametrize("large_losses", ["1 in 330, of 120,000", "1 in 1,000, of 500,000"])
def test_large_losses_that_cells_hide_from_the_cap_do_not_steer_the_trend(large_losses):
    pairs = [(outcome(large_losses, seed), outcome(large_losses, seed, by_cell)) for seed in (1, 2, 3)]
    assert np.mean([abs(cells.change - rows.change) for rows, cells in pairs]) < 0.025
    assert np.mean([cells.width / rows.width for rows, cells in pairs]) == pytest.approx(1, abs=0.2)
    assert not any(cells.is_blocked for _, cells in pairs)


def test_one_large_loss_in_a_cheap_cell_does_not_fail_the_ranking():
    assert not outcome("1 in 1,000, of 500,000", 16, by_cell).is_blocked


def test_a_true_jump_in_every_cell_is_not_taken_for_large_losses(tmp_path):
    def jump(size):
        rows = by_row(2, injuries(0.003)).with_columns(c("cost") * pl.when(year=2025).then(size).otherwise(1))
        points = reviewed(tmp_path, by_cell(rows))["trend_points"]
        *earlier, last = points.filter(basis="release", target="severity", span="year").sort("time")["index"]
        return last / np.mean(earlier)

    assert jump(1.5) / jump(1.0) == pytest.approx(1.5, rel=0.01)


def test_cells_that_nearly_all_hold_a_large_loss_widen_the_interval():
    rows, cells = (outcome("1 in 100, of 60,000", 3, form) for form in (None, coarsely))
    assert abs(cells.change - rows.change) < cells.width / 2
    assert cells.width > rows.width


def test_a_fault_in_the_rows_is_found_in_the_cells(tmp_path):
    reversed_risk = pl.when(year=2025).then(1.6 - 0.3 * c("zone")).otherwise(1)
    cells = by_cell(by_row(1)).with_columns((c("claims") * reversed_risk).round(), c("cost") * reversed_risk)
    found = verdicts(reviewed(tmp_path, cells)["gates"])
    assert found["stability"] == "fail"
    assert "pass" not in (found["challenger_flat"], found["calibration_by_band"])


def test_a_class_at_forty_times_the_rest_is_no_placeholder_if_its_claims_bear_it_out(tmp_path):
    rows = by_row(1)[:30_000]
    is_hazardous = c("zone") == 4
    dearer = rows.with_columns(pl.when(is_hazardous).then(c("premium") * 40).otherwise("premium"))
    assert "premium" in findings(reviewed(tmp_path / "placeholder", dearer))
    costlier = dearer.with_columns(pl.when(is_hazardous).then(c("cost") * 40).otherwise("cost"))
    frames = reviewed(tmp_path / "class", costlier)
    assert "premium" not in findings(frames)
    assert frames["indication"]["lower"][0] < 0 < frames["indication"]["upper"][0]


@pytest.mark.slow
def test_exposure_in_dollars_of_payroll_changes_nothing_but_the_unit(tmp_path):
    rows = by_row(1)[:30_000]
    in_years = reviewed(tmp_path / "years", rows)
    payroll = rows.with_columns(c("exposure") * 50_000)
    review = Project(write_files(tmp_path / "payroll", SETTINGS, policies_parquet=payroll)).run()
    assert review.results["rate_change"] == pytest.approx(in_years["indication"]["change"][0], abs=1e-3)
    assert review.results["rate_action"]["change"] == pytest.approx(review.results["rate_change"], abs=1e-3)
    gaps = [gates.filter(gate="challenger_tariff")["figure"][0] for gates in (review.table("gates"), in_years["gates"])]
    assert gaps[0] == pytest.approx(gaps[1], rel=0.1)
    assert "fail" not in review.results["gates"].values()
    rates = review.score(rows)["premium"]
    assert rates.sum() * 50_000 == pytest.approx(rows["premium"].sum() * (1 + review.results["rate_change"]), rel=0.005)
    assert rates.n_unique() > 20
    assert f"{review.results['pure_premium']['p50']:.5f}" in review.pack.read_text()
