"""Books with two or three troubles at once, and random ones of the same kinds."""

from datetime import date

import numpy as np

from simulation.ordinary import Troubles

RISES = ((date(2024, 4, 1), 0.06), (date(2025, 3, 10), 0.09))
DECLARED = {"rates": {"rate_changes": [{"date": day, "change": change} for day, change in RISES]}}

# Each with the gate that must stop it, where the data cannot tell.
HARD = {
    "deflation and rate cuts": (Troubles(-0.12, inflation=-0.08, rate_trend=-0.05, premium_scatter=0.2), None),
    "a step up, in summer's trade, at a half year": (
        Troubles(frequency_steps=((date(2023, 7, 1), 0.18),), winter=-0.25, last=date(2025, 6, 30)),
        None,
    ),
    "a step in severity, with steep inflation": (
        Troubles(severity_steps=((date(2024, 1, 1), -0.15),), inflation=0.16, true_change=0.2),
        None,
    ),
    "a ledger, late reports and nil claims": (
        Troubles(shown_as="ledger", payment_lag=0.3, report_lag=0.1, nil_growth=0.06),
        None,
    ),
    "over-reserved for years, and growing": (
        Troubles(shown_as="snapshots", shortfall=-0.35, settling=2.5, growth=0.3, true_change=-0.05),
        None,
    ),
    "large claims emerge late": (Troubles(shown_as="snapshots", large_lag=1.0, inflation=0.07), None),
    "indexed values and declared rises": (
        Troubles(indexation=0.07, inflation=0.05, rate_changes=RISES, settings=DECLARED),
        None,
    ),
    "half-year terms, seasons and undeclared rises": (
        Troubles(term_days=182, terms=140_000, winter=0.2, inflation=0.1, rate_changes=RISES, premium_scatter=0.15),
        None,
    ),
    "a lockdown, and older drivers": (
        Troubles(frequency_steps=((date(2022, 4, 1), -0.18), (date(2023, 3, 1), 0.18 / 0.82)), mix_shift=1.5),
        None,
    ),
    "undated claims, inflation and rate rises": (Troubles(time="terms", inflation=0.11, rate_trend=0.07), None),
    "earned premium taken as written": (Troubles(premium_fault="earned", inflation=0.08, adjusted=0.1), "premium"),
    "runaway inflation, in snapshots": (Troubles(inflation=0.55, shown_as="snapshots", shortfall=0.2), "trend"),
    # The rest were not run until the methods were finished.
    "a supplied triangle with a tail, and rate cuts": (
        Troubles(shown_as="triangle", shortfall=0.4, settling=2.2, rate_changes=((date(2025, 6, 1), -0.08),)),
        None,
    ),
    "falling frequency, dear winters and a quarter year": (
        Troubles(frequency_trend=-0.06, dear_winter=0.15, winter=0.1, first=date(2022, 1, 1), last=date(2025, 3, 31)),
        None,
    ),
    "two years, shrinking, with falling values": (
        Troubles(first=date(2024, 1, 1), growth=-0.25, indexation=-0.05, inflation=-0.06, true_change=-0.1),
        None,
    ),
    "monthly terms, a reform and a ledger": (
        Troubles(
            term_days=30,
            terms=250_000,
            frequency_steps=((date(2023, 10, 1), -0.17),),
            shown_as="ledger",
            payment_lag=0.15,
        ),
        None,
    ),
    "policy years, inflation and nil claims dying out": (
        Troubles(time="policy_year", inflation=0.12, nil_growth=-0.05),
        None,
    ),
    "a rise that was declared and never charged, with cents": (
        Troubles(rate_changes=RISES[:1], settings=DECLARED, premium_fault="cents"),
        "rate_level",
    ),
}


def _kinds(rng):
    def either(low, high):
        return float(rng.choice([-1, 1]) * rng.uniform(low, high))

    def a_month(first_year, last_year):
        return date(int(rng.integers(first_year, last_year + 1)), int(rng.integers(1, 13)), 1)

    return {
        "inflation": {"inflation": rng.uniform(-0.05, 0.2)},
        "frequency trend": {"frequency_trend": either(0.01, 0.06)},
        "short history": {"first": date(int(rng.integers(2023, 2025)), 1, 1)},
        "step": {str(rng.choice(["frequency_steps", "severity_steps"])): ((a_month(2022, 2024), either(0.08, 0.17)),)},
        "seasons": {"winter": either(0.1, 0.3), "last": date(2025, int(rng.choice([6, 9])), 30)},
        "growth": {"growth": rng.uniform(-0.2, 0.5), "mix_shift": either(0, 1.5), "adjusted": 0.2},
        "nil claims": {"nil_growth": either(0.02, 0.08)},
        "ledger": {"shown_as": "ledger", "payment_lag": rng.uniform(0.05, 0.4), "report_lag": rng.uniform(0, 0.1)},
        "tail": {"shown_as": "snapshots", "shortfall": rng.uniform(-0.3, 0.5), "settling": rng.uniform(0.7, 3)},
        "rate trend": {"rate_trend": either(0.02, 0.1), "premium_scatter": 0.2},
        "rate changes": {"rate_changes": ((a_month(2024, 2025).replace(month=4), either(0.04, 0.15)),)},
        "indexation": {"indexation": rng.uniform(0.02, 0.08)},
        "short terms": {"term_days": int(rng.choice([30, 91, 182])), "terms": 150_000},
    }


def random_troubles(seed, most=3):
    """Up to so many kinds of trouble, each of a random size and sign. All of these books are sound."""
    rng = np.random.default_rng([seed, 1])
    kinds = _kinds(rng)
    chosen = [str(kind) for kind in rng.choice(list(kinds), rng.integers(0, most + 1), replace=False)]
    if "ledger" in chosen and "tail" in chosen:
        chosen.remove("ledger")
    if "short history" in chosen and "step" in chosen:
        chosen.remove("step")
    settings = {name: value for kind in chosen for name, value in kinds[kind].items()}
    return chosen, Troubles(true_change=rng.uniform(-0.15, 0.25), **settings)
