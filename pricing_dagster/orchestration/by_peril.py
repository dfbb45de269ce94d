"""With workers, a step's perils are Dagster ops of their own, and a last op gathers them into the asset."""

from collections.abc import Callable, Iterator
from typing import Any

import dagster as dg

from pricing_dagster.orchestration.layout import Layout
from pricing_dagster.orchestration.tracking import safe_name
from pricing_dagster.stages.step import Step


class NothingPassed(dg.IOManager):
    """Ops find each other's results in the store. Dagster's default would pickle them to a disk that is not shared."""

    def handle_output(self, context: dg.OutputContext, obj: Any) -> None:
        pass

    def load_input(self, context: dg.InputContext) -> None:
        pass


def fanned_out(layout: Layout, step: Step, code_version: str, gather: Callable[..., Iterator[Any]]) -> Any:
    (asset,), (spec,) = step.assets, layout.specs(step.stage, step.outputs, (), code_version)
    (check,), passed = layout.check_specs(step.outputs), layout.name("nothing_passed")
    shared: dict[str, Any] = layout.op_options | {"code_version": code_version}

    def op(role: str, **options: Any) -> Callable[[Any], Any]:
        return lambda work: dg.op(name=layout.name(f"{step.name}_{role}"), **options, **shared)(work).alias(role)

    @op("perils", ins={name: dg.In(dg.Nothing) for name in step.inputs}, out=dg.DynamicOut(io_manager_key=passed))
    def perils(context: dg.OpExecutionContext) -> Iterator[dg.DynamicOutput[None]]:
        with layout.working(context) as bench:
            if layout.is_fresh(context) or not bench.reusable(step):
                for number, part in enumerate(bench.by_peril(step)):
                    yield dg.DynamicOutput(None, f"{number}_{safe_name(str(part.peril))}")

    @op("peril", out=dg.Out(io_manager_key=passed))
    def peril(context: dg.OpExecutionContext, listed: Any) -> Any:
        with layout.working(context) as bench:
            part = bench.by_peril(step)[int(str(context.get_mapping_key()).partition("_")[0])]
            bench.materialise(part, context.run_id, fresh=layout.is_fresh(context))

    outputs = (asset, check.get_python_identifier())

    @op("gathered", out={name: dg.Out(dg.Nothing, is_required=False) for name in outputs})
    def gathered(context: dg.OpExecutionContext, parts: Any) -> Iterator[Any]:
        with layout.working(context) as bench:
            if parts:
                bench.gather(step, context.run_id)
        yield from gather(context)

    def wiring(**inputs: Any) -> dict[str, Any]:
        return dict(zip(outputs, gathered(perils(**inputs).map(peril).collect()), strict=True))

    return dg.graph_multi_asset(
        name=layout.name(step.name),
        ins={name: dg.AssetIn(layout.key(name), dagster_type=dg.Nothing) for name in step.inputs},
        outs={asset: dg.AssetOut.from_spec(spec, dagster_type=dg.Nothing, is_required=False)},
        check_specs=[check],
        partitions_def=layout.partitions,
        can_subset=True,
    )(wiring)
