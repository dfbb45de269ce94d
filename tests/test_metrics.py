import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from model_diagnostics.scoring import PoissonDeviance, decompose
from sklearn import metrics as oracle

from pricing_dagster.core import metrics

rng = np.random.default_rng(0)
ACTUAL, PREDICTED, WEIGHT = rng.gamma(2, 500, 300), rng.gamma(9, 100, 300), rng.uniform(0.1, 1, 300)
COUNTS = rng.poisson(PREDICTED / 1000 * WEIGHT).astype(float)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (metrics.r2, oracle.r2_score),
        (metrics.rmse, oracle.root_mean_squared_error),
        (metrics.mae, oracle.mean_absolute_error),
        (metrics.mape, oracle.mean_absolute_percentage_error),
        (metrics.gamma_deviance, oracle.mean_gamma_deviance),
    ],
)
def test_weighted_metrics_match_scikit_learn(ours, theirs):
    assert ours(ACTUAL, PREDICTED, WEIGHT) == pytest.approx(theirs(ACTUAL, PREDICTED, sample_weight=WEIGHT))


def test_poisson_deviance_of_counts_is_that_of_rates_weighted_by_exposure():
    expected = oracle.mean_poisson_deviance(COUNTS / WEIGHT, PREDICTED / 1000, sample_weight=WEIGHT)
    assert metrics.poisson_deviance(COUNTS, PREDICTED / 1000 * WEIGHT, WEIGHT) == pytest.approx(expected)


def test_tweedie_deviance_matches_scikit_learn():
    assert metrics.unit_deviance(COUNTS, WEIGHT, 1.5).mean() == pytest.approx(
        oracle.mean_tweedie_deviance(COUNTS, WEIGHT, power=1.5)
    )


def test_mape_refuses_a_zero():
    with pytest.raises(ValueError, match="undefined"):
        metrics.mape(COUNTS, PREDICTED, WEIGHT)


def test_gini_is_the_area_under_the_roc_curve_of_loss_against_exposure():
    rate = PREDICTED.round(-2)
    area = oracle.roc_auc_score(np.repeat([1, 0], 300), np.tile(rate, 2), sample_weight=np.r_[ACTUAL, WEIGHT])
    assert metrics.gini(ACTUAL, rate, WEIGHT) == pytest.approx(2 * area - 1)


@given(st.integers(0, 1000))
def test_gini_ignores_row_order_and_is_zero_for_a_flat_rate(seed):
    order, rate = np.random.default_rng(seed).permutation(300), PREDICTED.round(-2)
    assert metrics.gini(ACTUAL[order], rate[order], WEIGHT[order]) == pytest.approx(metrics.gini(ACTUAL, rate, WEIGHT))
    assert metrics.gini(ACTUAL[order], np.ones(300), WEIGHT) == 0


def test_murphy_decomposition_reference():
    y, mu, ones = np.array([1.0, 0, 2, 1, 3, 2]), np.arange(1, 7) / 2, np.ones(6)
    assert metrics.poisson_deviance(y, mu, ones) == pytest.approx(0.6037995)
    assert metrics.murphy(y, mu, ones) == pytest.approx(
        {"uncertainty": 0.8064132, "discrimination": 0.4851719, "miscalibration": 0.2825583}
    )


def test_murphy_decomposition_matches_model_diagnostics():
    counts = COUNTS + 1
    theirs = decompose(counts / WEIGHT, PREDICTED / 300, WEIGHT, scoring_function=PoissonDeviance()).row(0, named=True)
    ours = metrics.murphy(counts, PREDICTED / 300 * WEIGHT, WEIGHT)
    assert ours == pytest.approx({name: theirs[name] for name in ours})


def test_r2_with_no_claims_is_nothing():
    assert metrics.r2(np.zeros(3), np.ones(3), np.ones(3)) == 0


def test_a_flat_rate_discriminates_nothing():
    found = metrics.murphy(COUNTS, 0.2371 * WEIGHT, WEIGHT)
    assert found["discrimination"] == pytest.approx(0, abs=1e-12)
