"""Writing cells to a workbook. Text is always text, and a formula is only ever asked for by type."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

import polars as pl

COUNT = "#,##0"
RATIO = "0.0000"
PERCENT = "0.0%"
CHANGE = "+0.0%;-0.0%;0.0%"
MOST_ROWS = 1_048_000  # of a table on one sheet. Excel ends at row 1,048,576, and XlsxWriter drops any later one.
_INPUT_STYLE = {"font_color": "#0000FF", "bg_color": "#FFF8E1", "border": 1, "border_color": "#DFE3E8"}
# Each number format, and the names of the columns that take it.
_FORMATS = {
    COUNT: "exposure|claims|claim_count|terms|size|policy_rows|claim_rows|claims_capped|"
    "read|used|not_yet_earned|set_aside|excluded|(train|valid)_(claims|exposure)",
    "money": "premium|claim_amount|severity|total|capped|excess|catastrophe|(estimated_)?cap|predicted|mean_price",
    PERCENT: ".*loss_ratio|share.*|.*_load|coverage|noise_.*|marginal|volume|"
    "fitted|estimate|selected|among_claimants|.*change|before|after",
}


@dataclass(frozen=True)
class Formula:
    """`value` is what it comes to, for viewers that do not calculate."""

    text: str
    value: float | str


@dataclass(frozen=True)
class Input:
    """A cell that the reader is meant to change."""

    value: float | str | None


class Sheet:
    """Rows are numbered from 1, as in a formula."""

    def __init__(self, book: Any, name: str, currency: str, widths: Sequence[float] = ()) -> None:
        self.book = book
        self.sheet = book.add_worksheet(name)
        self.next_row = 1
        sign = "".join(f"\\{letter}" for letter in currency)
        self.money = f"{sign}#,##0"
        self._formats: dict[Any, Any] = {}
        self.sheet.hide_gridlines(2)
        self.sheet.set_landscape()
        self.sheet.fit_to_pages(1, 0)
        for number, width in enumerate(widths):
            self.sheet.set_column(number, number, width)

    def _format(self, **style: Any) -> Any:
        key = tuple(style.items())
        if key not in self._formats:
            self._formats[key] = self.book.add_format({"valign": "top", **style})
        return self._formats[key]

    def add(self, cells: Sequence[Any] = (), formats: Sequence[str] = (), **style: Any) -> int:
        """Write a row, and return its number."""
        for column, cell in enumerate(cells):
            extra = _INPUT_STYLE if isinstance(cell, Input) else {}
            value = cell.value if isinstance(cell, Input) else cell
            number_format = formats[column] if column < len(formats) else ""
            if isinstance(value, date):
                number_format = "yyyy-mm-dd"
            place = (self.next_row - 1, column)
            look = self._format(num_format=number_format or "General", **style, **extra)
            if isinstance(value, Formula):
                self.sheet.write_formula(*place, value.text, look, value.value)
            elif isinstance(value, str | list):
                self.sheet.write_string(*place, value if isinstance(value, str) else ", ".join(map(str, value)), look)
            else:
                self.sheet.write(*place, value, look)
        self.next_row += 1
        return self.next_row - 1

    def title(self, text: str, note: str) -> None:
        self.add([text], bold=True, font_size=14)
        self.add([note], font_color="#5B6470")
        self.add()

    def header(self, names: Sequence[str]) -> None:
        self.add(names, bold=True, bottom=1, text_wrap=True, bg_color="#EEF1F4")

    def frame(self, rows: pl.DataFrame) -> int:
        """A table under a frozen header, each number in the format that its name calls for. Returns its first row."""
        formats = [""] * rows.width
        for number, (name, dtype) in enumerate(rows.schema.items()):
            named = (
                form for form, pattern in _FORMATS.items() if pl.Series([name]).str.contains(f"^({pattern})$").item()
            )
            form = next(named, RATIO if dtype == pl.Float64 and name not in ("lower", "upper") else "")
            formats[number] = self.money if form == "money" else form
            longest = rows[name].str.len_chars().max() if dtype == pl.String else 0
            self.sheet.set_column(number, number, min(max(13, 2 + int(longest or 0)), 90))  # type: ignore[arg-type]
        self.header([name.replace("_", " ").capitalize() for name in rows.columns])
        self.sheet.freeze_panes(self.next_row - 1, 0)
        first = self.next_row
        for row in rows.iter_rows():
            self.add(row, formats)
        return first
