"""The tables of the intervals stage."""

from pricing_dagster.core.schema import BASIS, VERDICT, Table, integer, number, text

_INTERVAL = text("What the interval is for.", one_of=("claim_cost", "annual_loss"))
_PERIL = text("The peril, or empty for all together.", nullable=True)

CONFORMAL_CALIBRATION = Table(
    "conformal_calibration",
    "The bound on each interval's score. Judged: from the calibration period. Released: from the holdout.",
    {
        "basis": BASIS,
        "interval": _INTERVAL,
        "peril": _PERIL,
        "band": integer(
            "The risk band, from 0. There is one unless coverage varied with risk before the holdout.", least=0
        ),
        "band_from": number("The least prediction in the band.", least=0),
        "score": text("The conformal score."),
        "power": number("The Tweedie power."),
        "level": number("The coverage aimed at."),
        "size": integer("Calibration scores.", least=0),
        "bound": number("The k-th smallest score; empty where there are too few for any.", nullable=True, least=0),
    },
    key=("basis", "interval", "peril", "band"),
)
REFERRAL = Table(
    "referral",
    "The uncertainty in a price above which a risk is referred.",
    {
        "threshold": number("The standard error of ln(pure premium).", least=0),
        "share": number("The share of the latest year's terms above it.", least=0),
    },
)
COVERAGE = Table(
    "coverage",
    "How often the judged intervals covered the holdout, by decile of prediction (fewer bins where claims are few).",
    {
        "interval": _INTERVAL,
        "peril": _PERIL,
        "decile": integer("From 1, the lowest predictions.", least=1),
        "size": integer("Outcomes in the bin.", least=0),
        "predicted": number("Their mean prediction.", nullable=True),
        "coverage": number("The share covered.", nullable=True, least=0),
        "noise_lower": number("Correct intervals cover at least this much, nineteen times in twenty.", nullable=True),
        "noise_upper": number("And at most this much.", nullable=True),
        "chance": number("How often correct intervals would cover this little.", nullable=True),
        "marginal": number("Coverage over all bins.", nullable=True),
        "among_claimants": number("Coverage of the outcomes that are not zero.", nullable=True),
        "level": number("The coverage aimed at."),
        "pattern": text("How coverage moves with risk."),
        "verdict": VERDICT,
    },
    key=("interval", "peril", "decile"),
)
