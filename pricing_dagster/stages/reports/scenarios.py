"""Scenarios as the terminal and the pack show them."""

from collections.abc import Callable
from functools import partial

import polars as pl

from pricing_dagster.core import words

_SHARE = partial(words.percent, digits=0)
LINES: dict[str, tuple[str, Callable[[float], str]]] = {
    "pure_premium": ("Mean pure premium", partial(words.figures, digits=2)),
    "indicated_change": ("Indicated change", words.change),
    "change": ("Rate change", words.change),
    "loss_ratio": ("Loss ratio", words.percent),
    "volume": ("Volume", words.percent),
    "share_up": ("Pay more", _SHARE),
    "share_far_up": ("Pay over a tenth more", _SHARE),
    "share_down": ("Pay less", _SHARE),
    "share_far_down": ("Pay over a tenth less", _SHARE),
}


def scenario_lines(scenarios: pl.DataFrame) -> list[list[str]]:
    """A line for each figure that any scenario has: its name, and then each scenario's."""
    return [[label, *map(shown, scenarios[name])] for name, (label, shown) in LINES.items() if scenarios[name].count()]
