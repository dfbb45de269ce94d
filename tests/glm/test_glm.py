import numpy as np
import polars as pl
import pytest
from sklearn.linear_model import GammaRegressor, PoissonRegressor

from pricing_dagster.stages.features.spec import apply_spec, fit_spec
from pricing_dagster.stages.glm.fit import fit_additive
from pricing_dagster.stages.glm.rows import Rows, thinned

SIZE = 60_000


def fitted(columns, log_rate, *, is_poisson=True, period=None, seed=0):
    rng, frame = np.random.default_rng(seed), pl.DataFrame(columns)
    numeric = [name for name in frame.columns if frame[name].dtype == pl.Float64]
    spec = fit_spec(frame, numeric, [name for name in frame.columns if name not in numeric], {})
    weight = rng.uniform(0.1, 1, SIZE) if is_poisson else np.ones(SIZE)
    observed = rng.poisson(np.exp(log_rate) * weight) / weight if is_poisson else rng.gamma(2, np.exp(log_rate) / 2)
    rows = Rows(
        is_poisson, apply_spec(spec, frame), observed, weight, np.zeros(SIZE, dtype=int) if period is None else period
    )
    model = fit_additive(rows, spec.features)
    return rows, model, model.log_relativity(rows.codes)


@pytest.mark.parametrize("oracle", [PoissonRegressor, GammaRegressor])
def test_with_ample_data_it_is_the_unpenalised_glm(oracle):
    rng = np.random.default_rng(1)
    first = rng.integers(0, 4, SIZE)
    second = (first + rng.integers(0, 2, SIZE)) % 3
    rows, _, ours = fitted({"a": first, "b": second}, 0.3 * first - 0.4 * second, is_poisson=oracle is PoissonRegressor)
    design = pl.DataFrame({"a": first, "b": second}).to_dummies(drop_first=True).to_numpy()
    theirs = oracle(alpha=0, solver="newton-cholesky").fit(design, rows.observed, rows.weight).predict(design)
    assert rows.levelled(np.exp(ours)) == pytest.approx(theirs, rel=0.005)


def test_it_finds_a_curve_a_step_and_an_interaction():
    x, y, z = np.random.default_rng(2).uniform(-1, 1, (3, SIZE))
    truth = -1 + np.sin(3 * x) / 2 + 0.5 * (z > 0.3) + 0.6 * x * y
    _, model, ours = fitted({"x": x, "y": y, "z": z}, truth)
    assert [pair.features for pair in model.interactions] == [(0, 1)]
    assert np.std(ours - truth) < 0.2 * np.std(truth)


def test_two_wide_factors_are_shrunk_as_credibility_would():
    rng = np.random.default_rng(3)
    a, b = rng.integers(0, 1_500, (2, SIZE))
    truth = -1 + rng.normal(0, 0.3, 1_500)[a] + rng.normal(0, 0.3, 1_500)[b]
    ours = fitted({"a": a, "b": b}, truth)[2]
    assert np.polyfit(ours, truth, 1)[0] == pytest.approx(1, abs=0.1)


def test_twin_features_do_not_cancel_each_other():
    x = np.random.default_rng(4).normal(size=SIZE)
    assert np.polyfit(x, fitted({"x": x, "twin": x}, -2 + 0.1 * x)[2], 1)[0] == pytest.approx(0.1, abs=0.04)


def test_a_feature_does_not_stand_in_for_time():
    rng = np.random.default_rng(5)
    period = rng.integers(0, 3, SIZE)
    assert np.std(fitted({"x": period + rng.normal(size=SIZE)}, -1 + 0.3 * period, period=period)[2]) < 0.02


def test_thinning_keeps_every_claim_and_the_expected_total():
    rows, _, _ = fitted({"a": np.arange(SIZE) % 2}, np.full(SIZE, -3.0))
    predicted = np.where(rows.codes[0] == 1, 0.02, 0.08)
    fewer, theirs = thinned(rows, predicted, per_claim=3, least=0)
    assert len(fewer) < SIZE / 8
    assert (fewer.claims, fewer.weight @ theirs) == pytest.approx((rows.claims, rows.weight @ predicted), rel=1e-3)
