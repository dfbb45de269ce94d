"""What the rates stage's tables show."""

from pricing_dagster.core import words
from pricing_dagster.stages.view import Formats, Reader, View, as_metrics, first_row, whole

_NO_PREMIUM = "The book has no premium, so there is no rate change."
_FORMATS: Formats = {
    words.change: ("change", "lower", "upper", "uncredited_change", "base_change"),
    words.percent: ("loss_ratio", "loss_ratio_today", "target_loss_ratio", "experience", "credibility", "volume"),
}


def _indicated(table: Reader) -> str:
    change, lower, upper = table("indication").select("change", "lower", "upper").row(0)
    if change is None:
        return _NO_PREMIUM
    return f"Indicated change {words.change(change)} (90% interval {words.change(lower)} to {words.change(upper)})."


def _action(table: Reader) -> str:
    change, loss_ratio = table("rate_action").select("change", "loss_ratio").row(0)
    if change is None:
        return _NO_PREMIUM
    return f"Rates move {words.change(change)}, for a loss ratio of {words.percent(loss_ratio)}."


VIEWS = {
    "demand": View(figures=first_row),
    "rate_level": View(chart="rate_level"),
    "premium_checks": View(rows=whole("premium_checks")),
    "indication": View(
        _indicated,
        first_row,
        _FORMATS,
        whole("indication"),
        logged=lambda table: as_metrics("indication", table("indication").row(0, named=True)),
    ),
    "sensitivity": View(rows=whole("sensitivity")),
    "table_fit": View(figures=first_row),
    "rate_action": View(_action, first_row, _FORMATS),
    "rate_limits": View(rows=whole("rate_limits")),
    "frontier": View(rows=whole("frontier"), chart="frontier"),
    "scenarios": View(rows=whole("scenarios")),
    "impact": View(chart="impact"),
}
