"""The tables of the folds stage."""

import polars as pl

from pricing_dagster.core.schema import Column, Table, day, flag, integer, number, text

FOLD_BLOCKS = Table(
    "fold_blocks",
    "The block that each row of experience is in. Folds are made of whole blocks.",
    {"block": integer("Four times the window, plus the part where a window is split by group.", least=0)},
)
CV_FOLDS = Table(
    "cv_folds",
    "The folds: what each trains and validates on, and why.",
    {
        "fold": integer("The fold's number.", least=1),
        "role": text("What its validation is for.", one_of=("tuning", "calibration", "holdout")),
        "split": text("How it is split.", one_of=("out_of_time", "by_group")),
        "train_start": day("The first day of training.", nullable=True),
        "train_end": day("The last day of training.", nullable=True),
        "valid_start": day("The first day of validation.", nullable=True),
        "valid_end": day("The last day of validation.", nullable=True),
        "train_exposure": number("Years of cover trained on.", least=0),
        "valid_exposure": number("Years of cover validated on.", least=0),
        "train_claims": number("Claims trained on.", least=0),
        "valid_claims": number("Claims validated on.", least=0),
        "train_blocks": Column(pl.List(pl.Int32), "The blocks trained on."),
        "valid_blocks": Column(pl.List(pl.Int32), "The blocks validated on."),
        "note": text("The split in words."),
    },
    key=("fold",),
    rules={"no block is on both sides": pl.col("train_blocks").list.set_intersection("valid_blocks").list.len() == 0},
)
YEAR_WEIGHTS = Table(
    "year_weights",
    "The calendar years that losses.years weights. Any other counts in full.",
    {
        "year": integer("The year."),
        "relativities": number("Its weight in the models' relativities.", least=0),
        "level": number("Its weight in their level, the trends and the loads.", least=0),
        "by_start": flag("Whether a term belongs wholly to the year that it began in, as claims have no dates."),
    },
    key=("year",),
    may_be_empty=True,
)
