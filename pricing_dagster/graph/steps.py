"""Every step of a review, each after those that it reads."""

from pricing_dagster.graph import data_steps, decision_steps, model_steps, report_steps
from pricing_dagster.graph.step import Step

STEPS = tuple(
    value
    for module in (data_steps, model_steps, decision_steps, report_steps)
    for value in vars(module).values()
    if isinstance(value, Step)
)
STEP_OF = {asset: step for step in STEPS for asset in step.assets}
TABLES = {table.name: table for step in STEPS for table in step.outputs}
