"""Trend, steps and seasons against known truth, and the gates on them."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.periods import Months
from pricing_dagster.stages.losses.course import Series, fit_course
from pricing_dagster.stages.losses.trend import PRIORS
from simulation.books import review_in_memory
from tests.support import error_of, findings, ordinary

MONTHS = Months.ending(date(2025, 12, 31), 60)
YEARS = MONTHS.time - 2026


def course_of(log_level, seed, claims=1_000):
    counts = np.random.default_rng(seed).poisson(claims * np.exp(log_level))
    series = Series(counts / counts.mean(), np.full(60, 1 / counts.mean()), np.eye(60), is_count=True)
    return fit_course(series, MONTHS, PRIORS["frequency"], 2027.25)


@pytest.mark.parametrize("seed", range(5))
def test_a_step_is_told_from_a_slope_and_from_seasons(seed):
    stepped = course_of(-0.15 * (YEARS > -2), seed)
    assert [(step.age, step.size) for step in stepped.steps] == [
        (pytest.approx(23, abs=1), pytest.approx(-0.15, abs=0.05))
    ]
    assert stepped.trend == pytest.approx(0, abs=0.015)
    winter = 0.15 * np.cos(2 * np.pi * YEARS)
    sloped = course_of(-0.04 * YEARS + winter, seed)
    assert (sloped.steps, sloped.trend) == ((), pytest.approx(-0.04, abs=0.01))
    assert sloped.seasons[MONTHS.of_year] == pytest.approx(winter, abs=0.045)


def test_noise_is_seldom_taken_for_a_step_or_seasons():
    courses = [course_of(0 * YEARS, seed, claims=200) for seed in range(60)]
    assert sum(bool(course.steps) or course.seasons.any() for course in courses) <= 4


def test_a_storm_does_not_bend_the_trend():
    course = course_of(1.0 * (np.arange(60) == 10), 0)
    assert (course.steps, course.trend) == ((), pytest.approx(0, abs=0.01))


def select(what, value, **more):
    return {"what": what, "value": value, "reason": "for the test"} | more


def test_a_wild_trend_is_not_clipped_and_stops_the_release_until_one_is_selected(tmp_path):
    frames = ordinary(tmp_path, inflation=0.45)
    assert frames["trend"].filter(basis="release", target="severity")["estimate"].item() > 0.42
    assert "too steep to project" in findings(frames)["trend"]
    frames = ordinary(tmp_path, inflation=0.45, changes={"losses.selections": [select("severity_trend", 0.45)]})
    assert (findings(frames), error_of(frames)) == ({}, pytest.approx(0, abs=0.025))


def test_one_year_cannot_show_a_trend(tmp_path):
    assert "and there are 12" in findings(ordinary(tmp_path, first=date(2025, 1, 1)))["trend"]
    selections = [select("frequency_trend", 0), select("severity_trend", 0.03)]
    frames = ordinary(tmp_path, first=date(2025, 1, 1), changes={"losses.selections": selections})
    assert ("trend" in findings(frames), error_of(frames)) == (False, pytest.approx(0, abs=0.02))


def test_a_recent_step_stops_the_release_until_it_is_declared(tmp_path):
    reform = {"terms": 80_000, "frequency_steps": ((date(2025, 9, 1), 0.22),)}
    assert "cannot show whether that will last" in findings(ordinary(tmp_path, **reform))["trend"]
    declared = [select("frequency_step", 0.22, date="2025-09-01")]
    frames = ordinary(tmp_path, changes={"losses.selections": declared}, **reform)
    assert (findings(frames), error_of(frames)) == ({}, pytest.approx(0, abs=0.02))


def test_a_large_step_in_mid_year_must_be_explained_and_can_be_ruled_out(tmp_path):
    reform = {"frequency_steps": ((date(2023, 7, 1), -0.35),)}
    assert "in 2023-07" in findings(ordinary(tmp_path, **reform))["unexplained_experience"]
    declared = [select("frequency_step", -0.35, date="2023-07-01")]
    assert findings(ordinary(tmp_path, changes={"losses.selections": declared}, **reform)) == {}
    frames = ordinary(
        tmp_path, "estimate_trend", changes={"losses.selections": [select("frequency_step", 0)]}, **reform
    )
    assert not frames["steps"]["weight"].sum()


def test_a_summer_quarter_is_not_missing_claims_but_a_missing_winter_is(tmp_path):
    assert findings(ordinary(tmp_path, terms=60_000, winter=0.35, last=date(2025, 8, 31))) == {}
    lost = ((date(2024, 12, 1), -0.3),)  # which leaves the winter level with the rest of the year
    frames = ordinary(tmp_path, terms=60_000, winter=0.35, last=date(2025, 2, 28), frequency_steps=lost)
    assert "maturity" in findings(frames)


def test_a_year_of_claims_without_cost_stops_the_release(tmp_path):
    ordinary(tmp_path, "read_sources")
    claims = pl.read_parquet(tmp_path / "claims.parquet")
    claims.with_columns(pl.col("amount") * (pl.col("day").dt.year() != 2023)).write_parquet(tmp_path / "claims.parquet")
    found = findings(review_in_memory(tmp_path).frames)
    assert "no claims with a cost in the year 2023" in found["unexplained_experience"]


@pytest.mark.parametrize("dear_winter", [0.3, -0.3])
def test_seasons_in_frequency_and_severity_together(dear_winter, tmp_path):
    frames = ordinary(tmp_path, "indicate_change", terms=60_000, winter=0.3, dear_winter=dear_winter)
    assert error_of(frames) == pytest.approx(0, abs=0.02)


def test_short_terms_sold_for_one_summer_are_priced_for_it(tmp_path):
    changes = {"losses.rating_period_months": 3, "losses.effective_date": "2026-06-01"}
    frames = ordinary(
        tmp_path, "indicate_change", changes=changes, terms=90_000, term_days=30, winter=-0.3, inflation=0
    )
    assert frames["indication"]["change"][0] == pytest.approx(1.08 * 1.26 - 1, abs=0.04)


def test_a_step_to_come_counts_by_the_cover_that_it_reaches_and_hides_no_past_one(tmp_path):
    def change(day):
        changes = {"losses.selections": [select("frequency_step", -0.2, date=day)]}
        frames = ordinary(
            tmp_path, "indicate_change", changes=changes, terms=60_000, frequency_steps=((date(2023, 7, 1), -0.17),)
        )
        return frames["indication"]["change"][0]

    assert change("2026-03-01") == pytest.approx(1.08 * 0.8 - 1, abs=0.02)
    assert change("2027-04-01") == pytest.approx(1.08 * 0.9 - 1, abs=0.02)
    with pytest.raises(SettingsError, match="after all the cover"):
        change("2030-01-01")


def test_the_trend_after_a_turn_is_the_one_projected():
    course = course_of(0.09 * np.minimum(YEARS + 2.5, 0), 0, claims=5_000)
    assert [(step.is_turn, step.size) for step in course.steps] == [(True, pytest.approx(-0.09, abs=0.02))]
    assert course.trend == pytest.approx(0, abs=0.01)


def test_claims_before_a_turn_are_brought_up_by_the_earlier_trend(tmp_path):
    ordinary(tmp_path, "read_sources", terms=150_000)
    years_before = ((date(2023, 7, 1) - pl.col("day")).dt.total_days() / 365.25).clip(0)
    claims = pl.read_parquet(tmp_path / "claims.parquet")
    claims.with_columns(pl.col("amount") / 1.15**years_before).write_parquet(tmp_path / "claims.parquet")
    frames = review_in_memory(tmp_path, "indicate_change").frames
    assert frames["steps"].filter(basis="release")["kind"].to_list() == ["turn"]
    assert error_of(frames) == pytest.approx(0, abs=0.02)
