"""The `losses` section of `review.yaml`."""

import datetime
from datetime import date
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from pricing_dagster.core.section import Names, Reason, Section, Statement

_ToUltimate = dict[Annotated[int, Field(gt=0)], Annotated[float, Field(gt=0)]]
_RANGES = {
    "cap": (1e-9, float("inf")),
    "excess_load": (0, 10),
    "catastrophe_load": (0, 10),
    "frequency_trend": (-0.5, 0.5),
    "severity_trend": (-0.5, 0.5),
    "frequency_step": (-0.9, 5),
    "severity_step": (-0.9, 5),
    "tail": (0.5, 5),
}


class Selection(Section):
    """A figure chosen in place of its estimate."""

    what: Literal[
        "cap",
        "excess_load",
        "catastrophe_load",
        "frequency_trend",
        "severity_trend",
        "frequency_step",
        "severity_step",
        "tail",
    ] = Field(
        description="A cap is an amount, a tail a factor (1.02), and a load, step or yearly trend a fraction (0.05)."
    )
    value: float = Field(description="The figure to use.")
    date: datetime.date | None = Field(
        None, description="The day of a step. A step of 0 needs none, and rules out any."
    )
    period: Literal["past", "future"] | None = Field(
        None, description="For a trend: only up to the valuation date, or only from it. By default both."
    )
    peril: str | None = Field(None, description="By default every peril.")
    reason: Reason

    @model_validator(mode="after")
    def _plausible(self) -> Self:
        least, most = _RANGES[self.what]
        if not least <= self.value <= most:
            raise ValueError(f"{self.what} of {self.value:g} is outside {least:.2g} to {most:g}; write 5% as 0.05")
        is_step = self.what.endswith("step")
        if is_step and self.value and not self.date:
            raise ValueError(f"{self.what} needs the date that it took effect")
        if self.date and not is_step:
            raise ValueError(f"only a step has a date; remove it from {self.what}")
        if self.period and not self.what.endswith("trend"):
            raise ValueError(f"only a trend has a period; remove it from {self.what}")
        return self


class Year(Section):
    """How much a calendar year's experience counts. It stays in the reconciliation and in development."""

    year: int = Field(ge=1900, le=2200, description="Of the accident or, where claims have no dates, the term's start.")
    weight: float = Field(1, ge=0, le=1, description="A year that is not listed has 1.")
    level: bool = Field(True, description="false lets it inform relativities, and not the level, trends or loads.")
    reason: Reason


class Factors(Section):
    """The reserving team's development factors."""

    amounts: _ToUltimate = Field(min_length=1, description="{age of the accident year in months: factor to ultimate}.")
    counts: _ToUltimate = Field({}, description="The same for claim counts, which are otherwise estimated.")
    peril: str | None = Field(None, description="By default every peril.")
    reason: Reason

    @property
    def is_final(self) -> bool:
        return all(factor == 1 for factor in (*self.amounts.values(), *self.counts.values()))


def for_peril[Given: (Selection, Factors)](given: list[Given], peril: str) -> Given | None:
    """A peril's own beats one for all perils, and a later one beats an earlier."""
    fitting = [item for item in given if (item.peril or peril).casefold() == peril.casefold()]
    return max(reversed(fitting), key=lambda item: item.peril is not None, default=None)


class Development(Section):
    """Factors are used first, then `final`, a triangle, the claims' own movements, and earlier quarters' extracts.

    With none of these, the `development` gate fails.
    """

    final: Statement | None = Field(
        None, description="Why a claim's cost does not move once it is reported. Late reports are still developed."
    )
    method: Literal["bornhuetter_ferguson", "chain_ladder"] = Field(
        "bornhuetter_ferguson", description="How young periods reach ultimate. The prior is the Cape Cod estimate."
    )
    triangle: str | None = Field(
        None, description="A file of cumulative amounts: origin, development, values, and optionally counts and peril."
    )
    factors: list[Factors] = []


class Catastrophe(Section):
    """Claims dated within these days leave the models, and return as a load."""

    name: str = Field(description="The event.")
    start: date = Field(description="Its first day.")
    end: date = Field(description="Its last day.")
    perils: Names = Field([], description="By default every peril.")

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.end < self.start:
            raise ValueError("end is before start")
        return self


class Losses(Section):
    """What is done to claims before modelling."""

    development: Development = Development()
    catastrophes: list[Catastrophe] = []
    selections: list[Selection] = []
    years: list[Year] = []
    effective_date: date | None = Field(
        None, description="When new rates start. By default a full quarter after the review's."
    )
    rating_period_months: int = Field(12, ge=1, le=60, description="How long they will be sold.")
    term_months: int | None = Field(
        None, ge=1, le=60, description="How long a policy runs. By default as the latest terms' dates show, or else 12."
    )

    @model_validator(mode="after")
    def _each_year_once(self) -> Self:
        years = [each.year for each in self.years]
        for year in (year for year in years if years.count(year) > 1):
            raise ValueError(f"years lists {year} twice; keep one")
        return self

    def _only(self, *kinds: str, **settings: object) -> Losses:
        """What one step needs. It cannot see the rest, and so is not done again when the rest changes."""
        selections = [selection for selection in self.selections if selection.what.endswith(kinds)]
        return Losses().model_copy(update={"selections": selections, **settings})

    @property
    def for_caps(self) -> Losses:
        return self._only("cap", catastrophes=self.catastrophes)

    @property
    def for_development(self) -> Losses:
        return self._only("tail", development=self.development)

    @property
    def for_trend(self) -> Losses:
        timing = {name: getattr(self, name) for name in ("effective_date", "rating_period_months", "term_months")}
        return self._only("trend", "step", **timing)

    @property
    def for_loads(self) -> Losses:
        return self._only("load")

    def chosen(self, what: str, peril: str, period: str | None = None) -> Selection | None:
        """The selection that decides a figure. One for a period beats one for both."""
        given = [selection for selection in self.selections if selection.what == what]
        for_both = [selection for selection in given if selection.period is None]
        return for_peril(for_both + [selection for selection in given if period and selection.period == period], peril)

    def select(
        self, what: str, peril: str, estimate: float | None, period: str | None = None
    ) -> tuple[float | None, str | None]:
        """The figure to use, and the reason if it is not the estimate."""
        chosen = self.chosen(what, peril, period)
        return (chosen.value, chosen.reason) if chosen else (estimate, None)

    def steps_of(self, target: str, peril: str) -> list[Selection]:
        """The declared steps. A peril's own replace those for all perils."""
        steps = [selection for selection in self.selections if selection.what == f"{target}_step"]
        own = [step for step in steps if step.peril and step.peril.casefold() == peril.casefold()]
        return own or [step for step in steps if step.peril is None]

    @property
    def perils_named(self) -> list[str]:
        named = [item.peril for item in self.selections] + [item.peril for item in self.development.factors]
        return [peril for peril in named if peril] + [peril for event in self.catastrophes for peril in event.perils]
