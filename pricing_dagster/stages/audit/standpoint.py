"""What one review's small tables and settings say, in the terms that the bridge compares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from pricing_dagster.core.periods import DAY, in_years, month_start
from pricing_dagster.stages.rates.drift import Drift, with_premium_trend
from pricing_dagster.stages.rates.indication import basis_of
from pricing_dagster.stages.rates.schemas import ACCIDENT_MONTHS
from pricing_dagster.stages.rates.settings import Rates

c = pl.col


@dataclass(frozen=True)
class Standpoint:
    """`settings` are as an audit record holds them. No table with a row for each policy or claim is read."""

    table: Callable[[str], pl.DataFrame]
    settings: Mapping[str, Any]

    @cached_property
    def indication(self) -> dict[str, Any]:
        return self.table("indication").row(0, named=True)

    @cached_property
    def rates(self) -> Rates:
        return Rates.model_validate(self.settings["rates"])

    def change_at(self, loss_ratio: float, claims: float) -> float:
        """The change that its expenses or target, and its standard for credibility, would make of these."""
        return basis_of(self.rates, loss_ratio, claims).change(loss_ratio)

    @cached_property
    def valuation_date(self) -> date:
        day: date = self.table("periods")["valuation_date"][0]
        return day

    @cached_property
    def trends(self) -> pl.DataFrame:
        """Its rows of `trend`, each with its peril's `share` of projected cost."""
        return self._with_shares(self.table("trend"))

    @cached_property
    def declared_steps(self) -> pl.DataFrame:
        """The same, for the steps that review.yaml declares."""
        steps = self.table("steps").filter(c("reason", "date").is_not_null(), kind="step")
        return self._with_shares(steps)

    def _with_shares(self, rows: pl.DataFrame) -> pl.DataFrame:
        perils = self.table("indication")[1:].select("peril", share=c("projected_cost") / c("projected_cost").sum())
        return rows.filter(basis="release").join(perils, on="peril", maintain_order="left")

    @property
    def priced_time(self) -> float:
        """The priced date, in years. A book without dates is priced as at its valuation date."""
        return in_years(self.trends["priced_date"][0] or self.valuation_date)

    def log_trend(self, column: str) -> float:
        """ln(1 + the yearly trend in cost), averaged over perils by cost. `column` is estimate or selected."""
        trends = self.trends.with_columns(selected=pl.coalesce("future", "selected"))
        return float(trends["share"].to_numpy() @ np.log1p(trends[column].to_numpy()))

    @property
    def estimated_share(self) -> float:
        """The share of cost that has a trend which is left to the data."""
        return float(self.trends.filter(c("reason").is_null()).unique("peril")["share"].to_numpy().sum())

    @property
    def premium_trend(self) -> float:
        return self.rates.premium_trend.value if self.rates.premium_trend else 0.0

    def log_premium_growth(self, yearly: float) -> float:
        """What a premium trend would add, from its valuation date to the terms under its new rates."""
        if not yearly:
            return 0.0
        trend = self.trends.row(0, named=True)
        return float(np.log(with_premium_trend(Drift(), yearly, self.valuation_date, trend).premium))

    @property
    def log_drift(self) -> float:
        """What the drift in its mix adds to the loss ratio."""
        ratio = self.factor("cost_drift") / self.factor("premium_drift")
        return float(np.log(ratio)) + self.log_premium_growth(self.premium_trend)

    def factor(self, name: str) -> float:
        """A factor of `indication`, or 1 in a review sealed before it was kept."""
        return float(self.indication[name] or 1.0)

    @property
    def trend_choices(self) -> list[str]:
        return _without_reasons([each for each in self._selections if "trend" in each["what"]])

    @property
    def year_choices(self) -> list[str]:
        return _without_reasons(self.settings["losses"].get("years", []))

    @property
    def level_choices(self) -> list[str]:
        loads = [each for each in self._selections if each["what"].endswith("load")]
        return [*_without_reasons(loads), *self.year_choices]

    @property
    def model_choices(self) -> list[str]:
        features = {key: value for key, value in self.settings["features"].items() if value}
        models = self.settings["models"]
        shrinking = {"towards_current_tariff": bool(models.get("towards_current_tariff"))}
        return _without_reasons([features, shrinking, *models.get("factors", []), *models.get("interactions", [])])

    @property
    def _selections(self) -> list[dict[str, Any]]:
        return list(self.settings["losses"]["selections"])

    @property
    def keeps_months(self) -> bool:
        return not self.table("accident_months").is_empty()

    @cached_property
    def months(self) -> pl.DataFrame:
        """`accident_months`. A review sealed without it still gives its latest year, which is spread evenly."""
        if self.keeps_months:
            return self.table("accident_months")
        end = self.table("periods").filter(c("exposure") > 0)["end_date"][-1]
        last_day = end and min(end - DAY, self.valuation_date)
        months = [month_start(last_day, number) for number in range(-11, 1)] if last_day else [None]
        totals = {"exposure": "exposure", "premium": "premium", "modelled": "projected_cost"}
        each = {name: self.indication[total] / len(months) for name, total in totals.items()}
        return ACCIDENT_MONTHS.from_rows([{"month": month, "is_latest": True, **each} for month in months])


def _without_reasons(choices: list[dict[str, Any]]) -> list[str]:
    """In a form that is equal whenever the same things are chosen."""
    stated = ({key: value for key, value in each.items() if key != "reason" and value is not None} for each in choices)
    return sorted(str(sorted(each.items())) for each in stated)
