"""What the model assets do, on one plain frame."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, Mask
from pricing_dagster.core.errors import DataError, SettingsError
from pricing_dagster.core.parallel import each, one_blas_thread
from pricing_dagster.core.section import checked
from pricing_dagster.stages.features.settings import Features
from pricing_dagster.stages.features.spec import apply_spec, fit_spec
from pricing_dagster.stages.folds.split import SHARES, split_groups
from pricing_dagster.stages.glm.convergence import warn_not_converged
from pricing_dagster.stages.glm.rows import Rows
from pricing_dagster.stages.losses.caps import capped, fit_cap
from pricing_dagster.stages.models.pricing import PricingModels
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.models.training import add_trees, balance, fit_relativities
from pricing_dagster.stages.models.tuning import Study, tune

_OUTCOMES = ("exposure", "claim_count", "claim_amount")


def fit_models(
    train: pl.DataFrame,
    numeric: Sequence[str] = (),
    categorical: Sequence[str] = (),
    trials: int = Models().trials,
    *,
    monotone: Mapping[str, Literal["increasing", "decreasing"]] | None = None,
    seed: int = Models().seed,
) -> PricingModels:
    """Tune and fit frequency and severity on rows with `exposure`, `claim_count`, `claim_amount` and optionally
    `period`.

    Tuning validates on the last period, or on a quarter of the rows if there is only one. The
    models are then fitted to every row and balanced to its claims and cost, with no trend.
    A model that has not converged gives a `ConvergenceWarning`.
    """
    train = pl.DataFrame(train)
    settings = checked(Models, {"trials": trials, "seed": seed}, "fit_models")
    given = {"numeric": list(numeric), "categorical": list(categorical), "monotone": monotone or {}}
    names = checked(Features, given, "fit_models")
    for name in names.monotone.keys() - names.numeric:
        raise SettingsError(f"fit_models: monotone names {name!r}, which is not under numeric. Add it there.")
    exposure, count, amount = _outcomes(train, names.names)
    period = _periods(train)
    spec = fit_spec(train, numeric, categorical, names.directions)
    features = spec.features
    codes = apply_spec(spec, train)
    is_validation = period == period.max()
    if is_validation.all():
        is_validation = split_groups(amount, np.zeros(train.height, dtype=int), SHARES[1], seed) == 1

    has_cover = exposure > 0
    is_paid = (count > 0) & (amount > 0)
    frequency_rows = Rows(True, codes, count / np.where(has_cover, exposure, 1), exposure, period).take(has_cover)
    uncapped_rows = Rows(False, codes, amount / np.maximum(count, 1), count, period).take(is_paid)
    with one_blas_thread():
        cap = fit_cap(uncapped_rows, features)
    excess = amount - capped(amount, count, cap.at(codes))
    severity_rows = replace(uncapped_rows, observed=((amount - excess) / np.maximum(count, 1))[is_paid])

    def study(rows: Rows, validates: Mask) -> Study:
        return tune([(rows.take(~validates), rows.take(validates))], features, settings.trials, seed)

    frequency_study, severity_study, frequency_fit, severity_fit = _side_by_side(
        partial(study, frequency_rows, is_validation[has_cover]),
        partial(study, severity_rows, is_validation[is_paid]),
        partial(fit_relativities, frequency_rows, features),
        partial(fit_relativities, severity_rows, features, excess[is_paid], cap.size),
    )
    frequency_fit, severity_fit = _side_by_side(
        partial(add_trees, frequency_fit, frequency_rows, features, frequency_study.choice, seed),
        partial(add_trees, severity_fit, severity_rows, features, severity_study.choice, seed),
    )
    for target, fit in (("frequency", frequency_fit), ("severity", severity_fit)):
        if not fit.converged:
            warn_not_converged(f"The {target} model", stacklevel=2)

    frequency = balance(frequency_fit, codes, exposure, count.sum()).model
    excess_share = min(excess.sum() / amount.sum(), 1.0)
    severity = balance(severity_fit, codes, exposure, amount.sum(), frequency, excess_share).model
    return PricingModels(spec, {"all": frequency}, {"all": severity})


def _side_by_side(*jobs: Callable[[], Any]) -> list[Any]:
    return each(lambda job: job(), jobs)


def _periods(train: pl.DataFrame) -> Ints:
    """Each row's period, numbered from 0. A row without one goes with the first."""
    if "period" not in train.columns:
        return np.zeros(train.height, dtype=np.intp)
    return train["period"].rank("dense").fill_null(1).to_numpy().astype(np.intp) - 1


def _outcomes(train: pl.DataFrame, features: Sequence[str]) -> tuple[Floats, Floats, Floats]:
    for name in _OUTCOMES:
        if (
            name not in train.columns
            or not train[name].dtype.is_numeric()
            or not train[name].cast(pl.Float64).is_finite().fill_null(False).all()
        ):
            raise DataError(f"fit_models needs a column {name!r} with a number on every row.")
        if name in features and name != "exposure":
            raise DataError(f"{name!r} is an outcome. Remove it from the features.")
    exposure, count, amount = (train[name].cast(pl.Float64).to_numpy() for name in _OUTCOMES)
    has_claims = (count > 0) | (amount != 0)
    faulty = np.count_nonzero((exposure < 0) | (count < 0) | ((exposure == 0) & has_claims))
    if faulty:
        raise DataError(
            f"{faulty:,} rows have a negative exposure or claim_count, or claims with no exposure. Correct or "
            "remove them."
        )
    if count.sum() <= 0 or amount.sum() <= 0:
        raise DataError(
            "fit_models needs some claims with a cost: claim_count and claim_amount must add up to more than 0."
        )
    return exposure, count, amount
