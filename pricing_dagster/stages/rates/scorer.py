"""From rows shaped like the policy file to prices, by the same steps that training took."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.arrays import Ints
from pricing_dagster.core.errors import DataError, raise_all, suggestion
from pricing_dagster.stages.features.spec import FeatureSpec, as_numbers, unfamiliar
from pricing_dagster.stages.features.tariff.tables import Tariff, decimals_of
from pricing_dagster.stages.features.transforms import Transform, apply_transforms, load_transforms
from pricing_dagster.stages.ingest.cells import Reading, type_columns
from pricing_dagster.stages.ingest.settings import Format
from pricing_dagster.stages.ingest.sources import ROW, Source, from_frame
from pricing_dagster.stages.intervals.conformal import Interval
from pricing_dagster.stages.intervals.summary import coverage_summary
from pricing_dagster.stages.models.explain import factor_table
from pricing_dagster.stages.models.pricing import Prices, PricingModels

_INHERITED = ("missing", "encoding", "time_zone")  # of the policy file's format
# Every table that a scorer is made from.
SCORING_TABLES = (
    "extract",
    "feature_lineage",
    "feature_spec",
    "frequency_model",
    "severity_model",
    "conformal_calibration",
    "referral",
    "coverage",
    "proposed_tables",
)


def side_by_side(ids: Iterable[pl.Series], results: pl.DataFrame) -> pl.DataFrame:
    """An id column that is named like a result takes the prefix id_, so that neither is lost."""
    renamed = (cells.alias(f"id_{cells.name}") if cells.name in results.columns else cells for cells in ids)
    return pl.DataFrame([*renamed, *results])


@dataclass(frozen=True)
class Scorer:
    """A review's released models, with all that it learned about reading the policy file.

    `visible` has each column that the features may read, and whether they cannot do without it.
    """

    ids: list[str]
    form: Format
    reading: Reading
    visible: dict[str, bool]
    transforms: list[Transform]
    models: PricingModels
    intervals: dict[tuple[str, str | None], Interval]
    verdict: str
    referral_threshold: float
    tariff: Tariff | None
    decimals: int

    @classmethod
    def from_tables(
        cls, table: Callable[[str], pl.DataFrame], policies: Mapping[str, Any], transforms: str | None
    ) -> Scorer:
        """`policies` is that section of the review's settings."""
        spec = FeatureSpec.from_json(table("feature_spec").filter(basis="release")["spec"][0])
        calibration = table("conformal_calibration")
        tables = table("proposed_tables")
        kinds = calibration.select("interval", "peril").unique(maintain_order=True).rows()
        return cls(
            list(policies["id"]),
            Format(**{key: policies["format"][key] for key in _INHERITED if key in policies["format"]}),
            Reading(**json.loads(table("extract")["sources"][0])["policies"]["reading"]),
            dict(table("feature_lineage").select("column", "required").rows()),
            load_transforms(transforms),
            PricingModels.from_tables(spec, table("frequency_model"), table("severity_model"), "release"),
            {(kind, peril): Interval.from_table(calibration, "release", kind, peril) for kind, peril in kinds},
            coverage_summary(table("coverage"))["verdict"],
            table("referral")["threshold"][0],
            None if tables["current"].null_count() else Tariff.from_frame(tables, "relativity"),
            decimals_of(tables),
        )

    @cached_property
    def wanted(self) -> list[str]:
        return [*self.visible, *self.ids]

    def source_of(self, rows: pl.DataFrame) -> Source:
        return from_frame(rows, self.form, self.wanted, "the rows given", as_given=self.ids)

    def features(self, source: Source, form: Format | None = None) -> tuple[pl.DataFrame, Reading]:
        """The rows' features, and how they were read."""
        columns = source.cells.columns
        required = [name for name, is_required in self.visible.items() if is_required]
        absent = [name for name in required if name not in columns]
        if absent:
            others = (column for column in columns if column != ROW and column not in self.visible)
            raise DataError(
                f"The review's features need the column {absent[0]!r}, which {source.name} does not have. Add it. "
                f"{suggestion(absent[0], others)}"
            )
        kinds = {name: self.reading.kinds[name] for name in self.visible if name in columns}
        typed = type_columns(source.only(kinds), form or self.form, kinds, required, self.reading)
        raise_all(typed.problems(required))
        rows = typed.rows.without(ROW) if kinds else typed.rows
        return apply_transforms(self.transforms, rows.frame()), typed.reading

    def score(self, rows: pl.DataFrame, *, by_peril: bool = False) -> pl.DataFrame:
        source = self.source_of(rows)
        return self.priced(source, self.features(source)[0], by_peril=by_peril)

    def explain(self, rows: pl.DataFrame) -> pl.DataFrame:
        source = self.source_of(rows)
        factors = factor_table(self.models, self.models.encode(self.features(source)[0]))
        return side_by_side(source.as_given, factors)

    def priced(self, source: Source, features: pl.DataFrame, *, by_peril: bool = False) -> pl.DataFrame:
        codes = self.models.encode(features)
        prices = self.models.price(codes)
        columns: dict[str, Any] = prices.columns()
        reason = self._referrals(features, codes, prices)
        columns |= self._interval("severity", "claim_cost", None, columns["severity"])
        columns |= {"referral": reason.is_not_null(), "referral_reason": reason}
        columns["annual_loss_upper"] = self._interval("", "annual_loss", None, columns["pure_premium"])["_upper"]
        columns["interval_verdict"] = pl.Series([self.verdict]).new_from_index(0, features.height)
        if self.tariff:
            columns["premium"] = self.tariff.premium(features, self.decimals)
        if by_peril:
            for peril, frequency, severity in zip(
                self.models.perils, prices.frequencies, prices.severities, strict=True
            ):
                calibrated_on = peril if ("claim_cost", peril) in self.intervals else None
                columns |= {f"{peril}_frequency": frequency, f"{peril}_severity": severity}
                columns |= self._interval(f"{peril}_severity", "claim_cost", calibrated_on, severity)
        return side_by_side(source.as_given, pl.DataFrame(columns))

    def _interval(self, name: str, kind: str, peril: str | None, predicted: Any) -> dict[str, Any]:
        """An interval's two columns. They are empty if the coverage gate failed, so that none is taken as sound."""
        withheld = pl.Series(dtype=pl.Float64).clear(len(predicted))
        lower, upper = (withheld, withheld) if self.verdict == "fail" else self.intervals[kind, peril].around(predicted)
        return {f"{name}_lower": lower, f"{name}_upper": upper}

    def _referrals(self, features: pl.DataFrame, codes: Ints, prices: Prices) -> pl.Series:
        """Why each risk should go to an underwriter, or empty. An unseen value comes before an uncertain price."""
        reasons: list[str | None] = [None, "uncertain price"]
        reason = (self.models.uncertainty(codes, prices) > self.referral_threshold).astype(int)
        for feature, feature_codes in zip(self.models.spec.features, codes, strict=True):
            strange = unfamiliar(feature, feature_codes)
            if feature.minimum is not None and feature.maximum is not None:
                values = as_numbers(features[feature.name])
                strange = strange | (values < feature.minimum) | (values > feature.maximum)
            reason[strange] = len(reasons)
            reasons.append(f"unseen {feature.name}")
        return pl.Series(reasons, dtype=pl.String).gather(np.asarray(reason))
