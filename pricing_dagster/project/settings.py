"""`review.yaml` as a whole."""

from datetime import date
from typing import Self

from pydantic import Field, model_validator

from pricing_dagster.core.section import ENV_NAME, Names, Section, TimeZone
from pricing_dagster.stages.features.settings import Features
from pricing_dagster.stages.folds.settings import Folds
from pricing_dagster.stages.governance.settings import Governance
from pricing_dagster.stages.ingest.settings import Claims, DataQuality, Policies, header_key
from pricing_dagster.stages.intervals.settings import Intervals
from pricing_dagster.stages.losses.settings import Losses
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.rates.settings import Rates
from pricing_dagster.stages.reports.settings import Reports


class Schedule(Section):
    """The quarterly review, the sensor for a late extract, and monthly monitoring. They need the Dagster daemon."""

    enabled: bool = Field(False, description="Whether they start switched on. The UI can switch each on too.")
    days_after_quarter: int = Field(
        15, ge=1, le=92, description="The review starts this many days after a quarter ends."
    )
    time: str = Field("06:00", pattern=r"^([01]\d|2[0-3]):[0-5]\d$", description='The time of day, in quotes: "06:00".')
    timezone: TimeZone = Field("UTC", description="Such as Europe/London.")
    tolerance_days: int = Field(
        3,
        ge=0,
        le=31,
        description="Without valuation_date, the latest claim or start may fall this far short of the quarter's end.",
    )
    webhook_env: str | None = Field(
        None, pattern=ENV_NAME, description="The environment variable that holds a URL to tell of a failed run or gate."
    )

    @property
    def hour(self) -> int:
        return int(self.time[:2])

    @property
    def minute(self) -> int:
        return int(self.time[3:])


class Settings(Section):
    """Every choice that a review makes."""

    name: str = Field(min_length=1, max_length=100, description="The book.")
    valuation_date: date | None = Field(
        None, description="The day the extract runs to. By default the latest claim or start date."
    )
    policies: Policies
    claims: Claims
    data_quality: DataQuality = DataQuality()
    features: Features
    protected: Names = Field([], description="Columns used to test fairness, and never to price.")
    folds: Folds = Folds()
    losses: Losses = Losses()
    models: Models = Models()
    intervals: Intervals = Intervals()
    rates: Rates = Rates()
    governance: Governance = Governance()
    reports: Reports = Reports()
    schedule: Schedule = Schedule()

    @model_validator(mode="after")
    def _protected_never_prices(self) -> Self:
        features = {header_key(name) for name in self.features.names}
        for name in self.protected:
            if header_key(name) in features:
                raise ValueError(f"{name!r} is both protected and a feature; remove it from features")
        return self

    @model_validator(mode="after")
    def _renewal_rule_names_a_feature(self) -> Self:
        if self.rates.renewal_rule and self.rates.renewal_rule.feature not in self.features.names:
            raise ValueError(
                f"rates.renewal_rule.feature names {self.rates.renewal_rule.feature!r}; add it to features"
            )
        return self
