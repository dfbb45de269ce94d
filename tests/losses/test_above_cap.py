"""Large claims that take a course of their own, on rows and on cells. Ordinary claims do not inflate here."""

import numpy as np
import polars as pl
import pytest

from pricing_dagster.stages.losses.above_cap import Costs, course_above_cap
from simulation.books import edit_settings, review_in_memory
from simulation.cells import by_cell, reviewed
from simulation.segments import CARS, IS_YOUNG, Kind, injuries, simulate

c = pl.col


def book(large_factor):
    """Steady claims. A fifth of cost is in large losses, which are multiplied by the factor."""
    policies, claims = simulate(Kind((CARS, injuries(0.005, 100_000)), IS_YOUNG, 300_000))
    is_large = c("cost") > 25_000
    claims = claims.join(policies.select("id", "year"), on="id")
    cost = pl.when(is_large).then(c("cost") * large_factor).otherwise("cost")
    totals = claims.group_by("id").agg(claims=pl.len(), cost=cost.sum())
    rows = policies.join(totals, on="id", how="left").fill_null(0)
    share = claims.select(c("cost").filter(is_large).sum() / c("cost").sum()).item()
    return rows.with_columns(band=c("age") // 4, dear=c("value") // 8_000), share


def severity_trend(frames):
    return frames["trend"].filter(basis="release", target="severity")["estimate"].item()


@pytest.mark.parametrize("form", [lambda rows: rows, by_cell], ids=["rows", "cells"])
def test_factors_that_are_all_for_large_claims_give_no_trend_to_the_rest(form, tmp_path):
    known = {2025: 0.2, 2024: 0.5, 2023: 0.8}
    rows, share = book(c("year").replace_strict(known, default=1.0))
    reviewed(tmp_path, form(rows), "read_sources")
    factors = {12 * (2026 - year): 1 / (1 - share + share * known.get(year, 1)) for year in range(2022, 2026)}
    edit_settings(tmp_path, {"losses.development": {"factors": [{"amounts": factors, "reason": "Reserving"}]}})
    assert severity_trend(review_in_memory(tmp_path, "estimate_trend").frames) == pytest.approx(0, abs=0.012)


def test_large_claims_that_clearly_inflate_faster_raise_the_trend(tmp_path):
    rows, _ = book(1.5 ** (c("year") - 2023))
    years = rows.group_by("year").agg(c("cost").sum() / c("claims").sum())
    whole = np.expm1(np.polyfit(years["year"], np.log(years["cost"]), 1)[0])
    assert severity_trend(reviewed(tmp_path, rows, "estimate_trend")) == pytest.approx(whole, rel=0.25)


def test_one_zone_s_inflation_is_not_taken_for_large_losses_in_its_cells(tmp_path):
    rows, _ = book(1.0)
    rows = rows.with_columns(band=c("id") // 5 % 8, dear=c("value") > 16_000)
    rows = rows.with_columns(c("cost") * pl.when(zone=4).then(1.3 ** (c("year") - 2023)).otherwise(1))
    by_rows, by_cells = (
        severity_trend(reviewed(tmp_path / name, each, "estimate_trend"))
        for name, each in (("rows", rows), ("cells", by_cell(rows)))
    )
    assert by_cells == pytest.approx(by_rows, abs=0.015)


@pytest.mark.parametrize("over", [0.0, 0.01, 5.0])
def test_a_trifling_excess_moves_nothing(over):
    steady = np.random.default_rng(0).gamma(1, 1_000, 3_000)
    costs = Costs(np.arange(3_000) % 60, np.ones(3_000), steady + over * (np.arange(3_000) == 0), steady, 1.0)
    course, error = course_above_cap(costs, np.arange(60) // 12, np.zeros(60))
    assert not course.any()
    assert not error.any()
