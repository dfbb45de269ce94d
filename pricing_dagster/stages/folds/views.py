"""What the folds stage's tables show."""

from pricing_dagster.stages.view import View

VIEWS = {"cv_folds": View(rows=lambda table: table("cv_folds").drop("train_blocks", "valid_blocks"), chart="folds")}
