from dataclasses import replace
from datetime import date

import numpy as np
import polars as pl
import pytest

from pricing_dagster import Project, build_definitions
from simulation.books import make_project
from simulation.ordinary import Troubles, write_book
from tests.support import pricing

pytestmark = pytest.mark.slow
c = pl.col
NEW, NEW_TERM = c("loss_date") >= date(2025, 1, 1), c("start_date") >= date(2025, 1, 1)
CHANGES = {
    "models.trials": 0,
    "rates.frontier": [],
    "losses.selections": [
        {"what": "frequency_trend", "value": 0, "reason": "known"},
        {"what": "severity_trend", "value": 0.05, "reason": "known"},
    ],
}


@pytest.fixture(scope="module")
def approved(large_book, tmp_path_factory):
    project = Project(make_project(tmp_path_factory.mktemp("watched"), large_book, CHANGES))
    assert "No review is approved" in pricing("monitor", project.folder).err
    review = project.run("2024Q4")
    project.approve(
        review.review_id, "Chief actuary", waivers=dict.fromkeys(review.record["objections"], "for the test")
    )
    return project


def new_cost(factor):
    return pl.when(NEW).then(c("incurred") * factor).otherwise("incurred").alias("incurred")


def test_as_expected_after_development_and_trend_is_no_action(approved, large_book):
    make_project(approved.folder, large_book, CHANGES)
    ran = pricing("monitor", approved.folder, "--json")
    assert (ran.status, ran.json["conclusion"]) == (0, "no action")
    assert [row["quarter"] for row in ran.json["by_period"]] == ["2025Q1", "2025Q2", "2025Q3", "2025Q4"]
    assert [row["count_ratio"] for row in ran.json["by_period"]] == pytest.approx([1] * 4, abs=0.08)
    assert ran.json["overall"]["count"] == large_book.claims.filter(NEW).height
    assert ran.json["coverage"]["marginal"] == pytest.approx(0.9, abs=0.02)
    assert "Conclusion: no action" in pricing("monitor", approved.folder).out


def test_each_conclusion(approved, large_book):
    claims, policies = large_book.claims, large_book.policies
    scatter = pl.Series(np.where(np.arange(claims.height) % 5 == 0, 3.2, 0.5))
    in_south = claims.filter(NEW).join(policies.filter(region="South"), on="policy_id", how="semi")
    for conclusion, frames, reason in (
        ("rebase the level", {"claims": claims.with_columns(new_cost(1.4))}, "of expected"),
        ("recalibrate the intervals", {"claims": claims.with_columns(new_cost(scatter))}, "Intervals cover"),
        ("refit", {"claims": pl.concat([claims, in_south])}, "region South"),
        (
            "refit",
            {
                "policies": policies.with_columns(
                    pl.when(NEW_TERM).then(c("fuel").replace("diesel", "hybrid")).otherwise("fuel")
                )
            },
            "never seen",
        ),
        (
            "refit",
            {"policies": policies.with_columns(use=pl.when(NEW_TERM).then(pl.lit("business")).otherwise("use"))},
            "use has drifted",
        ),
    ):
        make_project(approved.folder, large_book, CHANGES, **frames)
        found = approved.monitor()
        assert (found.conclusion, reason in " ".join(found.reasons)) == (conclusion, True), found.reasons


def test_the_monthly_job_keeps_its_result(approved, large_book):
    make_project(approved.folder, large_book, CHANGES)
    assert build_definitions(approved.folder).resolve_job_def("monitor").execute_in_process().success
    assert '"conclusion": "no action"' in next(approved.folder.glob("reviews/*/monitoring-*.json")).read_text()


def test_a_winter_quarter_is_no_reason_to_rebase(tmp_path):
    troubles = Troubles(terms=80_000, winter=0.3, last=date(2025, 3, 31), settings={"models": {"trials": 0}})
    project = Project(write_book(tmp_path, troubles))
    review = project.run("2024Q4")
    project.approve(review.review_id, "Chief actuary", waivers=dict.fromkeys(review.record["objections"], "a test"))
    found = project.monitor()
    assert (found.conclusion, found.overall["count_ratio"]) == ("no action", pytest.approx(1, abs=0.03))
    write_book(tmp_path, replace(troubles, frequency_steps=((date(2025, 1, 1), -0.22),)))
    assert project.monitor().conclusion == "rebase the level"
