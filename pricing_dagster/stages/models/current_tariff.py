"""Today's relativities by the models' own codes, for models that are shrunk towards them."""

import json
from collections.abc import Sequence

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Floats, Ints, look_up, of_terms, total_by
from pricing_dagster.core.errors import SettingsError
from pricing_dagster.stages.features.spec import Feature, FeatureSpec
from pricing_dagster.stages.features.tariff.tables import Tariff
from pricing_dagster.stages.folds.book import Book
from pricing_dagster.stages.glm.fit import fit_size
from pricing_dagster.stages.glm.rows import Rows
from pricing_dagster.stages.models.relativities import LEAST_TO_COMPARE, winsorize_severity

_SHARES = np.linspace(0, 1, 11)
_SHARE_PRIOR = np.where(_SHARES == 1, len(_SHARES) - 1, 1)


def current_relativities(book: Book, spec: FeatureSpec, codes: Ints, supplied: Tariff | None) -> list[Floats]:
    """Each feature's log relativity by code: a supplied tariff's, or else that of the latest year's premium."""
    terms, exposure = book.terms_in(book.latest)
    codes = of_terms(codes, terms)
    if supplied:
        effects = [_one_way(feature, supplied) for feature in spec.features]
    elif book.has_premium:
        rate = book.premium_by_term(book.latest)[terms] / exposure
        rows = Rows(False, codes, rate, exposure, np.zeros(len(terms), dtype=int)).take(rate > 0)
        effects = list(fit_size(rows, spec.features).effects)  # from cube roots, so that an odd premium counts little
    else:
        raise SettingsError(
            "review.yaml: models.towards_current_tariff needs policies.premium or rates.current_tariff. Give one."
        )
    weights = (total_by(own, exposure, feature.size) for feature, own in zip(spec.features, codes, strict=True))
    return [effect - np.average(effect, weights=weight) for effect, weight in zip(effects, weights, strict=True)]


def _one_way(feature: Feature, tariff: Tariff) -> Floats:
    for factor, relativities in zip(tariff.factors, tariff.relativities, strict=False):
        if factor.feature == feature.name:
            return np.asarray(np.log(relativities)[factor.band_of_codes(feature)])
    return np.zeros(feature.size)


def borne_out(centre: Sequence[Floats], rows: Rows) -> list[Floats]:
    """As much of the log relativities in `centre` as one model's claims bear out: the posterior mean of that share.

    A tariff is for the whole price, and a peril or a severity may follow little of it. Before the data, a model is as
    likely to follow all of it as not.
    """
    if not centre or np.count_nonzero(rows.observed) < LEAST_TO_COMPARE:
        return list(centre)
    log_centre = look_up(zip(centre, rows.codes, strict=False), len(rows))
    rows = winsorize_severity(rows, np.exp(log_centre / 2))
    fitted = [rows.levelled(np.exp(share * log_centre)) for share in _SHARES]
    losses = np.array([rows.loss(np.log(predicted), predicted).sum() for predicted in fitted])
    losses /= rows.dispersion(fitted[losses.argmin()])
    share = np.average(_SHARES, weights=_SHARE_PRIOR * np.exp(losses.min() - losses))
    return [share * effect for effect in centre]


def to_json(effects: list[Floats]) -> str:
    return json.dumps([effect.tolist() for effect in effects])


def from_table(table: pl.DataFrame, basis: str) -> list[Floats]:
    """Nothing, unless the models are shrunk towards the current tariff."""
    return [np.array(effect) for text in table.filter(basis=basis)["effects"] for effect in json.loads(text)]
