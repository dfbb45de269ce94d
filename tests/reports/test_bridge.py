"""Between two reviews of a steady book one thing changes, and it lands in its own step of the bridge."""

import json
import tarfile
from datetime import date

import numpy as np
import openpyxl
import polars as pl
import pytest

from pricing_dagster import Project
from pricing_dagster.core.periods import in_years
from pricing_dagster.stages.audit.bridge import BRIDGE, bridge
from pricing_dagster.stages.audit.standpoint import Standpoint
from pricing_dagster.stages.rates.schemas import ACCIDENT_MONTHS
from pricing_dagster.store.purges import ROW_LEVEL
from simulation import ordinary
from simulation.books import edit_settings, make_project, review_in_memory
from tests.support import ROOT, pricing

SEVEN = ["Rate taken", "Mix", "New experience", "Development", "Trend", "Selections", "Model"]
A_QUARTER_AGO = date(2025, 9, 30)
A_YEAR_AGO = date(2024, 12, 31)
INFLATION = ordinary.Troubles.inflation
NEARLY_NOTHING = 0.0075  # a steady book's own trend is estimated only so well
c = pl.col


@pytest.fixture(scope="module")
def reviewed(tmp_path_factory):
    def review(until=None, changes=None, edit=lambda folder: None, **troubles):
        folder = tmp_path_factory.mktemp("book")
        ordinary.write_book(folder, ordinary.Troubles(terms=30_000, **troubles), until=until)
        edit_settings(folder, {"models.trials": 0} | (changes or {}))
        edit(folder)
        draft = review_in_memory(folder, "indicate_change")
        ACCIDENT_MONTHS.validate(draft.frames["accident_months"])
        small = {name: table for name, table in draft.frames.items() if name not in ROW_LEVEL}
        return Standpoint(small.__getitem__, draft.choices.settings.model_dump(mode="json"))

    return review


@pytest.fixture(scope="module")
def today(reviewed):
    return reviewed()


@pytest.fixture(scope="module")
def last_quarter(reviewed):
    return reviewed(A_QUARTER_AGO)


def steps(then, now):
    """Each step as a share of the premium needed before it, once the bridge is seen to add up."""
    table = bridge(then, now)
    BRIDGE.validate(table)
    assert table["change"].sum() == pytest.approx(now.indication["change"] - then.indication["change"], abs=1e-12)
    return dict(table.select("step", c("change") / (1 + c("before"))).rows())


def only(within=NEARLY_NOTHING, **expected):
    return pytest.approx({step: expected.get(step.lower().replace(" ", "_"), 0) for step in SEVEN}, abs=within)


def inflation(years):
    return (1 + INFLATION) ** years - 1


def select(what, value, **more):
    return {"losses.selections": [{"what": what, "value": value, "reason": "For the test", **more}]}


def edit_file(name, change):
    return lambda folder: change(pl.read_parquet(folder / name)).write_parquet(folder / name)


def test_rolling_forward_on_an_unchanging_book_is_trend_alone(last_quarter, today):
    assert steps(today, today) == only(1e-12)
    assert steps(last_quarter, today) == only(trend=inflation(0.25))
    assert steps(today, last_quarter) == only(trend=inflation(-0.25))


def test_a_month_cut_short_and_seasons_make_no_development(reviewed):
    found = steps(reviewed(date(2025, 9, 12), winter=0.3), reviewed(winter=0.3))
    assert found == only(trend=inflation(0.25))
    assert found["Development"] == pytest.approx(0, abs=1e-6)


def test_a_year_kept_from_the_level_is_a_selection_or_shares_its_row(reviewed):
    left_out = {"losses.years": [{"year": 2025, "level": False, "reason": "For the test"}]}
    then, now = (reviewed(changes=changes, frequency_steps=((date(2025, 1, 1), -0.1),)) for changes in (None, left_out))
    found = steps(then, now)
    assert found["Selections"] > 0.05
    assert found == only(selections=found["Selections"])
    assert "New experience, development, trend and selections" in steps(reviewed(A_QUARTER_AGO), now)


def test_a_declared_rate_change_is_rate_taken(reviewed, today):
    declared = {"rates.rate_changes": [{"date": date(2026, 1, 1), "change": 0.04}]}
    assert steps(today, reviewed(changes=declared)) == only(1e-4, rate_taken=1 / 1.04 - 1)


def test_a_rate_change_that_only_the_policy_file_shows_is_rate_taken(reviewed):
    rise = {"rate_changes": ((date(2025, 10, 1), 0.04),)}
    found = steps(reviewed(A_QUARTER_AGO, **rise), reviewed(**rise))
    assert found == only(rate_taken=1 / 1.04 - 1, trend=inflation(0.25))
    assert found["Rate taken"] == pytest.approx(1 / 1.04 - 1, abs=0.001)


def test_a_new_supplied_tariff_is_rate_taken(reviewed):
    def with_tariff(top_zone):
        def write(folder):
            relativities = {"0": 1.0, "1": 1.0, "2": 1.0, "3": 1.0, "4": top_zone}
            rows = [{"kind": "level", "level": zone, "band": zone, "relativity": r} for zone, r in relativities.items()]
            rows += [{"kind": kind, "band": f"({kind})", "relativity": 1.0} for kind in ("missing", "unseen")]
            tables = [
                {"name": "base rate", "rows": [{"kind": "base", "relativity": 400.0}]},
                {"name": "zone", "rows": [{"feature": "zone", **row} for row in rows]},
            ]
            (folder / "tariff.json").write_text(json.dumps({"tables": tables}))

        return reviewed(changes={"rates.current_tariff": "tariff.json"}, edit=write)

    assert steps(with_tariff(1.0), with_tariff(1.5)) == only(0.003, rate_taken=1 / 1.1 - 1)


def test_a_declared_premium_trend_is_trend_and_not_rate_taken(reviewed):
    indexed = {"premium_trend": 0.08, "changes": {"rates.premium_trend": {"value": 0.08, "reason": "Indexation"}}}
    found = steps(reviewed(A_QUARTER_AGO, **indexed), reviewed(**indexed))
    assert found == only(trend=((1 + INFLATION) / 1.08) ** 0.25 - 1)


def test_a_shift_to_underpriced_risks_is_mix(reviewed):
    """The dearest zone pays half of what it should, and in the last year the two cheapest are no longer written."""
    last_year = c("start") > A_YEAR_AGO

    def shift(folder):
        policies = pl.read_parquet(folder / "policies.parquet").filter(~last_year | (c("zone") > 1))
        policies = policies.with_columns(premium=c("premium") * pl.when(c("zone") == 4).then(0.5).otherwise(1))
        policies.write_parquet(folder / "policies.parquet")
        edit_file("claims.parquet", lambda claims: claims.join(policies, on="policy", how="semi"))(folder)

    zones = ordinary.ZONES
    charged = zones * [1, 1, 1, 1, 0.5]
    earned = np.array([0.5, 0.5, 1, 1, 1])  # half of the last year's cover was written before it
    mix = (earned @ zones / (earned @ charged)) / (zones.sum() / charged.sum()) - 1
    then = reviewed(A_YEAR_AGO, edit=shift)
    now = reviewed(edit=shift)
    with_drift = (1 + mix) * now.indication["cost_drift"] / now.indication["premium_drift"] - 1
    found = steps(then, now)
    assert found == only(0.015, mix=with_drift, trend=inflation(1))
    assert found["Mix"] == pytest.approx(with_drift, abs=0.005)


def test_a_worse_year_is_new_experience(reviewed):
    worse = {"frequency_steps": ((date(2025, 1, 1), 0.2),)}
    found = steps(reviewed(A_YEAR_AGO, **worse), reviewed(**worse))
    assert found.pop("New experience") == pytest.approx(0.2, abs=0.02)
    assert found | {"New experience": 0} == only(trend=inflation(1))


def test_old_claims_that_cost_more_are_development(reviewed, last_quarter):
    """Claims since are dearer too, as a review that had seen the old ones grow would expect."""
    grown = edit_file("claims.parquet", lambda claims: claims.with_columns(c("amount") * 1.06))
    assert steps(last_quarter, reviewed(edit=grown)) == only(development=0.06, trend=inflation(0.25))


def test_revised_factors_are_development_with_what_they_do_to_the_trend(reviewed, today):
    factors = {"factors": [{"amounts": {12: 1.1, 24: 1.03, 36: 1.0}, "reason": "Reserving"}]}
    now = reviewed(changes={"losses.development": factors})
    whole = (1 + now.indication["change"]) / (1 + today.indication["change"]) - 1
    assert whole > 0.08  # the direct effect on five years' cost is under 3%
    assert steps(today, now) == only(development=whole)


def test_a_later_priced_date_is_trend(reviewed, today):
    later = reviewed(changes={"losses.effective_date": date(2027, 4, 1)})
    assert steps(today, later) == only(0.004, trend=inflation(1))


def test_a_steeper_trend_is_trend(reviewed):
    """Inflation is 10 points higher from the earlier valuation date on, and a second review sees two years of it."""
    turn = date(2023, 12, 31)
    years_on = ((c("day") - turn).dt.total_days() / 365.25).clip(0)
    steeper = edit_file("claims.parquet", lambda claims: claims.with_columns(c("amount") * 1.1**years_on))
    now = reviewed(edit=steeper)
    found = steps(reviewed(turn), now)
    truth = (1 + inflation(2)) * 1.1 ** (now.priced_time - in_years(turn)) - 1
    assert found.pop("Trend") == pytest.approx(truth, rel=0.25)
    assert found | {"Trend": 0} == only(0.03)


@pytest.mark.parametrize(
    ("changes", "effect"),
    [
        ({"rates.target_loss_ratio": 0.6}, ordinary.TARGET / 0.6 - 1),
        (
            {"rates.target_loss_ratio": None, "rates.expenses": {"variable": 0.3, "claims_handling": 0.1}},
            0.715 / 0.7 - 1,
        ),
        (select("catastrophe_load", 0.05), 0.05),
        (select("severity_step", -0.1, date=date(2026, 2, 1)), -0.1),
        (select("severity_trend", 0.06), 0.1),
    ],
)
def test_what_is_chosen_is_selections(changes, effect, reviewed, today):
    found = steps(today, reviewed(changes=changes))
    assert found.pop("Selections") == pytest.approx(effect, abs=0.003)
    assert found | {"Selections": 0} == only(0.001)


def test_choices_that_stand_are_no_step(reviewed):
    """The estimated trend moves beneath the selected one, and fixed expenses and credibility bend the indication."""
    standing = select("frequency_trend", 0.02) | {
        "rates.credibility_standard": 20_000,
        "rates.target_loss_ratio": None,
        "rates.expenses": {"fixed": 0.15, "variable": 0.2},
    }
    book = {"changes": standing, "frequency_steps": ((date(2025, 1, 1), 0.2),)}
    assert steps(reviewed(A_YEAR_AGO, **book), reviewed(**book))["Selections"] == pytest.approx(0, abs=1e-12)


def test_other_features_are_model_with_what_they_do_to_trend_and_rate_level(reviewed):
    """Drivers get younger. Without their age, that is taken for trend in cost and for rises in rates."""
    then = reviewed(mix_shift=-2)
    now = reviewed(mix_shift=-2, changes={"features.numeric": ["value"]})
    whole = (1 + now.indication["change"]) / (1 + then.indication["change"]) - 1
    assert abs(whole) > 0.012
    assert steps(then, now) == only(0.003, model=whole)


def test_policies_taken_out_of_old_months_join_two_steps_and_are_no_rate_taken(reviewed, today):
    def without_a_zone(folder):
        policies = pl.read_parquet(folder / "policies.parquet").filter(c("zone") < 4)
        policies.write_parquet(folder / "policies.parquet")
        edit_file("claims.parquet", lambda claims: claims.join(policies, on="policy", how="semi"))(folder)

    now = reviewed(edit=without_a_zone)
    assert steps(today, now)["Rate taken"] == pytest.approx(0, abs=0.002)
    assert "an exclusion" in bridge(today, now).filter(step="New experience and development")["note"].item()


def test_a_book_without_dates_or_without_premium(reviewed, today):
    undated = {"policies.start_date": None, "policies.end_date": None, "policies.exposure": 1, "claims.date": None}
    grown = edit_file("claims.parquet", lambda claims: claims.with_columns(c("amount") * 1.06))
    found = steps(reviewed(changes=undated), reviewed(changes=undated, edit=grown))
    assert found.pop("New experience and development") == pytest.approx(0.06, abs=0.002)
    assert list(found.values()) == pytest.approx([0] * 5, abs=0.002)
    assert list(steps(reviewed(changes=undated), today)) == [
        "Rate taken, mix, new experience, development and model",
        "Trend",
        "Selections",
    ]
    assert bridge(reviewed(changes={"policies.premium": None}), today).is_empty()


def test_without_the_earlier_months_rate_taken_and_trend_are_still_told_apart(reviewed, last_quarter):
    def as_of_format_1(name):
        return last_quarter.table(name).clear() if name == "accident_months" else last_quarter.table(name)

    now = reviewed(changes={"rates.rate_changes": [{"date": date(2026, 1, 1), "change": 0.04}]})
    expected = {"Rate taken": 1 / 1.04 - 1, "Trend": inflation(0.25)}
    expected |= dict.fromkeys(("Mix", "New experience, development and model", "Selections"), 0)
    assert steps(Standpoint(as_of_format_1, last_quarter.settings), now) == pytest.approx(expected, abs=NEARLY_NOTHING)


@pytest.mark.slow
def test_from_a_review_sealed_by_the_first_release_even_once_it_is_purged(small_book, tmp_path):
    with tarfile.open(ROOT / "tests/reviews/stores/format_1.tar.xz") as saved:
        saved.extractall(tmp_path, filter="data")
    project = Project(tmp_path)
    old = project.review()
    assert old.table("bridge").is_empty()
    assert old.bridge_from(old)["change"].to_list() == pytest.approx([0, 0, 0])
    make_project(tmp_path, small_book, {"models.trials": 0, "valuation_date": "2026-01-31"})
    new = project.run()
    project.purge(project.plan_purge("2026Q1"))
    table = project.review(new.review_id).table("bridge")
    assert (table["before"][0], table["after"][-1]) == pytest.approx(
        (old.results["rate_change"], new.results["rate_change"]), abs=1e-12
    )
    assert table.filter(c("note").is_not_null())["step"].to_list() == ["New experience, development and model"]
    assert "kept no totals by month" in new.write_pack().read_text(encoding="utf-8")


@pytest.mark.slow
def test_diff_and_the_workbook_show_the_bridge_the_action_and_the_tables(project, review, small_book):
    """The same models and indication, under a tighter limit on the tables and with a rise taken."""
    same = pricing("diff", project.folder, review.review_id, review.review_id)
    assert {"Rate action: unchanged", "Proposed tables: unchanged"} <= set(same.out.splitlines())
    edit_settings(project.folder, {"rates.level_bound": 0.02, "rates.expenses.profit": 0.08})
    later = project.run()
    found = pricing("diff", project.folder, review.review_id, later.review_id, "--json").json
    assert found["prices"]["mean_change"] == 0
    assert found["bridge"] == later.table("bridge").to_dicts()
    assert [row["step"] for row in found["bridge"] if abs(row["change"]) > 1e-9] == ["Selections"]
    for name in ("change", "loss_ratio", "volume"):
        assert found["rate_action"][name] == [each.results["rate_action"][name] for each in (review, later)]

    was, now = (each.score(small_book.policies)["premium"] for each in (review, later))
    assert found["premiums"]["terms"] == found["prices"]["terms"]
    assert found["premiums"]["mean_change"] == pytest.approx(now.sum() / was.sum() - 1, abs=0.003)
    assert found["premiums"]["p95"] == pytest.approx((now / was - 1).quantile(0.95), abs=0.003)
    was, now = (
        dict(each.table("proposed_tables").filter(table="region", kind="level").select("level", "relativity").rows())
        for each in (review, later)
    )
    moved = {row["level"]: [row["before"], row["after"]] for row in found["tables"]["region"]}
    assert {level: [was[level], now[level]] for level in was if was[level] != now[level]}.items() <= moved.items()
    assert all(before != after for before, after in moved.values())

    text = pricing("diff", project.folder, review.review_id, later.review_id).out
    for line in (
        "Rate action:\n  change: ",
        "\n  region: ",
        "\n  base rate: ",
        "Selections",
        "Proposed premium moves +",
    ):
        assert line in text
    sheet = openpyxl.load_workbook(later.pack.with_name("workbook.xlsx"))["Bridge"]
    shown = {row[0]: row[2] for row in sheet.iter_rows(min_row=5, values_only=True)}
    assert shown == pytest.approx(dict(later.table("bridge").select("step", "change").rows()))
