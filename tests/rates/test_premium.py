"""Premium is questioned, and today's rate level is measured in the policy file."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from pricing_dagster.core.columns import Columns
from pricing_dagster.stages.features.tariff.exchange import export_files
from pricing_dagster.stages.ingest.term_length import term_months
from pricing_dagster.stages.rates.rate_level import measure_level
from pricing_dagster.store.files import write_folder
from simulation.books import edit_settings, review_in_memory
from tests.support import error_of, findings, ordinary, pricing

c = pl.col


def with_premium(folder, premium, **changes):
    policies = pl.read_parquet(folder / "policies.parquet")
    policies.with_columns(premium=premium).write_parquet(folder / "policies.parquet")
    edit_settings(folder, changes)
    return review_in_memory(folder).frames


@pytest.mark.parametrize("reading", ["annual", "earned"])
def test_a_misread_premium_stops_the_release_until_the_setting_is_given(reading, tmp_path):
    troubles = {"premium_fault": reading, "adjusted": 0.2, "premium_scatter": 0.25}
    stopped = ordinary(tmp_path, **troubles)
    assert f"set policies.premium_is: {reading}" in findings(stopped)["premium"]
    settled = ordinary(tmp_path, changes={"policies.premium_is": reading}, **troubles)
    assert (findings(settled), error_of(settled)) == ({}, pytest.approx(error_of(stopped), abs=0.002))
    assert error_of(settled) == pytest.approx(0, abs=0.02)


def test_written_premium_that_is_said_to_be_annual_stops_the_release(tmp_path):
    frames = ordinary(tmp_path, adjusted=0.2, changes={"policies.premium_is": "annual"})
    assert "set policies.premium_is: written" in findings(frames)["premium"]


def test_a_year_s_premium_on_every_short_term_stops_the_release(tmp_path):
    assert "on terms of 6 months" in findings(ordinary(tmp_path, term_days=182, premium_fault="annual"))["premium"]


def test_a_placeholder_is_named_and_moves_nothing(tmp_path):
    clean = ordinary(tmp_path)
    frames = with_premium(tmp_path, pl.when(c("policy") == 27_000).then(9_999_999).otherwise("premium"))
    assert "row 27001 of policies" in findings(frames)["premium"]
    assert error_of(frames) == pytest.approx(error_of(clean), abs=1e-4)


def test_free_cover_counts_once_it_is_stated_to_be_real(tmp_path):
    assert "1,500 rows of policies" in findings(ordinary(tmp_path, premium_fault="nil"))["premium"]
    frames = ordinary(tmp_path, premium_fault="nil", changes={"rates.premium_as_charged.nil": "Staff are covered free"})
    assert (findings(frames), error_of(frames)) == ({}, pytest.approx(1.08 / 0.95 - 1.08, abs=0.015))


def test_premium_in_cents_stops_the_release(tmp_path):
    ordinary(tmp_path, "read_sources")
    assert "different units" in findings(with_premium(tmp_path, c("premium") * 100))["premium"]


def test_a_declared_change_is_checked_and_one_still_to_come_is_taken_as_given(tmp_path):
    def declared(day):
        return ordinary(tmp_path, changes={"rates.rate_changes": [{"date": day, "change": 0.1}]})

    never_charged, coming = declared(date(2025, 5, 1)), declared(date(2026, 2, 1))
    assert (set(findings(never_charged)), error_of(never_charged)) == ({"rate_level"}, pytest.approx(0, abs=0.02))
    assert (findings(coming), error_of(coming, 1.08 / 1.1 - 1)) == ({}, pytest.approx(0, abs=0.02))


def test_a_supplied_tariff_is_reconciled_with_the_premium_charged(tmp_path):
    tables = ordinary(tmp_path, "make_tables")["rating_tables"]

    def supplied(base):
        scaled = tables.with_columns(relativity=c("current") * pl.when(kind="base").then(base).otherwise(1))
        write_folder(tmp_path / "tariff", export_files(scaled, {"review_id": "last", "status": "approved"}))
        edit_settings(tmp_path, {"rates.current_tariff": "tariff"})
        return findings(review_in_memory(tmp_path).frames)

    assert supplied(1.0) == {}
    assert "-10.0% from the premium charged" in supplied(0.9)["current_tariff"]


def test_policy_years_take_a_change_whole_and_accident_years_by_the_parallelogram(tmp_path):
    rng = np.random.default_rng(0)
    year, claims = np.resize([2021, 2022, 2023, 2024], 8_000), rng.poisson(0.1, 8_000)
    columns = {"id": np.arange(8_000), "policy_year": year, "zone": rng.choice(["a", "b"], 8_000), "exposure": 1.0}
    money = {"premium": np.where(year == 2024, 120, 100), "claims": claims, "cost": rng.gamma(2 * claims, 400).round(2)}
    pl.DataFrame(columns | money).write_csv(tmp_path / "policies.csv")
    assert pricing("init", tmp_path, "--policies", tmp_path / "policies.csv").status == 0

    def reviewed(**changes):
        edit_settings(tmp_path, {"models.trials": 0, "losses.development.final": "a test"} | changes)
        frames = review_in_memory(tmp_path).frames
        return frames["indication"].select(c("premium") / c("exposure"))[0, 0], "rate_level" in findings(frames)

    assert reviewed() == (pytest.approx(120), True)  # a year's total cannot say when in it rates rose
    assert reviewed(**{"rates.rate_changes": [{"date": "2024-01-01", "change": 0.2}]}) == (pytest.approx(120), False)
    assert reviewed(**{"policies.year_is": "accident"}) == (pytest.approx(120), False)  # all renew on 1 January
    evenly = pl.DataFrame(columns | money).with_columns(c("premium").replace(120, 110))
    evenly.write_csv(tmp_path / "policies.csv")
    assert reviewed() == (pytest.approx(120, abs=0.01), False)


@pytest.mark.parametrize(
    ("course", "latest_year"),
    [
        (lambda years: 0 * years, 0),
        (lambda years: 0.08 * years, -0.04),
        (lambda years: 0.06 * np.floor(years), 0),  # every January
        (lambda years: -0.1 * (years > -1 / 12), 0.1 * 11 / 12),
        (lambda years: 0.08 * np.cos(2 * np.pi * years), 0),  # seasonal prices
        (lambda years: -0.2 * (years % 1 < 0.042), 0),  # a cheaper block renews each January
    ],
)
def test_today_s_level_is_found_in_noise(course, latest_year):
    starts = pl.date_range(date(2021, 1, 1), date(2025, 12, 31), eager=True).repeat_by(50).explode().alias("start")
    years = (starts - date(2026, 1, 1)).dt.total_days().to_numpy() / 365.25
    ratio = np.exp(course(years + 1e-3)) * np.random.default_rng(0).lognormal(0, 0.25, len(years))
    level = measure_level(starts, ratio, np.ones(len(years)), np.arange(len(years)), by_year=False)
    assert level.fitted[level.bucket][years >= -1].mean() == pytest.approx(latest_year, abs=0.012)


@pytest.mark.parametrize(
    ("days", "months"),
    [
        ([365] * 300 + list(range(5, 365, 2)), 12),
        ([28, 30, 31] * 100, 1),
        ([30] * 1_200 + [365] * 100, 6.5),
        ([1_096] * 50, 36),
        ([2_900_000] * 50, 12),
    ],
)
def test_the_length_of_a_term_comes_from_the_rows(days, months):
    terms = pl.DataFrame({"start_date": date(2025, 6, 1), "days": days, "term_share": 1.0})
    terms = terms.with_columns(end_date=c("start_date") + pl.duration(days="days"))
    assert term_months(Columns.of(terms), date(2025, 12, 31)) == months


def test_a_statement_on_free_cover_does_not_excuse_a_misreading(tmp_path):
    changes = {"rates.premium_as_charged.nil": "Staff are covered free"}
    assert (
        "premium_is: annual"
        in findings(ordinary(tmp_path, changes=changes, premium_fault="annual", adjusted=0.2))["premium"]
    )


@pytest.mark.parametrize("is_declared", [False, True])
def test_a_row_that_carries_on_a_term_keeps_its_old_rates(is_declared, tmp_path):
    rise = (date(2025, 9, 1), 0.15)
    changes = {"rates.rate_changes": [{"date": rise[0], "change": rise[1]}] * is_declared}
    whole, adjusted = (ordinary(tmp_path, changes=changes, rate_changes=(rise,), adjusted=share) for share in (0, 0.6))
    assert "rate_level" not in findings(adjusted)
    assert adjusted["indication"]["premium"][0] == pytest.approx(whole["indication"]["premium"][0], rel=0.002)


def test_a_small_book_s_rise_is_measured(tmp_path):
    frames = ordinary(tmp_path, "level_premium", terms=2_000, rate_changes=((date(2025, 9, 1), 0.2),))
    assert frames["rate_level"]["used"][0] == pytest.approx(1 / 1.2, abs=0.01)


def test_a_rise_in_the_last_days_must_be_declared(tmp_path):
    assert "from 2025-12-16" in findings(ordinary(tmp_path, rate_changes=((date(2025, 12, 26), 0.15),)))["rate_level"]


def test_a_loading_on_short_terms_is_no_rate_rise(tmp_path):
    ordinary(tmp_path, "read_sources")
    is_short = c("policy") % 3 == 0
    policies = pl.read_parquet(tmp_path / "policies.parquet").with_columns(
        end=pl.when(is_short).then(c("start") + pl.duration(days=30)).otherwise("end"),
        premium=c("premium") * pl.when(is_short).then(1.5 * 30 / 365).otherwise(1),
    )
    policies.write_parquet(tmp_path / "policies.parquet")
    edit_settings(tmp_path, {"data_quality.accept": ["unmatched_claims"]})
    frames = review_in_memory(tmp_path, "indicate_change").frames
    assert frames["rate_level"]["used"].to_numpy() == pytest.approx(1, abs=0.005)
    assert frames["indication"]["premium_drift"][0] == 1


def test_a_short_period_scale_is_asked_about_and_not_reread(tmp_path):
    ordinary(tmp_path, "read_sources", adjusted=0.4)
    scale = (365 / (c("end") - c("start")).dt.total_days()) ** 0.45
    assert "short-period scale" in findings(with_premium(tmp_path, c("premium") * scale))["premium"]
    stated = {"rates.premium_as_charged.short_terms": "The scale in the wording"}
    assert "premium" not in findings(with_premium(tmp_path, c("premium"), **stated))


def test_a_small_rise_shows_against_each_policy_s_last_term(tmp_path):
    ordinary(tmp_path, "read_sources", terms=10_000, rate_changes=((date(2025, 10, 1), 0.04),))
    policy = c("policy") % 2_000
    own = pl.lit(pl.Series(np.random.default_rng(1).lognormal(0, 0.4, 2_000))).gather(policy)
    policies = pl.read_parquet(tmp_path / "policies.parquet").with_columns(c("premium") * own, policy=policy)
    policies.write_parquet(tmp_path / "policies.parquet")
    pl.read_parquet(tmp_path / "claims.parquet").with_columns(policy=policy).write_parquet(tmp_path / "claims.parquet")
    used = review_in_memory(tmp_path, "level_premium").frames["rate_level"]["used"]
    assert used[-12] == pytest.approx(1 / 1.04, abs=0.015)


def test_one_price_for_a_month_of_any_length_is_not_taken_for_an_annual_premium(tmp_path):
    ordinary(tmp_path, "read_sources", term_days=30, terms=150_000)
    policies = pl.read_parquet(tmp_path / "policies.parquet")
    policies.with_columns(end=pl.col("start").dt.offset_by("1mo")).write_parquet(tmp_path / "policies.parquet")
    checks = review_in_memory(tmp_path, "level_premium").frames["premium_checks"]
    assert "reading" not in checks["check"]
