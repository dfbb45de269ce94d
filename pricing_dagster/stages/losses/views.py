"""What the losses stage's tables show."""

from pricing_dagster.stages.view import View, released, sums, whole

VIEWS = {
    "capped_claims": View(figures=released(sums("claim_amount", "capped_amount"))),
    "development": View(chart="development"),
    "trend": View(rows=whole("trend")),
    "steps": View(rows=whole("steps")),
    "adjusted_experience": View(figures=released(sums("capped_cost", "ultimate_cost", "projected_cost"))),
    "large_losses": View(rows=whole("large_losses")),
}
