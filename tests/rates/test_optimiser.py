from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from scipy.optimize import minimize

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.rates.action import limit_rows
from pricing_dagster.stages.rates.limits import make_limits
from pricing_dagster.stages.rates.optimiser import solve
from simulation.markets import random_market

LIMITS = {"volume_floor": 0.93, "level_bound": 0.08, "policy_bound": 0.16}


def posed(objective="indicated", target_loss_ratio=0.70, **limits):
    market = random_market(300, [3, 4, 2], error=0.15, elasticity=-0.7, objective=objective, **LIMITS | limits)
    return market, *make_limits(
        market.cells, market.current, market.technical, target_loss_ratio, {}, market.settings, market.rules
    )


def best(objective, **changes):
    market, limits, _ = posed(objective, **changes)
    return limits.objective(market.cells.outcome(market.cells.design.times(solve(market.cells, limits).variables)))


@pytest.mark.parametrize("objective", ["indicated", "margin"])
def test_it_matches_a_general_solver_on_the_plain_statement_of_the_problem(objective):
    market, limits, _ = posed(objective)
    book = market.cells
    design = book.design.rows(np.arange(300))

    def totals(x):
        price = np.exp(design @ x)
        kept = 1 / (1 + 0.15 / 0.85 * price ** (0.7 / 0.15)) / 0.85
        return (book.premium * price) @ kept, book.cost @ kept, book.exposure @ kept / book.exposure.sum()

    def goal(x):
        return (
            totals(x)[1] - totals(x)[0] if objective == "margin" else book.premium @ (design @ x - book.indicated) ** 2
        ) / book.premium.sum()

    rules = [
        {"type": "ineq" if objective == "margin" else "eq", "fun": lambda x: 0.70 - totals(x)[1] / totals(x)[0]},
        {
            "type": "ineq",
            "fun": lambda x: np.r_[totals(x)[2] - 0.93, np.log(1.16) - design @ x, design @ x - np.log(0.84)],
        },
        {"type": "eq", "fun": lambda x: limits.averages @ x},
    ]
    theirs = minimize(
        goal,
        np.zeros(design.shape[1]),
        method="SLSQP",
        bounds=list(zip(limits.lower, limits.upper, strict=True)),
        constraints=rules,
        tol=1e-13,
    )
    assert theirs.success
    assert best(objective) == pytest.approx(theirs.fun, abs=1e-7)


@pytest.mark.parametrize("objective", ["indicated", "margin"])
def test_shadow_prices_match_a_re_solve_and_are_zero_when_slack(objective):
    from pricing_dagster.stages.rates.limits import Proposal

    market, limits, names = posed(objective)
    solution = solve(market.cells, limits)
    outcome = market.cells.outcome(market.cells.design.times(solution.variables))
    rows = limit_rows(Proposal(market.current, outcome, solution, limits, names, True), market, outcome.change)
    assert sum(row["binds"] for row in rows) >= 2
    for row in rows:
        step = 2e-3 if row["limit"] == "level_bound" else 1e-5  # level bounds move in steps of the tables' last digit
        lower, higher = (best(objective, **{row["limit"]: row["setting"] + sign * step}) for sign in (-1, 1))
        assert row["shadow_price"] == pytest.approx((lower - higher) / (2 * step), rel=0.05, abs=5e-5), row["limit"]
        assert row["binds"] == (row["shadow_price"] != 0)


@settings(max_examples=80)
@given(
    st.integers(0, 10_000),
    st.floats(0.55, 0.85),
    st.sampled_from([0, -0.3, -1, -3]),
    st.sampled_from([None, 0.9, 0.99]),
    st.sampled_from([None, 0.05, 0.3]),
    st.sampled_from([0, 0.02, 0.15, 0.5]),
    st.sampled_from(["indicated", "margin"]),
)
@example(347, 0.727267696647065, 0, None, 0.3, 0.15, "margin")  # on which the solver's own step length cycles
@example(15, 0.5656, -3, 0.9, 0.3, 0.5, "margin")  # on which a forgiving line search does
def test_every_limit_holds_on_the_rounded_tables(seed, target, elasticity, floor, policy, level, objective):
    assume(elasticity or policy or objective != "margin")
    limits = {"volume_floor": floor, "policy_bound": policy, "level_bound": level, "objective": objective}
    market = random_market(500, [6, 3, 9], seed, elasticity=elasticity, directions={"f0": 1}, **limits)
    proposal, book = market.aim_at(target), market.cells
    new, old = (np.concatenate([[tariff.base], *tariff.relativities]) for tariff in (proposal.tariff, market.current))
    price = np.exp(book.design.rows(np.arange(500)) @ np.log(new / old))
    kept = 1 / (0.85 + 0.15 * price ** (-elasticity / 0.15))
    assert np.array_equal(new, new.round(4))
    assert np.abs(new / old - 1)[1:].max() <= level + 1e-9
    assert np.abs(price - 1).max() <= (policy or np.inf)
    assert book.exposure @ kept / book.exposure.sum() >= (floor or 0)
    assert (np.diff(proposal.tariff.relativities[0][:-1]) >= 0).all()
    assert not proposal.meets_target or book.cost @ kept / ((book.premium * price) @ kept) <= target


def test_margin_without_end_is_refused():
    with pytest.raises(SettingsError, match="without end"):
        random_market(100, [3], elasticity=-0.1, objective="margin").aim_at(0.7)


def test_a_floor_holds_on_a_book_that_is_far_out():
    market = random_market(500, [6, 3], volume_floor=0.95)
    cells = replace(market.cells, cost=market.cells.cost * 1e3, indicated=market.cells.indicated + np.log(1e3))
    proposal = replace(market, cells=cells).aim_at(0.7)
    assert (proposal.meets_target, proposal.outcome.volume) == (False, pytest.approx(0.95, abs=1e-3))


def test_levels_move_towards_their_own_indication():
    market = random_market(5_000, [3], error=0.1, level_bound=0.5)
    change = market.aim_at(0.75).outcome.change
    assert change == pytest.approx(market.cells.indicated - np.log(0.75), abs=0.003)


def test_an_infeasible_target_names_its_limit_and_the_best_reachable():
    market = random_market(2_000, [5, 5], volume_floor=0.97, level_bound=0.05)
    blocked = market.aim_at(0.55)
    assert not blocked.meets_target
    assert "volume_floor" in [row["limit"] for row in limit_rows(blocked, market, np.zeros(1)) if row["binds"]]
    assert [market.aim_at(blocked.outcome.loss_ratio + step).meets_target for step in (0.001, -0.001)] == [True, False]


def test_no_renewal_costs_more_than_new_business():
    rule = {"renewal_rule": {"feature": "f0", "new_business": "0"}}
    tenure = random_market(2_000, [4, 3], level_bound=0.6, **rule).aim_at(0.72).tariff.relativities[0]
    assert tenure.max() == tenure[0]
    with pytest.raises(SettingsError, match="renewal_rule"):
        random_market(2_000, [4, 3], level_bound=0.001, **rule).aim_at(0.72)
