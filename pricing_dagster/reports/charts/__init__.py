"""The charts of the pack. Each is a function from a review's tables to its exhibits."""

import warnings

from matplotlib import rc_context

from pricing_dagster.reports.charts import data, models, rates
from pricing_dagster.reports.charts.canvas import STYLE, Reader
from pricing_dagster.reports.exhibit import Exhibit

_CHARTS = {name: chart for module in (data, models, rates) for name, chart in module.CHARTS.items()}


def draw(name: str, table: Reader, currency: str) -> list[Exhibit]:
    with rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the text stays text, in the reader's own fonts
        return list(_CHARTS[name](table, currency))
