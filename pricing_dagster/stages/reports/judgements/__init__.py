"""Every judgement in review.yaml, beside the estimate that it replaced."""
