import shutil
import sqlite3
from contextlib import closing
from datetime import date

import mlflow
import polars as pl
import pytest

from pricing_dagster import Project
from pricing_dagster.project.places import open_tracking
from simulation.books import edit_settings
from tests.support import pricing

pytestmark = pytest.mark.slow


def champion(project):
    return (
        open_tracking(project.folder, "Demo motor").client().get_registered_model("Demo motor").aliases.get("champion")
    )


def score(project, *options):
    return pricing(
        "score",
        project.folder,
        project.folder / "policies.parquet",
        "--out",
        project.folder / "out.parquet",
        "--json",
        *options,
    )


def test_approval_waivers_withdrawal_and_what_score_uses(project, review):
    assert score(project).json["review_id"] == review.review_id
    edit_settings(project.folder, {"governance.performance.lorenz_gini.min_score": 0.9, "rates.expenses": None})
    ran = pricing("run", project.folder, "--json")
    failed = ran.json["review_id"]
    assert (ran.status, ran.json["gates"]["lorenz_gini"], ran.json["holdout_looks"]) == (3, "fail", 2)
    assert "may not be released" in (project.folder / ran.json["pack"]).read_text(encoding="utf-8")
    assert exported(project.review(failed)) == ({"FAILED.csv"}, {"failed"})
    assert (score(project).status, score(project, "--review", failed).status) == (1, 0)

    def approve(review_id, *options):
        return pricing("approve", project.folder, review_id, "--by", "Chief actuary", *options)

    waivers = [
        "--waive",
        "lorenz_gini=The floor <b>is</b> aspirational",
        "--waive",
        "target_loss_ratio=Agreed with finance",
    ]
    for options, message in (
        ([], "lorenz_gini: It is"),
        (waivers[:2], "target_loss_ratio: It is assumed"),
        (["--waive", "lorenz_gini"], "needs a reason"),
        ([*waivers, "--waive", "drift=x"], "nothing called 'drift'"),
    ):
        refused = approve(failed, *options)
        assert (refused.status, message in refused.err, len(project.chain())) == (1, True, 2)
    assert approve(review.review_id).status == 0
    assert (first := champion(project))
    assert approve(failed, *waivers, "--why", "Minute 12").status == 0
    assert (score(project).json["review_id"], project.chain()[-1].body["why"]) == (failed, "Minute 12")
    assert champion(project) != first
    folder = project.folder / "reviews" / failed
    for shown in (
        *(
            (folder / name).read_text(encoding="utf-8")
            for name in ("pack.html", "model_card.md", "summary.md", "audit.json", "rating_tables/tariff.json")
        ),
        score(project).err,
        pricing("reviews", project.folder, "--json").out,
    ):
        assert "Agreed with finance" in shown
    assert "<b>is</b>" not in (folder / "pack.html").read_text(encoding="utf-8")
    assert approve(failed, "--withdraw").status == 0
    assert (score(project).json["review_id"], champion(project), project.review(failed).status) == (
        review.review_id,
        first,
        "withdrawn",
    )
    assert (
        approve(failed, "--withdraw").status,
        approve(review.review_id, "--withdraw").status,
        champion(project),
        len(project.chain()),
    ) == (0, 0, None, 6)


def test_the_champion_takes_raw_rows_holds_no_pickle_and_agrees_with_score(project, review, small_book, monkeypatch):
    project.approve(review.review_id, "Chief actuary")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", open_tracking(project.folder, "Demo motor").uri)
    rows = small_book.policies.head(300)
    served = pl.DataFrame(mlflow.pyfunc.load_model("models:/Demo motor@champion").predict(rows.to_pandas()))
    assert served.select("pure_premium", "premium", "referral").equals(
        review.score(rows).select("pure_premium", "premium", "referral")
    )
    assert not [
        file
        for file in (project.folder / "store").rglob("*")
        if file.is_file() and (file.suffix == ".pkl" or file.read_bytes()[:2] in (b"\x80\x04", b"\x80\x05"))
    ]


def test_a_challenger_meets_the_approved_review_only_on_data_new_to_both(project, review):
    project.approve(review.review_id, "Chief actuary")
    assert project.run().results["gates"]["challenger_approved"] == "not_applicable"
    earlier = project.run("2025Q1")
    assert (
        earlier.table("used_claims")["date"].max() <= earlier.table("experience")["to_date"].max() <= date(2025, 4, 1)
    )
    assert project.review("latest").quarter == "2025Q4"
    project.approve(
        earlier.review_id, "Chief actuary", waivers=dict.fromkeys(earlier.record["objections"], "for the test")
    )
    later = project.run()
    gate = later.table("gates").filter(gate="challenger_approved").row(0, named=True)
    assert (gate["verdict"] in ("pass", "warn"), gate["lower"] < gate["figure"] < gate["upper"]) == (True, True)
    assert later.table("approved_prices")["seen_to"][0] == date(2025, 3, 31)
    assert "frequency_model" in later.reused
    assert "gates" not in later.reused


def exported(review):
    """The names of the CSV files, less their tables', and the status on their rows."""
    files = list((review.pack.parent / "rating_tables").glob("*.csv"))
    marks = {file.name.partition(".")[2] for file in files}
    return marks, {status for file in files for status in pl.read_csv(file)["status"]}


def test_a_withdrawn_price_stays_withdrawn_though_the_book_is_renamed(project, review):
    review = project.review()
    assert exported(review) == ({"DRAFT.csv"}, {"draft"})
    client = open_tracking(project.folder, "Demo motor").client()
    project.approve(review.review_id, "Chief actuary")
    assert exported(review) == ({"csv"}, {"approved"})

    edit_settings(project.folder, {"name": "Renamed"})
    renamed = project.run()
    project.approve(renamed.review_id, "Chief actuary")
    assert (champion(project), exported(review)) == (None, ({"csv"}, {"superseded"}))
    for each in (renamed, review):
        project.withdraw(each.review_id, "Chief actuary")
    assert (champion(project), client.get_registered_model("Renamed").aliases) == (None, {})
    assert exported(review) == ({"WITHDRAWN.csv"}, {"withdrawn"})
    project.run()
    assert "Every approval has been withdrawn" in score(project).json["error"]


def test_score_says_whether_its_review_is_approved(project, review):
    assert score(project).json["approved"] is False
    project.approve(review.review_id, "Chief actuary")
    assert score(project).json["approved"] is True


def test_an_unchanged_run_does_not_bring_back_a_withdrawn_price(project, review):
    project.approve(review.review_id, "Chief actuary")
    project.withdraw(review.review_id, "Chief actuary")
    project.run()
    assert (score(project).status, (project.folder / "out.parquet").exists()) == (1, False)


def test_the_champion_leaves_a_withdrawn_review_among_100_other_models(project, review):
    project.approve(review.review_id, "Chief actuary")
    client = open_tracking(project.folder, "Demo motor").client()
    for number in range(100):
        client.create_registered_model(f"A {number}")
    project.withdraw(review.review_id, "Chief actuary")
    assert champion(project) is None
    project.approve(review.review_id, "Chief actuary")
    assert champion(project)


def test_the_champion_loads_after_the_project_is_moved(project, review, small_book, tmp_path, monkeypatch):
    project.approve(review.review_id, "Chief actuary")
    moved = project.folder.rename(tmp_path / "moved")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{moved}/store/mlflow/mlflow.db")
    served = mlflow.pyfunc.load_model("models:/Demo motor@champion").predict(small_book.policies[:3].to_pandas())
    assert served["premium"].to_list() == review.score(small_book.policies[:3])["premium"].to_list()


def test_a_deleted_experiment_stops_no_run(project):
    client = open_tracking(project.folder, "Demo motor").client()
    client.delete_experiment(client.get_experiment_by_name("Demo motor").experiment_id)
    edit_settings(project.folder, {"intervals.level": 0.8})
    assert project.run().assets["coverage"].mlflow_run_id


def test_a_damaged_mlflow_stops_no_run_and_no_withdrawal(project, review, tmp_path):
    project.approve(review.review_id, "Chief actuary")
    folder = project.folder.rename(tmp_path / "damaged")  # this process holds the old path's database open
    for file in (folder / "store/mlflow").glob("mlflow.db*"):
        file.write_bytes(b"not a database" * 100)
    edit_settings(folder, {"intervals.level": 0.8})
    ran = pricing("run", folder)
    assert (ran.status, ran.err.count("goes on without MLflow")) == (0, 1)
    withdraw = ("approve", folder, review.review_id, "--by", "Chief actuary", "--withdraw")
    assert "The decision is on record" in pricing(*withdraw).err
    assert Project(folder).review(review.review_id).status == "withdrawn"
    shutil.rmtree(folder / "store/mlflow")
    assert pricing(*withdraw).status == 0


def test_a_read_only_mlflow_stops_no_run(project):
    database = project.folder / "store/mlflow/mlflow.db"
    with closing(sqlite3.connect(database)) as connection:
        connection.execute("PRAGMA journal_mode = DELETE")
    with database.open("r+b") as file:  # root ignores permissions, but SQLite never writes to a later write version
        file.seek(18)
        file.write(b"\x03")
    edit_settings(project.folder, {"intervals.level": 0.8})
    ran = pricing("run", project.folder)
    assert (ran.status, ran.err.count("goes on without MLflow"), "readonly database" in ran.err) == (0, 1, True)


def test_a_profit_with_no_costs_is_an_assumption_to_waive(project, review):
    edit_settings(project.folder, {"rates.expenses": {"profit": 0.12}})
    thin = project.run()
    assert (review.results["assumed"], thin.results["assumed"]) == ([], ["expenses"])
    assert "expenses 0%" in thin.summary.to_text().replace("\n  ", " ")
    assert "expenses: It is assumed to be 0" in pricing("approve", project.folder, "latest", "--by", "Actuary").err
