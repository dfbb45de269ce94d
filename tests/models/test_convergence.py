"""A fit that stops short says so, and a sound one says nothing."""

import warnings
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from pricing_dagster import fit_models
from pricing_dagster.stages.glm import solver
from pricing_dagster.stages.glm.blocks import Block
from pricing_dagster.stages.glm.convergence import ConvergenceWarning
from pricing_dagster.stages.losses import course
from pricing_dagster.stages.models import large
from simulation.books import make_project, review_in_memory


@pytest.fixture(scope="module")
def rows():
    """Frequency is so steep that the curvature of a flat rate goes stale."""
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 1, 5_000).round(2)
    count = rng.poisson(0.01 * np.exp(5 * x))
    return pl.DataFrame(
        {"x": x, "exposure": 1.0, "claim_count": count, "claim_amount": rng.gamma(2 * count, 500 + 500 * x)}
    )


def warnings_of(rows):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit_models(rows, ["x"], trials=0)
    return {
        str(each.message).split(" did not converge")[0]: each for each in caught if each.category is ConvergenceWarning
    }


def test_a_sound_fit_gives_no_warning(rows):
    assert warnings_of(rows) == {}


def test_running_out_of_sweeps_warns_at_the_callers_line(rows, monkeypatch):
    monkeypatch.setattr(solver, "TOLERANCE", 0)
    found = warnings_of(rows)
    assert found["The frequency model"].filename == found["The severity model"].filename == __file__


def test_curvature_that_stays_stale_warns(rows, monkeypatch):
    monkeypatch.setattr(solver, "_STALE_SHARE", 0)
    monkeypatch.setattr(solver, "MAX_REMEASUREMENTS", 1)
    assert set(warnings_of(rows)) == {"The frequency model"}  # a gamma model's curvature never moves


def test_steps_that_all_fail_are_not_taken_for_convergence(rows, monkeypatch):
    newton = Block.target
    monkeypatch.setattr(Block, "target", lambda block, *given: 2 * block.coefficients - newton(block, *given) + 0.1)
    assert "The frequency model" in warnings_of(rows)


def test_a_model_of_large_losses_that_stops_short_warns_even_if_it_is_flat(rows, monkeypatch):
    def stopped_short(rows, features, offset):
        return replace(large.flat(features), converged=False)

    monkeypatch.setattr(large, "fit_residual_effects", stopped_short)
    one_in_100 = pl.when(pl.int_range(pl.len()) % 100 == 0).then(30).otherwise(1)
    assert set(warnings_of(rows.with_columns(pl.col("claim_amount") * one_in_100))) == {"The severity model"}


def test_a_review_notes_each_model_that_did_not_converge(small_book, tmp_path, monkeypatch):
    folder = make_project(tmp_path, small_book, {"models.trials": 0, "claims.peril": None})
    with warnings.catch_warnings():
        warnings.simplefilter("error", ConvergenceWarning)
        sound = review_in_memory(folder, "fit_severity").frames
    monkeypatch.setattr(solver, "TOLERANCE", 0)
    monkeypatch.setattr(course, "_SETTLED", 0)
    with pytest.warns(ConvergenceWarning) as caught:
        planted = review_in_memory(folder, "fit_severity").frames
    for target in ("frequency", "severity"):
        assert sound[f"{target}_model"]["note"].is_null().all()
        for peril, note in planted[f"{target}_model"].select("peril", "note").rows():
            assert note.startswith(f"The {target} model for {peril} did not converge")
    # These fits have no table with a note.
    for subject in ("usual claim", "mix of risks", "trend, steps and seasons"):
        assert any(subject in str(each.message) for each in caught)
