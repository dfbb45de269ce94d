"""The tables of the losses stage."""

import polars as pl

from pricing_dagster.schema import BASIS, PERIL, Table, day, flag, integer, number, text

_REASON = text("Why the selection differs from the estimate.", nullable=True)
_TARGET = text("What is trended.", one_of=("frequency", "severity"))
c = pl.col

SUPPLIED_TRIANGLE = Table(
    "supplied_triangle",
    "The development triangle named in review.yaml, if any.",
    {
        "peril": text("The peril, or empty for all.", nullable=True),
        "origin": integer("The accident year."),
        "age": integer("Months from its start.", least=1),
        "amounts": number("Cumulative cost."),
        "counts": number("Cumulative claims.", nullable=True),
    },
    key=("peril", "origin", "age"),
    may_be_empty=True,
)
CAPPED_CLAIMS = Table(
    "capped_claims",
    "Each claim with its payments added up, and the part of it that the models see.",
    {
        "basis": BASIS,
        "claim": integer("The claim's number in used_claims."),
        "experience_row": integer("Its row of experience.", least=0),
        "peril": PERIL,
        "date": day("The day of the loss.", nullable=True),
        "catastrophe": flag("Whether it is taken out whole."),
        "claim_count": number("Claims.", least=0),
        "claim_amount": number("Their whole cost."),
        "capped_amount": number("Their cost up to the cap."),
    },
    key=("basis", "claim"),
)
LARGE_LOSSES = Table(
    "large_losses",
    "The cap on each peril, and the loads that return what the models do not see.",
    {
        "basis": BASIS,
        "peril": PERIL,
        "claims": number("Claims, catastrophes aside.", least=0),
        "claims_capped": number("Those above the cap.", least=0),
        "total": number("The cost of all claims."),
        "capped": number("Cost up to the cap."),
        "excess": number("Cost above it.", least=0),
        "catastrophe": number("The cost of catastrophes."),
        "estimated_cap": number("The cap that the data suggest; empty for none.", nullable=True),
        "cap": number("The cap used.", nullable=True),
        "cap_reason": _REASON,
        "estimated_excess_load": number("Excess over capped cost."),
        "excess_load": number("The excess load used.", least=0),
        "excess_load_reason": _REASON,
        "estimated_catastrophe_load": number("Catastrophe cost over capped cost."),
        "catastrophe_load": number("The catastrophe load used."),
        "catastrophe_load_reason": _REASON,
        "set_aside_count_load": number("Claims set aside and loaded, over claims used."),
        "set_aside_cost_load": number("The same for cost."),
        "relative_variance": number("The sampling variance of total cost, over its square.", least=0),
    },
    key=("basis", "peril"),
    rules={
        "capped + excess + catastrophe = total": (c("capped") + c("excess") + c("catastrophe") - c("total")).abs()
        <= 1e-6 + 1e-9 * c("total").abs()
    },
)
DEVELOPMENT = Table(
    "development",
    "The share of claims and of cost that is known, by accident month.",
    {
        "basis": BASIS,
        "peril": PERIL,
        "age": integer("Months before the valuation month.", least=0),
        "source": text("Where the pattern came from.", one_of=("none", "claims", "triangle", "factors")),
        "estimated_count_share": number("Share of claims reported, as estimated."),
        "estimated_cost_share": number("Share of capped cost known, as estimated."),
        "count_share": number("Share of claims reported, as used.", least=1e-6),
        "cost_share": number("Share of capped cost known, as used.", least=1e-6),
        "reason": _REASON,
    },
    key=("basis", "peril", "age"),
)
TREND = Table(
    "trend",
    "Yearly trend in frequency and severity, net of changes in mix.",
    {
        "basis": BASIS,
        "peril": PERIL,
        "target": _TARGET,
        "years": integer("Years with claims.", least=0),
        "fitted": number("The log-linear fit, before shrinking.", nullable=True),
        "standard_error": number("Of the estimate, on the log scale.", least=0),
        "estimate": number("The fit, shrunk towards the book's and towards nothing."),
        "lower": number("The estimate's 90% interval."),
        "upper": number("The estimate's 90% interval."),
        "selected": number("The trend used.", least=-0.5),
        "reason": _REASON,
        "priced_date": day("The mean accident date under the new rates.", nullable=True),
    },
    key=("basis", "peril", "target"),
)
TREND_POINTS = Table(
    "trend_points",
    "The level of each year net of mix, which the trend is fitted to.",
    {
        "basis": BASIS,
        "peril": PERIL,
        "target": _TARGET,
        "period": integer("The year's number.", least=0),
        "label": text("The year's name."),
        "time": number("Its mean accident date, in years."),
        "index": number("Actual over expected, relative to all years; for severity, as of whole claims.", least=0),
        "standard_error": number("Of its logarithm.", least=0),
    },
    key=("basis", "peril", "target", "period"),
    may_be_empty=True,
)
ADJUSTED_EXPERIENCE = Table(
    "adjusted_experience",
    "Each block's claims, from reported to ultimate to the priced level.",
    {
        "basis": BASIS,
        "peril": PERIL,
        "block": integer("The block.", least=0),
        "period": integer("Its year's number.", least=0),
        "label": text("Its year's name."),
        "exposure": number("Years of cover.", least=0),
        "claim_count": number("Claims reported, catastrophes aside.", least=0),
        "claim_amount": number("The whole cost reported."),
        "capped_cost": number("The cost that the models see."),
        "ultimate_count": number("Claims, developed.", least=0),
        "ultimate_cost": number("Capped cost, developed."),
        "years": number("From its mean accident date to the priced date."),
        "projected_count": number("Claims, developed and trended.", least=0),
        "projected_cost": number("Capped cost, developed and trended."),
        "count_factor": number("Claims reported here for each claim at the priced level.", least=0),
        "cost_factor": number("A claim's cost here for each unit at the priced level.", least=0),
    },
    key=("basis", "peril", "block"),
)
