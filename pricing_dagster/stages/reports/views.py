"""What the reports stage's tables show."""

from pricing_dagster.stages.view import View

VIEWS = {"exhibits": View(rows=lambda table: table("exhibits").select("name", "title"))}
