"""The holdout's lift, double lift and Lorenz curves."""

import numpy as np
import polars as pl

from pricing_dagster.core import metrics
from pricing_dagster.core.arrays import Floats, Ints, total_by
from pricing_dagster.stages.governance.schemas import LIFT
from pricing_dagster.stages.models.validation import Validation

BANDS = 10
_LORENZ_POINTS = 51
_TIE_DECIMALS = 12


def lift(holdout: Validation, glm: Validation, rates: Floats | None) -> pl.DataFrame:
    """Lift bands the risks by price, and double lift by the price over a rival's."""
    price = holdout.prices.pure_premium
    rivals = {"glm": glm.prices.pure_premium}
    if rates is not None:
        rivals["tariff"] = np.maximum(rates[holdout.terms], 1e-9)
    charts = [_banded(holdout, price, rivals["glm"]).with_columns(chart=pl.lit("lift"), rival=pl.lit("glm"))]
    for name, rival in rivals.items():
        charts.append(
            _banded(holdout, price / rival, rival).with_columns(chart=pl.lit("double_lift"), rival=pl.lit(name))
        )
    if holdout.amount.sum() > 0:
        for name, rate in {"model": price, **rivals}.items():
            charts.append(_lorenz(holdout, rate).with_columns(chart=pl.lit("lorenz"), rival=pl.lit(name)))
    return LIFT.shaped(pl.concat(charts, how="diagonal"))


def _equal_exposure_bands(values: Floats, exposure: Floats) -> Ints:
    """Equal values share a band."""
    values = values.round(_TIE_DECIMALS)
    order = np.argsort(values, kind="stable")
    midpoint = (np.cumsum(exposure[order]) - exposure[order] / 2) / exposure.sum()
    ordered = values[order]
    band = np.empty(len(values), dtype=int)
    band[order] = (midpoint * BANDS).astype(int)[np.searchsorted(ordered, ordered)]
    return band


def _banded(holdout: Validation, by: Floats, rival_price: Floats) -> pl.DataFrame:
    """Capped cost a year in each band: actual, the model's, and the rival's scaled to the model's total."""
    band = _equal_exposure_bands(by, holdout.exposure)
    years = total_by(band, holdout.exposure, BANDS)
    used = np.flatnonzero(years)
    rival = holdout.expected_capped / holdout.prices.pure_premium * rival_price
    costs = {
        "actual": holdout.capped,
        "model": holdout.expected_capped,
        "rival_cost": rival * holdout.expected_capped.sum() / rival.sum(),
    }
    yearly = {name: total_by(band, cost, BANDS)[used] / years[used] for name, cost in costs.items()}
    return pl.DataFrame({"band": np.arange(len(used)) + 1, "exposure": years[used] / holdout.exposure.sum(), **yearly})


def _lorenz(holdout: Validation, rate: Floats) -> pl.DataFrame:
    exposure = np.linspace(0, 1, _LORENZ_POINTS)
    cost = np.interp(exposure, *metrics.lorenz_curve(holdout.amount, rate, holdout.exposure))
    return pl.DataFrame({"band": np.arange(_LORENZ_POINTS), "exposure": exposure, "actual": cost})
