"""Keeping users' text from running as a formula when a CSV file is opened."""

import polars as pl

# A sign before letters, digits and spaces can call nothing, and ids such as -A1 must come back as they were given.
_RUNS = r"^([=@\t\r]|[+\-].*[^\w .\-/])"


def as_text(cells: pl.Series) -> pl.Series:
    """An apostrophe before each cell that could run.

    >>> as_text(pl.Series(["-A1", "+44 20", "=A1", "-SUM(A1)"])).to_list()
    ['-A1', '+44 20', "'=A1", "'-SUM(A1)"]
    """
    return cells.str.replace(f"(?s){_RUNS}", "'$1") if cells.dtype == pl.String else cells


def safe_for_csv(rows: pl.DataFrame) -> pl.DataFrame:
    header = as_text(pl.Series(rows.columns))
    return pl.DataFrame([as_text(cells).alias(name) for cells, name in zip(rows, header, strict=True)])
