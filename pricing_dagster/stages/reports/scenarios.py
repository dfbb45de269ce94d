"""Scenarios as the terminal and the pack show them."""

import json
from collections.abc import Callable
from functools import partial

import polars as pl
import yaml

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


def changes_in_words(changes: str) -> str:
    """A scenario's changes as they would be written on one line of review.yaml.

    >>> changes_in_words('{"rates": {"level_bound": 0.02}}')
    'rates: {level_bound: 0.02}'
    """
    line = yaml.safe_dump(json.loads(changes), default_flow_style=True, allow_unicode=True, sort_keys=False, width=1e9)
    return line.strip()[1:-1]


def scenario_lines(scenarios: pl.DataFrame) -> list[list[str]]:
    """A line for each figure that any scenario has: its name, and then each scenario's."""
    return [[label, *map(shown, scenarios[name])] for name, (label, shown) in LINES.items() if scenarios[name].count()]
