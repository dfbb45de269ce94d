"""Format 1 learned the level 500,000 as 500. Its reviews give the same prices only if rows are renamed to match."""

_RENAMING = r"""
import polars as _pl
_levels = _pl.col(_pl.String, _pl.Categorical, _pl.Enum, _pl.Decimal).cast(_pl.String)
TRANSFORMS = [*TRANSFORMS, lambda rows: rows.with_columns(_levels.str.replace(r"^(-?\d+)[.,]000$", "$1"))]
"""


def with_old_level_names(transforms: str | None) -> str:
    return f"{transforms or 'TRANSFORMS = []'}\n{_RENAMING}"
