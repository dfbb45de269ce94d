"""Random books of rating cells, for timing and testing the optimiser."""

from dataclasses import replace

import numpy as np

from pricing_dagster.stages.features.tariff.tables import MISSING, Factor, Tariff
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.rates.cells import Cells
from pricing_dagster.stages.rates.design import Design
from pricing_dagster.stages.rates.market import Market
from pricing_dagster.stages.rates.settings import Rates
from pricing_dagster.stages.rates.table_rules import table_rules


def random_market(policies, sizes, seed=0, *, error=0.1, elasticity=-1.0, directions=None, **settings):
    """A tariff that is wrong by about `error` in each level, at a loss ratio of 75%. Each policy is its own cell."""
    rng = np.random.default_rng(seed)
    cells = [rng.choice(size, policies, p=rng.dirichlet(np.full(size, 2.0))) for size in sizes]
    factors = tuple(
        Factor(f"f{number}", (*map(str, range(size)), MISSING), tuple(np.arange(1.0, size)))
        for number, size in enumerate(sizes)
    )
    relativities = tuple(np.r_[np.sort(rng.lognormal(0, 0.2, size)), 1] for size in sizes)
    current = Tariff(factors, (), 400.0, relativities).rounded()
    exposure = rng.uniform(0.2, 1, policies)
    premium = current.rate(cells, policies) * exposure
    right = []
    for today, cell in zip(current.relativities, cells, strict=True):
        relativity = today * rng.lognormal(0, error, len(today))
        right.append(relativity * (exposure @ today[cell]) / (exposure @ relativity[cell]))
    technical = replace(current, relativities=tuple(right)).rounded()
    cost = technical.rate(cells, policies) * exposure
    ratio = cost / premium * 0.75 * premium.sum() / cost.sum()
    book = Cells(
        Design(cells, current.sizes, policies), exposure, premium, premium * ratio, np.log(ratio), 0.85, elasticity
    )
    rates = Rates(**settings)
    return Market(book, current, technical, directions or {}, rates, table_rules(technical, current, rates, Models()))
