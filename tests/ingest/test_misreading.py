"""Names, ids, levels and days are read as they were meant, or the message says what would settle it."""

import os
import sqlite3
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from uuid import UUID

import numpy as np
import polars as pl
import pytest

from pricing_dagster import PricingError, Project
from pricing_dagster.stages.ingest.queries import _column
from pricing_dagster.stages.ingest.settings import Format, Query
from pricing_dagster.stages.ingest.sources import from_frame, read_source
from simulation.books import review_in_memory
from tests.support import DATED, earned, with_changes, write_files

c = pl.col
ROW = pl.int_range(pl.len())
SETTINGS = {
    "name": "book",
    "policies": {
        "source": "policies.parquet",
        "id": "id",
        "year": "year",
        "exposure": "exposure",
        "premium": "premium",
    },
    "claims": {"per_policy": {"all": {"count": "claims", "amount": "cost"}}},
    "features": {"categorical": ["zone"]},
    "models": {"trials": 0},
}


def terms(**columns):
    """Every other row has twice the claims."""
    rng, number = np.random.default_rng(0), np.arange(8_000)
    claims = rng.poisson(0.15 * (1 + number % 2))
    own = {"id": number, "year": 2021 + number // 2 % 4, "zone": np.resize(["a", "b"], 8_000), "claims": claims}
    rows = pl.DataFrame(own | {"cost": claims * rng.gamma(2, 500, 8_000)})
    return rows.with_columns(exposure=1.0, premium=300.0).with_columns(**columns)


def book(folder, rows, **sections):
    return write_files(folder, with_changes(SETTINGS, **sections), policies_parquet=rows)


def problems(folder, rows, **sections):
    return " ".join(Project(book(folder, rows, **sections)).check().problems)


def test_500_and_500_000_are_two_levels_and_two_ids(tmp_path):
    limit = pl.when(ROW % 2 == 0).then(pl.lit("500")).otherwise(pl.lit("500,000"))
    rows = terms(zone=limit, id=pl.when(ROW < 2).then(limit).otherwise(pl.format("P{}", ROW)))
    draft = review_in_memory(book(tmp_path, rows), "fit_severity")
    low, high = draft.table.release.models.predict(rows[:2])["frequency"]
    assert (high / low, draft.frames["raw_policies"]["policy_id"].n_unique()) == (pytest.approx(2, rel=0.1), 8_000)


@pytest.mark.parametrize("first", [123456789012345678, 10**30])
def test_long_ids_keep_every_digit(first, tmp_path):
    ids = pl.Series([Decimal(first + row) for row in range(8_000)], dtype=pl.Decimal(38, 0))
    draft = review_in_memory(book(tmp_path, terms(id=ids)), "read_sources")
    assert set(draft.frames["raw_policies"]["policy_id"]) == set(map(str, ids))


def test_an_unused_unsigned_column_is_no_problem(tmp_path):
    assert problems(tmp_path, terms(row_hash=pl.lit(2**63 + 5, pl.UInt64))) == ""


@pytest.mark.parametrize("name", ["__file_row", "*", "^a.*$"])
def test_check_takes_a_column_of_any_name(name, tmp_path):
    rows = terms().hstack([pl.Series(name, np.arange(8_000) % 3)])
    assert problems(tmp_path, rows, features={"numeric": [name]}) == ""


def test_features_and_folders_may_have_any_name(tmp_path):
    names = ["_position", "_POSITION_", "__file_row", "*", "^a.*$"]
    rows = terms().hstack([pl.Series(name, np.arange(8_000) // 8 % (2 + at)) for at, name in enumerate(names)])
    project = Project(book(tmp_path / "a[1] b%20c?d#e", rows, features={"numeric": names}))
    review = project.run()
    assert project.reproduce(review.review_id).matches
    assert review.table("features")["_position"].max() == 1
    assert review.score(rows)["frequency"].mean() == pytest.approx(0.225, rel=0.15)
    assert review.record["mlflow_run_ids"]
    assert os.listdir(tmp_path) == [project.folder.name]  # noqa: PTH208


@pytest.mark.parametrize(
    "expression",
    ["var(cost)", "stdev(cost)", "corr(cost, claims)", "sum(cost)", "first(cost)", "median(cost)"],
)
def test_an_expression_may_not_read_other_rows(expression, tmp_path):
    rows = terms(cost=c("cost") + (ROW == 0))
    assert "it reads other rows" in problems(tmp_path, rows, policies={"premium": f"300 + {expression}"})


def test_a_book_with_no_id_does_not_depend_on_its_order(tmp_path):
    rows = terms().drop("id")
    first, second = (
        review_in_memory(book(tmp_path / name, each, policies={"id": []}), "indicate_change").frames["indication"]
        for name, each in (("a", rows), ("b", rows.reverse()))
    )
    assert first.equals(second)


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"year": c("year") - 2020}, "runs from 1 to 4, and trend needs calendar years"),
        ({"exposure": 2 + ROW % 4}, "In review.yaml, set policies.several_risks_a_row"),
        ({"exposure": pl.when(ROW % 9 == 0).then(7).otherwise(1)}, "set policies.several_risks_a_row"),
        ({"zone": pl.concat_list("zone")}, "column 'zone' has the type List(String), which cannot be used"),
    ],
)
def test_a_message_points_to_the_remedy(columns, message, tmp_path):
    assert message in problems(tmp_path, terms(**columns))


@pytest.mark.parametrize("has_fixed_terms", [True, False])
def test_a_term_in_force_may_have_no_end_date(has_fixed_terms, tmp_path):
    start = pl.lit(date(2023, 1, 1)) + pl.duration(days=ROW * 7 % 1_000)
    end = start + pl.duration(days=365 if has_fixed_terms else 30 + ROW * 13 % 900)
    policies = pl.DataFrame({"id": range(1_000)}).with_columns(start=start, end=end, age=ROW % 50)
    claims = policies.select("id", day=c("start") + pl.duration(days=9), cost=100 + ROW).filter(ROW % 5 == 0)
    unended = policies.with_columns(end=pl.when(c("end") <= date(2025, 9, 30)).then("end"))
    whole, open_ended = (
        earned(
            write_files(
                tmp_path / name, DATED | {"valuation_date": date(2025, 9, 30)}, policies_csv=rows, claims_csv=claims
            )
        )[0]
        for name, rows in (("whole", policies), ("open", unended))
    )
    assert open_ended.set_aside.is_empty()
    assert open_ended.experience["exposure"].sum() == pytest.approx(whole.experience["exposure"].sum())


def test_an_open_term_is_given_no_length_where_there_are_two(tmp_path):
    start = pl.lit(date(2023, 1, 1)) + pl.duration(days=ROW)
    end = start + pl.duration(days=182 + ROW % 2 * 183)
    policies = pl.DataFrame({"id": range(1_000)}).with_columns(
        start=start, end=pl.when(ROW < 900).then(end), age=ROW % 50
    )
    claims = policies.select("id", day="start", cost=100 + ROW).head(99)
    found, _ = earned(write_files(tmp_path, DATED, policies_csv=policies, claims_csv=claims))
    assert found.set_aside["reason"].to_list() == ["invalid_dates"] * 100


def test_midnight_kept_in_utc_needs_its_time_zone():
    rows = pl.DataFrame({"start": [datetime(2024, 12, 31, 23, tzinfo=UTC), datetime(2025, 6, 30, 22, tzinfo=UTC)]})
    with pytest.raises(PricingError, match=r"Set format\.time_zone"):
        from_frame(rows, Format(), ["start"], "rows")
    read = from_frame(rows, Format(time_zone="Europe/Paris"), ["start"], "rows")
    assert read.cells["start"].to_list() == [date(2025, 1, 1), date(2025, 7, 1)]


def test_a_database_s_uuids_and_offsets():
    assert _column("id", [None, UUID(int=1)], None).to_list() == [None, str(UUID(int=1))]
    midnight = datetime(2025, 1, 1, tzinfo=timezone(timedelta(hours=1)))
    assert _column("start", [midnight], None).dt.date().to_list() == [date(2025, 1, 1)]


def test_two_columns_of_one_name_from_a_database(tmp_path, monkeypatch):
    sqlite3.connect(tmp_path / "book.db").close()
    monkeypatch.setenv("BOOK_URL", f"sqlite:///{tmp_path}/book.db")
    with pytest.raises(PricingError, match="two columns called 'premium'"):
        read_source(
            tmp_path, Query(query="SELECT 1 AS premium, 2 AS premium", url_env="BOOK_URL"), Format(), ["premium"], ""
        )


@pytest.mark.parametrize("written", ["2024-12-31T23:00Z", "2024-12-31 23:00:00+00", "2024-12-31T23:00:00.000+00:00"])
def test_a_midnight_written_as_text_in_utc_keeps_its_day(written):
    rows = pl.DataFrame({"start": [written, "NA", "2025-03-01"]})
    with pytest.raises(PricingError, match="time_zone"):
        from_frame(rows, Format(), ["start"], "rows")
    read = from_frame(rows, Format(time_zone="Europe/Paris"), ["start"], "rows")
    assert read.cells["start"].to_list() == ["2025-01-01", None, "2025-03-01"]


def test_a_column_may_be_called_row(tmp_path):
    for part in "ab":
        (tmp_path / f"{part}.csv").write_text("Row,age\n7,30\n")
    assert read_source(tmp_path, "*.csv", Format(), ["Row"], "").cells["Row"].to_list() == ["7", "7"]
