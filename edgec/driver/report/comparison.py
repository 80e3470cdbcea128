"""The page of `quantize` and `compare`, and the tables that the terminal shares with it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from edgec.driver.quantize import Comparison, Quantized
from edgec.driver.report.charts import layer_errors
from edgec.driver.report.markup import page, table, tag

ESTIMATE = "Cycles are rough estimates, from the loops' instructions alone. `edgec bench` gives better ones."


class Table(NamedTuple):
    heading: Sequence[str]
    rows: Sequence[Sequence[str]]

    @property
    def numbers(self) -> range:
        return range(1, len(self.heading))


def outputs_table(comparison: Comparison) -> Table:
    rows = []
    for output in comparison.differences.outputs:
        agreement = "-" if output.top1_agreement is None else f"{output.top1_agreement:.1%}"
        rows.append([output.name, f"{output.error:.4f}", agreement])
        rows += [[f"  {output.name}{part}", f"{error:.4f}", ""] for part, error in output.parts.items()]
    return Table(["Output", "Error", "Top-1 agreement"], rows)


def totals_table(comparison: Comparison) -> Table:
    rows = [["Bytes", *(f"{size:,}" for size in comparison.file_bytes)]]
    cycles = ("unknown" if each is None else f"{each:,.0f}" for each in comparison.cycles)
    rows.append([f"Estimated cycles on {comparison.target}", *cycles])
    if accuracy := comparison.differences.accuracy:
        rows.append(["Top-1 accuracy", *(f"{share:.1%}" for share in accuracy)])
    return Table(["", "Before", "After"], rows)


def options_table(result: Quantized) -> Table:
    rows = [
        [
            f"{len(each.float_layers)} of {result.layers}",
            f"{each.error:.4f}",
            rounded_up(each.max_error),
            f"{each.speedup:.2f}",
        ]
        for each in result.options
    ]
    return Table(["Layers in float", "Worst error", "Meets --max-error", "Estimated speed-up"], rows)


def rounded_up(limit: float) -> str:
    return f"{limit * 1.05:.2g}" if limit else "0"


def layers_table(comparison: Comparison) -> Table:
    errors = comparison.differences.layers
    rises = (error - before for before, error in zip([0, *errors.values()], errors.values(), strict=False))
    rows = [[name, f"{error:.4f}", f"{rise:+.4f}"] for (name, error), rise in zip(errors.items(), rises, strict=True)]
    return Table(["Tensor", "Error", "Rise"], rows)


def write_comparison(title: str, comparison: Comparison, result: Quantized | None = None) -> str:
    tables = {"Outputs": outputs_table(comparison), "Size and speed": totals_table(comparison)}
    if result:
        tables["What can be met"] = options_table(result)
    if result and result.chosen.float_layers:
        tables["Left in float"] = Table(["Layer"], [[name] for name in result.chosen.float_layers])
    about = "An error is the root mean square of the difference from the reference, over that of the reference."
    parts = [tag("p", f"On {comparison.differences.samples} samples. {about} {ESTIMATE}")]
    for heading, each in tables.items():
        parts += [tag("h2", heading), table(*each, each.numbers)]
    if errors := comparison.differences.layers:
        parts += [
            tag("h2", "Layer by layer"),
            tag("p", "Each tensor carries the errors of those before it, so look for a sudden rise."),
            layer_errors(errors),
            table(*layers_table(comparison), (1, 2)),
        ]
    return page(title, parts)
