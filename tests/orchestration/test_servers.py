"""The real webserver and daemon."""

from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from pricing_dagster import Project
from pricing_dagster.core.periods import Quarter
from pricing_dagster.orchestration.instance import open_instance
from pricing_dagster.project.demo import simulate_book
from simulation.books import make_project
from simulation.processes import ask, backfill, eventually, serving
from tests.support import ROOT

pytestmark = pytest.mark.servers
QUICK = {"models.trials": 1, "claims.peril": None, "rates.frontier": []}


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
    assert len({node["groupName"] for node in nodes}) == 9
    assert (tmp_path / "demo/review.yaml").exists()
