"""Damages TFLite models at random. Each must then be refused cleanly, or give a graph whose kernels can be defined."""

from __future__ import annotations

import warnings

import numpy as np

from edgec.errors import ModelError, UsageError
from edgec.graph.optimize import optimize
from edgec.importers.tflite import load_tflite, supported_operators
from edgec.plan.partition import partition
from edgec.target import load_target
from tests.support.tflite_cases import MAKERS, case

_SEEDS = sorted(MAKERS)
_INTEGERS = (0, 0, 1, 1, 2, 3, 4, 7, -1, -1, -2, -5, 127, 255, 30000, 65536, 2**31 - 1, -(2**31))
_FLOATS = (0.0, -1.0, 0.5, 3.0, 1e-40, 1e-14, 1e-7, 1e8, 1e30, float("inf"), float("nan"))


def damaged(number):
    """The file for one case, which `number` seeds."""
    net = case(*_SEEDS[number % len(_SEEDS)], number)
    if net.rng.random() < 0.25:
        raw = bytearray(net.content())
        for _ in range(net.integer(1, 4)):  # tables come before the bulk of the data
            raw[net.integer(0, min(len(raw), 1024) - 1)] = net.pick(0, 1, 4, 127, 128, 255, net.integer(0, 255))
        return bytes(raw[: net.pick(None, None, None, net.integer(0, len(raw)))])
    for _ in range(net.integer(1, 3)):
        net.pick(_wiring, _option, _constant, _shape, _shape, _type, _quantization, _kind)(net)
    return net.content()


def is_accepted(content):
    """Raises whatever is neither a success nor a refusal of the model. A warning would reach the user, so it counts."""
    try:
        with warnings.catch_warnings(action="error"):
            warnings.filterwarnings("ignore", "the file declares")
            partition(optimize(load_tflite(content)), load_target("cortex-a76"))
    except (ModelError, UsageError):
        return False
    return True


def _edit(net, items, choices):
    """Replaces, adds or removes one item of a list."""
    start = net.integer(0, len(items))
    items[start : start + net.pick(1, 1, 0)] = [net.pick(*choices)][: net.pick(1, 1, 1, 0)]


def _wiring(net):
    owner = net.pick(net.graph, *[net.pick(*net.graph.operators)] * 3)
    _edit(net, net.pick(owner.inputs, owner.inputs, owner.outputs), range(-2, len(net.graph.tensors) + 1))


def _option(net):
    options = net.pick(*net.graph.operators).builtinOptions
    if options is None or not vars(options):
        return
    name, old = net.pick(*vars(options).items())
    if isinstance(old, list):
        _edit(net, old, _INTEGERS)
    elif isinstance(old, bool | float):
        setattr(options, name, not old if isinstance(old, bool) else net.pick(*_FLOATS))
    elif isinstance(old, int):
        setattr(options, name, net.pick(*_INTEGERS))
        try:
            net.content()
        except TypeError:  # the field is narrower
            setattr(options, name, net.integer(0, 7))


def _constant(net):
    tensor = net.pick(*net.graph.tensors)
    buffer = net.model.buffers[tensor.buffer]
    if buffer.data is None:
        tensor.buffer = net.integer(0, len(net.model.buffers) - 1)
    elif len(buffer.data) % 4 or net.rng.random() < 0.15:
        tensor.buffer = 0
        net.graph.inputs.append(net.graph.tensors.index(tensor))
    elif len(buffer.data):
        floats = tensor.type == net.schema.TensorType.FLOAT32
        words = buffer.data.view(np.float32 if floats else np.int32).copy()
        words[net.integer(0, words.size - 1)] = net.pick(*(_FLOATS if floats else _INTEGERS))
        buffer.data = words.view(np.uint8)


def _shape(net):
    tensor = net.pick(*net.graph.tensors)
    old = max(np.prod(tensor.shape, dtype=float), 1)
    _edit(net, tensor.shape, _INTEGERS)
    buffer, new = net.model.buffers[tensor.buffer], np.prod(tensor.shape, dtype=float)
    if buffer.data is not None and 0 <= new < 1e5:  # keep the data's size right, to get past that check
        buffer.data = np.resize(buffer.data, round(len(buffer.data) / old * new))


def _type(net):
    tensor, code = net.pick(*net.graph.tensors), net.pick(0, 1, 2, 3, 4, 6, 7, 9, net.integer(0, 20))
    old = tensor.type
    for each in net.pick([tensor], [each for each in net.graph.tensors if each.type == old]):
        each.type = code


def _quantization(net):
    tensor = net.pick(*net.graph.tensors)
    if tensor.quantization is None or net.rng.random() < 0.15:
        tensor.quantization, tensor.isVariable = None, net.pick(False, False, not tensor.isVariable)
    elif net.rng.random() < 0.15:
        tensor.quantization.quantizedDimension = net.pick(*_INTEGERS)
    else:
        _edit(net, *net.pick((tensor.quantization.scale, _FLOATS), (tensor.quantization.zeroPoint, _INTEGERS)))


def _kind(net):
    code = net.pick(*net.model.operatorCodes)
    code.builtinCode = getattr(net.schema.BuiltinOperator, net.pick(*filter(str.isupper, supported_operators())))
    code.deprecatedBuiltinCode = 0
