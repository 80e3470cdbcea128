"""`edgec inspect`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import click

from edgec.cli import options
from edgec.cli.console import print_json, print_table, printable

if TYPE_CHECKING:
    from edgec.driver.kernels import Kernels
    from edgec.graph.model import Graph
    from edgec.importers.ports import OpenShapes
    from edgec.importers.unsupported import UnsupportedOperators
    from edgec.ops.operator import Value

Facts = dict[str, Any]


@click.command("inspect")
@options.source
@options.model
@options.operators
@options.frame
@click.option("--layers", is_flag=True, help="List every operator with its output, or print each kernel's program.")
@options.as_json
def command(source: str, layers: bool, as_json: bool, **given: Any) -> None:
    """Show the tensors, operators and multiply-accumulates of SOURCE, and whatever edgec cannot compile.

    Operators whose inputs are all constant are computed while the file is read, and are not listed.

    \b
    Examples:
      edgec inspect model.tflite
      edgec inspect face.onnx --shape input=1x3x320x320 --layers
    """
    from edgec.driver.sources import load_source, model_settings
    from edgec.driver.surroundings import Surroundings
    from edgec.importers.ports import OpenShapes
    from edgec.importers.settings import ModelSettings
    from edgec.importers.unsupported import UnsupportedOperators

    try:
        settings = model_settings(**{field.name: given.pop(field.name) for field in fields(ModelSettings)})
        subject = Surroundings.of(**given).around(load_source(source, settings))
    except UnsupportedOperators as error:
        _show_unsupported(error, as_json)
        return
    except OpenShapes as error:
        _show_open(error, as_json)
        return
    if isinstance(subject, dict):
        _show_kernels(subject, layers, as_json)
    else:
        _show_model(subject, layers, as_json)


def _show_unsupported(error: UnsupportedOperators, as_json: bool) -> None:
    counts = dict.fromkeys(error.reasons, 1) | error.counts
    if as_json:
        operators = [{"operator": label, "count": counts[label]} for label in sorted(counts)]
        print_json({"operators": operators, "unsupported": error.reasons})
        return
    rows = [(label, counts[label], error.reasons.get(label, "")) for label in sorted(counts)]
    print_table(("Operator", "Count", "Unsupported"), rows, right=(1,))
    click.echo("\nedgec cannot compile this model. Export it without the unsupported operators,")
    click.echo("or define each with edgec.custom_operator and pass --operators FILE.py.")


def _show_open(model: OpenShapes, as_json: bool) -> None:
    if as_json:
        facts = {
            f"{role}s": [
                {"name": name, "dtype": kind, "shape": shape} for own, name, kind, shape in model.ports if own == role
            ]
            for role in ("input", "output")
        }
        operators = [{"operator": label, "count": count} for label, count in sorted(model.counts.items())]
        print_json({**facts, "operators": operators, "options": model.options})
        return
    print_table(("Tensor", "Name", "Type", "Shape"), list(model.ports))
    click.echo()
    print_table(("Operator", "Count"), sorted(model.counts.items()), right=(1,))
    click.echo("\nSome sizes are open. Options to start from, with a number for each word in capitals:")
    for option in model.options:
        click.echo(printable(f"  {option}"))


def _tensor(value: Value) -> Facts:
    facts: Facts = {"name": value.name, "dtype": value.dtype, "shape": _sizes(value.shape)}
    if value.quantization is not None and not value.per_axis:
        facts["scale"] = float(value.quantization.scale.item())
        facts["zero_point"] = int(value.quantization.zero_point.item())
    return facts


def _sizes(shape: Sequence[object]) -> list[int | str]:
    return [size if isinstance(size, int) else str(size) for size in shape]


def _shape(tensor: Facts) -> str:
    from edgec.package.signature import shape_text

    return shape_text(tensor["shape"])


def _show_model(graph: Graph, each_layer: bool, as_json: bool) -> None:
    from edgec.graph.control import all_nodes
    from edgec.ir.sizes import largest

    entries = [graph, *(entry for entry in graph.entries.values() if entry.outputs != graph.outputs)]
    nodes = [node for entry in entries for node in all_nodes(entry)]
    macs = [largest(node.operator.macs(node.inputs, node.outputs)) for node in nodes]
    counts = Counter(node.label for node in nodes)
    macs_of: Counter[str] = Counter()
    for node, count in zip(nodes, macs, strict=True):
        macs_of[node.label] += count
    facts: Facts = {
        "inputs": [_tensor(value) for value in graph.inputs],
        "outputs": [_tensor(value) for value in graph.outputs],
        "states": [_tensor(state.before) for state in graph.states],
        "sizes": [size.description for size in (*graph.sizes, *graph.counters)],
        "entries": list(graph.entries),
        "operators": [{"operator": label, "count": counts[label], "macs": macs_of[label]} for label in sorted(counts)],
        "layers": [
            {"operator": node.label, "outputs": [_tensor(value) for value in node.outputs], "macs": count}
            for node, count in zip(nodes, macs, strict=True)
        ],
        "macs": sum(macs),
        "constant_bytes": sum(v.nbytes for v in {v for n in nodes for v in n.inputs if v.data is not None}),
        "unsupported": {},
    }
    if as_json:
        print_json(facts)
        return
    tensors = [
        (
            f"{role} {i}",
            t["name"],
            t["dtype"],
            _shape(t),
            f"{t['scale']:.9g}" if "scale" in t else "",
            t.get("zero_point", ""),
        )
        for role in ("input", "output", "state")
        for i, t in enumerate(facts[f"{role}s"])
    ]
    print_table(("Tensor", "Name", "Type", "Shape", "Scale", "Zero point"), tensors, right=(5,))
    for line in (*facts["sizes"], *(f"Entry {name}" for name in graph.entries)):
        click.echo(printable(f"{line}."))
    click.echo()
    if each_layer:
        layers = [
            (layer["operator"], out["dtype"], _shape(out), f"{layer['macs']:,}", out["name"])
            for layer in facts["layers"]
            for out in layer["outputs"][:1]
        ]
        print_table(("Operator", "Type", "Shape", "MACs", "Output"), layers, right=(3,))
    else:
        kinds = [(kind["operator"], kind["count"], f"{kind['macs']:,}") for kind in facts["operators"]]
        print_table(("Operator", "Count", "MACs"), kinds, right=(1, 2))
    click.echo(
        f"\n{len(nodes)} operators, all supported; {facts['macs']:,} multiply-accumulates (MACs); "
        f"{facts['constant_bytes']:,} bytes of constants."
    )


def _show_kernels(kernels: Kernels, with_programs: bool, as_json: bool) -> None:
    from edgec.driver.kernels import unscheduled
    from edgec.ir.printer import to_script
    from edgec.ir.stmt import PrimFunc
    from edgec.ir.visit import blocks, buffers_written

    listed: list[Facts] = []
    for name, kernel in kernels.items():
        program = unscheduled(kernel)
        written = buffers_written(program.body)
        buffers = [
            {
                "name": buffer.name,
                "dtype": buffer.dtype,
                "shape": _sizes(buffer.shape),
                "use": "constant" if buffer.scope == "constant" else "written" if buffer in written else "read",
            }
            for buffer in program.params
        ]
        listed.append(
            {
                "name": name,
                "scheduled": not isinstance(kernel, PrimFunc),
                "buffers": buffers,
                "blocks": [block.name for block in blocks(program.body)],
                "script": to_script(kernel if isinstance(kernel, PrimFunc) else kernel.program),
            }
        )
    if as_json:
        print_json({"kernels": listed})
        return
    for number, facts in enumerate(listed):
        how = "with its own schedule" if facts["scheduled"] else "scheduled by edgec"
        click.echo(
            "\n" * bool(number) + printable(f"Kernel {facts['name']}, {how}; blocks: {', '.join(facts['blocks'])}")
        )
        rows = [(buffer["name"], buffer["dtype"], _shape(buffer), buffer["use"]) for buffer in facts["buffers"]]
        print_table(("Buffer", "Type", "Shape", "Use"), rows)
        if with_programs:
            click.echo(f"\n{facts['script']}")
