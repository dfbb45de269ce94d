"""Tails, triangles as people save them, earlier extracts, and the gate that forbids assuming."""

from datetime import date

import numpy as np
import polars as pl
import pytest

from pricing_dagster import Project
from pricing_dagster.core.errors import DataError
from pricing_dagster.core.periods import Quarter
from pricing_dagster.project.demo import simulate_book
from pricing_dagster.stages.losses.history import claim_history
from pricing_dagster.stages.losses.ladder import develop, link_ratios
from pricing_dagster.stages.losses.part_years import in_whole_years
from pricing_dagster.stages.losses.triangles import read_triangle, triangle_by_peril, triangle_pattern
from simulation.books import VALUATION, edit_settings, make_project, review_in_memory
from simulation.ordinary import FINAL, Troubles, write_book
from tests.support import error_of, findings, ordinary

QUICK = {"models": {"trials": 0}, "rates": {"frontier": []}}
c = pl.col


def triangle_of(share, noise=0.0, years=8):
    ages = np.arange(years) * 12 + 6.0
    steps = np.diff(np.r_[0, share(ages / 12)]) * np.random.default_rng(0).lognormal(0, noise, (years, years))
    is_past = np.add.outer(np.arange(years), np.arange(years)) < years
    return np.where(is_past, 1_000 * steps.cumsum(axis=1), np.nan), ages


@pytest.mark.parametrize(
    "share",
    [
        lambda years: 1 - 0.6 * np.exp(-years / 4),
        lambda years: 1 + 0.4 * np.exp(-years / 3),
        lambda years: 1 - 0.2 * years**-1.5,
    ],
)
@pytest.mark.parametrize("noise", [0, 0.05])
def test_a_tail_is_fitted(share, noise):
    cumulative, ages = triangle_of(share, noise)
    assert develop(cumulative, ages).share == pytest.approx(share(ages / 12), abs=0.006 + noise / 2)


def test_a_triangle_that_does_not_slow_has_a_tail_in_doubt():
    assert develop(*triangle_of(lambda years: 1 + 0.02 * years)).tail_error > 0.1


@pytest.mark.parametrize("future", ["", "0", "repeated"])
@pytest.mark.parametrize("ages", [(12, 24, 36, 48), (1, 2, 3, 4)])
def test_a_triangle_saved_as_a_rectangle(future, ages, tmp_path):
    values = [100, 200, 250, 250]
    rows = (
        f"{origin},{age},{values[min(n, 2024 - origin)] if origin + n <= 2024 or future == 'repeated' else future}"
        for origin in range(2018, 2025)
        for n, age in enumerate(ages)
    )
    (tmp_path / "t.csv").write_text("\n".join(["origin,development,values", *rows]))
    found, pattern = triangle_pattern(read_triangle(tmp_path, "t.csv"), "amounts")
    assert (found.tolist(), 1 / pattern.share) == ([12, 24, 36, 48], pytest.approx([2.5, 1.25, 1, 1]))


@pytest.mark.parametrize(("launch", "shortfall"), [(1, 0.4), (10, 0.4), (10, -0.3)])
def test_a_new_book_s_first_year_does_not_bend_its_triangle(launch, shortfall, tmp_path):
    troubles = {"shown_as": "triangle", "shortfall": shortfall, "settling": 2.0, "first": date(2021, launch, 1)}
    frames = ordinary(tmp_path, "develop_claims", **troubles)
    known = frames["development"].filter(c("age") < 12, basis="release")["cost_share"].mean()
    assert known == pytest.approx(1 - shortfall * np.exp(-0.5 / 2.0), rel=0.012)


def launched(share, apart, younger, volume, years=6):
    """Each column's mean claim age, and a triangle whose first year is so many months younger and so large."""
    ages = np.arange(6, years * 12, apart, dtype=float)
    cumulative = np.where(np.add.outer(np.arange(years) * 12, ages) < years * 12, share(ages / 12), np.nan)
    cumulative[0] = volume * share((ages - younger) / 12)
    return cumulative, ages


@pytest.mark.parametrize("apart", [3, 12])
@pytest.mark.parametrize(("first_year", "younger", "volume"), [(2021, 2, 0.5), (2021, 5, 0.03), (2020, 2, 0.5)])
def test_a_part_year_is_restated_or_left_out(apart, first_year, younger, volume, tmp_path):
    """The book begins in January 2021, so it cannot say when the claims of 2020 fell."""

    def paid(years):
        return 1 - np.exp(-years / 1.2)

    book = review_in_memory(write_book(tmp_path, Troubles(terms=3_000)), "split_folds").table.book
    cumulative, ages = launched(paid, apart, younger, volume, 2026 - first_year)
    whole = in_whole_years(book, np.arange(first_year, 2026), cumulative, ages)
    assert link_ratios(whole)[: 36 // apart] == pytest.approx(
        (paid(ages[1:] / 12) / paid(ages[:-1] / 12))[: 36 // apart], rel=0.003
    )
    assert np.isnan(whole[0]).all() == (volume < 0.5 or first_year < 2021)


@pytest.mark.parametrize("origins", [np.arange(2018, 2026), np.array([2015, *range(2019, 2026)])])
def test_a_small_first_year_is_kept_where_growth_explains_it(origins, tmp_path):
    book = review_in_memory(
        write_book(tmp_path, Troubles(terms=3_000, first=date(2023, 1, 1))), "split_folds"
    ).table.book
    cumulative, ages = triangle_of(lambda years: 1 - 0.5 * np.exp(-years / 3))
    cumulative *= 1.6 ** np.minimum(origins - 2022, 0)[:, None]
    assert np.array_equal(in_whole_years(book, origins, cumulative, ages)[:5], cumulative[:5], equal_nan=True)


def test_a_last_link_that_could_be_noise_leaves_the_tail_in_doubt():
    rows = [[164, 288, 508, 547, 687], [434, 741, 802, 812], [462, 633, 733], [371, 560], [216]]
    cumulative = np.array([row + [np.nan] * (5 - len(row)) for row in rows])
    assert develop(cumulative, np.arange(5) * 12 + 6.0).tail_error > 0.05


def test_the_tail_s_error_allows_for_the_noise_in_a_short_triangle():
    rng = np.random.default_rng(0)
    exact, ages = triangle_of(lambda years: 1 - np.exp(-years / 1.5), years=5)
    misses = []
    for _ in range(60):
        steps = np.diff(exact, prepend=0) * 3
        pattern = develop(
            np.where(np.isnan(steps), np.nan, rng.gamma(np.nan_to_num(steps) / 2, 2)).cumsum(axis=1), ages
        )
        misses.append(abs(pattern.tail - 1 / (1 - np.exp(-3))) > 0.05 + 2 * pattern.tail_error)
    assert np.mean(misses) < 0.1


def test_one_step_since_a_triangle_turned_leaves_its_tail_in_doubt():
    cumulative = np.array([[100, 130, 120], [100, 130, np.nan], [100, np.nan, np.nan]])
    assert develop(cumulative, np.array([6.0, 18, 30])).tail_error > 0.05


def test_a_triangle_that_has_more_of_a_year_than_the_extract_is_left_as_it_is(tmp_path):
    ordinary(tmp_path, "read_sources", changes={"losses.development": {"triangle": "t.csv"}})
    rows = (
        f"{origin},{n + 1},{(50, 80, 100, 100, 100)[n]}" for origin in range(2021, 2026) for n in range(2026 - origin)
    )
    (tmp_path / "t.csv").write_text("\n".join(["origin,development,values", *rows]))
    known = review_in_memory(tmp_path, "develop_claims").frames["development"].filter(basis="release")["cost_share"]
    assert known.gather([0, 12, 24]).to_list() == pytest.approx([0.5, 0.8, 1.0])


def test_a_misspelt_peril_does_not_take_the_general_triangle():
    triangle = pl.DataFrame({"peril": ["Injruy", None], "amounts": [1.0, 2.0]})
    with pytest.raises(DataError, match=r"t\.csv has a triangle for 'Injruy'.*Did you mean 'injury'"):
        triangle_by_peril(triangle, ["injury", "glass"], "t.csv")
    found = triangle_by_peril(triangle, ["injruy", "glass"], "t.csv")
    assert {peril: rows["amounts"].item() for peril, rows in found.items()} == {"injruy": 1.0, "glass": 2.0}


@pytest.mark.parametrize("method", ["bornhuetter_ferguson", "chain_ladder"])
def test_a_year_with_nothing_paid_yet_counts_as_unknown(method, tmp_path):
    changes = {"losses.development": {"triangle": "t.csv", "method": method}}
    ordinary(tmp_path, "read_sources", terms=60_000, changes=changes)
    rows = (f"{origin},{12 * n + 12},{100 * (n > 0)}" for origin in range(2019, 2026) for n in range(2026 - origin))
    (tmp_path / "t.csv").write_text("\n".join(["origin,development,values", *rows]))
    claims = pl.read_parquet(tmp_path / "claims.parquet")
    claims.with_columns(c("amount") * (c("day").dt.year() < 2025)).write_parquet(tmp_path / "claims.parquet")
    assert error_of(review_in_memory(tmp_path).frames) == pytest.approx(0, abs=0.02)


def test_development_is_never_assumed(tmp_path):
    def found(development, **troubles):
        return findings(ordinary(tmp_path, changes={"losses.development": development}, **troubles)).get("development")

    ones = {"factors": [{"amounts": {12: 1.0}, "reason": "Paid at once"}]}
    assert "Nothing says" in found({})
    assert "Late reports are developed, but" in found({}, report_lag=0.1)
    assert (found(FINAL), found(ones)) == (None, None)
    assert "stated to be final, but" in found(FINAL, shown_as="snapshots", shortfall=0.3)
    assert "factors stop before" in found({"factors": [{"amounts": {12: 1.3, 24: 1.1}, "reason": "Reserving"}]})


def test_late_reports_are_still_developed_where_claims_are_stated_to_be_final(tmp_path):
    assert error_of(ordinary(tmp_path, "indicate_change", terms=200_000, report_lag=0.25)) == pytest.approx(0, abs=0.02)


def test_a_tail_that_cannot_be_told_stops_the_release_until_it_is_selected(tmp_path):
    slow = {"shown_as": "snapshots", "shortfall": 0.8, "settling": 12.0}
    assert "still moving" in findings(ordinary(tmp_path, **slow))["development"]
    tail = [{"what": "tail", "value": 2.1, "reason": "The market's"}]
    assert "development" not in findings(ordinary(tmp_path, changes={"losses.selections": tail}, **slow))


def test_doubt_about_development_widens_the_interval(tmp_path):
    def width(noise):
        ordinary(tmp_path, "read_sources", changes={"losses.development": {"triangle": "t.csv"}})
        odd = {2019: noise, 2020: -noise, 2021: noise, 2022: -noise}
        rows = (
            f"{origin},{12 * n + 12},{100 * (1 + odd.get(origin, 0) * (n == 0)) + 1e-3 * n * (n < 2)}"
            for origin in range(2019, 2026)
            for n in range(2026 - origin)
        )
        (tmp_path / "t.csv").write_text("\n".join(["origin,development,values", *rows]))
        return review_in_memory(tmp_path, "indicate_change").frames["indication"].select(c("upper") - c("lower"))[0, 0]

    assert width(0.3) > 1.25 * width(0.0)


@pytest.mark.slow
def test_earlier_quarters_extracts_are_a_triangle(tmp_path):
    troubles = Troubles(terms=30_000, shortfall=0.3, report_lag=0.05, settings=QUICK)
    project = Project(write_book(tmp_path / "kept", troubles, until=date(2025, 6, 30)))
    assert "development" in project.run().failed_gates
    review = Project(write_book(project.folder, troubles)).run()
    assert set(review.table("development")["source"]) == {"extracts"}
    assert (review.failed_gates, review.results["rate_change"]) == ([], pytest.approx(0.08, abs=0.025))
    assert project.reproduce(review.review_id, refit=True).matches

    # The first year's terms leave the extract, and their claims with them, which is no development.
    policies = pl.read_parquet(project.folder / "policies.parquet").filter(c("start") >= date(2021, 7, 1))
    policies.write_parquet(project.folder / "policies.parquet")
    edit_settings(project.folder, {"data_quality.accept": ["unmatched_claims"]})
    rolled = review_in_memory(project.folder, "develop_claims").frames["development"].filter(basis="release")
    assert rolled["cost_share"][12] == pytest.approx(1 - 0.3 * np.exp(-12.5 / 12), abs=0.02)


@pytest.mark.parametrize("earlier", ["backfill", "cut from today's file", "before a storm was declared"])
def test_what_an_earlier_extract_can_show(earlier, tmp_path):
    troubles, day = Troubles(terms=20_000, shortfall=0.3), date(2025, 9, 30)

    def capped(name, changes=None, quarter=None, until=None, cut=False):
        folder = write_book(tmp_path / name, troubles, until=until)
        if cut:
            pl.read_parquet(folder / "claims.parquet").filter(c("day") <= day).write_parquet(folder / "claims.parquet")
        edit_settings(folder, changes or {})
        return review_in_memory(folder, "cap_large_losses", quarter=quarter).table

    storm = {"name": "storm", "start": "2024-02-01", "end": "2024-02-20"}
    now = capped("now", {"losses.catastrophes": [storm]})
    if earlier == "before a storm was declared":
        history = claim_history(now.book, now, [capped("then", until=day)])
        assert (history["booked"].n_unique(), history["claim_amount"].min() > 0) == (2, True)
    else:
        then = capped("then", quarter=Quarter.of(day), cut=earlier != "backfill")
        assert claim_history(now.book, now, [then]).is_empty()


@pytest.mark.parametrize(
    "looks",
    [
        lambda rows: rows.filter(c("booked") != date(2024, 9, 30)),
        lambda rows: rows.filter((c("booked").dt.month() == 12) | (c("booked") == date(2025, 6, 30))),
        lambda rows: rows.with_columns(
            c("booked") + pl.duration(days=((c("claim") == 9) & (c("booked").dt.month() == 9)).cast(int))
        ),
    ],
    ids=["a quarter is missing", "year ends and a June", "a row is a day late"],
)
def test_snapshots_need_not_be_even(looks, tmp_path):
    ordinary(tmp_path, "read_sources", shown_as="snapshots", shortfall=0.3)
    looks(pl.read_parquet(tmp_path / "claims.parquet")).write_parquet(tmp_path / "claims.parquet")
    pattern = review_in_memory(tmp_path, "develop_claims").frames["development"].filter(basis="release")
    assert pattern["cost_share"].to_numpy() == pytest.approx(1 - 0.3 * np.exp(-(np.arange(60) + 0.5) / 12), abs=0.02)


@pytest.mark.parametrize("every", ["1d", "1mo", "3mo", "1y"])
def test_reports_in_batches_are_developed_alike_on_both_bases(every, tmp_path):
    """This book's second month has so few reports that it looks like a gap between two snapshots."""
    book = simulate_book(25_000, VALUATION, 2)
    batched = book.claims.with_columns(c("reported_date").dt.truncate(every).dt.offset_by(every).dt.offset_by("-1d"))
    development = review_in_memory(make_project(tmp_path, book, claims=batched), "develop_claims").frames["development"]
    for basis in ("judged", "release"):
        known = development.filter(basis=basis, peril="damage")["count_share"]
        # Of a month's claims, reported after 7.5 days on average, about 1 - 7.5 / 30.4 are known at its end.
        assert known[:4].to_list() == pytest.approx([0.76, 1, 1, 1], abs=0.04)


def test_the_first_link_does_not_shape_a_short_triangle_s_tail():
    cumulative = np.where(np.add.outer(np.arange(4), np.arange(4)) < 4, np.cumprod([100, 1.36, 1.064, 1.022]), np.nan)
    assert develop(cumulative, np.arange(4) * 12 + 6.0).tail == pytest.approx(1.014, abs=0.01)


def test_a_valuation_in_mid_month(tmp_path):
    frames = ordinary(tmp_path, terms=100_000, report_lag=0.02, last=date(2025, 12, 12))
    assert findings(frames) == {}
    # Of claims spread over 12 days and reported after 7.3 on average, 1 - 7.3 (1 - exp(-12 / 7.3)) / 12 are known.
    assert frames["development"].filter(basis="release")["count_share"][0] == pytest.approx(0.53, abs=0.04)


def test_a_factor_at_six_months_allows_for_the_rest_of_the_year(tmp_path):
    factors = [{"amounts": {6: 2 / 0.8, 18: 1 / 0.95, 30: 1.0}, "reason": "Half-year reserving"}]
    frames = ordinary(
        tmp_path, "develop_claims", last=date(2025, 6, 30), changes={"losses.development": {"factors": factors}}
    )
    assert frames["development"]["cost_share"][0] == pytest.approx(0.86, abs=0.03)
