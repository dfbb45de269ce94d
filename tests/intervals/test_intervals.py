import numpy as np
import polars as pl
import pytest
from crepes import ConformalRegressor
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import betabinom

from pricing_dagster.stages.intervals.calibration import needs_bands
from pricing_dagster.stages.intervals.conformal import conformal_bound, conformal_scores, invert
from pricing_dagster.stages.intervals.coverage import covered_distribution, judge_bins
from pricing_dagster.stages.intervals.summary import coverage_summary

SCORES = ("raw", "pearson", "pearson_weighted", "deviance")


@pytest.mark.parametrize(
    ("score", "power", "expected"),
    [
        ("raw", 1.5, 3000),
        ("pearson", 1.5, 94.868330),
        ("pearson_weighted", 1.5, 16.870240),
        ("pearson_weighted", 2, 3),
        ("deviance", 1.5, 11.246827),
        ("deviance", 2, 1.796500),
    ],
)
def test_reference_scores(score, power, expected):
    assert conformal_scores(np.array([4000.0]), np.array([1000.0]), score, power)[0] == pytest.approx(expected)


@given(st.sampled_from(SCORES), st.sampled_from([1.5, 2.0]), st.floats(10, 1e5), st.floats(0.05, 3))
def test_an_intervals_ends_have_the_bound_as_their_score(score, power, predicted, bound):
    mu = np.array([predicted])
    for end in invert(mu, np.array([bound]), score, power):
        assert end[0] == 0 or conformal_scores(end, mu, score, power)[0] == pytest.approx(bound, rel=1e-5)


@pytest.mark.parametrize("size", [12, 57, 100, 1_234])
def test_intervals_match_crepes(size):
    rng = np.random.default_rng(size)
    mu = rng.uniform(500, 3_000, size)
    y = rng.gamma(2, mu / 2)
    theirs = ConformalRegressor().fit(y - mu, sigmas=mu).predict_int(mu, sigmas=mu, confidence=0.9, y_min=0)
    bound = conformal_bound(conformal_scores(y, mu, "pearson_weighted", 2), 0.9)
    assert np.column_stack(invert(mu, np.array([bound]), "pearson_weighted", 2)) == pytest.approx(
        theirs, rel=1e-6, abs=1e-3
    )


def test_the_noise_in_coverage_is_beta_binomial():
    assert covered_distribution(200, 999, 0.9) == pytest.approx(betabinom.cdf(np.arange(201), 200, 900, 100), abs=1e-9)


def failures(claims, top_coverage=None, runs=1_500):
    rng, failed = np.random.default_rng(claims), 0
    for _ in range(runs):
        chance = np.full(claims, conformal_bound(rng.random(claims), 0.9))
        chance[-claims // min(10, claims // 150) :] = top_coverage or chance[0]
        failed += any(
            row["verdict"] == "fail"
            for row in judge_bins(rng.random(claims) < chance, np.arange(claims) + 1.0, claims, 0.9, 0.05)
        )
    return failed / runs


@pytest.mark.parametrize("claims", [300, 700, 1_400, 3_000])
def test_the_verdict_rarely_fails_correct_intervals(claims):
    assert failures(claims) <= 0.06


def test_the_verdict_catches_a_bin_that_covers_75_per_cent():
    assert failures(1_400, 0.75) >= 0.96


@pytest.mark.parametrize(("claims", "calibration"), [(149, 1_000), (1_000, 5)])
def test_too_few_claims_is_never_a_pass(claims, calibration):
    assert [
        row["verdict"]
        for row in judge_bins(np.ones(claims, dtype=bool), np.arange(claims) + 1.0, calibration, 0.9, 0.05)
    ] == ["insufficient_data"]


def test_few_claims_can_fail_an_interval():
    assert judge_bins(np.arange(100) < 50, np.arange(100) + 1.0, 500, 0.9, 0.01)[0]["verdict"] == "fail"


@pytest.mark.parametrize(
    ("coverage", "pattern"),
    [([0.9, 0.9, 0.9], "flat"), ([0.96, 0.9, 0.82], "falling with risk"), ([0.94, 0.8, 0.94], "dipping in the middle")],
)
def test_the_pattern_is_named(coverage, pattern):
    covered = np.random.default_rng(0).random(6_000) < np.repeat(coverage, 2_000)
    assert judge_bins(covered, np.arange(6_000) + 1.0, 6_000, 0.9, 0.05)[0]["pattern"] == pattern


def test_bands_are_chosen_only_where_the_score_varies_with_risk():
    predicted, scores = np.linspace(1, 4, 3_000), np.random.default_rng(0).exponential(size=3_000)
    assert (needs_bands(scores, predicted, 0.9), needs_bands(scores * predicted, predicted, 0.9)) == (False, True)


def test_a_reviews_intervals_cover_nine_in_ten(drafted):
    summary = coverage_summary(drafted.frames["coverage"])
    assert (summary["marginal"], summary["annual_loss"]) == pytest.approx((0.9, 0.9), abs=0.02)
    assert summary["annual_loss_among_claimants"] < 0.6
    assert set(drafted.frames["coverage"]["peril"]) == {None, "damage", "glass", "injury"}


def test_referred_risks_are_the_worse_predicted(drafted, large_book):
    latest, threshold = drafted.table.latest, drafted.frames["referral"]["threshold"][0]
    referred = latest.models.uncertainty(latest.codes, latest.prices) > threshold
    terms = drafted.frames["raw_policies"][latest.column("policy_row")]
    truth = (
        terms.join(large_book.truth, on=["policy_id", "start_date"], maintain_order="left")
        .select(pl.col("pure_premium"))
        .to_numpy()[:, 0]
    )
    error = np.log(latest.prices.pure_premium / truth)
    error = np.abs(error - np.median(error))
    assert referred.mean() == pytest.approx(0.1, abs=0.005)
    assert error[referred].mean() > 1.3 * error[~referred].mean()
