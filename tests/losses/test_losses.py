from datetime import date

import chainladder
import numpy as np
import polars as pl
import pytest

from pricing_dagster.core.errors import DataError, SettingsError
from pricing_dagster.core.periods import in_years
from pricing_dagster.project.demo import INFLATION, simulate_book
from pricing_dagster.stages.losses.adjusted import ultimate
from pricing_dagster.stages.losses.caps import capped
from pricing_dagster.stages.losses.ladder import link_errors, link_ratios
from pricing_dagster.stages.losses.projection import priced_date
from pricing_dagster.stages.losses.settings import Losses
from pricing_dagster.stages.losses.trend import log_linear_trend
from pricing_dagster.stages.losses.triangles import read_triangle, triangle_pattern
from simulation.books import VALUATION, edit_settings, make_project, review_in_memory
from tests.support import real_book

c = pl.col


def sample(name):
    triangle = chainladder.load_sample(name)
    values = triangle.values[0, 0]
    return triangle, values, values[:, ::-1].diagonal()


def to_ultimate(values):
    return np.r_[link_ratios(values)[::-1].cumprod()[::-1], 1]


@pytest.mark.parametrize("name", ["raa", "genins"])
def test_mack_s_errors_match_chainladder(name):
    triangle, values, _ = sample(name)
    theirs = chainladder.Development(sigma_interpolation="mack").fit(triangle).std_err_.values.ravel()
    assert link_errors(values) == pytest.approx(theirs)


@pytest.mark.parametrize(("name", "reserve"), [("raa", 52_135), ("genins", 18_680_856)])
def test_chain_ladder_reserves(name, reserve):
    triangle, values, latest = sample(name)
    ours = ultimate(latest, 1 / to_ultimate(values)[::-1], np.ones(10), np.ones(10, dtype=bool), "chain_ladder")
    assert (ours - latest).sum() == pytest.approx(reserve, abs=1)
    assert ours == pytest.approx(chainladder.Chainladder().fit(triangle).ultimate_.values.ravel())


def test_raa_link_ratios():
    assert link_ratios(sample("raa")[1]).round(3).tolist() == [
        2.999,
        1.624,
        1.271,
        1.172,
        1.113,
        1.042,
        1.033,
        1.017,
        1.009,
    ]


def test_bornhuetter_ferguson_at_the_cape_cod_rate_matches_chainladder():
    triangle, values, latest = sample("raa")
    theirs = (
        chainladder.CapeCod().fit(triangle, sample_weight=triangle.latest_diagonal * 0 + 1).ultimate_.values.ravel()
    )
    assert ultimate(
        latest, 1 / to_ultimate(values)[::-1], np.ones(10), np.ones(10, dtype=bool), "bornhuetter_ferguson"
    ) == pytest.approx(theirs)


def test_a_triangle_file_with_calendar_years():
    ages, pattern = triangle_pattern(read_triangle(real_book("triangles"), "raa.csv"), "amounts")
    assert (ages[0], pattern.share[1] / pattern.share[0]) == (12, pytest.approx(2.999, abs=5e-4))
    assert pattern.tail == pytest.approx(chainladder.TailCurve().fit(sample("raa")[0]).tail_.values.item(), abs=0.015)


def test_an_incremental_triangle_is_refused(tmp_path):
    (tmp_path / "t.csv").write_text(
        "origin,development,values\n2021,1,100\n2021,2,30\n2021,3,5\n2022,1,110\n2022,2,20\n2023,1,90\n"
    )
    with pytest.raises(DataError, match="looks incremental"):
        read_triangle(tmp_path, "t.csv")


def test_reference_trend():
    costs = np.array([1105.38, 1102.61, 1096.67, 1093.77, 1100.67, 1108.79, 1122.13, 1126.46])
    assert np.expm1(log_linear_trend(np.arange(8) / 4, costs, np.ones(8))) == pytest.approx(0.01242, abs=5e-6)


def test_reference_trend_period():
    priced = priced_date(date(2011, 12, 31), Losses(effective_date=date(2015, 1, 1)), 12)
    assert in_years(priced) - in_years(date(2011, 7, 2)) == pytest.approx(4.5, abs=0.003)


@pytest.mark.parametrize(("cap", "mean"), [(100_000, 77_046), (250_000, 122_696)])
def test_reference_limited_means(cap, mean):
    counts, amounts = np.array([2324.0, 1923, 680, 73]), np.array([117_629_223.0, 307_599_929, 222_793_514, 43_047_470])
    assert capped(amounts, counts, cap).sum() / counts.sum() == pytest.approx(mean, abs=0.5)


def test_trend_is_net_of_a_shifting_mix(tmp_path):
    """Each year the book writes fewer of its city and long-distance drivers. No risk's own trend changes."""
    book = simulate_book(200_000, VALUATION, seed=1)
    costly = c("region").is_in(["Capital", "North"]) | (c("annual_km").fill_null(0) > 12_000)
    shed = (c("start_date").dt.year() - 2021) / 4.2 > pl.Series(np.random.default_rng(0).random(200_000))
    folder = make_project(
        tmp_path, book, {"data_quality.accept": ["unmatched_claims"]}, policies=book.policies.filter(~(costly & shed))
    )
    frames = review_in_memory(folder, "level_experience").frames
    years = (
        frames["adjusted_experience"]
        .filter(basis="release", peril="damage")
        .group_by("period")
        .agg(c("ultimate_count", "exposure").sum())
    )
    trend = dict(frames["trend"].filter(basis="release", peril="damage").select("target", "estimate").rows())
    assert np.polyfit(years["period"], np.log(years["ultimate_count"] / years["exposure"]), 1)[0] < -0.025
    assert trend == pytest.approx({"frequency": 0, "severity": INFLATION}, abs=0.015)


@pytest.mark.parametrize("method", ["bornhuetter_ferguson", "chain_ladder"])
@pytest.mark.parametrize("held_as", ["transaction_date", "valued_on"])
def test_late_payments_are_developed_to_the_known_ultimate(method, held_as, large_book, tmp_path):
    whole = large_book.claims.filter(peril="glass").with_row_index("number")
    parts = [
        whole.with_columns(booked=c("loss_date").dt.offset_by(f"{lag}mo"), incurred=c("incurred") * share)
        for lag, share in ((0, 0.3), (7, 0.5), (15, 0.2))
    ]
    rows = pl.concat(parts).filter(c("booked") <= VALUATION)
    if held_as == "valued_on":
        rows = rows.with_columns(c("incurred").cum_sum().over("number"))
    changes = {
        "claims.id": "number",
        f"claims.{held_as}": "booked",
        "claims.report_date": None,
        "losses.development": {"method": method},
    }
    adjusted = review_in_memory(make_project(tmp_path, large_book, changes, claims=rows), "level_experience").frames[
        "adjusted_experience"
    ]
    last = adjusted.filter(basis="release", label="2025")
    truth = whole.filter(c("loss_date").dt.year() == 2025)["incurred"].sum()
    assert last["capped_cost"].sum() < 0.55 * truth
    assert last["ultimate_cost"].sum() == pytest.approx(truth, rel=0.04)


def test_factors_override_a_triangle_and_the_record_keeps_both(small_book, tmp_path):
    factors = [{"amounts": {12: 1.5, 24: 1.1, 36: 1.0}, "peril": "Injury", "reason": "Reserving, November"}]
    make_project(
        tmp_path,
        small_book,
        {"losses.development": {"triangle": "t.csv", "factors": factors, "method": "chain_ladder"}},
    )
    (tmp_path / "t.csv").write_text("origin,development,values\n2023,12,100\n2023,24,125\n2024,12,80\n")
    frames = review_in_memory(tmp_path, "level_experience").frames
    years = (
        frames["adjusted_experience"]
        .filter(basis="release")
        .group_by("peril", "label")
        .agg(factor=c("ultimate_cost").sum() / c("capped_cost").sum())
    )
    found = {(peril, label): factor for peril, label, factor in years.rows()}
    assert [
        found[key] for key in (("injury", "2025"), ("injury", "2024"), ("glass", "2025"), ("glass", "2024"))
    ] == pytest.approx([1.5, 1.1, 1.25, 1])
    kept = (
        frames["development"]
        .filter(basis="release", peril="injury", age=0)
        .select("estimated_cost_share", "cost_share", "reason")
        .row(0)
    )
    assert kept == (pytest.approx(0.8), pytest.approx(1 / 1.5), "Reserving, November")


def test_a_selection_keeps_its_estimate_and_reason(small_book, tmp_path):
    selections = [
        {"what": "severity_trend", "value": 0.09, "peril": "glass", "reason": "Sensors in windscreens"},
        {"what": "severity_trend", "value": 0.03, "reason": "Price index"},
        {"what": "cap", "value": 5_000, "reason": "Treaty"},
    ]
    frames = review_in_memory(
        make_project(tmp_path, small_book, {"losses.selections": selections}), "load_large_losses"
    ).frames
    trend = frames["trend"].filter(basis="release", target="severity")
    assert trend.select("selected", "reason").rows() == [
        (0.03, "Price index"),
        (0.09, "Sensors in windscreens"),
        (0.03, "Price index"),
    ]
    assert (trend["estimate"] != trend["selected"]).all()
    assert frames["capped_claims"]["capped_amount"].max() == 5_000 != frames["large_losses"]["estimated_cap"][0]
    edit_settings(tmp_path, {"losses.selections": [selections[0] | {"peril": "glas"}]})
    with pytest.raises(SettingsError, match="Did you mean 'glass'"):
        review_in_memory(tmp_path, "estimate_trend")


@pytest.mark.parametrize(
    ("written", "months"),
    [
        ((0, 1, 2), [12, 24, 36]),
        ((1, 2, 3), [12, 24, 36]),
        ((4, 8, 12), [12, 24, 36]),
        ((12, 24, 36), [12, 24, 36]),
        ((6, 18, 30), [6, 18, 30]),
    ],
)
def test_a_triangle_s_ages_are_read_in_their_own_unit(tmp_path, written, months):
    rows = (f"{2021 + year},{age},100" for year in range(3) for age in written[: 3 - year])
    (tmp_path / "t.csv").write_text("\n".join(["origin,development,values", *rows]))
    assert read_triangle(tmp_path, "t.csv").filter(origin=2021)["age"].to_list() == months


def test_a_low_cap_does_not_hide_inflation(large_book, tmp_path):
    """Claims at the cap do not move, so capped cost rises more slowly than whole claims do."""

    def trend(cap):
        changes = {"losses.selections": [{"what": "cap", "value": cap, "reason": "a test"}]}
        found = review_in_memory(make_project(tmp_path, large_book, changes), "estimate_trend").frames["trend"]
        return found.filter(basis="release", peril="glass", target="severity")["fitted"].item()

    assert trend(500) == pytest.approx(trend(1e9), abs=0.006)
