"""The totals that each peril's models are balanced to."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Mask
from pricing_dagster.core.errors import DataError
from pricing_dagster.stages.folds.book import BASES
from pricing_dagster.stages.losses.peril import Target


@dataclass(frozen=True)
class Total:
    """What a model must balance to, and the load that returns the cost that it does not see."""

    actual: float
    load: float


def totals(
    adjusted: pl.DataFrame, large_losses: pl.DataFrame, blocks: Mask, target: Target, name: str
) -> dict[str, Total]:
    """Each peril's, for the basis or fold of this `name`."""
    learned = adjusted.filter(blocks[adjusted["block"].to_numpy()])
    perils = large_losses["peril"].to_list()
    count = np.array([learned.filter(peril=peril)["weighted_count"].to_numpy().sum() for peril in perils])
    cost = np.array([learned.filter(peril=peril)["weighted_cost"].to_numpy().sum() for peril in perils])
    count_load = 1 + large_losses["set_aside_count_load"].to_numpy()
    cost_load = 1 + large_losses["set_aside_cost_load"].to_numpy()
    if target == "frequency":
        return {peril: Total(count[i], count_load[i]) for i, peril in enumerate(perils)}
    load = 1 + large_losses["excess_load"].to_numpy() + large_losses["catastrophe_load"].to_numpy()
    # A peril that nets to a recovery, or is all catastrophe, has no price of its own. The others carry its cost.
    is_priced = (count > 0) & (cost > 0)
    priced_cost = cost[is_priced] @ load[is_priced]
    whole_cost = cost @ load
    if name in BASES:
        taken_out = large_losses["excess"] + large_losses["catastrophe"]
        whole_cost += np.where(large_losses["capped"] > 0, 0, taken_out).sum()
    if min(priced_cost, whole_cost) <= 0:
        if name in BASES:
            raise DataError(
                f"The claims that the {name} models learn from have no net cost. Check claims.amount, or load "
                "more years."
            )
        priced_cost = whole_cost = 1.0
    load = load * whole_cost / priced_cost * cost_load / count_load
    return {peril: Total(cost[i] if is_priced[i] else 0.0, load[i]) for i, peril in enumerate(perils)}
