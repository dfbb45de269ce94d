"""What the reports stage's tables show."""

from pricing_dagster.stages.view import View, whole

VIEWS = {
    "judgements": View(rows=whole("judgements")),
    "exhibits": View(rows=lambda table: table("exhibits").select("name", "title")),
}
