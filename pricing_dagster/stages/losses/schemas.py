"""The tables of the losses stage."""

import polars as pl

from pricing_dagster.core.schema import BASIS, PERIL, Table, day, flag, integer, number, text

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
_CAP = {
    "estimated_cap": number("The cap on an average risk that the data suggest; empty for none.", nullable=True),
    "cap": number("The cap used on an average risk.", nullable=True),
    "cap_reason": _REASON,
}
CAPS = Table(
    "caps",
    "The cap on each peril's claims, and how it follows the size of the risk.",
    {
        "basis": BASIS,
        "peril": PERIL,
        **_CAP,
        "size_model": text(
            "Tables of the usual claim's log relativity, as JSON; empty for one cap on all.", nullable=True
        ),
        "scatter": number("The variance of a claim over its risk's usual one.", least=0),
    },
    key=("basis", "peril"),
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
        "claim_count": number("Claims with a cost, which are those that the models count.", least=0),
        "nil_count": number("Claims that cost nothing, or net to a recovery.", least=0),
        "claim_amount": number("Their whole cost."),
        "cap": number("The cap on its risk; empty for none.", nullable=True),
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
        "claims": number("Claims with a cost, catastrophes aside.", least=0),
        "claims_capped": number("Those above the cap.", least=0),
        "total": number("The cost of all claims."),
        "capped": number("Cost up to the cap."),
        "excess": number("Cost above it.", least=0),
        "catastrophe": number("The cost of catastrophes."),
        **_CAP,
        "least_cap": number("The lowest cap on any claim's risk.", nullable=True),
        "greatest_cap": number("The highest.", nullable=True),
        "estimated_excess_load": number("Excess over capped cost, both developed and at the priced level."),
        "excess_load": number("The excess load used.", least=0),
        "excess_load_reason": _REASON,
        "estimated_catastrophe_load": number("Catastrophe cost over capped cost, at the priced level."),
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
CLAIM_HISTORY = Table(
    "claim_history",
    "Each change in a claim's cost from one quarter's extract to the next, if the store holds earlier ones.",
    {
        "claim": integer("Rows with one policy, day of loss and peril share this number."),
        "peril": PERIL,
        "date": day("The day of the loss."),
        "booked": day("The valuation date of the extract that showed the change."),
        "claim_amount": number("The change. In the earliest extract, the cost so far."),
        "cap": number("The cap on its risk, in the latest extract that has it.", nullable=True),
    },
    key=("claim", "booked"),
    may_be_empty=True,
)
_ESTIMATED_FROM = ("none", "reports", "claims", "extracts", "triangle")
DEVELOPMENT = Table(
    "development",
    "The share of claims and of cost that is known, by accident month.",
    {
        "basis": BASIS,
        "peril": PERIL,
        "age": integer("Months before the valuation month.", least=0),
        "source": text("Where the pattern used came from.", one_of=(*_ESTIMATED_FROM, "factors", "final")),
        "estimated_from": text("Where the estimate came from. reports: report dates alone.", one_of=_ESTIMATED_FROM),
        "estimated_count_share": number("Share of claims that have a cost yet, as estimated."),
        "estimated_cost_share": number("Share of capped cost known, as estimated."),
        "estimated_cost_error": number("The standard error of its logarithm: Mack's, and the tail's.", least=0),
        "count_share": number("Share of claims that have a cost yet, as used.", least=1e-6),
        "cost_share": number("Share of capped cost known, as used.", least=1e-6),
        "excess_share": number("Share of the cost above the cap that is known.", least=0),
        "cost_error": number("The same error, for the share used. Factors have none.", least=0),
        "estimated_tail": number("The fitted factor from the triangle's end to ultimate.", least=0),
        "tail": number("The tail used.", least=0),
        "tail_error": number(
            "Its standard error. Where factors stop short of the oldest year, what they leave.", least=0
        ),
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
        "fitted": number("A plain log-linear fit to the years, with no step and no shrinking.", nullable=True),
        "standard_error": number("Of the estimate, on the log scale.", least=0),
        "estimate": number(
            "The latest, from the months, net of steps and seasons, and shrunk as far as noise warrants."
        ),
        "lower": number("The estimate's 90% interval."),
        "upper": number("The estimate's 90% interval."),
        "selected": number("The trend used up to the valuation date.", least=-1),
        "reason": _REASON,
        "future": number("The trend used from there on.", least=-1),
        "future_reason": _REASON,
        "future_years": number("From the valuation date to the priced date."),
        "projection_error": number(
            "The standard error that trend and steps add to the log level at the priced date, or if judged, in the "
            "holdout.",
            least=0,
        ),
        "priced_date": day("The mean accident date under the new rates.", nullable=True),
        "term_months": number("How long a policy runs.", least=0),
        "lag_years": number("From a row's own dates to its accidents: half a term for policy years.", least=0),
        "open_year": integer("A policy year that is only partly earned, and has a third of that lag.", nullable=True),
    },
    key=("basis", "peril", "target"),
)
TREND_POINTS = Table(
    "trend_points",
    "The level of each year and each quarter, net of mix and seasons.",
    {
        "basis": BASIS,
        "peril": PERIL,
        "target": _TARGET,
        "span": text("What the point covers.", one_of=("year", "quarter")),
        "number": integer("Its place among them.", least=0),
        "period": integer("Its year's number.", least=0),
        "label": text("Its year's name."),
        "time": number("Its mean accident date, in years."),
        "index": number("Actual over expected, relative to all years; for severity, as of whole claims.", least=0),
        "standard_error": number("Of its logarithm.", least=0),
        "declared_level": number("The factor in it that declared steps explain.", least=0),
    },
    key=("basis", "peril", "target", "span", "number"),
    may_be_empty=True,
)
STEPS = Table(
    "steps",
    "One-off changes in the level of frequency or severity, found or declared, and turns in their trend.",
    {
        "basis": BASIS,
        "peril": PERIL,
        "target": _TARGET,
        "kind": text("A change in the level, or in the yearly trend.", one_of=("step", "turn")),
        "date": day("The first day at the new level. Empty where a selection rules steps out.", nullable=True),
        "change": number("The change in level, or in a year's growth.", least=-1),
        "chance": number("That it is there, and not one slope and noise. Empty if declared.", nullable=True, least=0),
        "weight": number(
            "The share of the new rates' cover that is priced at its level. For one found in the last six months, 0.",
            least=0,
        ),
        "reason": _REASON,
    },
    may_be_empty=True,
)
SEASONS = Table(
    "seasons",
    "Each calendar month's level over that of the new rates' cover. All are 1 unless seasons are more likely than not.",
    {
        "basis": BASIS,
        "peril": PERIL,
        "target": _TARGET,
        "month": integer("From 1 for January.", least=1),
        "factor": number("The level.", least=0),
        "error": number("The standard error of its logarithm.", least=0),
    },
    key=("basis", "peril", "target", "month"),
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
        "claim_count": number("Claims with a cost so far, catastrophes aside.", least=0),
        "claim_amount": number("The whole cost reported."),
        "capped_cost": number("The cost that the models see."),
        "ultimate_count": number("Claims, developed.", least=0),
        "ultimate_cost": number("Capped cost, developed."),
        "years": number("From its mean accident date to the priced date."),
        "projected_count": number("Claims, developed and trended.", least=0),
        "projected_cost": number("Capped cost, developed and trended."),
        "weight": number("The mean weight that losses.years gives its cover, for the level.", least=0),
        "weighted_count": number("Its projected claims, each at its year's weight.", least=0),
        "weighted_cost": number("Its projected cost, in the same way. The models are balanced to these two."),
        "cost_level": number("Its cost for a year of cover, once developed, over the priced date's.", least=0),
        "count_factor": number("Claims reported here for each claim at the priced level.", least=0),
        "cost_factor": number("A claim's cost here for each unit at the priced level.", least=0),
    },
    key=("basis", "peril", "block"),
)
