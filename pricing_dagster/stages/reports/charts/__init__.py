"""The charts of the pack. Each is a function from a review's tables to its exhibits."""

import warnings

import polars as pl
from matplotlib import rc_context

from pricing_dagster.stages.reports.charts import data, models, rates
from pricing_dagster.stages.reports.charts.canvas import STYLE, Reader
from pricing_dagster.stages.reports.exhibit import Exhibit

_CHARTS = {name: chart for module in (data, models, rates) for name, chart in module.CHARTS.items()}


def draw(name: str, table: Reader, currency: str) -> list[Exhibit]:
    def rounded(asset: str) -> pl.DataFrame:
        """So that the order in which a sum was taken cannot move a point."""
        return table(asset).with_columns(pl.col(pl.Float64).round_sig_figs(8))

    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the text stays text, in the reader's own fonts
        return list(_CHARTS[name](rounded, currency))
