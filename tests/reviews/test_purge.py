"""Only what a review reads is stored, and old policies and claims can be erased."""

import tarfile
from pathlib import Path

import polars as pl
import pytest

from pricing_dagster import PricingError, Project
from pricing_dagster.engine.draft import Draft
from pricing_dagster.engine.order import STEPS
from pricing_dagster.project.folder import load_choices
from pricing_dagster.stages.ingest import steps as ingest_steps
from pricing_dagster.store.purges import ROW_LEVEL
from simulation.books import edit_settings, make_project
from tests.support import pricing

pytestmark = pytest.mark.slow
c = pl.col


def files_holding(folder, text):
    """Those of the store and the packs, with Parquet files decoded."""
    files = (file for name in ("store", "reviews") for file in (folder / name).rglob("*") if file.is_file())
    return [
        file
        for file in files
        if text.encode()
        in (str(pl.read_parquet(file).rows()).encode() if file.suffix == ".parquet" else file.read_bytes())
    ]


def test_only_columns_that_are_read_are_stored(review, small_book, tmp_path):
    row = pl.int_range(pl.len())
    policies = small_book.policies.with_columns(email=pl.format("{}@example.com", row), points_1=row % 2, points_2=0)
    folder = make_project(
        tmp_path, small_book, {"features.numeric": ["driver_age", "points"], "features.monotone": {}}, policies=policies
    )
    with (folder / "transforms.py").open("a") as file:
        file.write(
            "\nTRANSFORMS.append(lambda rows: rows.with_columns(points=pl.sum_horizontal(pl.col('^points_.*$'))))"
        )
    draft = Draft(load_choices(folder), review.store, None, small_book.valuation_date)
    stored = set(draft.build(ingest_steps.read_sources)["raw_policies"].columns)
    assert {"file_birth_date", "file_points_1", "file_points_2", "file_gender"} <= stored
    assert not {"file_email", "file_premium"} & stored


def test_no_delta_log_quotes_a_row(review):
    assert [file for file in files_holding(review.folder, "P0000000") if file.suffix != ".parquet"] == []


def test_every_table_that_names_a_policy_or_a_claim_is_purged():
    keys = {"policy_row", "experience_row", "claim"}
    assert {table.name for step in STEPS for table in step.outputs if keys & set(table.columns)} <= set(ROW_LEVEL)


def test_every_table_that_grows_with_the_book_is_purged(drafted):
    """The book has 100,000 terms and thousands of claims. A table that is empty for it must be judged by hand."""
    heights = {name: drafted.frames[name].height for step in STEPS for name in step.assets}
    kept = {name: height for name, height in heights.items() if name not in ROW_LEVEL}
    assert set(ROW_LEVEL) <= set(heights)
    long = [name for name, height in kept.items() if height > heights["used_claims"] / 4]
    assert long == ["actual_over_expected"]  # which grows with the features and years, and not with the terms
    # set_aside holds no ids or cells, and the manual says that it stays.
    judged_by_hand = {"set_aside", "supplied_triangle", "supplied_tariff", "steps", "interactions"}
    judged_by_hand |= {"year_weights", "current_relativities", "scenarios"}
    assert {name for name, height in kept.items() if height == 0} <= judged_by_hand


def test_a_purged_review_lists_verifies_scores_and_shows_its_pack(project, review, small_book):
    project.approve(review.review_id, "Chief actuary")
    pack, prices = project.review().pack.read_bytes(), review.score(small_book.policies[:9])
    renumbered = c("policy_id").str.replace("P", "Q")
    frames = {
        "policies": small_book.policies.with_columns(renumbered),
        "claims": small_book.claims.with_columns(renumbered),
    }
    make_project(project.folder, small_book, {"models.trials": 0, "valuation_date": "2026-01-31"}, **frames)
    later = project.run()

    asked = pricing("purge", project.folder, "--before", "2026Q1")
    assert (asked.status, review.review_id in asked.err, len(project.chain())) == (1, True, 3)
    assert files_holding(project.folder, "P0000000")
    assert pricing("purge", project.folder, "--before", "2026Q1", "--yes", "--json").json["reviews"] == [
        review.review_id
    ]
    assert (files_holding(project.folder, "P0000000"), project.chain()[-1].kind) == ([], "purge")

    listed = pricing("reviews", project.folder, "--json").json["reviews"]
    assert [(row["status"], row["purged"]) for row in listed] == [("approved", True), ("not approved", False)]
    assert project.review().score(small_book.policies[:9]).equals(prices)
    assert project.review().write_pack().read_bytes() == pack
    replayed = pricing("reproduce", project.folder, review.review_id)
    assert (replayed.status, "were purged" in replayed.out) == (0, True)
    with pytest.raises(PricingError, match="were purged"):
        project.diff(review.review_id, later.review_id)
    assert project.reproduce(later.review_id).replayed
    assert "No policies or claims are left" in pricing("purge", project.folder, "--before", "2026Q1").out
    edit_settings(project.folder, {"intervals.level": 0.8})
    assert project.run().quarter == "2026Q1"

    next((project.folder / "store/tables/indication").glob("*.parquet")).unlink()
    assert not all(project.reproduce(each.review_id).matches for each in project.reviews())


def test_a_store_of_format_1_is_purged_from_its_log_too(small_book, tmp_path):
    with tarfile.open(Path(__file__).parent / "stores/format_1.tar.xz") as saved:
        saved.extractall(tmp_path, filter="data")
    project = Project(tmp_path)
    assert {file.suffix for file in files_holding(tmp_path, "P000000")} == {".parquet", ".json"}
    project.purge(project.plan_purge("2030Q1"))
    assert files_holding(tmp_path, "P000000") == []
    assert project.review().write_pack().exists()
    assert project.reproduce("latest").purged
    again = Project(make_project(tmp_path, small_book, {"models.trials": 0})).run()
    assert (again.quarter, again.purged) == (project.reviews()[0].quarter, {})
