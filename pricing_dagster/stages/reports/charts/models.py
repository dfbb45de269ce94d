"""Charts of how well the models rank and price, and of their intervals."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from pricing_dagster.core import words
from pricing_dagster.stages.intervals.summary import claim_coverage
from pricing_dagster.stages.reports.charts import canvas as cv
from pricing_dagster.stages.reports.exhibit import Exhibit

_RIVALS = {"glm": "the GLM", "tariff": "today's tariff"}
_LABELS = {"model": "Model", "glm": "GLM", "tariff": "Today's tariff"}
_CLEARLY_NEARER = 0.8  # of the other line's squared error
_LEAST_IMPORTANCE = 0.0005
_MOST_FEATURES = 12
c = pl.col


def _banded(rows: pl.DataFrame, x: str, currency: str, rival: str | None) -> Axes:
    axes = cv.canvas(x, "Capped cost for a year of cover", left=0.85)
    axes.bar(rows["band"], rows["actual"], color=cv.PALE, edgecolor=cv.GREY, linewidth=0.5, label="Actual")
    axes.plot(rows["band"], rows["model"], color=cv.BLUE, marker="o", label="Model")
    if rival:
        axes.plot(rows["band"], rows["rival_cost"], color=cv.ORANGE, marker="s", label=_LABELS[rival])
    axes.set_xticks(rows["band"].to_list())
    cv.ticks(axes.yaxis, lambda value: words.money(value, currency))
    return axes


def lift(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    rows = table("lift").filter(chart="lift")
    if rows.height < 2:
        yield cv.absent("lift", "The judged models give every risk one price, so there is no lift to chart.")
        return
    low, high = (words.money(rows["actual"][end], currency) for end in (0, -1))
    axes = _banded(rows, "Holdout risks, from the cheapest tenth to the dearest", currency, None)
    yield cv.finished(
        axes,
        "lift",
        f"The risks priced lowest cost {low} a year, and the highest {high}",
        "Actual against expected: the line should follow the bars.",
    )


def double_lift(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    for rival, name in _RIVALS.items():
        rows = table("lift").filter(chart="double_lift", rival=rival)
        if rows.height < 2:
            why = (
                "The book has no premium, so there is no tariff to set against the model."
                if rows.is_empty()
                else f"The model prices as {name} does, so there is no double lift."
            )
            yield Exhibit("double_lift", f"double_lift:{rival}", why)
            continue
        actual = (
            rows["actual"]
            * float(rows["model"].dot(rows["exposure"]) or 0)
            / max(float(rows["actual"].dot(rows["exposure"]) or 0), 1e-9)
        )
        ours, theirs = (
            float(((rows[column] - actual) ** 2).dot(rows["exposure"]) or 0) for column in ("model", "rival_cost")
        )
        if ours < _CLEARLY_NEARER * theirs:
            nearer = "the model"
        elif theirs < _CLEARLY_NEARER * ours:
            nearer = name
        else:
            nearer = "neither clearly"
        axes = _banded(rows, f"Holdout risks, by the model's price over {name}'s", currency, rival)
        yield cv.finished(
            axes,
            "double_lift",
            f"Where the model and {name} disagree, claims follow {nearer}",
            "The better line is the one that follows the shape of the bars.",
            rival,
        )


def lorenz(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    curves = table("lift").filter(chart="lorenz")
    if curves.is_empty():
        yield cv.absent("lorenz", "The holdout has no cost, so there is no Lorenz curve.")
        return
    axes = cv.canvas("Share of holdout exposure, cheapest first", "Share of cost")
    axes.plot([0, 1], [0, 1], color=cv.GREY, linewidth=0.8, linestyle=":")
    for name, colour, style in (("model", cv.BLUE, "-"), ("glm", cv.GREEN, "--"), ("tariff", cv.ORANGE, "-.")):
        curve = curves.filter(rival=name)
        if curve.height:
            axes.plot(curve["exposure"], curve["actual"], color=colour, linestyle=style, label=_LABELS[name])
    for axis in (axes.xaxis, axes.yaxis):
        cv.ticks(axis, lambda share: words.percent(share, 0))
    half = curves.filter(rival="model", band=25)["actual"][0]  # the middle of the curve's fifty points
    gini = table("performance")["lorenz_gini"][0]
    title = f"The half of risks priced lowest brought {words.percent(half, 0)} of the cost"
    yield cv.finished(
        axes,
        "lorenz",
        title,
        f"The further a curve sags, the better it ranks risks. The model's Gini is {words.decimal(gini)}.",
    )


def importance(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    rows = table("feature_importance").filter(c("share") > _LEAST_IMPORTANCE).head(_MOST_FEATURES)
    if rows.is_empty():
        yield cv.absent("importance", "No feature has a credible effect, so the price is flat.")
        return
    axes = cv.canvas("Share of the variation in price", "", left=1.4, grid="x")
    axes.barh(range(rows.height), rows["share"], 0.65, color=cv.BLUE)
    axes.set_yticks(range(rows.height), [cv.clipped(name, 20) for name in rows["feature"]])
    axes.invert_yaxis()
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    cv.ticks(axes.xaxis, lambda share: words.percent(share, 0))
    top = rows.head(2)
    title = (
        f"{words.listed(top['feature'].to_list())} {'drive' if top.height > 1 else 'drives'} "
        f"{words.percent(float(top['share'].sum()), 0)} of the variation in price"
    )
    yield cv.finished(axes, "importance", title, "Each feature's mean effect on the released price, as a share of all.")


def tuning(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    studies = [
        (target, study)
        for target in ("frequency", "severity")
        for study in table(f"{target}_tuning").partition_by("peril", maintain_order=True)
    ]
    if not studies:
        yield cv.absent("tuning", "No tuning was run, so the models are additive.")
        return
    axes = cv.canvas("Trial", "Best gain over the GLM so far", left=0.8)
    labelled = set()
    for target, study in studies:
        style: dict[str, Any] = {
            "color": cv.BLUE if target == "frequency" else cv.ORANGE,
            "linestyle": "-" if study["choice"].count() else ":",
        }
        axes.plot(
            study["trial"] + 1,
            study["gain"].cum_max(),
            drawstyle="steps-post",
            label="_nolegend_" if target in labelled else target.capitalize(),
            **style,
        )
        labelled.add(target)
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True))
    cv.ticks(axes.yaxis, lambda share: words.percent(share, 2))
    kept = sum(study["choice"].count() for _, study in studies)
    title = (
        f"Trees earned their place in {kept} of {len(studies)} models"
        if kept
        else "Trees added nothing clear, so the models stay additive"
    )
    yield cv.finished(
        axes, "tuning", title, "A line for each peril. A dotted line's gain could be luck, and its trees are not used."
    )


def coverage(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    for subject, rows in (
        ("claim_cost", claim_coverage(table("coverage"))),
        ("annual_loss", table("coverage").filter(interval="annual_loss")),
    ):
        what = (
            "Intervals for the cost of a claim" if subject == "claim_cost" else "Intervals for a policy's annual loss"
        )
        if rows["noise_lower"].null_count():
            yield Exhibit("coverage", f"coverage:{subject}", f"{what} have too few outcomes to chart their coverage.")
            continue
        axes = cv.canvas("Holdout outcomes, from the lowest prediction to the highest", "Share covered")
        level = rows["level"][0]
        axes.bar(
            rows["decile"],
            rows["noise_upper"] - rows["noise_lower"],
            0.7,
            rows["noise_lower"],
            color=cv.PALE,
            label="Range due to chance",
        )
        axes.axhline(level, color=cv.GREY, linewidth=0.8)
        axes.plot(rows["decile"], rows["coverage"], color=cv.BLUE, marker="o", label="Covered")
        failed = rows.filter(verdict="fail")
        if failed.height:
            cv.cross(axes, failed["decile"], failed["coverage"], "Failed", size=9)
        axes.set(
            xticks=rows["decile"].to_list(),
            xlim=(0.3, rows.height + 0.7),
            ylim=(min(level - 0.1, np.min(rows["coverage"].to_numpy()) - 0.03), 1.005),
        )
        cv.ticks(axes.yaxis, lambda share: words.percent(share, 0))
        note = ""
        if subject == "annual_loss":
            covered = words.percent(rows["among_claimants"][0], 0)
            note = f"Most years have no claim. Among those that do, {covered} are covered. "
        title = f"{what} covered {words.percent(rows['marginal'][0])}, against an aim of {words.percent(level, 0)}"
        yield cv.finished(axes, "coverage", title, f"{note}The pattern across risks is {rows['pattern'][0]}.", subject)


CHARTS: dict[str, cv.Chart] = {
    chart.__name__: chart for chart in (lift, double_lift, lorenz, importance, tuning, coverage)
}
