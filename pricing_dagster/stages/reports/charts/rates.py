"""Charts of the rating tables, the frontier, the impact on customers, and the walk from the last review."""

import re
import textwrap
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from matplotlib import rc_context
from matplotlib.ticker import MaxNLocator

from pricing_dagster.core import words
from pricing_dagster.stages.reports.charts import canvas as cv
from pricing_dagster.stages.reports.exhibit import Exhibit

MOST_FACTORS = 30
_MOST_BANDS = 22
_LEAST_SHARE = 0.004  # of exposure, for a band to be named in a title
_LEAST_MOVE = 0.005
_STEP_WIDTH = 22  # characters
c = pl.col


def one_way(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    tables = table("proposed_tables").filter(~c("kind").is_in(["base", "pair"]))
    ranked = [name for name in table("feature_importance")["feature"] if name in tables["feature"]]
    if not ranked:
        yield cv.absent("one_way", "The tariff is a single rate, so there are no factors to chart.")
    for name in ranked[:MOST_FACTORS]:
        yield _one_way(name, tables.filter(feature=name))


def _short_band(band: str) -> str:
    return re.sub(r"^(.*) and over$", "\u2265\\1", band.replace(" to under ", "\u2013").replace("under ", "<"))


def _one_way(name: str, rows: pl.DataFrame) -> Exhibit:
    has_premium = not rows["current"].null_count()
    ordered = "range" in rows["kind"]
    levels = rows.filter(kind="level").height
    bands = rows.unique("cell", keep="first", maintain_order=True).filter(c("exposure") > 0)
    bands = bands.with_columns(
        c("current", "relativity") / ((c("current", "relativity") * c("exposure")).sum() / c("exposure").sum())
    )
    shown = bands.filter(c("exposure").rank("ordinal", descending=True) <= _MOST_BANDS)
    labels = [_short_band(band) if ordered else band for band in shown["band"]]
    axes = cv.canvas(
        cv.clipped(name, 40), "Relativity (average = 1)", left=0.62, right=0.72, bottom=cv.room_for(labels)[0]
    )
    series = [("observed", "Observed", cv.INK, "o"), ("modelled", "Modelled", cv.SKY, "^")]
    if has_premium:
        series.append(("current", "Current", cv.ORANGE, "s"))
    series.append(("relativity", "Proposed" if has_premium else "Table", cv.BLUE, "D"))
    joined = (shown["kind"] == "range").to_numpy()
    for number, (column, label, colour, marker) in enumerate(series):
        place = np.arange(shown.height) + (0 if ordered else (number - (len(series) - 1) / 2) * 0.16)
        axes.plot(place, shown[column], color=colour, marker=marker, linestyle="", markersize=3.5, label=label)
        if column != "observed":
            axes.plot(place[joined], shown[column].filter(joined), color=colour, linewidth=1.2)
    # A thin band's one large claim must not flatten the rest.
    fitted = shown.select(column for column, *_ in series[1:]).to_numpy()
    observed = shown["observed"].to_numpy()
    top = max(fitted.max(), min(observed.max(), 1.4 * fitted.max())) * 1.08
    axes.set_ylim(0, top)
    cv.categories(axes, labels)
    cv.bars_behind(axes, shown["exposure"], "Years of cover (bars)", words.count)
    notes = []
    if levels > rows["cell"].n_unique():
        notes.append(f"Its {levels:,} levels are grouped by risk.")
    if bands.height > shown.height:
        notes.append(f"The {_MOST_BANDS} largest bands are shown.")
    if (observed > top).any() or (observed < 0).any():
        notes.append("Some observed points are off the scale.")
    return cv.finished(axes, "one_way", _one_way_finding(name, bands, has_premium), " ".join(notes), name)


def _one_way_finding(name: str, bands: pl.DataFrame, has_premium: bool) -> str:
    bands = bands.filter(c("exposure") >= _LEAST_SHARE * c("exposure").sum()).with_columns(
        move=c("relativity") / c("current") - 1
    )
    if has_premium:
        band, move = bands.sort(c("move").abs()).select("band", "move").row(-1)
        return (
            f"{name}: the largest move is {words.change(move, 0)}, for {band}"
            if abs(move) >= _LEAST_MOVE
            else f"{name}: no relativity moves"
        )
    ranked = bands.sort("relativity")
    times = ranked["relativity"][-1] / ranked["relativity"][0]
    dearest, cheapest = (
        _short_band(band) if kind == "range" else band for band, kind in ranked[[-1, 0]].select("band", "kind").rows()
    )
    return f"{name}: the dearest band ({dearest}) costs {times:.2f} times the cheapest ({cheapest})"


def frontier(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    rows = table("frontier")
    action = table("rate_action").row(0, named=True)
    if rows.is_empty():
        yield cv.absent("frontier", "The book has no premium, so there is no frontier.")
        return
    axes = cv.canvas("Volume, as a share of today's", "Loss ratio", grid="both")
    axes.plot(rows["volume"], rows["loss_ratio"], color=cv.BLUE, marker="o", label="Frontier")
    bound = rows.filter("volume_floor_binds")
    if bound.height:
        cv.cross(axes, bound["volume"], bound["loss_ratio"], "Floor binds", size=7)
    axes.plot([1], [action["loss_ratio_today"]], color=cv.INK, marker="s", markersize=6, linestyle="", label="Today")
    axes.plot(
        [action["volume"]],
        [action["loss_ratio"]],
        color=cv.ORANGE,
        marker="*",
        markersize=13,
        linestyle="",
        label="Chosen",
    )
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    for axis, spread in ((axes.xaxis, np.ptp(axes.get_xlim())), (axes.yaxis, np.ptp(axes.get_ylim()))):
        cv.ticks(axis, partial(words.percent, digits=1 if spread < 0.06 else 0))
    note = (
        f"The volume floor first binds at a target of {words.percent(bound['target_loss_ratio'][0], 0)}. "
        if bound.height
        else "No volume floor binds. "
    )
    if not action["demand_counts"]:
        note += "Volume is only an illustration. "
    if action["assumed"]:
        note += f"Assumed: {words.listed([words.spaced(name) for name in action['assumed']])}."
    title = (
        f"The chosen rates give a {words.percent(action['loss_ratio'])} loss ratio on "
        f"{words.percent(action['volume'], 0)} of today's volume"
    )
    yield cv.finished(axes, "frontier", title, note.strip())


def impact(table: cv.Reader, currency: str) -> Iterator[Exhibit]:
    rows = table("impact").filter(kind="against_charged")
    if rows.is_empty():
        yield cv.absent("impact", "The book has no premium, so there is no impact on customers to show.")
        return
    labels = [band.replace("-", "\u2212") for band in rows["band"]]
    axes = cv.canvas("Change in a customer's premium", "Share of the book", bottom=cv.room_for(labels)[0])
    axes.bar(range(rows.height), rows["share"], color=np.where(rows["change"] > 0, cv.ORANGE, cv.BLUE))
    cv.categories(axes, labels)
    cv.ticks(axes.yaxis, lambda share: words.percent(share, 0))
    up, down = (words.percent(float(rows["share"].dot(rows[side]) or 0), 0) for side in ("share_up", "share_down"))
    yield cv.finished(
        axes,
        "impact",
        f"{up} of the book pays more, and {down} pays less",
        "The latest year's customers, before any of them leave.",
    )


def waterfall(bridge: pl.DataFrame, title: str) -> Exhibit:
    """The bars run across, so that each step's name is written in full."""
    with rc_context(cv.STYLE):
        labels = ["Last review", *(textwrap.fill(step, _STEP_WIDTH) for step in bridge["step"]), "This review"]
        ends = np.r_[bridge["before"][0], bridge["after"]]
        lengths = np.r_[ends[0], bridge["change"], ends[-1]]
        starts = np.r_[0, bridge["before"], 0]
        colours = [cv.GREY, *(cv.ORANGE if change > 0 else cv.BLUE for change in bridge["change"]), cv.INK]
        axes = cv.canvas("Indicated change", "", left=1.45, grid="x")
        axes.barh(range(len(labels)), lengths, 0.65, starts, color=colours)
        for place, (start, length) in enumerate(zip(starts, lengths, strict=True)):
            right_end = (max(start, start + length), place)
            axes.annotate(words.change(length), right_end, (3, 0), textcoords="offset points", va="center")
        axes.vlines(ends, np.arange(len(ends)), np.arange(len(ends)) + 1, color=cv.GREY, linewidth=0.6, zorder=0)
        axes.axvline(0, color=cv.GREY, linewidth=0.8)
        low = min(ends.min(), 0)
        high = max(ends.max(), 0)
        axes.set_xlim(low - 0.04 * (high - low), high + 0.2 * (high - low))  # room for the last label
        axes.set_yticks(range(len(labels)), labels)
        axes.invert_yaxis()
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        cv.ticks(axes.xaxis, words.change)
        notes = ["Each step is added in this order, and the steps add up exactly.", *bridge["note"].drop_nulls()]
        return cv.finished(axes, "waterfall", title, " ".join(notes))


CHARTS: dict[str, cv.Chart] = {chart.__name__: chart for chart in (one_way, frontier, impact)}
