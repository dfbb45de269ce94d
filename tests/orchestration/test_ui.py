"""Everyday work in the real UI, in a browser. Each test leaves a screenshot in its folder."""

import re
import shutil
from contextlib import contextmanager

import polars as pl
import pytest
from playwright.sync_api import expect

from pricing_dagster import Project
from pricing_dagster.core import words
from pricing_dagster.orchestration.instance import open_instance
from pricing_dagster.stages import STAGES
from simulation.books import edit_settings, make_project
from simulation.processes import ask, eventually, launch, serving
from tests.browser import open_page

PATIENCE = 90_000  # milliseconds
pytestmark = [pytest.mark.servers, pytest.mark.xdist_group("ui")]
expect.set_options(timeout=PATIENCE)
SETTINGS = {
    "models.trials": 1,
    "claims.peril": None,
    "rates.frontier": [],
    "governance.performance.lorenz_gini.min_score": 0.9,
    "governance.drift_warn": 1e-9,
}
BAD_ROW = 7


@pytest.fixture(scope="module")
def project(small_book, tmp_path_factory):
    """Reviewed by `pricing run` with one bad cell, a failed gate and a warning, and then moved."""
    folder = tmp_path_factory.mktemp("ui")
    cost = pl.when(pl.int_range(pl.len()) == BAD_ROW - 1).then(None).otherwise("incurred").alias("incurred")
    Project(make_project(folder / "first", small_book, SETTINGS, claims=small_book.claims.with_columns(cost))).run()
    return Project(shutil.move(folder / "first", folder / "moved"))


@pytest.fixture(scope="module")
def address(project):
    with serving("pricing_dagster", "ui", project.folder) as found:
        yield found


@pytest.fixture
def page(address, tmp_path):
    with open_page() as opened:
        opened.set_default_timeout(PATIENCE)
        yield opened
        opened.screenshot(path=tmp_path / "screen.png")


@contextmanager
def one_more_run(project):
    """Yields a list, which has the run once it has ended."""
    with open_instance(project.folder) as instance:
        before, ended = instance.get_runs_count(), []
        yield ended
        ended += eventually(lambda: [run for run in instance.get_runs()[:-before] if run.is_finished])


def verdict_shown(page, gate):
    """The word and the icon beside a check's name."""
    row = page.get_by_text(gate, exact=True).first.locator("xpath=ancestor::*[.//*[@role='img']][1]")
    return row.inner_text().split()[-1], row.get_by_role("img").first.get_attribute("aria-label")


def marked_stale(address):
    nodes = ask(address, "{assetNodes {assetKey {path} kinds}}")["assetNodes"]
    return {node["assetKey"]["path"][0] for node in nodes if "stale" in node["kinds"]}


def test_the_lineage_shows_the_stages_in_order_and_large_enough_to_read(page, address):
    page.goto(address)
    names = [f"{number}_{stage}" for number, stage in enumerate(STAGES, 1)]
    boxes = [page.locator("foreignObject").get_by_text(name, exact=True).first for name in names]
    expect(boxes[-1]).to_be_in_viewport()
    page.wait_for_timeout(2_000)  # it zooms to fit
    tops = [round(box.bounding_box()["y"]) for box in boxes]
    assert tops == sorted(tops)
    assert min(box.bounding_box()["height"] for box in boxes) >= 12


def test_the_rate_change_is_read_without_scrolling(page, address, project):
    page.goto(f"{address}/assets/rate_action")
    change = words.change(project.review("latest").results["rate_action"]["change"])
    expect(page.get_by_text(f"2025Q4: Rates move {change}").first).to_be_in_viewport()


def test_features_show_their_source_columns(page, address):
    page.goto(f"{address}/assets/features")
    expect(page.get_by_role("row").filter(has_text="driver_age").first).to_contain_text("From birth_date, start_date")


def test_set_aside_shows_each_bad_cells_row_and_column(page, address):
    page.goto(f"{address}/assets/set_aside")
    expect(page.get_by_text(f"claims row {BAD_ROW} (incurred)").first).to_be_in_viewport()
    row = page.get_by_role("row").filter(has=page.get_by_role("cell", name="incurred", exact=True)).last
    row.scroll_into_view_if_needed()
    expect(row).to_contain_text(str(BAD_ROW))


def test_the_pack_opens_though_the_project_has_moved(page, address, project):
    page.goto(f"{address}/assets/committee_pack")
    with page.expect_popup() as popup:
        page.get_by_role("link", name="pack.html").click()
    assert "rate review for 2025Q4" in popup.value.content()
    popup.value.close()
    page.get_by_role("link", name="Open the pack").click()
    expect(page.get_by_role("heading", name=re.compile("rate review for 2025Q4")).first).to_be_visible()


def test_a_failure_a_warning_and_a_pass_differ_and_show_their_limits(page, address):
    page.goto(f"{address}/runs")
    expect(page.get_by_text("release: blocked by lorenz_gini").first).to_be_visible()
    page.goto(f"{address}/assets/gates?view=checks&checkDetail=lorenz_gini")
    expect(page.get_by_text("Release is blocked.").first).to_be_visible()
    expect(page.get_by_role("row").filter(has_text="limit").first).to_contain_text("0.900")
    shown = {gate: verdict_shown(page, gate) for gate in ("lorenz_gini", "drift", "development", "current_tariff")}
    assert len(set(shown.values())) == 4, shown
    assert (shown["development"][0], shown["current_tariff"][0]) == ("Succeeded", "Skipped")


def test_execute_all_checks_the_stored_table(page, address, project):
    page.goto(f"{address}/assets/gates?view=checks")
    with one_more_run(project) as ended:
        page.get_by_role("button", name="Execute all").click()
    with open_instance(project.folder) as instance:
        kinds = [entry.dagster_event_type.value for entry in instance.all_logs(ended[0].run_id) if entry.dagster_event]
    assert (ended[0].is_success, "ASSET_MATERIALIZATION" in kinds) == (True, False)
    assert kinds.count("ASSET_CHECK_EVALUATION") > 20


def test_a_pricing_run_is_with_its_job_and_can_be_executed_again(page, address, project):
    run_id = project.reviews()[0].record["dagster_run_id"]
    page.goto(f"{address}/overview/activity/timeline")
    expect(page.get_by_role("link", name="rate_review").first).to_be_visible()
    page.goto(f"{address}/locations/pricing_dagster.definitions/jobs/rate_review/runs")
    page.get_by_role("link", name=run_id[:8]).first.click()
    with one_more_run(project) as ended:
        page.get_by_role("button", name=re.compile("Re-execute all")).click()
    assert (ended[0].is_success, ended[0].parent_run_id) == (True, run_id)
    assert project.review("latest").record["dagster_run_id"] == ended[0].run_id


def test_a_changed_setting_marks_its_assets_stale_and_they_can_be_run(page, address, project):
    before = project.review("latest")
    edit_settings(project.folder, {"rates.expenses.profit": 0.09})
    page.goto(address)
    page.get_by_role("button", name="Reload definitions").click()
    stale = eventually(lambda: marked_stale(address))
    assert {"indication", "rate_action", "audit_record"} <= stale and not {"frequency_model", "rating_tables"} & stale
    page.goto(f"{address}/assets/rate_action")
    page.get_by_role("link", name="Show all that are stale").click()
    expect(page.get_by_text("7_rates").first).to_be_visible()
    page.get_by_role("button", name=re.compile("Materialize all")).click()
    page.get_by_text("Select a partition or create one").click()
    page.get_by_role("textbox").last.fill("2025Q4")
    page.get_by_text("Select all (1)").click()
    page.get_by_text("Launch runs to materialize").click()
    with one_more_run(project) as ended:
        page.get_by_role("button", name=re.compile("^Launch")).click()
    assert (ended[0].is_success, {key.path[0] for key in ended[0].asset_selection}) == (True, stale)
    assert project.review("latest").results["rate_change"] > before.results["rate_change"]
    assert project.reproduce("latest").matches
    eventually(lambda: not marked_stale(address))


def test_an_earlier_or_refused_quarter_leaves_the_pages_leading_with_the_newest(page, address, project):
    page.goto(f"{address}/assets/gates?view=partitions")
    expect(page.get_by_text("2025Q4").first).to_be_visible()
    listed = ask(address, '{assetNodes(assetKeys: [{path: ["gates"]}]) {partitionKeys}}')["assetNodes"][0]
    first_day = project.review("latest").table("experience")["from_date"].min()
    assert (listed["partitionKeys"][0][:4], listed["partitionKeys"][-1]) == (str(first_day.year), "2025Q4")
    for quarter, is_reviewed in (("2025Q2", True), ("2026Q2", False)):
        with one_more_run(project) as ended:
            launch(address, quarter)
        assert ended[0].is_success == is_reviewed
    page.goto(f"{address}/assets/rate_action")
    expect(page.get_by_text("2025Q4: Rates move").first).to_be_in_viewport()
    expect(page.get_by_text("2025Q2, an earlier quarter").first).to_be_attached()
    page.goto(f"{address}/assets/gates")
    expect(page.get_by_text("2025Q4: Release is blocked by lorenz_gini").first).to_be_in_viewport()
    page.goto(f"{address}/assets/gates?view=checks")
    with one_more_run(project):
        page.get_by_role("button", name="Execute all").click()
    page.reload()
    eventually(lambda: verdict_shown(page, "development")[0] == "Succeeded", 30)
