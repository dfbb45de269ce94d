"""Runs that are killed, run out of disk, or meet each other. Each is a process of its own."""

import multiprocessing
import os
import random
import subprocess
import time

import polars as pl
import pytest

from pricing_dagster import Project
from pricing_dagster.orchestration.instance import open_instance
from pricing_dagster.project.demo import simulate_book
from simulation.books import VALUATION, make_project
from simulation.processes import started
from tests.support import copy_of

pytestmark = pytest.mark.servers
QUICK = {
    "models.trials": 1,
    "claims.peril": None,
    "rates": {"frontier": []},
    "features": {"numeric": ["vehicle_value"], "categorical": ["use"]},
}
# Imports are done once, so that the moments of a kill fall within the run itself.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(
    [
        "pricing_dagster.orchestration.launch",
        "pricing_dagster.stages.models.perils",
        "pricing_dagster.stages.reports.charts",
        "pandera.polars",
    ]
)


def forked(folder):
    process = PROCESSES.Process(target=Project(folder).run)
    process.start()
    return process


@pytest.fixture(scope="module")
def book():
    return simulate_book(2_000, VALUATION)


@pytest.fixture(scope="module")
def old_store(book, tmp_path_factory):
    """A store with one review, claims corrected since, and how long that review took."""
    folder = make_project(tmp_path_factory.mktemp("old") / "motor", book, QUICK)
    (warm := PROCESSES.Process(target=int)).start()
    warm.join()
    began = time.monotonic()
    forked(folder).join()
    seconds = time.monotonic() - began
    make_project(folder, book, QUICK, claims=book.claims.with_columns(pl.col("incurred") * 1.1))
    return folder, seconds


def assert_whole(folder, reviews):
    project = Project(folder)
    assert len(project.reviews()) in reviews
    for review in project.reviews():
        assert project.reproduce(review.review_id).matches
    assert project.review("latest").pack.exists()


@pytest.mark.parametrize("seed", range(50))
def test_kill_9_at_any_moment_harms_nothing(seed, book, old_store, tmp_path):
    is_old = seed % 2
    folder = copy_of(old_store[0], tmp_path / "motor") if is_old else make_project(tmp_path, book, QUICK)
    victim = forked(folder)
    victim.join((seed + random.Random(seed).random()) / 50 * old_store[1])
    victim.kill()
    victim.join()
    (after := forked(folder)).join()
    assert after.exitcode == 0
    assert_whole(folder, (is_old + 1, is_old + 2))
    with open_instance(folder) as instance:
        assert all(run.is_finished for run in instance.get_runs())


@pytest.mark.parametrize("room", [0, 400_000, 1_500_000, 3_000_000])
def test_a_full_disk_is_one_message_and_harms_nothing(room, old_store, tmp_path):
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", tmp_path], capture_output=True).returncode:
        pytest.skip("a small disk can be mounted only by root")
    try:
        folder, free = copy_of(old_store[0], tmp_path / "motor"), os.statvfs(tmp_path)
        (tmp_path / "filler").write_bytes(bytes(free.f_bavail * free.f_frsize - room))
        error = (full := started("run", folder)).communicate()[1]
        assert (full.returncode, "Traceback" in error, "free space" in error) == (1, False, True), error
        (tmp_path / "filler").unlink()
        (after := forked(folder)).join()
        assert after.exitcode == 0
        assert_whole(folder, (2, 3))
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize("quarters", [("2025Q4", "2025Q4"), ("2025Q4", "2025Q2")])
def test_two_runs_at_once_each_give_a_correct_review(quarters, is_old, book, old_store, tmp_path):
    folder = copy_of(old_store[0], tmp_path / "motor") if is_old else make_project(tmp_path, book, QUICK)
    for run in [started("run", folder, "--quarter", quarter) for quarter in quarters]:
        error = run.communicate()[1]
        assert run.returncode in (0, 3), error
    assert_whole(folder, (2 + is_old,))
    for review in Project(folder).reviews():
        assert Project(folder).reproduce(review.review_id, refit=True).matches
