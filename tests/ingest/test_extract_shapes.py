"""One book, exported in the different ways that insurers export it, has one rate change."""

from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest

from pricing_dagster import Project
from pricing_dagster.core.errors import DataError
from simulation.books import edit_settings, make_project, review_in_memory
from tests.support import DATED, with_changes, write_files

c = pl.col
LAST = date(2025, 12, 31)
SETTINGS = with_changes(DATED, policies={"premium": "premium"}, models={"trials": 0})
SNAPSHOTS = {"id": "number", "valued_on": "as_at"}


def simulate(terms=1500):
    random = np.random.default_rng(1)
    start = np.datetime64("2022-01-01") + np.r_[1460, random.integers(0, 1460, terms - 1)]
    policies = pl.DataFrame(
        {
            "id": np.arange(terms),
            "start": start,
            "end": start + np.timedelta64(365, "D"),
            "age": random.integers(18, 80, terms),
        }
    )
    term = np.repeat(np.arange(terms), random.poisson(0.4, terms))
    day, cost = start[term] + random.integers(0, 365, len(term)), random.gamma(4, 250, len(term)).round(1)
    claims = pl.DataFrame({"id": term, "day": day, "cost": cost}).with_row_index("number")
    return policies.with_columns(premium=570.0), claims.filter(c("day") <= LAST)


POLICIES, CLAIMS = simulate()


def tables(folder, terms=POLICIES, rows=CLAIMS, until="indicate_change", **sections):
    write_files(folder, with_changes(SETTINGS, **sections), policies_csv=terms, claims_csv=rows)
    return review_in_memory(folder, until).frames


def change(folder, terms=POLICIES, rows=CLAIMS, **sections):
    return tables(folder, terms, rows, **sections)["indication"].filter(c("peril").is_null())["change"].item()


def snapshots(every, claims=CLAIMS):
    days = pl.date_range(date(2022, 1, 1), date(2026, 1, 1), every, eager=True)[1:] - timedelta(1)
    return claims.join(pl.DataFrame({"as_at": days}), how="cross").filter(c("as_at") >= c("day"))


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return change(tmp_path_factory.mktemp("plain"))


@pytest.mark.parametrize("every", ["1mo", "3mo", "1y", "4y"])
def test_snapshots_of_settled_claims_need_no_development(tmp_path, plain, every):
    assert change(tmp_path, rows=snapshots(every), claims=SNAPSHOTS) == pytest.approx(plain, abs=1e-4)


def test_quarterly_snapshots_of_late_claims_are_developed(tmp_path):
    late = snapshots("3mo").filter((c("number") % 2 == 0) | (c("as_at") > c("day") + timedelta(366)))
    shares = tables(tmp_path, rows=late, claims=SNAPSHOTS)["development"].filter(basis="release")["count_share"]
    assert (shares[:12].mean(), shares[15:].min()) == (pytest.approx(0.5, abs=0.08), 1)


def test_the_last_snapshot_counts_though_nothing_else_happened_that_day(tmp_path):
    rows = snapshots("1y").filter(c("day") < LAST)
    found = tables(tmp_path, POLICIES.filter(c("start") < LAST), rows, "earn_experience", claims=SNAPSHOTS)
    assert found["extract"]["extract_date"].item() == LAST


def test_a_recoded_claim_is_counted_once(tmp_path):
    rows = snapshots("3mo").with_columns(peril=pl.when(c("as_at") == LAST).then(pl.lit("b")).otherwise(pl.lit("a")))
    used = tables(tmp_path, rows=rows, until="earn_experience", claims=SNAPSHOTS | {"peril": "peril"})["used_claims"]
    assert (used["claim_count"].sum(), set(used["peril"])) == (CLAIMS.height, {"b"})


@pytest.mark.parametrize("until", [c("end"), pl.min_horizontal("end", pl.lit(LAST + timedelta(1)))])
def test_exposure_as_written_or_earned_to_date_is_cut_once(tmp_path, plain, until):
    terms = POLICIES.with_columns(years=(until - c("start")).dt.total_days() / 365)
    assert change(tmp_path, terms, policies={"exposure": "years"}) == pytest.approx(plain, abs=0.002)


@pytest.mark.parametrize("years", [pl.lit(1.0), pl.when(c("id") % 5 == 0).then(90 / 365).otherwise(1.0)])
def test_exposure_is_cut_once_at_cancellation(tmp_path, years):
    terms = POLICIES.with_columns(years=years, left=pl.when(c("id") % 5 == 0).then(c("start") + timedelta(90)))
    rows, mapping = CLAIMS.filter(c("id") % 5 > 0), {"exposure": "years", "cancel_date": "left"}
    raw = tables(tmp_path, terms, rows, "earn_experience", policies=mapping)["raw_policies"]
    assert raw["exposure"].sum() == pytest.approx(1200 + 300 * 90 / 365)


def test_written_premium_is_not_spread_to_the_year_9999(tmp_path):
    terms = POLICIES.with_columns(end=pl.when(c("end") > LAST).then(date(9999, 12, 31)).otherwise("end"))
    with pytest.raises(DataError, match=r"invalid_dates.*9999"):
        change(tmp_path, terms)


def test_a_renewal_booked_ahead_does_not_move_the_valuation_date(tmp_path, plain):
    ahead = POLICIES.head(1).with_columns(id=c("id") - 1, start=date(2026, 3, 1), end=date(2027, 3, 1))
    assert change(tmp_path, pl.concat([POLICIES, ahead])) == pytest.approx(plain, abs=0.005)


@pytest.mark.parametrize("year", [2022, 2025])
def test_a_year_missing_from_the_claims_stops_the_run(tmp_path, year):
    with pytest.raises(DataError, match=f"The year {year} has no claims"):
        change(tmp_path, rows=CLAIMS.filter(c("day").dt.year() != year))


def test_a_peril_with_a_year_of_no_claims_fails_a_gate(tmp_path):
    new = (c("day").dt.year() == 2025) & (c("number") % 2 == 0)
    rows = CLAIMS.with_columns(peril=pl.when(new).then(pl.lit("new")).otherwise(pl.lit("old")))
    gates = tables(tmp_path, rows=rows, until="judge_gates", claims={"peril": "peril"})["gates"]
    assert "new has no claims" in gates.filter(gate="unexplained_experience", verdict="fail")["finding"].item()


def test_claims_loaded_without_an_amount_cost_the_mean(tmp_path):
    rows = CLAIMS.with_columns(cost=pl.when(c("number") % 5 > 0).then("cost"))
    found = tables(tmp_path, rows=rows, until="load_large_losses", data_quality={"load": ["invalid_claims"]})
    load = found["large_losses"].filter(basis="release")["set_aside_cost_load"].item()
    assert load == pytest.approx(rows["cost"].null_count() / rows["cost"].count())


def test_an_event_column_may_be_a_flag(tmp_path):
    rows = CLAIMS.with_columns(storm=c("number") < 7)
    used = tables(tmp_path, rows=rows, until="earn_experience", claims={"event": "storm"})["used_claims"]
    assert used["event"].count() == 7


@pytest.mark.parametrize(("numbered", "twice"), [(True, 0.05), (False, 1.0)])
def test_claims_exported_twice_stop_the_run_unless_the_total_is_confirmed(numbered, twice, small_book, tmp_path):
    claims, changes = small_book.claims.with_row_index("number"), {"claims.id": "number"} if numbered else {}
    doubled = pl.concat([claims, claims.head(int(twice * claims.height))])
    (problem,) = Project(make_project(tmp_path, small_book, changes, claims=doubled)).check().problems
    assert "rows that repeat" in problem
    edit_settings(tmp_path, {"data_quality.control_totals.claim_amount": doubled["incurred"].sum()})
    assert not Project(tmp_path).check().problems


@pytest.mark.parametrize(("amount", "rows"), [(9_999_999_999, 1), (999_999, 3), (9_999_999, 150), (-999_999, 1)])
def test_a_placeholder_amount_is_named_unless_it_is_confirmed(amount, rows, small_book, tmp_path):
    is_placeholder = pl.int_range(pl.len()).is_between(7, 6 + rows)
    claims = small_book.claims.with_columns(incurred=pl.when(is_placeholder).then(amount).otherwise("incurred"))
    (problem,) = Project(make_project(tmp_path, small_book, claims=claims)).check().problems
    assert f"is for {amount:,.0f}" in problem
    assert "data_quality.largest_claim" in problem
    confirmed = {"data_quality.largest_claim": abs(amount)}
    assert amount < 0 or not Project(make_project(tmp_path, small_book, confirmed, claims=claims)).check().problems


def test_absurd_amounts_are_named_though_each_is_near_the_next(small_book, tmp_path):
    amounts = small_book.claims["incurred"].clone().scatter([1, 2, 3], [3e6, 2e8, 9_999_999_998])
    claims = small_book.claims.with_columns(amounts)
    (problem,) = Project(make_project(tmp_path, small_book, claims=claims)).check().problems
    assert "is for 9,999,999,998" in problem
