import numpy as np
import pytest

from edgec.graph.evaluate import run_node
from edgec.graph.model import Node
from edgec.graph.program import define_program
from edgec.ir.printer import to_script
from edgec.ops.operator import Quantization, Value
from edgec.ops.quantized.convert import Quantize, Requantize


def encoded(dtype, size, scale, zero):
    return Value("q", (size,), dtype, Quantization(np.float32([scale]), np.int32([zero])))


@pytest.mark.parametrize("rounding", ["away", "even"])
def test_quantize_multiplies_and_equals_a_division(rounding):
    rng = np.random.default_rng(0)
    for scale in np.float32([1 / 255, 1 / 128, 0.1, *np.exp(rng.uniform(-12, 3, 12))]):
        edges = np.float32((np.arange(-300, 300) + 0.5) * scale)
        near = (edges.view(np.int32)[:, None] + np.arange(-20, 21, dtype=np.int32)).view(np.float32)
        x = np.concatenate([near.reshape(-1), np.float32([0, -0.0, 1e-45, 3e38, -3e38, np.inf, -np.inf])])
        zero = int(rng.integers(-128, 128))
        node = Node(Quantize(rounding), (Value("x", x.shape, "float32"),), (encoded("int8", x.size, scale, zero),), "")
        with np.errstate(over="ignore"):
            quotient = (x / scale).astype(np.float64)
        whole = np.rint(quotient) if rounding == "even" else np.trunc(quotient + np.copysign(0.5, quotient))
        np.testing.assert_array_equal(run_node(node, [x])[0], np.clip(whole + zero, -128, 127))
        assert " / " not in to_script(define_program([node], node.outputs)[0])


def test_a_change_of_sign_needs_no_table():
    node = Node(Requantize(), (encoded("uint8", 256, 0.1, 130),), (encoded("int8", 256, 0.1, 2),), "")
    assert not define_program([node], node.outputs)[0].constants
    np.testing.assert_array_equal(run_node(node, [np.arange(256, dtype=np.uint8)])[0], np.arange(-128, 128))
