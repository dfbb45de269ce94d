"""Reviews on two Celery workers, each with its own copy of the project and no store on its disk."""

import json
import os
import signal
import subprocess
import time
from contextlib import ExitStack
from itertools import combinations

import dagster as dg
import mlflow
import polars as pl
import pytest
import yaml

from pricing_dagster import Project
from pricing_dagster.orchestration.instance import open_instance
from pricing_dagster.project.places import open_tracking
from pricing_dagster.reviews.replay import difference
from simulation.books import edit_settings, make_project
from simulation.processes import backfill, eventually, serving, started, working
from tests.support import ROOT, pricing

QUICK = {"models.trials": 2, "rates.frontier": []}


class Cluster:
    def __init__(self, folder, book, deployment):
        self.folder, *self.copies = (make_project(folder / name, book, QUICK) for name in ("start", "one", "two"))
        self.running = ExitStack()
        self.deploy(deployment)

    def deploy(self, deployment):
        for folder in (self.folder, *self.copies):
            (folder / "deployment.yaml").write_text(yaml.safe_dump(deployment))

    def edit(self, changes):
        for folder in (self.folder, *self.copies):
            edit_settings(folder, changes)

    def start(self):
        self.running.enter_context(working(self.copies))
        return self

    def seal_here(self, deployment):
        """A review in the same store, made without the workers."""
        self.deploy(deployment | {"broker_url_env": None})
        review = Project(self.folder).run()
        self.deploy(deployment)
        return review

    def worker_in(self, step, earlier_runs):
        """Waits until a step of a new run is under way, and gives the process that has it."""

        def taken():
            for run in instance.get_runs()[: instance.get_runs_count() - earlier_runs]:
                events = [e.dagster_event for e in instance.all_logs(run.run_id) if (e.step_key or "").startswith(step)]
                if any(event and event.is_step_start for event in events):
                    return int(worker_names(events)[0].rpartition(".")[2])
            return None

        with open_instance(self.folder) as instance:
            return eventually(taken, 120)


def worker_names(events):
    details = (event.engine_event_data.metadata for event in events if event and event.is_engine_event)
    return [each["Celery worker"].value for each in details if "Celery worker" in each]


def overlap(spans):
    return any(a.start_time < b.end_time and b.start_time < a.end_time for a, b in combinations(spans, 2))


@pytest.fixture
def cluster(small_book, deployment, tmp_path):
    with (made := Cluster(tmp_path, small_book, deployment)).running:
        yield made


def test_two_workers_give_the_local_review_and_a_third_process_replays_it(cluster, small_book, tmp_path):
    local = Project(make_project(tmp_path / "local", small_book, QUICK)).run()
    review = Project(cluster.start().folder).run()
    assert set(review.assets) == set(local.assets)
    assert {name: difference(local.table(name), review.table(name)) for name in local.assets} == dict.fromkeys(
        local.assets
    )
    assert (review.reused, review.pack.exists(), review.seconds["frequency_model"] > 0) == ([], True, True)
    assert not [path for folder in (cluster.folder, *cluster.copies) for path in folder.glob("store/[tm]*")]
    assert not [path for folder in (cluster.folder, *cluster.copies) for path in folder.rglob("storage/*")]

    with open_instance(cluster.folder) as instance:
        (run,) = instance.get_runs()
        logs, steps = instance.all_logs(run.run_id), instance.get_run_step_stats(run.run_id)
    studies = [step for step in steps if step.step_key.startswith("tune_frequency.peril[")]
    assert len(studies) == 3
    assert any(
        overlap([s for s in steps if s.step_key.startswith(f"{name}.peril[")])
        for name in ("tune_frequency", "tune_severity")
    )
    assert len(set(worker_names(entry.dagster_event for entry in logs if ".peril[" in (entry.step_key or "")))) == 2
    assert os.environ["AWS_SECRET_ACCESS_KEY"] not in dg.serialize_value([run, *logs]) + review.entry.record

    (third := tmp_path / "third").mkdir()
    (third / "deployment.yaml").write_bytes((cluster.folder / "deployment.yaml").read_bytes())
    replay = started("reproduce", third, review.review_id, "--refit", "--json")
    assert (json.loads(replay.communicate()[0])["matches"], replay.returncode) == (True, 0)

    tracking = open_tracking(third, "Demo motor")
    (run_id,) = review.record["mlflow_run_ids"]
    logged = tracking.client().get_run(run_id)
    assert (logged.info.artifact_uri[:5], logged.data.tags["review_id"]) == ("s3://", review.review_id)
    assert len(tracking.client().list_artifacts(run_id)) == 3
    Project(third).approve(
        review.review_id, "Chief actuary", waivers=dict.fromkeys(review.record["objections"], "test")
    )
    champion = tracking.client().get_model_version_by_alias("Demo motor", "champion")
    served = mlflow.pyfunc.load_model(champion.source).predict(small_book.policies[:5].to_pandas())
    assert served["pure_premium"].to_numpy() == pytest.approx(local.score(small_book.policies[:5])["pure_premium"])

    again = Project(cluster.folder).run()
    assert (set(again.reused), again.assets) == (set(review.assets), review.assets)


def test_a_worker_killed_in_a_study_costs_only_a_retry(cluster, deployment):
    sealed = cluster.seal_here(deployment)
    cluster.edit({"models.trials": 150})
    run = started("run", cluster.start().folder, "--json")
    os.killpg(cluster.worker_in("tune_frequency.peril[0", 1), signal.SIGKILL)
    out, err = run.communicate()
    assert (run.returncode in (0, 3), "tune_frequency.peril[0_damage] will be tried again" in err) == (True, True), err
    project = Project(cluster.folder)
    assert [review.review_id for review in project.reviews()] == [sealed.review_id, json.loads(out)["review_id"]]
    assert project.reproduce(sealed.review_id).matches
    assert project.reproduce("latest", refit=True).matches


def test_an_outage_of_the_object_store_is_waited_out_or_fails_cleanly(cluster, deployment):
    sealed = cluster.seal_here(deployment | {"patience_seconds": 60})
    cluster.edit({"models.trials": 3})
    run = started("run", cluster.start().folder)
    cluster.worker_in("tune_frequency", 1)
    subprocess.run([ROOT / "scripts/services", "stop-s3"], check=True)
    try:
        time.sleep(10)
        meanwhile = pricing("reproduce", cluster.folder, sealed.review_id)
    finally:
        subprocess.run([ROOT / "scripts/services", "start-s3"], check=True)
    assert (meanwhile.status, "object store" in meanwhile.err) == (1, True), "an outage is not a replay that differs"
    err = run.communicate()[1]
    assert (run.returncode in (0, 3), "will be tried again" in err) == (True, True), err
    project = Project(cluster.folder)
    assert [project.reproduce(review.review_id).matches for review in project.reviews()] == [True, True]


def test_no_worker_or_one_with_another_copy_of_the_project_is_one_message(cluster, deployment):
    def refusal():
        ran = pricing("run", cluster.folder)
        assert (ran.status, ran.err.count("Error:"), "Traceback" in ran.err) == (1, 1, False), ran.err
        return ran.err

    cluster.deploy(deployment | {"patience_seconds": 5})
    assert "Start one with `pricing worker`" in refusal()
    cluster.deploy(deployment | {"patience_seconds": 60})
    cluster.start()
    claims = pl.read_csv(cluster.folder / "claims.csv")
    claims.with_columns(pl.col("incurred") * 2).write_csv(cluster.folder / "claims.csv")
    assert "has other source files" in refusal()
    edit_settings(cluster.folder, {"intervals.level": 0.8})
    assert "has another review.yaml" in refusal()
    assert not Project(cluster.folder).chain()


def test_backfilled_quarters_share_the_workers_side_by_side(cluster):
    cluster.edit({"models.trials": 1, "claims.peril": None})
    with serving("pricing_dagster", "ui", cluster.start().folder) as address, open_instance(cluster.folder) as instance:
        backfill(address, ["2025Q3", "2025Q4"])
        eventually(lambda: [run.is_finished for run in instance.get_runs()] == [True, True], 900)
        runs = instance.get_run_records()
        assert all(worker_names(e.dagster_event for e in instance.all_logs(run.dagster_run.run_id)) for run in runs)
    assert ([run.dagster_run.is_success for run in runs], overlap(runs)) == ([True, True], True)
    project = Project(cluster.folder)
    assert [review.quarter for review in project.reviews()] == ["2025Q3", "2025Q4"]
    assert all(project.reproduce(review.review_id).matches for review in project.reviews())


def test_ctrl_c_ends_a_run_with_one_line(cluster):
    run = started("run", cluster.start().folder)
    cluster.worker_in("earn_experience", 0)
    run.send_signal(signal.SIGINT)
    err = run.communicate(timeout=60)[1]
    assert (run.returncode, "tried again" in err) == (1, False), err
    assert err.endswith("Error: It was interrupted. What was finished is kept.\n")


def test_a_worker_with_a_wrong_password_does_not_start(cluster):
    wrong = os.environ["PRICING_MLFLOW_URL"].replace("pricing:", "pricing:x")
    worker = started("worker", cluster.folder, env=os.environ | {"PRICING_MLFLOW_URL": wrong})
    err = worker.communicate(timeout=60)[1]
    assert (worker.returncode, "MLflow's database could not be opened" in err) == (1, True)


def test_a_step_that_hangs_on_a_live_worker_is_stopped(cluster, deployment):
    cluster.deploy(deployment | {"step_seconds": 5, "patience_seconds": 30})
    for folder in (cluster.folder, *cluster.copies):
        with (folder / "transforms.py").open("a") as transforms:
            transforms.write('\nimport os, time\nif "PRICING_WORKER_PROJECT" in os.environ:\n    time.sleep(600)\n')
    ran = pricing("run", cluster.start().folder)
    assert (ran.status, "raise step_seconds" in ran.err.splitlines()[-1]) == (1, True), ran.err
