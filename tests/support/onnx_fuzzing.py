"""Damages ONNX models at random. Each must then be refused cleanly, or give a graph whose kernels can be defined."""

from __future__ import annotations

import random
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgec.errors import ModelError, UsageError
from edgec.graph.optimize import optimize
from edgec.importers import load_model
from edgec.importers.onnx.table import TRANSLATIONS
from edgec.plan.partition import partition
from edgec.target import load_target
from tests.support import onnx_classical
from tests.support.onnx_models import OnnxNet, microsoft_operators
from tests.support.onnx_node_cases import node_cases

_INTEGERS = [0, 0, 1, 1, 2, 3, 4, 7, -1, -1, -2, -5, 255, 65536, 2**31 - 1, 2**31, 2**63 - 1, -(2**63)]
_FLOATS = [0.0, -1.0, 0.5, 3.0, 1e-40, 1e30, float("inf"), float("nan")]
_KINDS = sorted(TRANSLATIONS)


def seed_models(folder: Path) -> list[list[bytes]]:
    """Grouped by operator, so that one with many cases is not drawn more often than the rest."""
    groups: dict[str, list[bytes]] = {}
    for case in node_cases(TRANSLATIONS):
        groups.setdefault(case.model.graph.node[-1].op_type, []).append(case.model.SerializeToString())
    net = OnnxNet(folder)
    for output in microsoft_operators(net, "uint8"):
        del net.graph.output[:]
        groups.setdefault(f"microsoft {output}", []).append(net.save(output).read_bytes())
    for maker in onnx_classical.MAKERS:
        net = OnnxNet(folder)
        for output in maker(net, lambda *choices: choices[-1]):
            del net.graph.output[:]
            groups[f"{maker.__name__} {output}"] = [net.save(output).read_bytes()]
    return list(groups.values())


def damaged(seeds: list[list[bytes]], rng: random.Random) -> bytes:
    data = rng.choice(rng.choice(seeds))
    if rng.random() < 0.2:
        raw = bytearray(data)
        for _ in range(rng.randint(1, 4)):
            raw[rng.randrange(len(raw))] = rng.choice([0, 1, 127, 128, 255, rng.randrange(256)])
        return bytes(raw)
    model = onnx.ModelProto.FromString(data)
    for _ in range(rng.randint(1, 3)):
        rng.choice([_wiring, _attribute, _attribute, _list, _constant, _constant, _port, _port, _kind])(model, rng)
    return model.SerializeToString()


def is_accepted(data: bytes, folder: Path) -> bool:
    """Raises whatever is neither a success nor a refusal of the model."""
    path = folder / "damaged.onnx"
    path.write_bytes(data)
    try:
        partition(optimize(load_model(path, None)), load_target("cortex-a76"))
    except (ModelError, UsageError):
        return False
    return True


def _some_node(model: onnx.ModelProto, rng: random.Random) -> onnx.NodeProto:
    """Half of the time, the one that makes the output."""
    last = [node for node in model.graph.node if model.graph.output[0].name in node.output]
    return rng.choice(last if last and rng.random() < 0.5 else model.graph.node)


def _wiring(model: onnx.ModelProto, rng: random.Random) -> None:
    graph, node = model.graph, _some_node(model, rng)
    names = ["", *(item.name for item in [*graph.input, *graph.initializer]), *rng.choice(graph.node).output]
    side = node.input if rng.random() < 0.8 else node.output
    position = rng.randint(0, len(side))
    side[position : position + rng.randint(0, 1)] = rng.sample(names, rng.randint(0, 1))


def _attribute(model: onnx.ModelProto, rng: random.Random) -> None:
    node = _some_node(model, rng)
    known = sorted(onnx.defs.get_schema(node.op_type).attributes) if onnx.defs.has(node.op_type) else []
    name = rng.choice([each.name for each in node.attribute] + known or ["axis"])
    integers = rng.choices(_INTEGERS[: rng.choice([7, len(_INTEGERS)])], k=rng.choice([1, 2, 2, 3, 4]))
    words = ["SAME_UPPER", "VALID", "linear", "cubic", "reflect", "tf_crop_and_resize", "bidirectional", "?"]
    value = rng.choice([integers, integers, integers[0], integers[0], rng.choice(_FLOATS), rng.choice(words)])
    kept = [each for each in node.attribute if each.name != name]
    del node.attribute[:]
    node.attribute.extend(kept + [helper.make_attribute(name, value)] * (rng.random() < 0.9))


def _list(model: onnx.ModelProto, rng: random.Random) -> None:
    """Changes or drops one element of an attribute."""
    lists = [(each.ints, _INTEGERS) for each in _some_node(model, rng).attribute if each.ints]
    lists += [(each.floats, _FLOATS) for each in _some_node(model, rng).attribute if each.floats]
    if lists:
        items, values = rng.choice(lists)
        position = rng.randrange(len(items))
        items[position : position + 1] = rng.sample(values, rng.choice([0, 1, 1]))


def _constant(model: onnx.ModelProto, rng: random.Random) -> None:
    """Stores a new value for an input of some node, or changes one that is stored."""
    graph, name = model.graph, rng.choice([*_some_node(model, rng).input, ""])
    stored = {tensor.name: tensor for tensor in graph.initializer}
    array = numpy_helper.to_array(stored[name]).copy() if name in stored else np.ones(1, np.float32)
    for info in graph.input:
        shape = [min(max(each.dim_value, 0), 9) for each in info.type.tensor_type.shape.dim]
        if info.name == name and name not in stored and info.type.tensor_type.elem_type in range(1, 8):
            array = np.ones(shape[:5], helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type))
    with np.errstate(all="ignore"):
        if (draw := rng.random()) < 0.3:
            array = np.resize(array, rng.choices([0, 1, 1, 2, 3, 4], k=rng.randint(0, 3)))
        elif draw < 0.4:
            array = array.astype(rng.choice(["float32", "float64", "int8", "uint8", "int32", "int64", "bool"]))
        elif array.size:
            value = np.array(rng.choice(_FLOATS if array.dtype.kind == "f" else _INTEGERS))
            array.flat[rng.randrange(array.size)] = value.astype(array.dtype)
    (stored.get(name) or graph.initializer.add()).CopyFrom(numpy_helper.from_array(array, name))


def _port(model: onnx.ModelProto, rng: random.Random) -> None:
    if not model.graph.input:
        return
    tensor = rng.choice(model.graph.input).type.tensor_type
    if (draw := rng.random()) < 0.3:
        code = rng.randint(0, 17)
        for each in [info.type.tensor_type for info in model.graph.input] if draw < 0.2 else [tensor]:
            each.elem_type = code
    elif draw < 0.45 or not tensor.shape.dim:
        tensor.shape.dim.add(dim_value=rng.randint(1, 3))
    elif draw < 0.6:
        del tensor.shape.dim[rng.randrange(len(tensor.shape.dim))]
    else:
        rng.choice(tensor.shape.dim).dim_value = rng.choice(_INTEGERS)


def _kind(model: onnx.ModelProto, rng: random.Random) -> None:
    if rng.random() < 0.5:
        model.opset_import[0].version = rng.randint(6, 30)
    else:
        node = _some_node(model, rng)
        node.domain, _, node.op_type = rng.choice(_KINDS).rpartition(".")
