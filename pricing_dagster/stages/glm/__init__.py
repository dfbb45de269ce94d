"""A penalised additive model with a log link, whose penalties are estimated from the data.

It is the benchmark GLM, the start of the boosted model, and the mix adjustment for trend.
docs/additive-model.md has its equations.
"""
