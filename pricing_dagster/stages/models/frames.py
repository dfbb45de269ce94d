"""What the model assets do, on one plain frame."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Mask
from pricing_dagster.core.errors import DataError
from pricing_dagster.core.parallel import each, one_blas_thread
from pricing_dagster.core.section import checked
from pricing_dagster.stages.features.settings import Features
from pricing_dagster.stages.features.spec import apply_spec, fit_spec
from pricing_dagster.stages.folds.split import SHARES, split_groups
from pricing_dagster.stages.glm.rows import Rows
from pricing_dagster.stages.losses.caps import capped, fit_cap
from pricing_dagster.stages.models.large import fit_large
from pricing_dagster.stages.models.pricing import PricingModels
from pricing_dagster.stages.models.regression import add_trees, balanced, fit_glm, with_large_losses
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.models.tuning import tune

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
    """
    train, settings = pl.DataFrame(train), checked(Models, {"trials": trials, "seed": seed}, "fit_models")
    names = checked(
        Features, {"numeric": list(numeric), "categorical": list(categorical), "monotone": monotone or {}}, "fit_models"
    )
    exposure, count, amount = _outcomes(train, names.names)
    period = (
        train["period"].rank("dense").fill_null(1).to_numpy().astype(np.intp) - 1
        if "period" in train.columns
        else np.zeros(train.height, dtype=np.intp)
    )
    spec = fit_spec(train, numeric, categorical, names.directions)
    codes = apply_spec(spec, train)
    valid = period == period.max()
    if valid.all():
        valid = split_groups(amount, np.zeros(train.height, dtype=int), SHARES[1], seed) == 1
    frequency = Rows(True, codes, count / np.where(exposure > 0, exposure, 1), exposure, period)
    severity = Rows(False, codes, amount / np.maximum(count, 1), count, period)
    is_paid = (count > 0) & (amount > 0)
    with one_blas_thread():
        cap = fit_cap(severity.take(is_paid), spec.features)
    excess = amount - capped(amount, count, cap.at(codes))
    severity = replace(severity, observed=(amount - excess) / np.maximum(count, 1))
    tasks: list[tuple[Rows, Mask]] = [(frequency, exposure > 0), (severity, is_paid)]
    whole = [rows.take(usable) for rows, usable in tasks]
    splits = [[(rows.take(usable & ~valid), rows.take(usable & valid))] for rows, usable in tasks]
    jobs: list[Callable[[], Any]] = [partial(tune, split, spec.features, settings.trials, seed) for split in splits]
    jobs += [partial(fit_glm, rows, spec.features, cap.size) for rows in whole]
    *studies, frequency_glm, severity_glm = each(lambda job: job(), jobs)
    jobs = [
        partial(add_trees, rows, spec.features, glm.additive, study.choice, seed)
        for rows, glm, study in zip(whole, (frequency_glm, severity_glm), studies, strict=True)
    ]
    jobs.append(partial(fit_large, whole[1], excess[is_paid], severity_glm, spec.features))
    claims, cost, large = each(lambda job: job(), jobs)
    claims = balanced(claims, codes, exposure, count.sum())
    expected_claims = exposure * claims.predict(codes)
    cost = balanced(cost, codes, expected_claims, amount.sum(), exposure * claims.predict(codes, glm=True))
    cost = with_large_losses(cost, large, min(excess.sum() / amount.sum(), 1.0), codes, expected_claims)
    return PricingModels(spec, {"all": claims}, {"all": cost})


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
    if faulty := int(((exposure < 0) | (count < 0) | ((exposure == 0) & ((count > 0) | (amount != 0)))).sum()):
        raise DataError(
            f"{faulty:,} rows have a negative exposure or claim_count, or claims with no exposure. Correct or "
            "remove them."
        )
    if count.sum() <= 0 or amount.sum() <= 0:
        raise DataError(
            "fit_models needs some claims with a cost: claim_count and claim_amount must add up to more than 0."
        )
    return exposure, count, amount
