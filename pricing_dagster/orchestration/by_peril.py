"""With workers, a step's perils are Dagster ops of their own, and a last op gathers them into the asset."""

from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from pricing_dagster.core.words import safe_name
from pricing_dagster.orchestration.layout import Layout, nearest
from pricing_dagster.stages.step import Step


class NothingPassed(dg.IOManager):
    """Ops find each other's results in the store. Dagster's default would pickle them to a disk that is not shared."""

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        pass

    def load_input(self, context: dg.InputContext) -> None:
        pass


def fanned_out(layout: Layout, step: Step, code_version: str, gather: Callable[..., Iterator[Any]]) -> Any:
    (table,) = step.outputs
    asset = table.name
    spec = layout.spec(step.stage, table, (), code_version)
    inputs = nearest(step.inputs)
    (check,) = layout.check_specs(step.outputs)
    passed = layout.name("nothing_passed")
    shared: dict[str, Any] = layout.op_options | {"code_version": code_version}

    def op(role: str, **options: Any) -> Callable[[Any], Any]:
        return lambda work: dg.op(name=layout.name(f"{step.name}_{role}"), **options, **shared)(work).alias(role)

    @op("perils", ins={name: dg.In(dg.Nothing) for name in inputs}, out=dg.DynamicOut(io_manager_key=passed))
    def perils(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[None]]:
        with layout.working(context) as run:
            selection = context.run.asset_selection
            is_wanted = spec.key in selection if selection is not None else not context.run.asset_check_selection
            if is_wanted and (layout.is_fresh(context) or not run.reusable(step)):
                for number, part in enumerate(run.by_peril(step)):
                    yield dg.DynamicOutput(None, f"{number}_{safe_name(str(part.peril))}")

    @op("peril", out=dg.Out(io_manager_key=passed))
    def peril(context: dg.OpExecutionContext, listed: Any) -> Any:
        with layout.working(context) as run:
            part = run.by_peril(step)[int(str(context.get_mapping_key()).partition("_")[0])]
            run.materialise(part, context.run_id, fresh=layout.is_fresh(context))

    outs = {
        asset: dg.Out(is_required=False, io_manager_key=layout.name("pricing_tables")),
        check.get_python_identifier(): dg.Out(dg.Nothing, is_required=False),
    }

    @op("gathered", out=outs)
    def gathered(context: dg.OpExecutionContext, parts: Any) -> Iterator[Any]:
        with layout.working(context) as run:
            if parts:
                run.gather(step, context.run_id)
        yield from gather(context)

    def wiring(**upstream: Any) -> dict[str, Any]:
        return dict(zip(outs, gathered(perils(**upstream).map(peril).collect()), strict=True))

    return dg.graph_multi_asset(
        name=layout.name(step.name),
        ins={name: dg.AssetIn(layout.key(name), dagster_type=dg.Nothing) for name in inputs},
        outs={asset: dg.AssetOut.from_spec(spec, is_required=False)},
        check_specs=[check],
        partitions_def=layout.partitions,
        can_subset=True,
    )(wiring)
