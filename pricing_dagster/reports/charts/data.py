"""Charts of the experience, the folds, development and trend."""

from collections.abc import Iterator

import numpy as np
import polars as pl
from matplotlib.ticker import MaxNLocator

from pricing_dagster.ingest.windows import by_year
from pricing_dagster.reports import words
from pricing_dagster.reports.charts import canvas as cv
from pricing_dagster.reports.exhibit import Exhibit

c = pl.col


def experience(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    years = by_year(table("periods"))
    if years.height < 2:
        yield cv.absent("experience", "The book has a single period, so there is no history to chart.")
        return
    cost, labels = (years["claim_amount"] / years["exposure"]).to_numpy(), years["label"].to_list()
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
    dated, by_group = not rows["train_start"].null_count(), (rows["split"] == "by_group").to_numpy()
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
    place, stacked = np.arange(rows.height), by_group & dated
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
    note = "Folds with both colours on one period split it by policyholder. " * bool(
        stacked.any()
    ) + "A gap is the allowance for late claims." * bool(dated and (valid[0] - train[1] > 0.1).any())
    yield cv.finished(axes, "folds", title, note.strip())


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
    shown = max(12, int(rows.filter((c("cost_share") - 1).abs() > 0.002)["age"].to_numpy().max(initial=0)) + 3)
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
    title = f"{words.percent(share, 0)} of the last year's cost is known" + f" for {slowest}, the slowest peril" * (
        latest.height > 1
    )
    yield cv.finished(
        axes,
        "development",
        title,
        "Dotted lines are estimates that a selection replaced." * bool(rows["reason"].count()),
    )


def trend(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    largest = table("large_losses").filter(basis="release").sort("total", descending=True)["peril"]
    for target in ("frequency", "severity"):
        points = table("trend_points").filter(basis="release", target=target)
        perils = [peril for peril in largest if points.filter(peril=peril).height > 1][: len(cv.SERIES)]
        if not perils:
            yield from [cv.absent("trend", "There are not two years of claims to take a trend from.")] * (
                target == "frequency"
            )
            continue
        selected = dict(table("trend").filter(basis="release", target=target).select("peril", "selected").rows())
        axes = cv.canvas("Mean accident date", f"{target.capitalize()}, net of mix (average = 1)")
        for peril, (colour, marker) in zip(sorted(perils), cv.SERIES, strict=False):
            time, index, error = points.filter(peril=peril).select("time", "index", "standard_error").to_numpy().T
            axes.plot(time, index, color=colour, marker=marker, linestyle="", label=" " + cv.clipped(peril, 12))
            logs = np.log1p(selected[peril]) * (time - time.mean())
            axes.plot(time, np.exp(logs + np.average(np.log(index) - logs, weights=error**-2)), color=colour)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.set_xlim(np.floor(min(points["time"])), np.ceil(max(points["time"])))
        cv.ticks(axes.xaxis, lambda year: f"{year:.0f}")
        title = (
            f"{target.capitalize()} is projected at {words.change(selected[perils[0]])} a year"
            + f" for {perils[0]}, the largest peril" * (len(largest) > 1)
        )
        yield cv.finished(axes, "trend", title, "Points are years, and lines are the selected trend.", target)


CHARTS: dict[str, cv.Chart] = {chart.__name__: chart for chart in (experience, folds, development, trend)}
