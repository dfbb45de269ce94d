"""How renewal responds to price: logit x = logit x0 - beta ln(P / P0), so elasticity is -beta (1 - x)."""

from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.errors import DataError, raise_all
from pricing_dagster.stages.ingest.cells import Reading, type_columns
from pricing_dagster.stages.ingest.expressions import evaluate, names_in
from pricing_dagster.stages.ingest.sources import read_source
from pricing_dagster.stages.rates.schemas import DEMAND, RENEWAL_OFFERS
from pricing_dagster.stages.rates.settings import ASSUMED, Demand, Offers

_MOST_LEVELS = 200
_UNSEEN = 0.01  # of offers at either end, which are too few to support the curve there
_MOST_ITERATIONS = 25
_TOLERANCE = 1e-9
_CONTROL_RIDGE = 1e-3  # keeps a level's effect finite where all of its offers had one outcome
_SETTLED = 0.01  # standard errors that beta may still move in the last iteration
_SIGNIFICANT = 2  # standard errors


def read_offers(folder: Path, offers: Offers | None) -> pl.DataFrame:
    if offers is None:
        return RENEWAL_OFFERS.from_rows([])
    roles = {"renewed": offers.renewed, "price": offers.price, "previous_price": offers.previous_price}
    controls = {f"control_{number}": mapping for number, mapping in enumerate(offers.controls)}
    wanted = [name for mapping in (roles | controls).values() for name in names_in(mapping)]
    typed = type_columns(
        read_source(folder, offers.source, offers.format, wanted, "rates.demand.offers.format."),
        offers.format,
        {},
        wanted,
        Reading(),
    )
    raise_all(typed.problems(wanted))
    rows = pl.DataFrame(
        {key: evaluate(mapping, typed, f"rates.demand.offers.{key}") for key, mapping in (roles | controls).items()}
    )
    rows = rows.with_columns(pl.col(*roles).cast(pl.Float64, strict=False))
    usable = pl.col("renewed").is_in([0.0, 1.0]) & (pl.col("price") > 0) & (pl.col("previous_price") > 0)
    faulty = rows.height - rows.filter(usable).height
    if faulty or rows["renewed"].n_unique() < 2:
        raise DataError(
            f"{offers.source}: {faulty:,} offers lack two prices above 0 and a renewed of 0 or 1, and both "
            "outcomes must occur. Correct the file or rates.demand.offers."
        )
    return RENEWAL_OFFERS.shaped(rows)


def _control_columns(cells: pl.Series) -> Floats:
    if cells.dtype.is_numeric():
        values = cells.cast(pl.Float64).fill_nan(None)
        return np.column_stack([((values - values.mean()) / (values.std() or 1)).fill_null(0), values.is_null()])
    if cells.n_unique() > _MOST_LEVELS:
        raise DataError(
            f"A column under rates.demand.offers.controls has over {_MOST_LEVELS} levels. Group them, or leave it out."
        )
    return cells.to_dummies(drop_first=True).to_numpy().astype(float)


def price_sensitivity(offers: pl.DataFrame) -> tuple[float, float]:
    """Beta and its standard error, from a logistic regression of renewal on the log price change and the controls."""
    renewed = offers["renewed"].to_numpy()
    change = np.log(offers["price"].to_numpy() / offers["previous_price"].to_numpy())
    controls = (_control_columns(offers[name]) for name in offers.columns if name.startswith("control_"))
    design = np.column_stack([-change, np.ones(len(change)), *controls])
    coefficients = np.zeros(design.shape[1])
    ridge = np.r_[1e-9, 1e-9, np.full(design.shape[1] - 2, _CONTROL_RIDGE)]
    for _ in range(_MOST_ITERATIONS):  # Newton's method
        chance = expit(design @ coefficients)
        covariance = np.linalg.inv(design.T @ (design * (chance * (1 - chance))[:, None]) + np.diag(ridge))
        step = covariance @ (design.T @ (renewed - chance) - ridge * coefficients)
        coefficients += step
        if np.abs(step).max() < _TOLERANCE:
            break
    error = float(np.sqrt(covariance[0, 0]))
    if not abs(step[0]) <= _SETTLED * error:
        raise DataError(
            "The fit of demand to rates.demand.offers did not converge. Remove any control that tells who renewed, "
            "or state rates.demand.elasticity."
        )
    return float(coefficients[0]), error


def fit_demand(offers: pl.DataFrame, settings: Demand) -> pl.DataFrame:
    """The `demand` table: retention and elasticity as fitted to the offers, as stated, or else as assumed."""
    if settings.offers is None:
        stated = {"retention": settings.retention, "elasticity": settings.elasticity}
        row = {name: ASSUMED[name] if value is None else value for name, value in stated.items()}
        return DEMAND.from_rows(
            [row | {f"{name}_from": "assumed" if value is None else "stated" for name, value in stated.items()}]
        )
    beta, error = price_sensitivity(offers)
    observed = float(offers["renewed"].to_numpy().mean())
    retention = settings.retention or observed
    if beta < _SIGNIFICANT * error:
        finding = "renewal rises with the price" if beta < 0 else "renewal does not clearly fall with the price"
        raise DataError(
            f"{settings.offers.source}: {finding} (elasticity {-beta * (1 - observed):+.2f}, standard error "
            f"{error * (1 - observed):.2f}), so the fit is refused. Price changes were probably not random: rises go "
            "to customers who were likely to stay, or who could not do better elsewhere. Add "
            "rates.demand.offers.controls, use a price test, or state rates.demand.elasticity."
        )
    sources = {"retention_from": "stated" if settings.retention else "fitted", "elasticity_from": "fitted"}
    seen = np.quantile((offers["price"] / offers["previous_price"]).to_numpy() - 1, [_UNSEEN, 1 - _UNSEEN])
    return DEMAND.from_rows(
        [
            {
                "seen_from": min(seen[0], 0),
                "seen_to": max(seen[1], 0),
                "retention": retention,
                "elasticity": -beta * (1 - retention),
                "standard_error": error * (1 - retention),
                **sources,
            }
        ]
    )
