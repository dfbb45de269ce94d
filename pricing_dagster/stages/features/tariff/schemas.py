"""A tariff as a table."""

from pricing_dagster.core.schema import Table, integer, number, text

TARIFF_COLUMNS = {
    "table": text("The table's name."),
    "feature": text("The feature looked up.", nullable=True),
    "kind": text("What the row matches.", one_of=("base", "range", "level", "missing", "unseen", "pair")),
    "level": text("The level matched.", nullable=True),
    "lower": number("The range starts here.", nullable=True),
    "upper": number("The range stops short of here.", nullable=True),
    "band": text("The band's name. Grouped levels share one.", nullable=True),
    "other_feature": text("In a two-way table, the second feature.", nullable=True),
    "other_band": text("Its band.", nullable=True),
    "cell": integer("Rows of a table that share this number share a relativity.", least=0),
}
RELATIVITY = number("The factor to multiply by; on the base row, the base rate.", least=1e-9)
SUPPLIED_TARIFF = Table(
    "supplied_tariff",
    "The current tariff named in review.yaml, if any.",
    TARIFF_COLUMNS | {"relativity": RELATIVITY},
    may_be_empty=True,
)
