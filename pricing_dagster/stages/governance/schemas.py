"""The tables of the governance stage."""

from pricing_dagster.core.schema import VERDICT, Table, day, integer, number, text

PERFORMANCE = Table(
    "performance",
    "Metrics of the judged models and their rivals on the holdout, and of each fold on its validation.",
    {
        "basis": text("judged, or a fold."),
        "model": text("Whose predictions.", one_of=("model", "glm", "flat")),
        "poisson_deviance": number("Of claim counts, for each year of cover.", least=0),
        "gamma_deviance": number("Of capped cost, for each claim.", nullable=True, least=0),
        "lorenz_gini": number("Of cost, ranked by pure premium."),
        "r2": number("Of cost a year, weighted by exposure."),
        "rmse": number("Of cost a year, weighted by exposure.", least=0),
        "mae": number("Of cost a year, weighted by exposure.", least=0),
        "mape": number("Of capped cost, for each claim.", nullable=True, least=0),
        "actual_over_expected": number("Of capped cost."),
        "uncertainty": number("The Poisson deviance of a flat rate."),
        "discrimination": number("What the ranking of risks takes off it."),
        "miscalibration": number("What wrong levels put back."),
    },
    key=("basis", "model"),
)
LIFT = Table(
    "lift",
    "The holdout in bands of equal exposure: by prediction, by disagreement with a rival, and as Lorenz curves.",
    {
        "chart": text("The exhibit.", one_of=("lift", "double_lift", "lorenz")),
        "rival": text(
            "What the model is set against; for a Lorenz curve, whose it is.", one_of=("model", "glm", "tariff")
        ),
        "band": integer("From 1.", least=0),
        "exposure": number("The band's share of exposure; cumulative for a Lorenz curve.", least=0),
        "actual": number("Capped cost a year; for a Lorenz curve, the cumulative share of all cost."),
        "model": number("The model's expected cost a year.", nullable=True),
        "rival_cost": number("The rival's, scaled to the model's total.", nullable=True),
    },
    key=("chart", "rival", "band"),
)
APPROVED_PRICES = Table(
    "approved_prices",
    "The approved review's price for each holdout term, if it has not seen all of the holdout.",
    {
        "review_id": text("The approved review."),
        "seen_to": day("Its valuation date."),
        "pure_premium": number(
            "Its price, or empty if this extract lacks a column that it needs.", nullable=True, least=0
        ),
    },
    may_be_empty=True,
)
GATES = Table(
    "gates",
    "Each gate's figure, threshold and verdict, and what to do about it.",
    {
        "gate": text("The gate."),
        "subject": text("The protected column, feature or part that it is about.", nullable=True),
        "figure": number("What was measured.", nullable=True),
        "lower": number("Its 90% interval.", nullable=True),
        "upper": number("Its 90% interval.", nullable=True),
        "threshold": number("The limit on it.", nullable=True),
        "verdict": VERDICT,
        "finding": text("The figure in words."),
        "advice": text("What to do."),
        "waiver": text("The reason, ceiling and expiry of the standing waiver that covers a failure.", nullable=True),
    },
)
FAIRNESS = Table(
    "fairness",
    "Each protected group on the holdout. Groups of under 30 terms are reported and not scored.",
    {
        "column": text("The protected column."),
        "group": text("The group."),
        "terms": integer("Its terms.", least=1),
        "exposure": number("Years of cover.", least=0),
        "mean_price": number("Its mean pure premium.", least=0),
        "premium_over_expected": number("Premium charged over expected cost.", nullable=True),
        "actual_over_expected": number("Of capped cost."),
        "relative_error": number("Mean absolute error over expected cost.", least=0),
    },
    key=("column", "group"),
    may_be_empty=True,
)
