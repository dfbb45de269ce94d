"""`fit_models` with its defaults, called as `peers.py` is.

python -m benchmarks.ours TRAIN.parquet TEST.parquet OUT.parquet
"""

import json
import sys
import time

import polars as pl

from pricing_dagster import fit_models


def main(train_path, test_path, out_path):
    started = time.perf_counter()
    train, test = pl.read_parquet(train_path), pl.read_parquet(test_path)
    features = train.drop("period", "exposure", "claim_count", "claim_amount")
    models = fit_models(
        train, features.select(pl.exclude(pl.String)).columns, features.select(pl.col(pl.String)).columns
    )
    models.predict(test).write_parquet(out_path)
    print(json.dumps({"seconds": time.perf_counter() - started}))


if __name__ == "__main__":
    main(*sys.argv[1:])
