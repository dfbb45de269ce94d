"""A mapping is a column name or a SQL expression over one row. It can read nothing else."""

import re
from collections.abc import Collection, Iterator
from itertools import pairwise

import polars as pl

from pricing_dagster.core.errors import SettingsError, raise_all, suggestion
from pricing_dagster.core.row_wise import awkward_rows, moved_by_other_rows
from pricing_dagster.stages.ingest.cells import Typed
from pricing_dagster.stages.ingest.sources import ROW

MAX_EXPRESSION = 4_000  # characters
MAX_TOKENS = 400
_TOKEN = re.compile(r"'(?:[^']|'')*'|\"(?:[^\"]|\"\")*\"|`[^`]*`|\d+\.\d*(?:[eE][+-]?\d+)?|\w+|\S")
# A subquery is the only road to a file. The rest would let a row depend on other rows.
_FORBIDDEN = {"select", "table", "with", "over"}
_DAY = re.compile(r"(?i)(\bdate\s*)?('\d{4}-\d\d-\d\d')")
_COMPARISONS = {"<", ">", "=", "!", "between", "in", "not", "("}


def _parsed(mapping: str) -> pl.Expr:
    tokens = _TOKEN.findall(mapping)
    if len(mapping) > MAX_EXPRESSION or len(tokens) > MAX_TOKENS:
        raise ValueError(f"it is over {MAX_EXPRESSION:,} characters or {MAX_TOKENS} terms")
    for token, following in zip(tokens, [*tokens[1:], ""], strict=True):
        if token.lower() in _FORBIDDEN or (following == "(" and re.match(r"(?i)(read|scan)_", token)):
            raise ValueError(f"{token} is not allowed, since an expression may read only its own row")
    # Polars takes 365.25 for a fixed-point decimal and rounds whatever is divided by it.
    exact = _TOKEN.sub(lambda m: f"CAST({m[0]} AS DOUBLE)" if re.match(r"\d+\.", m[0]) else m[0], mapping)
    return pl.sql_expr(exact)


def names_in(mapping: str) -> list[str]:
    """The columns that a mapping could mean: itself, or those its expression reads."""
    try:
        return list(dict.fromkeys([mapping, *_parsed(mapping).meta.root_names()]))
    except ValueError, pl.exceptions.PolarsError:
        return [mapping]


def columns_of(mapping: str, columns: Collection[str]) -> list[str]:
    return [mapping] if mapping in columns else [name for name in names_in(mapping) if name in columns]


def unknown_columns(
    mapping: str, columns: Collection[str], key: str, source: str, *, plain: bool = False
) -> Iterator[str]:
    """A message for each column that a mapping, or a `plain` name, needs and the source lacks."""
    is_name = plain or (re.fullmatch(r"[^\W\d][\w ]*", mapping) and len(names_in(mapping)) == 1)
    for name in [] if mapping in columns else [mapping] if is_name else names_in(mapping)[1:]:
        if name not in columns:
            known = (column for column in columns if column != ROW)
            yield f"review.yaml: {key} names {name!r}, which is not a column of {source}. {suggestion(name, known)}"


def evaluate(mapping: str, typed: Typed, key: str) -> pl.Series:
    """A mapping's value on each row. It is empty wherever a cell that it reads was unreadable."""
    rows, source = typed.rows, typed.source.name
    if mapping in rows.columns:
        return rows[mapping]
    raise_all(unknown_columns(mapping, rows.columns, key, source), SettingsError)
    try:
        value = _row_by_row(_parsed(mapping), rows.frame([ROW, *columns_of(mapping, rows.columns)]))
    except (ValueError, pl.exceptions.PolarsError) as error:
        reason = str(error).splitlines()[0]
        raise SettingsError(
            f"review.yaml: {key} is not a column of {source}, nor an expression that works on it: {reason}."
        ) from None
    return value.scatter(unreadable(mapping, typed).arg_true(), None)


def holds(condition: str, typed: Typed, key: str) -> pl.Series:
    """Whether a condition is true of each row. An unreadable cell counts as empty, and an empty answer as false."""
    rows = typed.rows.frame([ROW, *columns_of(condition, typed.rows.columns)])
    try:
        value = rows[condition] if condition in rows.columns else _row_by_row(_with_days(condition, rows), rows)
        if value.dtype != pl.Boolean:
            raise ValueError("it is not true or false")
    except (ValueError, pl.exceptions.PolarsError) as error:
        raise SettingsError(
            f"review.yaml: {key} is not a condition on {typed.source.name}: {str(error).splitlines()[0]}. Compare a "
            "column with a value, and quote levels and dates, as in zone = '3' or start_date < '2019-01-01'."
        ) from None
    return value.fill_null(False)


def _with_days(condition: str, rows: pl.DataFrame) -> pl.Expr:
    """A condition in which '2019-01-01' is a day. Polars would take an unquoted 2019 for a count of days from 1970."""
    tokens = [token.strip('"`') for token in _TOKEN.findall(condition) if token.lower() not in _COMPARISONS]
    days = {name for name, dtype in rows.schema.items() if dtype == pl.Date}
    for pair in pairwise(tokens):
        if days.intersection(pair) and any(token.isdigit() for token in pair):
            raise ValueError("it compares a date with a number")
    return _parsed(_DAY.sub(r"DATE \2", condition) if days else condition)


def _row_by_row(expression: pl.Expr, rows: pl.DataFrame) -> pl.Series:
    def calculate(some: pl.DataFrame) -> pl.DataFrame:
        return some.with_columns(expression.alias(ROW)).select(ROW)

    result = calculate(rows)
    if moved_by_other_rows(calculate, rows, result, awkward_rows(rows)):
        raise ValueError("it reads other rows; LEAST and GREATEST compare within a row")
    return result.to_series()


def unreadable(mapping: str, typed: Typed) -> pl.Series:
    marks = pl.repeat(False, typed.rows.height, eager=True)
    for name in columns_of(mapping, typed.rows.columns):
        marks = marks | typed.unreadable.get(name, False)
    return marks
