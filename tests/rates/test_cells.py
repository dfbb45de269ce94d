"""A row may be the total of many risks, and exposure may be in any unit."""

import numpy as np
import polars as pl
import pytest

from benchmarks.books import review_in_memory
from benchmarks.ordinary import FINAL
from benchmarks.segments import CARS, IS_YOUNG, Kind, injuries, simulate
from pricing_dagster import Project
from pricing_dagster.governance.verdicts import verdicts
from tests.support import findings, write_files

c = pl.col
KEYS = ("band", "zone", "dear")
SETTINGS = {
    "name": "cells",
    "policies": {"source": "policies.parquet", "id": "id", "year": "year", "exposure": "exposure", "premium": "premium"}
    | {"several_risks_a_row": True},
    "claims": {"per_policy": {"all": {"count": "claims", "amount": "cost"}}},
    "features": {"categorical": list(KEYS)},
    "losses": {"development": FINAL},
    "models": {"trials": 0},
}


def by_row(seed, *more):
    policies, claims = simulate(Kind((CARS, *more), IS_YOUNG, 80_000), seed)
    totals = claims.group_by("id").agg(claims=pl.len(), cost=c("cost").sum())
    rows = policies.join(totals, on="id", how="left").fill_null(0)
    return rows.with_columns(band=(c("age") // 12).clip(1, 5), dear=c("value") > 20_000)


def by_cell(rows):
    cells = rows.group_by("year", *KEYS).agg(c("exposure", "premium", "claims", "cost").sum()).sort("year", *KEYS)
    return cells.with_columns(id=pl.concat_str(*KEYS, separator="-"))


def reviewed(folder, rows):
    return review_in_memory(write_files(folder, SETTINGS, policies_parquet=rows)).frames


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


def test_large_losses_that_cells_hide_from_the_cap_widen_the_interval(tmp_path):
    rows = by_row(3, injuries(0.002, 40_000))
    whole, summed = (
        reviewed(tmp_path / name, each)["indication"].row(0, named=True)
        for name, each in (("rows", rows), ("cells", by_cell(rows)))
    )
    assert summed["lower"] < whole["change"] < summed["upper"]
    assert summed["upper"] - summed["lower"] > whole["upper"] - whole["lower"]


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
