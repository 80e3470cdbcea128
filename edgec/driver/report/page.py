"""Lays out the report: sizes, each layer's cost, the memory plan, and each kernel's schedule and inner loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from edgec.devices.emulator import Emulator
from edgec.devices.faults import CodeFault
from edgec.devices.measurement import Estimate
from edgec.driver.options import Options
from edgec.driver.pipeline import Compilation, Unit
from edgec.driver.report.charts import memory_plan, tuning_curve
from edgec.driver.report.loops import inner_loop
from edgec.driver.report.markup import Markup, meter, page, table, tag
from edgec.driver.stages import assemblies
from edgec.ir.binary import Binary, Entry
from edgec.ir.printer import to_script
from edgec.package.contract import checked_members
from edgec.package.signature import NOTICE, parameters_of, shape_text
from edgec.target import Target


def write_report(compilation: Compilation, options: Options) -> str:
    binary, target = compilation.binary, options.target
    costs = [_layer_costs(binary, entry, options) for entry in binary.entries]
    title = f"lib{binary.name}.a for {binary.target}"
    parts = [
        tag("p", f"{NOTICE} The CPU must have: {', '.join(sorted(binary.features | {'neon'}))}."),
        _cards(binary, [cost for each in costs for cost in each]),
    ]
    for entry, layer_costs in zip(binary.entries, costs, strict=True):
        parts += [tag("h2", f"{entry.name}_run"), _tensors(entry), *_layers(entry, layer_costs, target)]
    if compilation.allocations:
        (entry,) = binary.entries
        parts += [
            tag("h2", "Memory plan"),
            tag("p", "Each box is a part of the workspace, over the layers that need it. Point at one for its name."),
            memory_plan(compilation.allocations, len(entry.layers), entry.workspace_bytes),
        ]
    parts += [tag("h2", "Kernels"), tag("p", "Layers of equal structure share a kernel.")]
    for unit, assembly in zip(compilation.units, assemblies(compilation, options), strict=True):
        parts.append(_kernel(unit, assembly, compilation, options))
    return page(title, parts)


def _layer_costs(binary: Binary, entry: Entry, options: Options) -> list[Estimate]:
    """Empty for an entry that made-up inputs cannot run."""
    options.progress("Estimating cycles", 0, 0)
    try:
        measurement = Emulator(options.target).load(binary, entry.name).measure(layers=True, parallel=False)
    except CodeFault as fault:
        if fault.kind != "status":
            raise
        return []
    return [cost for cost in measurement.layers if isinstance(cost, Estimate)]


def _cards(binary: Binary, costs: Sequence[Estimate]) -> Markup:
    members, entries = checked_members(binary), binary.entries
    flash = {"code": sum(m.code_bytes for m in members), "constants": sum(m.constant_bytes for m in members)}
    ram = {
        "workspace": max(entry.workspace_bytes for entry in entries),
        "inputs and outputs": max(sum(port.nbytes for port in entry.ports) for entry in entries),
        "stack": max(entry.stack_bytes for entry in entries),
        "state": sum(entry.state_bytes for entry in entries),
    }
    cards = [
        (title, f"{sum(parts.values()):,} bytes", ", ".join(f"{name} {size:,}" for name, size in parts.items() if size))
        for title, parts in (("Flash", flash), ("RAM", ram))
    ]
    if costs:
        total = sum(costs, Estimate())
        detail = f"on one thread; {total.instructions:,} instructions, {total.l1d_misses:,} L1D misses"
        cards.append(("Estimated cycles", f"{total.value:,.0f}", detail))
    shown = (tag("div", title, tag("strong", figure), tag("p", detail)) for title, figure, detail in cards)
    return tag("div", *shown, class_="cards")


def _name(text: str) -> Markup:
    return tag("span", text, class_="name", title=text)


def _tensors(entry: Entry) -> Markup:
    rows = [
        (
            ", ".join(parameter.roles),
            _name(port.name),
            port.dtype,
            shape_text(port.shape),
            f"{port.nbytes:,}",
            *(("", "") if port.scale is None else (f"{port.scale:.7g}", port.zero_point)),
        )
        for parameter, port in zip(parameters_of(entry), entry.ports, strict=True)
    ]
    return table(("Tensor", "Name", "Type", "Shape", "Bytes", "Scale", "Zero point"), rows, numbers=(4, 5, 6))


def _layers(entry: Entry, costs: Sequence[Estimate], target: Target) -> Iterator[Markup]:
    total, rows = sum(cost.value for cost in costs), []
    for number, layer in enumerate(entry.layers):
        cycles = costs[number].value if costs else 0
        peak = target.model.peak_cycles(layer.macs, layer.operand_dtype)
        operators = tag("a", " + ".join(layer.operators) or layer.symbol, href=f"#{layer.symbol}")
        rows.append(
            (
                number,
                tag("span", operators, _name(layer.name)),
                layer.instruction + ", tuned" * layer.tuned,
                f"{layer.macs:,}" if layer.macs else "",
                f"{cycles:,.0f}" if costs else "",
                meter(cycles / total) if cycles else "",
                meter(peak / cycles) if peak and cycles else "",
            )
        )
    yield tag("h3", "Layers")
    yield tag(
        "p",
        f"Cycles are estimates from a model of the {target.name} and its caches, not measurements: edgec bench times "
        "a real board. The peak is the most multiply-accumulates (MACs) that the core can do in those cycles.",
    )
    yield table(
        ("#", "Layer", "Runs on", "MACs", "Estimated cycles", "Share", "Of peak"), rows, numbers=(0, 3, 4, 5, 6)
    )


def _kernel(unit: Unit, assembly: str, compilation: Compilation, options: Options) -> Markup:
    symbol, loop = unit.kernel.symbol, inner_loop(assembly)
    opcodes = Counter(line.split()[0] for line in loop if not line.endswith(":"))
    mix = ", ".join(f"{count} {opcode}" for opcode, count in opcodes.most_common(8))
    sections = [
        tag("h3", "Inner loop", id=symbol),  # a link to it opens the details
        tag("p", f"{opcodes.total()} instructions, among them {mix}." if loop else "The kernel has no loop."),
        *([tag("pre", "\n".join(loop))] if loop else []),
        tag("h3", "Schedule"),
        tag("pre", str(unit.schedule.trace) or "As written."),
        tag("h3", "Scheduled program"),
        tag("pre", to_script(unit.scheduled)),
    ]
    records = compilation.records
    if records is not None and (curve := records.curve(unit.program, options.target, options.threads)):
        legend = "Dots are trials, the solid line is the best so far, and the dashed line is the default schedule."
        sections += [tag("h3", "Tuning"), tag("p", legend), tuning_curve(curve)]
    if notes := unit.kernel.scalar_notes:
        sections += [tag("h3", "What stayed scalar"), tag("ul", *(tag("li", note) for note in notes))]
    about = unit.kernel.instruction + ", tuned" * unit.tuned
    return tag("details", tag("summary", tag("code", symbol), tag("span", about)), *sections)
