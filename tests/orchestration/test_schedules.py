import json
import threading
from datetime import UTC, date, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from zoneinfo import ZoneInfo

import dagster as dg
import polars as pl
import pytest

from pricing_dagster import build_definitions
from pricing_dagster.core.periods import Quarter
from pricing_dagster.orchestration.schedules import AUTOMATIC_TAG, RETRY_AFTER, review_request, when_due
from pricing_dagster.project.demo import simulate_book
from simulation.books import edit_settings, make_project
from tests.support import pricing

pytestmark = pytest.mark.slow
TODAY = date.today()


@pytest.mark.parametrize("days", [1, 15, 45, 61, 92])
def test_the_schedule_fires_the_set_number_of_days_after_each_quarter(days, small_book, tmp_path):
    from dagster._utils.schedules import schedule_execution_time_iterator

    make_project(
        tmp_path,
        small_book,
        {"schedule": {"days_after_quarter": days, "time": "07:30", "timezone": "Pacific/Auckland"}},
    )
    schedule, zone = build_definitions(tmp_path).resolve_schedule_def("quarterly_review"), ZoneInfo("Pacific/Auckland")
    ticks = schedule_execution_time_iterator(
        datetime(2023, 1, 1, tzinfo=zone).timestamp(), schedule.cron_schedule, schedule.execution_timezone
    )
    times = [next(ticks) for _ in range(30)]
    due = [
        datetime.combine(Quarter(date(2023, 1, 1)).shifted(n).end + timedelta(days), times[0].time(), zone)
        for n in range(12)
    ]
    assert (times[0].hour, times[0].minute) == (7, 30)
    assert set(due) <= set(times)
    with dg.instance_for_test() as instance:
        for tick in [tick for tick in times if due[0] <= tick <= due[5]]:
            requests = schedule.evaluate_tick(dg.build_schedule_context(instance, tick)).run_requests
            assert [request.tags["dagster/partition"] for request in requests] == (
                [str(Quarter.of(tick.date() - timedelta(days)))] if tick in due else []
            )


def test_a_scheduled_run_waits_for_an_extract_that_covers_the_quarter(project, small_book):
    def answer(quarter):
        found = review_request(project.folder, Quarter.parse(quarter), TODAY)
        return found.skip_message if isinstance(found, dg.SkipReason) else "run"

    assert "before 2026Q1 begins" in answer("2026Q1")
    assert "the one that review" in answer("2025Q4")
    edit_settings(project.folder, {"valuation_date": "2026-02-15"})
    assert "all of 2026Q1" in answer("2026Q1")
    edit_settings(project.folder, {"valuation_date": "2026-03-31"})
    assert "the one that review" in answer("2026Q1")
    pl.concat([small_book.claims, small_book.claims[-1].with_columns(loss_date=date(2026, 3, 30))]).write_csv(
        project.folder / "claims.csv"
    )
    assert answer("2026Q1") == "run"


def test_the_sensor_starts_one_run_when_a_late_extract_comes(tmp_path):
    quarter = Quarter.last_completed(TODAY - timedelta(2))
    make_project(
        tmp_path,
        book := simulate_book(2_000, quarter.end),
        {"claims.source": "claims_{quarter}.csv", "schedule.days_after_quarter": 2, "schedule.time": "00:00"},
    )
    quarter = Quarter.last_completed((datetime.now(ZoneInfo("UTC")) - timedelta(days=1, minutes=5)).date())
    definitions = build_definitions(tmp_path)
    edit_settings(tmp_path, {"valuation_date": quarter.end})
    with dg.instance_for_test() as instance:

        def tick():
            return definitions.resolve_sensor_def("late_extract").evaluate_tick(
                dg.build_sensor_context(instance, definitions=definitions)
            )

        assert f"claims_{quarter}.csv" in tick().skip_message
        book.claims.write_csv(tmp_path / f"claims_{quarter}.csv")
        (request,) = tick().run_requests
        instance.create_run_for_job(definitions.resolve_job_def("monitor"), tags=request.tags)
        assert (request.tags["dagster/partition"], tick().run_requests) == (str(quarter), [])


def test_a_failed_gate_and_a_failed_run_call_the_webhook(project, monkeypatch):
    calls = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(200 if len(calls) == 1 else 500)
            self.end_headers()

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("HOOK", f"http://127.0.0.1:{server.server_port}/s3cret")
        edit_settings(
            project.folder, {"schedule.webhook_env": "HOOK", "governance.performance.lorenz_gini.min_score": 0.9}
        )
        assert pricing("run", project.folder).status == 3
        (project.folder / "claims.csv").unlink()
        broken = pricing("run", project.folder)
        server.shutdown()
    assert [call["event"] for call in calls] == ["gate_failed", "run_failed"]
    assert "lorenz_gini" in calls[0]["text"]
    assert ("was not called" in broken.err, "s3cret" in broken.err) == (True, False)


def test_a_broken_extract_gets_one_run_that_fails_and_a_missing_one_waits(project, small_book):
    quarter, now = Quarter.parse("2025Q4"), datetime.now(UTC)
    small_book.claims.rename({"incurred": "amount_incurred"}).write_csv(project.folder / "claims.csv")
    job = build_definitions(project.folder).resolve_job_def("rate_review")
    with dg.instance_for_test() as instance:
        request = when_due(review_request(project.folder, quarter, TODAY), instance, now)
        assert [key.path[0] for key in request.asset_selection] == [
            "raw_policies",
            "raw_claims",
            "extract",
            "excluded_rows",
        ]
        assert not job.execute_in_process(instance=instance, tags=request.tags, raise_on_error=False).success
        again = when_due(review_request(project.folder, quarter, TODAY), instance, now + timedelta(days=9))
        assert "says what to correct" in again.skip_message
    (project.folder / "claims.csv").unlink()
    assert "Waiting for an extract" in review_request(project.folder, quarter, TODAY).skip_message


def test_a_run_that_failed_in_an_outage_is_tried_again_a_few_times(review):
    request = dg.RunRequest(run_key="key", tags={AUTOMATIC_TAG: "key"})
    job, keys = build_definitions(review.folder).resolve_job_def("monitor"), set()
    with dg.instance_for_test() as instance:
        while isinstance(due := when_due(request, instance, datetime.now(UTC) + timedelta(days=3)), dg.RunRequest):
            keys.add(due.run_key)
            instance.report_run_failed(instance.create_run_for_job(job, tags=due.tags))
            assert isinstance(when_due(request, instance, datetime.now(UTC)), dg.SkipReason)
    assert len(keys) == 1 + len(RETRY_AFTER)


@pytest.mark.parametrize(("asset", "is_told"), [("gates", True), ("theirs", False)])
def test_a_failed_run_from_the_lineage_page_calls_the_webhook(asset, is_told, review, monkeypatch):
    told = []
    monkeypatch.setattr("pricing_dagster.orchestration.schedules.notify", lambda _, event, *rest: told.append(event))
    sensor = build_definitions(review.folder).resolve_sensor_def("failed_run")
    run = dg.DagsterRun("__ASSET_JOB", asset_selection={dg.AssetKey(asset)})
    with dg.instance_for_test() as instance:
        failure = dg.DagsterEvent("PIPELINE_FAILURE", run.job_name)
        sensor(dg.build_run_status_sensor_context("failed_run", failure, instance, run).for_run_failure())
    assert told == ["run_failed"] * is_told
