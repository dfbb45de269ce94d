"""The real webserver and daemon."""

import re
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest
from playwright.sync_api import expect

from pricing_dagster import Project
from pricing_dagster.core.periods import Quarter
from pricing_dagster.orchestration.instance import open_instance
from pricing_dagster.project.demo import simulate_book
from simulation.books import make_project
from simulation.processes import ask, backfill, eventually, serving
from tests.browser import open_page
from tests.support import ROOT

pytestmark = pytest.mark.servers
QUICK = {"models.trials": 1, "claims.peril": None, "rates.frontier": []}


def test_the_graph_is_materialised_from_the_ui_and_its_checks_pass(small_book, tmp_path):
    project = Project(make_project(tmp_path, small_book, QUICK))
    with serving("pricing_dagster", "ui", tmp_path) as address, open_page() as page:
        page.goto(f"{address}/asset-groups")
        page.get_by_role("button", name=re.compile("Materialize all")).click(timeout=60_000)
        page.get_by_text("Select a partition or create one").click()
        page.get_by_role("textbox").last.fill("2025Q4")
        page.get_by_text("Select all (1)").click()
        page.get_by_text("Launch runs to materialize").click()
        page.get_by_role("button", name=re.compile("^Launch")).click()
        with open_instance(tmp_path) as instance:
            (run,) = eventually(lambda: [run for run in instance.get_runs() if run.is_finished])
        assert run.is_success
        page.goto(f"{address}/assets/gates?view=checks")
        expect(page.get_by_text("calibration_by_band").first).to_be_visible(timeout=60_000)
        expect(page.get_by_text("Succeeded").first).to_be_visible()
        checks = ask(
            address,
            "{assetNodes {assetChecksOrError {... on AssetChecks {checks {executionForLatestMaterialization "
            "{status}}}}}}",
        )
    statuses = [
        check["executionForLatestMaterialization"]["status"]
        for node in checks["assetNodes"]
        for check in node["assetChecksOrError"]["checks"]
    ]
    assert (set(statuses), len(statuses) > 70) == ({"SUCCEEDED"}, True)
    assert project.reproduce("latest").matches


def test_the_daemon_fires_the_schedule_and_backfills_four_quarters(tmp_path):
    fires = datetime.now(UTC) + timedelta(seconds=130)
    quarter = Quarter.last_completed(fires.date())
    plan = {"enabled": True, "days_after_quarter": (fires.date() - quarter.end).days, "time": f"{fires:%H:%M}"}
    project = Project(make_project(tmp_path, simulate_book(3_000, quarter.end), QUICK | {"schedule": plan}))
    earlier = [quarter.shifted(-back) for back in (4, 3, 2, 1)]
    with serving("pricing_dagster", "ui", tmp_path) as address:
        backfill(address, earlier)
        with open_instance(tmp_path) as instance:
            eventually(lambda: instance.get_runs(dg.RunsFilter(tags={"dagster/schedule_name": "quarterly_review"})))
            eventually(lambda: all(run.is_finished for run in instance.get_runs()), 480)
            assert all(run.is_success for run in instance.get_runs())
    # Until the schedule's time, the sensor may also catch up on the quarter before.
    assert {review.valuation_date for review in project.reviews()} == {each.end for each in (*earlier, quarter)}
    for review in project.reviews():
        assert (
            max(
                review.table("used_claims")["reported"].max(),
                review.table("experience")["to_date"].max() - timedelta(1),
            )
            <= review.valuation_date
        )


def test_dagster_dev_at_the_root_opens_the_demo(tmp_path):
    for name in ("dagster.yaml", "workspace.yaml", "pyproject.toml"):
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())
    with serving("dagster", "dev", folder=tmp_path) as address:
        nodes = ask(address, "{assetNodes {description groupName}}")["assetNodes"]
    assert all(node["description"] for node in nodes)
    assert len({node["groupName"] for node in nodes}) == 10
    assert (tmp_path / "demo/review.yaml").exists()
