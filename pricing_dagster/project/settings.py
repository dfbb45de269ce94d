"""`review.yaml` as a whole."""

from collections.abc import Mapping
from datetime import date
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from pricing_dagster.core.errors import SettingsError
from pricing_dagster.core.section import ENV_NAME, Names, Section, TimeZone, checked
from pricing_dagster.project.misfits import misfits
from pricing_dagster.stages.features.settings import Features
from pricing_dagster.stages.folds.settings import Folds
from pricing_dagster.stages.governance.settings import Governance
from pricing_dagster.stages.ingest.settings import Claims, DataQuality, Policies, header_key
from pricing_dagster.stages.intervals.settings import Intervals
from pricing_dagster.stages.losses.settings import Losses
from pricing_dagster.stages.models.settings import Models
from pricing_dagster.stages.rates.settings import AS_REVIEWED, Rates
from pricing_dagster.stages.reports.settings import Reports

MAX_SCENARIOS = 12
# The keys that say what a judgement is about.
_SUBJECT_KEYS = ("feature", "features", "peril", "target", "what", "period", "date", "year", "where", "gate", "subject")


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
    scenarios: dict[Annotated[str, Field(min_length=1, max_length=40)], dict[str, Any]] = Field(
        {},
        max_length=MAX_SCENARIOS,
        description="{name: changes shaped like this file}. Each is worked out in every review, and none is released.",
    )

    @property
    def unpriced_controls(self) -> list[str]:
        return [name for name in self.models.controls if name not in self.features.names]

    @property
    def studied_columns(self) -> list[str]:
        """Columns of the policy file that are read, and that no price depends on."""
        return [*self.unpriced_controls, *self.models.candidates]

    def changed(self, changes: Mapping[str, Any], source: str) -> Settings:
        """With these changes merged in, and no scenarios. `source` names them in any complaint."""
        own = self.model_dump(mode="json", exclude_defaults=True, exclude={"scenarios"})
        if not isinstance(changes, Mapping) or "scenarios" in changes:
            raise SettingsError(f"{source} must be keys and values shaped like review.yaml, without scenarios.")
        return checked(Settings, merged(own, changes), source)

    @model_validator(mode="after")
    def _no_scenario_passes_for_the_review(self) -> Self:
        if AS_REVIEWED in self.scenarios:
            raise ValueError(f"scenarios: {AS_REVIEWED} stands for the review itself; choose another name")
        return self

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

    @model_validator(mode="after")
    def _judgements_fit_the_features(self) -> Self:
        for complaint in misfits(self.features, self.models, self.rates):
            raise ValueError(complaint)
        return self


def merged(settings: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Sections are merged key by key, and judgements line by line. Any other list or value replaces the one there.

    None removes a key.

    >>> merged({"rates": {"level_bound": 0.1, "volume_floor": 0.9}}, {"rates": {"volume_floor": None, "max_bands": 8}})
    {'rates': {'level_bound': 0.1, 'max_bands': 8}}
    """
    result = dict(settings)
    for key, change in changes.items():
        there = result.get(key)
        if change is None:
            result.pop(key, None)
        elif isinstance(change, Mapping):
            result[key] = merged(there if isinstance(there, Mapping) else {}, change)
        elif _are_judgements(change):
            result[key] = _with_judgements(there or [], change)
        else:
            result[key] = change
    return result


def _are_judgements(lines: Any) -> bool:
    return isinstance(lines, list) and bool(lines) and all(isinstance(x, Mapping) and "reason" in x for x in lines)


def _with_judgements(lines: list[Mapping[str, Any]], changes: list[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """A change takes the place of the lines about the same thing. With a reason of None it only withdraws them."""
    changed = [_about(line) for line in changes]
    kept = [line for line in lines if _about(line) not in changed]
    return kept + [line for line in changes if line["reason"] is not None]


def _about(line: Mapping[str, Any]) -> dict[str, set[str]]:
    named = {key: line[key] for key in _SUBJECT_KEYS if line.get(key) is not None}
    return {
        key: {str(name).casefold() for name in (value if isinstance(value, list) else [value])}
        for key, value in named.items()
    }
