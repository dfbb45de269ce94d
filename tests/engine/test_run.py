"""The ways that a large book or several machines take, tried on a small book."""

from datetime import date

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from pricing_dagster import Project
from pricing_dagster.core import arrays, columns, parallel
from pricing_dagster.core.periods import Quarter
from pricing_dagster.engine.order import STEPS
from pricing_dagster.engine.run import Run
from pricing_dagster.engine.sealing import seal
from pricing_dagster.project.folder import load_choices
from pricing_dagster.project.places import open_store
from pricing_dagster.reviews.replay import difference
from pricing_dagster.stages.ingest import experience, sources
from simulation.books import make_project


def run_of(project):
    return Run(load_choices(project.folder), open_store(project.folder), Quarter.parse("2025Q4"), date.today())


@pytest.mark.slow
def test_a_book_taken_in_parts_and_columns_gives_the_same_review(review, small_book, tmp_path, monkeypatch):
    monkeypatch.setattr(columns, "MOST_CELLS", 20_000)
    monkeypatch.setattr(arrays, "_CHUNK", 1_000)
    monkeypatch.setattr(parallel, "_ROWS_FOR_THREADS", 1_000)
    for module in (sources, experience):
        monkeypatch.setattr(module, "PART_ROWS", 1_700)
    project = Project(make_project(tmp_path, small_book, {"models.trials": 2}))
    parted = project.run()
    assert parted.columns("features").is_large
    assert [name for name in review.assets if difference(review.table(name), parted.table(name))] == []
    assert project.reproduce("latest").matches
    (file,) = (tmp_path / "store/tables/features").glob("*.parquet")
    parted.table("features").with_columns(driver_age=30.0, _position=np.arange(12_000, dtype=np.int32)).write_parquet(
        file
    )
    assert project.reproduce("latest").first_difference == "features"


@pytest.mark.parametrize("step", [step for step in STEPS if step.by_peril], ids=lambda step: step.name)
def test_a_step_done_peril_by_peril_gives_the_same_table(step, project, review):
    run, (asset,) = run_of(project), step.assets
    run.gather(step, "a run")
    assert [version.asset for version in run.plan.ledger[-3:]] == [f"{asset}_by_peril"] * 3
    assert run.build(step).hashes[asset] == review.assets[asset].content_hash


def test_a_run_that_seals_twice_has_one_review(project):
    first, again = (seal(run_of(project), "one run")[0] for _ in range(2))
    assert (first, len(project.chain())) == (again, 2)


@given(st.integers(0, 200_000), st.integers(1, 300))
def test_sums_and_look_ups_in_chunks_agree_with_numpy(count, size):
    rng = np.random.default_rng(count)
    codes, values, table = rng.integers(size, size=count, dtype=np.uint16), rng.random(count), rng.random(size)
    np.testing.assert_allclose(arrays.total_by(codes, values, size), np.bincount(codes, values, size), rtol=1e-12)
    np.testing.assert_array_equal(arrays.look_up([(table, codes), (-table / 2, codes)], count), table[codes] / 2)


@pytest.mark.parametrize("code", [-1, 2])
def test_a_code_outside_its_table_is_never_read_as_another(code, monkeypatch):
    monkeypatch.setattr(arrays, "_CHUNK", 1)
    with pytest.raises(IndexError):
        arrays.total_by(np.array([0, code]), np.ones(2), 2)
    with pytest.raises(IndexError):
        arrays.look_up([(np.ones(2), np.array([0, code]))], 2)
