"""From one review's indication to another's, in steps that add up exactly.

The change in ln(loss ratio at current rates) is split into parts, each measured on the accident months that both
reviews cover. The parts are then applied one at a time, and each step is what its part does to the indicated change.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from pricing_dagster.core import words
from pricing_dagster.core.arrays import Floats
from pricing_dagster.core.periods import DAY, YEAR_DAYS, in_years, month_start
from pricing_dagster.core.schema import Table, number, text
from pricing_dagster.stages.audit.standpoint import Standpoint

STEPS = ("rate taken", "mix", "new experience", "development", "trend", "selections", "model")
BRIDGE = Table(
    "bridge",
    "From the last review's indicated change to this one's. It is worked out from the two reviews, and not stored.",
    {
        "step": text("What moved it. Steps that cannot be told apart share a row."),
        "before": number("The indicated change before the step."),
        "change": number("What the step adds."),
        "after": number("The indicated change after it."),
        "note": text("Why steps share the row.", nullable=True),
    },
    key=("step",),
    may_be_empty=True,
)
_RESTATED = 0.01  # of the shared months' exposure or premium. Late cancellations move them less.
_OF_THE_BOOK = ("rate taken", "mix")
_OF_THE_CLAIMS = ("new experience", "development")
_STEP_KEY = ["peril", "target", "date", "change"]
c = pl.col


def bridge(then: Standpoint, now: Standpoint) -> pl.DataFrame:
    """The `bridge` table. It is empty unless both reviews have an indication."""
    if None in (then.indication["change"], now.indication["change"]):
        return BRIDGE.from_rows([])
    shared = _Shared.of(then, now)
    changes = _in_points(then, now, _log_parts(then, now, shared))
    joined, why = _inseparable(then, now, shared)
    rows = []
    before = then.indication["change"]
    for step in STEPS:
        if step not in joined[1:]:
            names = joined if step in joined else (step,)
            change = sum(changes[name] for name in names)
            label = words.listed(list(names)).capitalize()
            note = why if step in joined else None
            rows.append({"step": label, "before": before, "change": change, "after": before + change, "note": note})
            before += change
    return BRIDGE.from_rows(rows)


@dataclass(frozen=True)
class _Shared:
    """Each review's rows of `accident_months` for the months that both cover in full, oldest first."""

    then: pl.DataFrame
    now: pl.DataFrame

    @classmethod
    def of(cls, then: Standpoint, now: Standpoint) -> _Shared:
        months = then.months.join(now.months, on="month", how="semi", nulls_equal=True).select("month")
        if then.valuation_date != now.valuation_date:
            unfinished = month_start(min(then.valuation_date, now.valuation_date) + DAY)
            months = months.filter(c("month").is_null() | (c("month") < unfinished))
        rows = (side.months.join(months, on="month", nulls_equal=True).sort("month") for side in (then, now))
        return cls(*rows)

    @property
    def last_year(self) -> _Shared:
        return _Shared(self.then.tail(12), self.now.tail(12))

    @property
    def volume(self) -> str:
        """What is the same in both unless the policies were restated: the premium charged, or failing that exposure."""
        return "exposure" if self.then["charged"].null_count() or self.now["charged"].null_count() else "charged"

    def log_growth(self, column: str) -> float:
        """ln(now's total / then's), or 0 where either has none."""
        was = float(self.then[column].sum())
        is_now = float(self.now[column].sum())
        return float(np.log(is_now / was)) if min(was, is_now) > 0 else 0.0

    def log_revision(self, column: str) -> float:
        """The same, for each unit of volume."""
        return self.log_growth(column) - self.log_growth(self.volume)

    @cached_property
    def time(self) -> Floats:
        """The middle of each month, in years."""
        return np.asarray(1970 + self.now["month"].to_physical().fill_null(0).to_numpy() / YEAR_DAYS + 1 / 24)

    def tilt(self, column: str) -> float:
        """The yearly slope of ln(now / then) through the months: the shift in their mean time over its variance."""
        was = self.then[column].fill_null(0).to_numpy().clip(0)
        restated = (self.now["exposure"] / self.then["exposure"]).to_numpy()
        is_now = self.now[column].fill_null(0).to_numpy().clip(0) / restated
        if min(np.count_nonzero(was), np.count_nonzero(is_now)) < 2:
            return 0.0
        age = self.time - np.average(self.time, weights=was)
        return float(np.average(age, weights=is_now) / np.average(age**2, weights=was))

    def years_until(self, time: float) -> float:
        """From the months' mean accident date."""
        return float(time - np.average(self.time, weights=self.now["exposure"])) if self.now.height else 0.0


def _log_parts(then: Standpoint, now: Standpoint, shared: _Shared) -> dict[str, float]:
    """ln(now's loss ratio / then's), split among the steps.

    What is left after the direct effects is the revision of the cost level that is projected. Declared steps,
    development and the model each take the part of it that they can have caused. Of the rest, a new yearly trend from
    the earlier valuation date on is trend, and the cost level up to then is new experience.
    """
    trend = "selected" if then.trend_choices == now.trend_choices else "estimate"
    parts = _direct_parts(then, now, shared, trend)
    revision = float(np.log(now.indication["loss_ratio"] / then.indication["loss_ratio"])) - sum(parts.values())
    left = revision
    for step, most in _knock_ons(then, now, shared).items():
        caused = _at_most(most, left)
        parts[step] += caused
        left -= caused
    steeper = (now.log_trend(trend) - then.log_trend(trend)) * (now.priced_time - in_years(then.valuation_date))
    steeper *= left / revision if revision else 1.0
    if _has_new_months(then, now):
        parts["new experience"] = left - steeper
        parts["trend"] += steeper
    else:  # what is left is a new reading of trend, steps and seasons, which other weights on the years would cause
        parts["new experience"] = 0.0
        parts["trend" if then.year_choices == now.year_choices else "selections"] += left
    return parts


def _has_new_months(then: Standpoint, now: Standpoint) -> bool:
    return then.valuation_date != now.valuation_date or not then.months["month"].equals(now.months["month"])


def _direct_parts(then: Standpoint, now: Standpoint, shared: _Shared, trend: str) -> dict[str, float]:
    """What can be read off the two reviews. `trend` is the column of that table to project by.

    rate taken:   - the revision of premium at current rates, on the last shared year's risks
    mix:          the change in (modelled loss ratio of the latest year / that of the last shared year), and in drift
    development:  the revision of the shared months' ultimate cost
    trend:        the earlier review's trends in cost and premium, over the time that the priced date has moved
    selections:   the change in what is chosen over what is estimated, where the choice has changed
    model:        the revision of (modelled cost of the last shared year / that of all shared months)
    """
    year = shared.last_year
    drift = now.log_drift - then.log_drift
    # Other features see another drift in the same book, and other rate changes in the same premium.
    is_remodelled = then.model_choices != now.model_choices
    drift_by_model = drift if is_remodelled else 0.0
    rates_by_model = _log_rates_remeasured(now, shared) if is_remodelled else 0.0
    # Premium is brought on level with its declared trend up to the valuation date, unless a tariff is supplied.
    elapsed = 0.0 if now.rates.current_tariff else in_years(now.valuation_date) - in_years(then.valuation_date)
    indexation = float(np.log1p(now.premium_trend)) * elapsed
    premium_growth = now.log_premium_growth(then.premium_trend) - then.log_premium_growth(then.premium_trend)
    return {
        "rate taken": indexation - year.log_revision("premium") + rates_by_model,
        "mix": _log_mix(now, year.now) - _log_mix(then, year.then) + drift - drift_by_model,
        "development": shared.log_revision("ultimate"),
        "trend": then.log_trend(trend) * (now.priced_time - then.priced_time) - indexation - premium_growth,
        "selections": _log_selections(then, now),
        "model": year.log_revision("modelled") - shared.log_revision("modelled") + drift_by_model - rates_by_model,
    }


def _log_rates_remeasured(now: Standpoint, shared: _Shared) -> float:
    """The part of the last shared year's revision of premium that is a slope through all the months.

    A rate taken since moves every shared month alike. A slope is the past, measured again against other like risks.
    """
    if now.rates.current_tariff:
        return 0.0
    year = shared.last_year
    since_written = year.years_until(in_years(now.valuation_date)) + (now.trends["term_months"][0] or 12) / 24
    return _at_most(-shared.tilt("premium") * since_written, year.log_revision("premium"))


def _log_mix(review: Standpoint, base: pl.DataFrame) -> float:
    """ln(the latest year's modelled loss ratio / the `base` months'), by one review's models and rates."""
    if base.is_empty():
        return 0.0
    loss_ratio = c("modelled").sum() / c("premium").sum()
    return float(np.log(review.months.filter("is_latest").select(loss_ratio).item() / base.select(loss_ratio).item()))


def _log_selections(then: Standpoint, now: Standpoint) -> float:
    """A choice that stands is no step, however the estimate that it replaced has moved."""
    has_changed = {
        "selected_trend": then.trend_choices != now.trend_choices,
        "selected_level": then.level_choices != now.level_choices,
    }
    chosen = sum(float(np.log(now.factor(name) / then.factor(name))) for name in has_changed if has_changed[name])
    premium_trend = now.log_premium_growth(now.premium_trend) - now.log_premium_growth(then.premium_trend)
    return chosen - premium_trend + _log_declared(then, now, is_ahead=True)


def _log_declared(then: Standpoint, now: Standpoint, *, is_ahead: bool) -> float:
    """The steps that are newly declared, less those withdrawn, either after the valuation date or up to it.

    Each counts as its peril's share x ln(1 + weight x change) x the share of the experience that came before it.
    """
    total = 0.0
    for sign, own, other in ((1, now, then), (-1, then, now)):
        for step in own.declared_steps.join(other.declared_steps, on=_STEP_KEY, how="anti").to_dicts():
            if (step["date"] > now.valuation_date) == is_ahead:
                before = now.months.select(c("exposure").filter(c("month") < step["date"]).sum() / c("exposure").sum())
                total += sign * step["share"] * float(np.log1p(step["weight"] * step["change"])) * before.item()
    return total


def _knock_ons(then: Standpoint, now: Standpoint, shared: _Shared) -> dict[str, float]:
    """What each would add, were the projection to follow it in full.

    Trend is fitted to ultimate over modelled cost, so a revision of either that tilts through the months moves it too.
    """
    years = shared.years_until(now.priced_time) * now.estimated_share
    return {
        "selections": _log_declared(then, now, is_ahead=False),
        "development": shared.tilt("ultimate") * years,
        "model": -shared.tilt("modelled") * years,
    }


def _at_most(claimed: float, available: float) -> float:
    """As much of `claimed` as lies between 0 and `available`, so that no two steps offset for its sake."""
    return float(np.clip(claimed, min(available, 0), max(available, 0)))


def _in_points(then: Standpoint, now: Standpoint, parts: dict[str, float]) -> dict[str, float]:
    """What each part adds to the indicated change, in the order of the steps.

    The earlier expenses or target hold until selections, which takes the change to the later ones. The new claims'
    credibility comes with new experience.
    """
    changes = {}
    loss_ratio = then.indication["loss_ratio"]
    before = then.indication["change"]
    for place, step in enumerate(STEPS):
        loss_ratio *= float(np.exp(parts[step]))
        claims = (now if place >= STEPS.index("new experience") else then).indication["claims"]
        after = (now if place >= STEPS.index("selections") else then).change_at(loss_ratio, claims)
        changes[step] = after - before
        before = after
    return changes


def _inseparable(then: Standpoint, now: Standpoint, shared: _Shared) -> tuple[tuple[str, ...], str]:
    """The steps that these two reviews cannot tell apart, if any, and why."""
    all_but_choices = (*_OF_THE_BOOK, *_OF_THE_CLAIMS, "model")
    if shared.now.is_empty():
        return all_but_choices, "The two reviews share no accident month, so some steps are joined."
    if not (then.keeps_months and now.keeps_months):
        why = (
            "A review sealed by 0.1.0 kept no totals by month, so some steps are joined. Methods corrected since "
            "then show in whichever step they affect."
        )
        return (*_OF_THE_CLAIMS, "model") if now.keeps_months else all_but_choices, why
    restated = float(np.expm1(max(shared.log_growth("exposure"), shared.log_growth(shared.volume), key=abs)))
    if shared.now["month"].null_count():
        joined = (*_OF_THE_BOOK, *_OF_THE_CLAIMS) if abs(restated) > _RESTATED else _OF_THE_CLAIMS
        return joined, "The book has no dates, so what is new cannot be told from what was revised."
    if then.year_choices != now.year_choices and _has_new_months(then, now):
        why = "The weights under losses.years have changed, and they decide what the new months say of level and trend."
        return (*_OF_THE_CLAIMS, "trend", "selections"), why
    if abs(restated) > _RESTATED:
        return _OF_THE_CLAIMS, (
            f"Exposure or premium in the months that both reviews cover has moved {words.change(restated)}, as after a "
            "correction or an exclusion, so development cannot be told from the change of data."
        )
    return (), ""
