import shutil
import tarfile
from pathlib import Path

import polars as pl
import pytest
from deltalake import DeltaTable

from pricing_dagster import Project
from pricing_dagster.store.chain import append
from pricing_dagster.store.store import FORMAT
from simulation.books import edit_settings, make_project
from tests.support import pricing

c = pl.col


def correct_200_rows(folder):
    first = pl.int_range(pl.len()) < 200
    claims = pl.read_csv(folder / "claims.csv").reverse()
    claims.with_columns(pl.when(first).then(c("incurred") * 1.5).otherwise("incurred")).write_csv(folder / "claims.csv")


@pytest.mark.slow
def test_a_review_replays_after_its_data_are_corrected(project, review):
    assert project.reproduce(review.review_id, on_current_data=True).matches
    correct_200_rows(project.folder)
    second = project.run()
    assert second.assets["raw_claims"].delta_version > review.assets["raw_claims"].delta_version
    assert "raw_policies" not in project.diff(review.review_id, second.review_id)["assets"]
    replayed = pricing("reproduce", project.folder, review.review_id, "--refit", "--json")
    assert (replayed.status, replayed.json["replayed"]) == (0, pytest.approx(replayed.json["recorded"], rel=1e-8))
    current = pricing("reproduce", project.folder, review.review_id, "--on-current-data", "--json")
    assert (current.status, current.json["first_difference"]) == (3, "raw_claims")
    assert current.json["replayed"]["gamma_deviance"] > 1.01 * current.json["recorded"]["gamma_deviance"]
    assert current.json["replayed"]["poisson_deviance"] == pytest.approx(current.json["recorded"]["poisson_deviance"])
    found = pricing("diff", project.folder, review.review_id, second.review_id, "--json").json
    assert found["claims"] == {"added": 0, "removed": 0, "corrected": 200, "columns_corrected": {"claim_amount": 200}}
    assert found["prices"]["mean_change"] > 0.02
    steps = second.chart("waterfall")
    assert steps.svg
    assert review.review_id in steps.title


@pytest.mark.slow
def test_a_review_replays_from_a_moved_store_alone_after_features_change(project, review, small_book, tmp_path):
    edit_settings(project.folder, {"features.categorical": ["region"], "valuation_date": "2026-01-31"})
    policies = pl.concat(
        [small_book.policies[5:], small_book.policies[-2:].with_columns(policy_id=pl.Series(["new", "newer"]))]
    )
    policies.write_parquet(project.folder / "policies.parquet")
    later = project.run()
    found = project.diff(review.review_id, later.review_id)
    assert (later.quarter, found["features"]["removed"], found["policies"]["added"], found["policies"]["removed"]) == (
        "2026Q1",
        ["use", "fuel"],
        2,
        5,
    )
    assert found["settings"]["valuation_date"] == ["2025-12-31", "2026-01-31"]
    assert "use, fuel" in pricing("diff", project.folder, review.review_id, later.review_id).out
    store = project.review(review.review_id).store
    for number in range(250):
        store.write("features", pl.DataFrame({f"later_{number}": [1.0]}), "2026Q1", "a run")
    shutil.move(
        project.folder / "store/tables",
        (tmp_path / "elsewhere/store").mkdir(parents=True) or tmp_path / "elsewhere/store",
    )
    shutil.rmtree(project.folder)
    for arguments in ((), ("--refit",)):
        assert pricing("reproduce", tmp_path / "elsewhere", review.review_id, *arguments).status == 0
    assert pricing("pack", tmp_path / "elsewhere", review.review_id).status == 0
    assert (tmp_path / "elsewhere/reviews" / review.review_id / "pack.html").read_bytes() == review.pack.read_bytes()


@pytest.mark.parametrize(
    ("forge", "refit", "asset"),
    [
        (lambda record: record.update(transforms=record["transforms"].replace("365.25", "360")), False, "features"),
        (lambda record: record["results"]["holdout"].update(gini=0.5), False, "audit_record"),
        (lambda record: record["settings"]["models"].update(seed=1), True, "frequency_tuning"),
    ],
)
def test_a_replay_that_differs_names_the_first_asset(forge, refit, asset, project, review):
    record = review.entry.body
    forge(record)
    record["libraries"]["catboost"] = "0.1"
    append(project.review("latest").store, "review", "forged", review.quarter, lambda chain: record)
    replay = project.reproduce("forged", refit=refit)
    assert (replay.matches, replay.first_difference, list(replay.other_libraries)) == (False, asset, ["catboost"])


@pytest.mark.parametrize(
    "archive", sorted(Path(__file__).parent.glob("stores/format_*.tar.xz")), ids=lambda path: path.name
)
def test_a_store_of_each_format_opens_replays_and_scores(archive, tmp_path):
    """Each archive was written by the release that introduced its format. Never remake one."""
    with tarfile.open(archive) as saved:
        saved.extractall(tmp_path, filter="data")
    project = Project(tmp_path)
    review = project.review()
    assert review.status == "approved"
    assert project.reproduce(review.review_id).matches
    expected = pl.read_parquet(tmp_path / "expected.parquet")
    scored = review.score(pl.read_parquet(tmp_path / "quotes.parquet"))
    for name in ("pure_premium", "severity_upper", "premium"):
        assert scored[name].to_numpy() == pytest.approx(expected[name].to_numpy(), rel=1e-8)
    assert review.write_pack().exists()


@pytest.fixture
def of_format_1(tmp_path):
    with tarfile.open(Path(__file__).parent / "stores/format_1.tar.xz") as saved:
        saved.extractall(tmp_path / "old", filter="data")
    return Project(tmp_path / "old")


def test_a_review_by_corrected_methods_says_what_is_not_recomputed(of_format_1):
    plain, refit = (pricing("reproduce", of_format_1.folder, "latest", *more) for more in ((), ("--refit", "--json")))
    assert (plain.status, refit.status, refit.json["recomputed_by"]) == (0, 0, "0.1.0")
    assert "indication" in plain.out
    assert "pricing_dagster 0.1.0 recomputes them" in plain.out
    assert {"trend", "frequency_model", "indication"} < set(refit.json["not_recomputed"])
    assert "policy_predictions" not in refit.json["not_recomputed"]
    assert "have since been corrected" in of_format_1.review().write_pack().read_text()

    review = of_format_1.review()
    record = review.entry.body
    record["transforms"] = record["transforms"].replace("365.25", "360")
    append(review.store, "review", "forged", review.quarter, lambda chain: record)
    assert not of_format_1.reproduce("forged").matches


@pytest.mark.slow
def test_a_store_of_format_1_takes_new_reviews(of_format_1, small_book):
    old = of_format_1.review()
    make_project(of_format_1.folder, small_book, {"models.trials": 0, "valuation_date": "2026-01-31"})
    assert of_format_1.monitor().conclusion
    new = of_format_1.run()
    ledger = DeltaTable(of_format_1.folder / "store/tables/asset_versions")
    assert ledger.metadata().configuration["pricing.format"] == str(FORMAT)
    assert "steps" in of_format_1.diff(old.review_id, new.review_id)["assets"]
    assert not of_format_1.reproduce(new.review_id).not_recomputed
    assert of_format_1.reproduce(old.review_id).matches


def test_a_review_of_format_1_reads_levels_as_it_learned_them(of_format_1):
    """It took 500,000 for 500, and must go on giving the prices that it gave."""
    rows = pl.read_parquet(of_format_1.folder / "quotes.parquet").head(1).with_columns(region=pl.lit("500,000"))
    scorer = of_format_1.review().scorer
    assert scorer.features(scorer.source_of(rows))[0]["region"].to_list() == ["500"]
