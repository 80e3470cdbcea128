import operator

import numpy as np
import pytest

from edgec import te
from edgec.errors import ProgramError
from edgec.ir.expr import CONVERSIONS, OPERATIONS
from edgec.ir.interpreter import evaluate

SYMBOLS = "add sub mul floordiv mod lshift rshift and_ or_ xor eq ne lt le gt ge".split()  # noqa: SIM905


def of(dtype):
    return te.placeholder((), dtype)[()]


@pytest.mark.parametrize("name", SYMBOLS)
def test_operators_mean_what_they_do_in_python(name):
    function = getattr(operator, name)
    for a, b in [(-13, 3), (5, 5), (2, 7)]:
        x, y = te.const(a), te.const(b)
        for operands in [(x, y), (x, b), (a, y), (np.int64(a), y)]:
            assert evaluate(function(*operands).expr, {}) == function(a, b)


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (of("int8") + 1, "int8"),
        (of("int8") * 0.5, "float32"),
        (of("float16") * 0.5, "float16"),
        (np.float64(2) * of("float16"), "float16"),
        (of("int8") * of("int32"), "int32"),
        (of("int8") - of("uint8"), "int16"),
        (of("int64") * of("float16"), "float16"),
        (of("float16") / of("float32"), "float32"),
        (of("bool") * of("uint8"), "uint8"),
        (of("bool") + 1, "int32"),
        (of("bool") & True, "bool"),
        (of("uint8") >> of("int32"), "uint8"),
        (te.if_then_else(of("bool"), 1, 2.0), "float32"),
        (te.const(np.int8(3)), "int8"),
        (of("int8").astype(np.float32), "float32"),
    ],
)
def test_result_types(value, dtype):
    assert value.dtype == dtype


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: of("int8") + 128, "128 does not fit int8"),
        (lambda: of("uint8") > -1, "-1 does not fit uint8"),
        (lambda: of("int32") / 2, "Use //"),
        (lambda: of("int64") + of("uint64"), "no type holds both"),
        (lambda: of("float32") << 1, "takes integers"),
        (lambda: of("int8") << 8, "0 to 7 bits"),
        (lambda: of("bool") + of("bool"), "takes numbers"),
        (lambda: te.mul_high(of("int8"), 2), "int16 or int32"),
        (lambda: te.bitcast(of("int8"), "float32"), "one width"),
        (lambda: te.sat_cast(of("float32"), "int8"), "between integers"),
        (lambda: te.if_then_else(of("int8"), 1, 2), "must be a bool"),
        (lambda: of("int8").astype("int7"), "not an element type"),
        (lambda: 0 < of("int8") < 3, "te.if_then_else"),
        (lambda: max(of("int8"), 0), "te.maximum"),
        (lambda: [1, 2][of("int8")], "te.constant"),
        (lambda: of("int8") + te.placeholder(3), "Index it"),
        (lambda: te.placeholder(3)[0, 0], "takes 1 index, not 2"),
        (lambda: te.placeholder(3)[0.5], "must be an integer"),
        (lambda: te.placeholder(3)[:], "one element at a time"),
    ],
)
def test_mistakes_name_their_cure(mistake, message):
    with pytest.raises(ProgramError, match=message):
        mistake()


def test_each_named_operation_has_a_function():
    symbols = {*(name.rstrip("_") for name in SYMBOLS), "div", "floormod", "shl", "shr", "neg", "not", "select"}
    for op in sorted(OPERATIONS.keys() - symbols):
        x = of("float32" if op in ("fma", "sqrt", "floor", "ceil", "trunc", "round", "round_away") else "int32")
        arguments = (x, "uint32") if op in CONVERSIONS else (x,) * OPERATIONS[op]
        assert getattr(te, op)(*arguments).expr.op == op
