"""A guess at a setting, and finding columns by their names and types."""

import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import polars as pl

from pricing_dagster.core.columns import Columns

ID = (
    r"(^|_)(id|no|nb|num|number|ref|key)($|_)|^id|^pol(icy)?(num|no)?$|"
    r"(pol|policy|claim|client|cust|customer|contract|member|risk|vehicle|row|uu|gu)id$"
)
PREMIUM = r"prem(?!is|ier)|^[gn][we]p$|beitrag|cotisation|pra?emie|pramie|(^|_)(prima|prime)($|_)"
MONEY = r"amount|amt|cost|paid|payment|incurred|loss|charge|recover|reserve|outstanding|expense|fee|salvage"
EXPOSURE = (
    r"exposure|exposition|(^|_)expo($|_)|^exp$|days$|^(years|months)$|_on_risk$|"
    r"(^earned_.*|vehicle_|risk_)(years|months)$"
)
_OTHERS_NAMED = 5


@dataclass(frozen=True)
class Guess:
    """A setting's value, why a person should look at it, and the columns that it uses up."""

    value: Any
    doubt: str = ""
    columns: tuple[str, ...] = ()


def _as_words(name: str) -> str:
    """
    >>> _as_words("PrénomClient 2")
    'prenom_client_2'
    """
    unaccented = "".join(letter for letter in unicodedata.normalize("NFKD", name) if not unicodedata.combining(letter))
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", unaccented).lower()


def named(columns: Iterable[str], pattern: str) -> list[str]:
    """The columns whose names match, once written as lower_case_words."""
    return [name for name in columns if re.search(pattern, _as_words(name))]


def _has_values(rows: Columns, name: str) -> bool:
    """The first cell usually says, which spares reading a large column."""
    return bool(rows.read(name, 0, 1).count() or rows[name].count())


def of_type(rows: Columns, kind: str) -> list[str]:
    """The columns of dates, or else of numbers, that are not wholly empty."""
    return [
        name
        for name, dtype in rows.schema.items()
        if (dtype == pl.Date if kind == "date" else dtype.is_numeric()) and _has_values(rows, name)
    ]


def with_doubt(guess: Guess, doubt: str) -> Guess:
    return replace(guess, doubt="; ".join(filter(None, (guess.doubt, doubt))))


def one_of(candidates: list[str], what: str, doubt: str = "") -> Guess:
    """The first candidate. Without another doubt, the rest are named as one."""
    first, *others = candidates
    if others and not doubt:
        doubt = f"{', '.join(others[:_OTHERS_NAMED])} could also be {what}"
    return Guess(first, doubt, (first,))


def least_distinct_ids(rows: Columns) -> float:
    """A column with no more values than this is a category, and not an id."""
    return min(20, rows.height / 4)
