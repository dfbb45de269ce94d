"""The tables of the models stage."""

import polars as pl

from pricing_dagster.core.schema import BASIS, PERIL, Column, Table, flag, integer, number, text

c = pl.col


def _tuning(target: str) -> Table:
    columns = {
        "peril": PERIL,
        "trial": integer("The trial's number.", least=0),
        "parameters": text("Its CatBoost parameters, as JSON."),
        "gain": number("The share of the additive model's validation deviance that its trees remove."),
        "pruned": flag("Whether it was stopped for trailing earlier trials."),
        "clearness": number("The best trial's gain in standard errors."),
        "choice": text("On the best trial, if its gain is clear: the parameters that the models use.", nullable=True),
    }
    return Table(
        f"{target}_tuning",
        f"Optuna trials of trees on the additive {target} model.",
        columns,
        ("peril", "trial"),
        may_be_empty=True,
    )


def _model(target: str, description: str, total: str) -> Table:
    columns = {
        "basis": text("judged, release, or a fold."),
        "peril": PERIL,
        "kind": text("How far the data let the model go.", one_of=("flat", "additive", "boosted")),
        "claims": number("Claims fitted to.", least=0),
        "note": text("Set where few claims leave the rate flat, or the fit did not converge.", nullable=True),
        "level": number("The whole model's base.", least=0),
        "glm_level": number("The base of its additive part alone, the benchmark GLM.", least=0),
        "load": number("The factor that returns what the model does not see, on average.", least=0),
        "actual": number(
            f"{total} on the training rows, developed, trended and weighted by year. Under a judgement, what "
            "the estimate expects of the year that the model prices.",
            least=0,
        ),
        "predicted": number("The model's total on the same rows, before the load.", least=0),
        "additive": text("The additive model's tables, as JSON."),
        "trees": Column(pl.Binary, "The trees, in CatBoost's own format.", nullable=True),
        "large_losses": text("For severity, how the excess load varies by risk, as JSON.", nullable=True),
        "estimate": text("Under a judgement, the additive model that the data alone gave, as JSON.", nullable=True),
    }
    rules = {"the model balances to actual": (c("predicted") - c("actual")).abs() <= 1e-9 * c("actual")}
    return Table(f"{target}_model", description, columns, ("basis", "peril"), rules=rules)


CURRENT_RELATIVITIES = Table(
    "current_relativities",
    "Today's relativities, if the models are shrunk towards them.",
    {"basis": BASIS, "effects": text("Each feature's log relativity by code, as JSON.")},
    key=("basis",),
    may_be_empty=True,
)
FREQUENCY_TUNING = _tuning("frequency")
SEVERITY_TUNING = _tuning("severity")
FREQUENCY_MODEL = _model("frequency", "Poisson models of claims a year, with ln(exposure) as the offset.", "Claims")
SEVERITY_MODEL = _model(
    "severity", "Gamma models of the cost of a claim, balanced so that pure premium meets cost.", "Capped cost"
)
POLICY_PREDICTIONS = Table(
    "policy_predictions",
    "Prices for a year of cover over all perils, loads included: released for every term, and judged for the "
    "holdout's.",
    {
        "basis": BASIS,
        "policy_row": integer("The term's row in raw_policies.", least=0),
        "exposure": number("Years of cover: in all, or for the judged basis in the holdout.", least=0),
        "frequency": number("Claims a year.", least=0),
        "severity": number("The mean cost of a claim.", least=0),
        "pure_premium": number("Frequency times severity.", least=0),
        "expected_claims": number("Frequency times exposure.", least=0),
    },
    rules={
        "pure premium is frequency times severity": (c("pure_premium") - c("frequency") * c("severity")).abs()
        <= 1e-9 * c("pure_premium")
    },
)
FEATURE_IMPORTANCE = Table(
    "feature_importance",
    "How much each feature moves the released price.",
    {
        "feature": text("The feature."),
        "importance": number("The mean size of its factor, on the log scale.", least=0),
        "share": number("Its share of all features' importance.", least=0),
    },
    key=("feature",),
)
FEATURE_CURVES = Table(
    "feature_curves",
    "One-way experience and partial dependence of the released pure premium, by band of each feature.",
    {
        "feature": text("The feature."),
        "position": integer("The band's place, from 0.", least=0),
        "band": text("The band or level."),
        "exposure": number("Years of cover.", least=0),
        "claims": number("Claims reported.", least=0),
        "large_claims": number("Terms with a claim above the cap.", least=0),
        "load": number("What its prices add to capped cost, for large losses and catastrophes."),
        "observed": number("Capped cost a year with each risk's loads, at the priced level, relative to the book's."),
        "modelled": number("The same, as predicted.", least=0),
        "partial_dependence": number("The price with every risk moved to this band, relative to the book's.", least=0),
    },
    key=("feature", "position"),
)
INTERACTIONS = Table(
    "interactions",
    "The pairs of features whose joint effect on the released price is not the product of their own.",
    {
        "feature": text("One feature."),
        "other_feature": text("The other."),
        "strength": number("The standard deviation of the joint effect, on the log scale.", least=0),
    },
    key=("feature", "other_feature"),
    may_be_empty=True,
)
_TARGET = text("The model.", one_of=("frequency", "severity"))
_CLAIMS = number("Claims, each at its year's weight.", least=0)
FACTOR_RELATIVITIES = Table(
    "factor_relativities",
    "Each released model's relativities by band, beside what the band's own claims say given the other features.",
    {
        "peril": PERIL,
        "target": _TARGET,
        "feature": text("The feature."),
        "position": integer("The band's place, from 0.", least=0),
        "band": text("The band or level."),
        "exposure": number("Years of cover.", least=0),
        "claims": _CLAIMS,
        "relativity": number("The feature's main effect, over its average. Interactions and trees are apart.", least=0),
        "observed": number("The relativity times the band's actual over expected.", least=0),
        "lower": number("The 90% interval of that.", least=0),
        "upper": number("The 90% interval of that.", least=0),
    },
    key=("peril", "target", "feature", "position"),
    may_be_empty=True,
)
ACTUAL_OVER_EXPECTED = Table(
    "actual_over_expected",
    "What each released model leaves unexplained, with every year at its own level. Severity is of capped cost.",
    {
        "peril": PERIL,
        "target": _TARGET,
        "kind": text(
            "year: a feature by year, for consistency. pair: two leading features. candidate: a column of "
            "models.candidates.",
            one_of=("year", "pair", "candidate"),
        ),
        "feature": text("The feature or column."),
        "band": text("Its band or level."),
        "other": text("A pair's second feature.", nullable=True),
        "other_band": text("Its band, or the year: for frequency, that in which a term began.", nullable=True),
        "claims": _CLAIMS,
        "ratio": number("Actual over expected.", least=0),
        "lower": number("Its 90% interval.", least=0),
        "upper": number("Its 90% interval.", least=0),
    },
    may_be_empty=True,
)
