"""The look that all charts share. Margins are fixed, since working them out would double the time."""

import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from pricing_dagster.stages.reports.exhibit import Exhibit

Reader = Callable[[str], pl.DataFrame]
Chart = Callable[[Reader, str], Iterator[Exhibit]]
# Okabe and Ito's palette, which readers with any kind of colour blindness can tell apart.
BLUE = "#0072B2"
ORANGE = "#E69F00"
GREEN = "#009E73"
RED = "#D55E00"
PURPLE = "#CC79A7"
SKY = "#56B4E9"
INK = "#22272E"
GREY = "#8A929C"
PALE = "#DFE3E8"
SERIES = ((BLUE, "o"), (ORANGE, "s"), (GREEN, "^"), (PURPLE, "D"))
STYLE: Any = {
    "svg.fonttype": "none",
    "svg.hashsalt": "pricing",
    "text.parse_math": False,
    "font.size": 8.5,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "text.color": INK,
    "axes.edgecolor": GREY,
    "axes.labelcolor": INK,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#ECEEF1",
    "xtick.major.size": 0,
    "ytick.major.size": 0,
    "lines.linewidth": 1.6,
    "lines.markersize": 4,
    "legend.frameon": False,
}
_WIDTH = 4.8  # inches
_HEIGHT = 3.0
_LEGEND_HEIGHT = 0.32


def canvas(x: str, y: str, *, left: float = 0.72, right: float = 0.15, bottom: float = 0.5, grid: Any = "y") -> Axes:
    """Margins are in inches."""
    axes = Figure((_WIDTH, _HEIGHT)).add_axes(
        (left / _WIDTH, bottom / _HEIGHT, 1 - (left + right) / _WIDTH, 1 - (bottom + _LEGEND_HEIGHT) / _HEIGHT)
    )
    axes.set(xlabel=x, ylabel=y)
    axes.grid(axis=grid)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    return axes


def cross(axes: Axes, x: pl.Series, y: pl.Series, label: str, size: int) -> None:
    """Marks the points of a line at which something is wrong."""
    axes.plot(x, y, color=RED, marker="X", markersize=size, linestyle="", label=label)


def ticks(axis: Any, write: Callable[[float], str]) -> None:
    axis.set_major_formatter(lambda value, _: write(value))


def clipped(label: str, most: int = 18) -> str:
    return label if len(label) <= most else label[: most - 1] + "\u2026"


def room_for(labels: Sequence[str]) -> tuple[float, int]:
    """The bottom margin and the slant that these labels need side by side."""
    longest = max((len(clipped(label)) for label in labels), default=0)
    return (0.5, 0) if (longest + 1) * len(labels) <= 50 else (0.42 + 0.047 * longest, 40)


def categories(axes: Axes, labels: Sequence[str]) -> None:
    slant = room_for(labels)[1]
    style: dict[str, Any] = (
        {"rotation": slant, "ha": "right", "rotation_mode": "anchor", "fontsize": 7.5} if slant else {}
    )
    axes.set_xticks(range(len(labels)), [clipped(label) for label in labels], **style)


def bars_behind(axes: Axes, heights: Any, label: str, write: Callable[[float], str]) -> None:
    """Pale bars on an axis of their own, low enough to leave the lines clear."""
    behind: Any = axes.twinx()
    behind.bar(range(len(heights)), heights, color=PALE)
    behind.set_ylim(0, 2.5 * max(heights))
    behind.set_ylabel(label, color=GREY)
    behind.tick_params(labelcolor=GREY)
    behind.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ticks(behind.yaxis, lambda value: write(value) if value <= 1.3 * max(heights) else "")
    axes.set_zorder(1)
    axes.patch.set_visible(False)
    axes.grid(False)


def finished(axes: Axes, kind: str, title: str, note: str, subject: str = "") -> Exhibit:
    """The chart as SVG, with a legend of all that has a label."""
    drawn: list[Any] = [*axes.lines, *axes.collections, *axes.containers]
    lines = [line for line in drawn if not str(line.get_label()).startswith("_")]
    if lines:
        labels = [str(line.get_label()) for line in lines]
        axes.legend(
            lines,
            labels,
            loc="lower left",
            bbox_to_anchor=(-0.02, 1),
            ncols=len(lines),
            handlelength=1.6,
            handletextpad=0.4,
            columnspacing=1,
            fontsize=8,
        )
    saved = io.StringIO()
    figure: Any = axes.figure
    figure.savefig(saved, format="svg", metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    svg = saved.getvalue()
    return Exhibit(kind, f"{kind}:{subject}" if subject else kind, title, note, svg[svg.index("<svg") :])


def absent(kind: str, why: str) -> Exhibit:
    """In place of a chart that this book cannot have."""
    return Exhibit(kind, kind, why)
