"""Charts of the experience, the folds, development, trend, seasons and the rate level."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pricing_dagster.core import words
from pricing_dagster.core.arrays import Floats
from pricing_dagster.stages.ingest.windows import by_year
from pricing_dagster.stages.reports.charts import canvas as cv
from pricing_dagster.stages.reports.exhibit import Exhibit

_MONTHS = (
    "January", "February", "March", "April", "May", "June",
    "July", "August", "September", "October", "November", "December",
)  # fmt: skip
_NOISY = 0.15  # a quarter with a larger standard error would only stretch the axis
_LEAST_SEASON = 0.01
_VISIBLE_GAP = 0.1  # years
_DEVELOPED = 0.002  # from all of the cost
c = pl.col


def experience(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    years = by_year(table("periods"))
    if years.height < 2:
        yield cv.absent("experience", "The book has a single period, so there is no history to chart.")
        return
    cost = (years["claim_amount"] / years["exposure"]).to_numpy()
    labels = years["label"].to_list()
    axes = cv.canvas("Year", "Reported cost for a year of cover", right=0.72, bottom=cv.room_for(labels)[0])
    axes.plot(cost, color=cv.BLUE, marker="o")
    axes.set_ylim(0, 1.15 * cost.max())
    cv.ticks(axes.yaxis, lambda value: words.money(value, currency))
    cv.categories(axes, labels)
    cv.bars_behind(axes, years["exposure"], "Years of cover (bars)", words.count)
    title = (
        f"Reported cost for a year of cover went from {words.money(cost[0], currency)} to "
        f"{words.money(cost[-1], currency)}"
    )
    yield cv.finished(axes, "experience", title, "As reported, before development, trend or any allowance for mix.")


def _in_years(days: pl.Series) -> np.ndarray:
    return (days.dt.year() + (days.dt.ordinal_day() - 0.5) / 365.25).to_numpy()


def folds(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    rows = table("cv_folds")
    dated = not rows["train_start"].null_count()
    by_group = (rows["split"] == "by_group").to_numpy()
    axes = cv.canvas("Accident date" if dated else "Share of exposure", "", left=1.25, grid="x")
    if dated:
        train, valid = (
            np.array([_in_years(rows[f"{side}_{end}"]) for end in ("start", "end")]) for side in ("train", "valid")
        )
        axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
        axes.set_xlim(train.min() - 0.05, valid.max() + 0.05)
        cv.ticks(axes.xaxis, lambda year: f"{year:.0f}")
    else:
        trained, validated = rows["train_exposure"].to_numpy(), rows["valid_exposure"].to_numpy()
        train, valid = (
            np.array(ends) / (trained + validated)[-1]
            for ends in ([0 * trained, trained], [trained, trained + validated])
        )
        cv.ticks(axes.xaxis, lambda share: words.percent(share, 0))
    place = np.arange(rows.height)
    stacked = by_group & dated
    for ends, colour, label, shift in ((train, cv.BLUE, "Trains on", -0.14), (valid, cv.ORANGE, "Validates on", 0.14)):
        axes.barh(
            place + shift * stacked, ends[1] - ends[0], np.where(stacked, 0.26, 0.5), ends[0], color=colour, label=label
        )
    axes.set_yticks(place, [f"Fold {fold}: {role}" for fold, role in rows.select("fold", "role").rows()])
    axes.invert_yaxis()
    title = (
        "With no later year to test on, the models are judged on other policyholders"
        if by_group[-1]
        else "The models are judged on a year that no choice has seen"
    )
    notes = []
    if stacked.any():
        notes.append("Folds with both colours on one period split it by policyholder.")
    if dated and (valid[0] - train[1] > _VISIBLE_GAP).any():
        notes.append("A gap is the allowance for late claims.")
    yield cv.finished(axes, "folds", title, " ".join(notes))


def development(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    rows = table("development").filter(basis="release")
    if (rows["cost_share"] == 1).all() and (rows["count_share"] == 1).all():
        yield cv.absent("development", "Claims are taken as final, so there is no development to chart.")
        return
    latest = (
        rows.filter(c("age") < 12)
        .group_by("peril", maintain_order=True)
        .agg(c("cost_share").mean())
        .sort("cost_share", maintain_order=True)
    )
    developing = rows.filter((c("cost_share") - 1).abs() > _DEVELOPED)
    shown = max(12, int(developing["age"].to_numpy().max(initial=0)) + 3)  # months
    axes = cv.canvas("Months since the accident", "Share of cost known")
    for peril, (colour, marker) in zip(sorted(latest["peril"][: len(cv.SERIES)]), cv.SERIES, strict=False):
        own = rows.filter(c("age") <= shown, peril=peril)
        axes.plot(
            own["age"],
            own["cost_share"],
            color=colour,
            marker=marker,
            markevery=max(1, shown // 12),
            label=" " + cv.clipped(peril, 12),
        )
        if not own["cost_share"].equals(own["estimated_cost_share"]):
            axes.plot(own["age"], own["estimated_cost_share"], color=colour, linestyle=":")
    axes.set_ylim(bottom=0)
    cv.ticks(axes.yaxis, lambda share: words.percent(share, 0))
    slowest, share = latest.row(0)
    title = f"{words.percent(share, 0)} of the last year's cost is known"
    if latest.height > 1:
        title += f" for {slowest}, the slowest peril"
    note = "Dotted lines are estimates that a selection replaced." if rows["reason"].count() else ""
    yield cv.finished(axes, "development", title, note)


def _largest_first(table: cv.Reader) -> list[str]:
    return table("large_losses").filter(basis="release").sort("total", descending=True)["peril"].to_list()


def _by_years(axes: Axes, first: float, last: float) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set_xlim(np.floor(first), np.ceil(last))
    cv.ticks(axes.xaxis, lambda year: f"{year:.0f}")


def _log_trend_line(time: Floats, yearly: float, steps: pl.DataFrame, span: float = 1e-9) -> Floats:
    """The log of the selected trend and steps. A point that covers `span` years takes its share of a step in them."""
    since = time[:, None] - _in_years(steps["date"])
    taken = np.where(steps["kind"] == "turn", np.maximum(-since, 0), np.clip(since / span + 0.5, 0, 1))
    return np.asarray(np.log1p(yearly) * (time - 2000) + taken @ np.log1p(steps["change"].to_numpy()))


def _trend_of(table: cv.Reader, target: str, perils: list[str]) -> Exhibit:
    own = {"basis": "release", "target": target}
    points = table("trend_points").filter(**own)
    steps = table("steps").filter(c("weight") > 0, **own)
    selected = dict(table("trend").filter(**own).select("peril", "selected").rows())
    axes = cv.canvas("Mean accident date", f"{target.capitalize()}, net of mix (average = 1)")
    for peril, (colour, marker) in zip(sorted(perils), cv.SERIES, strict=False):
        if peril == perils[0]:
            quarters = points.filter(c("standard_error") < _NOISY, peril=peril, span="quarter")
            axes.plot(quarters["time"], quarters["index"], color=colour, marker=".", linestyle="", alpha=0.35)
        years = points.filter(peril=peril, span="year")
        time, index, error = years.select("time", "index", "standard_error").to_numpy().T
        axes.plot(time, index, color=colour, marker=marker, linestyle="", label=" " + cv.clipped(peril, 12))
        selection = selected[peril], steps.filter(peril=peril)
        level = np.average(np.log(index) - _log_trend_line(time, *selection, span=1), weights=error**-2)
        line = np.linspace(time[0] - 0.4, time[-1] + 0.4, 200)
        axes.plot(line, np.exp(level + _log_trend_line(line, *selection)), color=colour)
    _by_years(axes, min(points["time"]), max(points["time"]))
    title = f"{target.capitalize()} is projected at {words.change(selected[perils[0]])} a year"
    if len(selected) > 1:
        title += f" for {perils[0]}, the largest peril"
    taken = [
        f"{words.change(change, 0)} in {day:%Y-%m}"
        for day, change in steps.filter(peril=perils[0], kind="step").select("date", "change").rows()
    ]
    if taken:
        title += f", with a one-off {words.listed(taken)}"
    note = "Points are years, and pale ones quarters, net of any seasons. Lines are the selected trend and steps."
    return cv.finished(axes, "trend", title, note, target)


def trend(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    for target in ("frequency", "severity"):
        years = table("trend_points").filter(basis="release", target=target, span="year")
        perils = [peril for peril in _largest_first(table) if years.filter(peril=peril).height > 1]
        if perils:
            yield _trend_of(table, target, perils[: len(cv.SERIES)])
        elif target == "frequency":
            yield cv.absent("trend", "There are not two years of claims to take a trend from.")


def seasons(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    rows = table("seasons").filter(basis="release")
    cost = {
        peril: rows.filter(peril=peril)["factor"].to_numpy().reshape(-1, 12).prod(axis=0)
        for peril in _largest_first(table)
    }
    perils = [peril for peril in cost if np.ptp(cost[peril]) > _LEAST_SEASON][: len(cv.SERIES)]
    if not perils:
        if rows.height:
            yield cv.absent("seasons", "The claims show no seasons.")
        return
    axes = cv.canvas("Accident month", "Cost, over the new rates' average")
    for peril, (colour, marker) in zip(sorted(perils), cv.SERIES, strict=False):
        axes.plot(cost[peril], color=colour, marker=marker, label=" " + cv.clipped(peril, 12))
    cv.categories(axes, [month[:3] for month in _MONTHS])
    most = cost[perils[0]]
    whose = f" for {perils[0]}" if len(cost) > 1 else ""
    title = f"Cost{whose} is highest in {_MONTHS[most.argmax()]}, at "
    title += f"{words.change(most.max() - 1, 0)} on the average"
    yield cv.finished(axes, "seasons", title, "Frequency and severity together. Seasons are taken out before trend.")


def rate_level(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    rows = table("rate_level")
    if rows.height < 2:
        return
    time = _in_years(rows["from_date"])
    axes = cv.canvas("Start date", "Rate level, net of mix (today = 1)")
    axes.plot(time, rows["measured"], color=cv.GREY, marker=".", linestyle="", label="Measured")
    edges = np.r_[time, 2 * time[-1] - time[-2]]
    for name, colour, style in (("used", cv.BLUE, "-"), ("declared", cv.ORANGE, ":")):
        if name == "used" or (rows[name] != 1).any():
            level = np.r_[rows[name], rows[name][-1]]
            axes.plot(edges, level, color=colour, drawstyle="steps-post", linestyle=style, label=name.capitalize())
    low, high = axes.get_ylim()
    axes.set_ylim(min(low, 0.95), max(high, 1.05))
    _by_years(axes, time[0], edges[-1] - 0.01)
    factor = table("premium_checks").filter(check="rate_level")["on_level_factor"].item()
    gap = (
        f"{words.percent(abs(factor - 1))} {'above' if factor > 1 else 'below'}"
        if abs(factor - 1) > 5e-4
        else "taken as"
    )
    title = f"Today's rates are {gap} those that earned the latest year's premium"
    yield cv.finished(
        axes, "rate_level", title, "Each point is the premium of terms begun then, over that of like risks."
    )


CHARTS: dict[str, cv.Chart] = {
    chart.__name__: chart for chart in (experience, folds, development, trend, seasons, rate_level)
}
