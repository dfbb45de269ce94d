"""Projects of a chosen size and shape, grown from the demo book.

python -m benchmarks.shapes FOLDER TERMS SHAPE
"""

import sys
from pathlib import Path

import numpy as np
import polars as pl

from pricing_dagster.project.demo import simulate_book
from simulation.books import VALUATION, make_project
from simulation.faults import NUMERIC

# Features beyond the demo's nine, levels in a postcode, and perils.
SHAPES = {
    "20 features": (11, 0, 3),
    "20 features, as CSV": (11, 0, 3),
    "100 features": (91, 0, 3),
    "ten perils": (11, 0, 10),
    "10,000 levels": (10, 10_000, 3),
}
_PART = 1_000_000


def _part(terms, seed, extra, levels, perils):
    book, rng = simulate_book(terms, VALUATION, seed), np.random.default_rng(seed)
    columns = {f"score_{n}": rng.normal(size=terms).round(2) for n in range(0, extra, 2)}
    columns |= {f"class_{n}": pl.Series(list("ABCDEFGH")).gather(rng.integers(0, 8, terms)) for n in range(1, extra, 2)}
    if levels:
        columns["class_postcode"] = "Z" + pl.Series(rng.integers(0, levels, terms)).cast(pl.String)
    # Real books have terms that were never taken up, and leaving rows out costs a copy of the rest.
    columns["end_date"] = pl.when(pl.lit(rng.random(terms) < 0.001)).then("start_date").otherwise("end_date")
    unique = (pl.col("policy_id") + f"-{seed}").alias("policy_id")
    split = pl.col("peril") + pl.Series(rng.integers(0, 8, book.claims.height)).cast(pl.String)
    peril = pl.when((pl.col("peril") == "damage") & (perils == 10)).then(split).otherwise("peril")
    return book, book.policies.with_columns(unique, **columns), book.claims.with_columns(unique, peril=peril)


def make_shape(folder: Path, terms: int, shape: str) -> None:
    parts = [
        _part(min(_PART, terms - start), seed, *SHAPES[shape]) for seed, start in enumerate(range(0, terms, _PART))
    ]
    policies, claims = (pl.concat(part[side] for part in parts) for side in (1, 2))
    changes = {
        "features.numeric": NUMERIC + [name for name in policies.columns if name.startswith("score_")],
        "features.categorical": ["region", "use", "fuel"]
        + [name for name in policies.columns if name.startswith("class_")],
    }
    if "CSV" in shape:
        folder.mkdir(parents=True)
        policies.write_csv(folder / "policies.csv")
        changes["policies.source"], policies = "policies.csv", policies.clear()
    make_project(folder, parts[0][0], changes, policies=policies, claims=claims)


if __name__ == "__main__":
    make_shape(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
