"""superglm's refit of fremtpl2's frequency after a change to one factor. It runs in an environment of its own.

python benchmarks/superglm_refit.py BOOK
"""

import json
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
from superglm import Categorical, Spline, SuperGLM

SMOOTH = ("VehPower", "VehAge", "DrivAge", "BonusMalus", "Density")
LEVELS = ("Area", "VehBrand", "VehGas", "Region")


def refit_seconds(rows, knots):
    """Its quickest way: binned features, with smoothing chosen by REML as ours is chosen by the data."""
    features = {name: Spline(k=knots if name == "DrivAge" else 10) for name in SMOOTH}
    features |= {name: Categorical() for name in LEVELS}
    exposure = rows["Exposure"].to_numpy()
    started = time.perf_counter()
    model = SuperGLM(family="poisson", features=features, discrete=True)
    model.fit_reml(rows.select(*features), rows["claims"].to_numpy(), offset=np.log(exposure))
    return time.perf_counter() - started


def main(book):
    claims = pl.read_parquet(book / "claims.parquet").group_by("IDpol").len("claims")
    rows = (
        pl.read_parquet(book / "policies.parquet")
        .cast({"IDpol": claims["IDpol"].dtype})
        .join(claims, on="IDpol", how="left")
    )
    rows = rows.with_columns(
        pl.col("claims").fill_null(0),
        pl.col("Exposure").clip(upper_bound=1),
        pl.col("Density").log(),
        pl.col(*LEVELS).cast(pl.String),
    )
    refit_seconds(rows, 10)  # the first fit compiles its kernels
    print(json.dumps([refit_seconds(rows, knots) for knots in (8, 12, 14)]))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
