"""Sums that are written with a scalar variable reach an intrinsic, and what cannot be taken apart stays right."""

import re
import textwrap

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from tests.support.decisions import without_plain_lanes

SHAPES = {"A": (9, 19), "B": (19, 19), "C": (9, 19)}

# Each is also plain Python, which says what it must compute.
TENSORIZED = {
    "plain": """
        for i in range(9):
            for j in range(19):
                acc = 0
                for k in range(19):
                    acc += wide(A[i, k]) * B[k, j]
                C[i, j] = acc
    """,
    "a bias, and an epilogue in steps": """
        for i in range(9):
            for j in range(19):
                acc = wide(B[0, j])
                for k in range(19):
                    acc = acc + wide(A[i, k]) * B[j, k]
                acc *= 3
                acc = max(acc, 0)
                C[i, j] = acc - j
    """,
    "into the old result": """
        for j in range(2, 19):
            for i in range(1, 9):
                acc = 0
                for k in range(3, 19):
                    acc += wide(A[i, k]) * B[k, j]
                C[i, j] = 2 * acc + 3 * C[i, j]
    """,
    "two sums in one loop": """
        for i in range(9):
            for j in range(19):
                left, right = 0, 0
                for k in range(19):
                    left += wide(A[i, k]) * B[k, j]
                    right += wide(A[i, k]) * B[j, k]
                C[i, j] = left - right
    """,
    "a window": """
        for i in range(7):
            for j in range(19):
                acc = 0
                for r in range(3):
                    for k in range(16):
                        acc += wide(A[i + r, k]) * B[r + k, j]
                if acc > 0:
                    C[i, j] = acc
    """,
    "a sum of sums": """
        for i in range(9):
            best = 0
            for j in range(19):
                acc = 0
                for k in range(19):
                    acc += wide(A[i, k]) * B[k, j]
                best = max(best, acc)
            C[i, 0] = best
    """,
}
KEPT_TOGETHER = {
    "a recurrence": """
        for i in range(1, 4):
            for j in range(19):
                acc = 0
                for k in range(19):
                    acc += C[i - 1, k] * B[k, j]
                C[i, j] = min(max(acc, -9), 9)
    """,
    "in place": """
        for i in range(9):
            for j in range(19):
                acc = 0
                for k in range(19):
                    acc += C[i, k] * B[k, j]
                C[i, j] = min(max(acc, -9), 9)
    """,
    "a triangle": """
        for i in range(9):
            for j in range(i + 1):
                acc = 0
                for k in range(j):
                    acc += wide(A[i, k]) * B[k, j]
                C[i, j] = acc
    """,
    "a variable that goes on after its loop": """
        for i in range(9):
            acc, other = 0, 1
            for k in range(19):
                acc += wide(A[i, k]) * B[k, 0]
                other = acc - other
            before = acc
            acc += C[i, 0]
            C[i, 0] = 5
            acc, other = other, acc
            C[i, 1] = acc
            acc = acc * 2 + before
            C[i, 2] = acc + other
    """,
    "a running sum": """
        acc = 0
        for i in range(9):
            for j in range(19):
                for k in range(19):
                    acc += wide(A[i, k]) * B[k, j]
                C[i, j] = acc
    """,
    "a variable that outlives the loops": """
        acc = 0
        for i in range(9):
            for j in range(19):
                acc = 0
                for k in range(19):
                    acc += wide(A[i, k]) * B[k, j]
                C[i, j] = acc
        C[0, 0] = acc
    """,
}


def build_and_compare(body, dtype, threads=1, schedule=lambda program: program):
    wide = "float32" if dtype == "float32" else "int32"
    types = {"A": dtype, "B": dtype, "C": wide}
    body = textwrap.dedent(body)
    header = ", ".join(f"{name}: T.Buffer({SHAPES[name]}, {types[name]!r})" for name in SHAPES)
    program = T.from_source(f"def f({header}):" + textwrap.indent(body.replace("wide", f"T.{wide}"), " "))
    library = edgec.build(schedule(program), "cortex-a76", threads=threads)

    rng, ports = np.random.default_rng(0), library.binary.entries[0].ports
    given = {p.name: rng.integers(-9, 9, p.shape).astype(p.dtype) for p in ports if p.access != "write"}
    names = {name: given.get(name, np.zeros(SHAPES[name])).astype(wide) for name in SHAPES}
    exec(body, {"wide": np.dtype(wide).type}, names)
    np.testing.assert_array_equal(library.run(*given.values(), parallel=threads > 1)[0], names["C"])
    return library


@pytest.mark.parametrize(("dtype", "opcode"), [("int8", "sdot"), ("float32", "fmla")])
@pytest.mark.parametrize("name", TENSORIZED)
def test_it_is_tensorized(name, dtype, opcode):
    library = build_and_compare(TENSORIZED[name], dtype)
    if (name, dtype) == ("into the old result", "int8"):  # its columns are too short to pay for packing
        library = build_and_compare(TENSORIZED[name], dtype, schedule=without_plain_lanes)
    assert re.search(f'"intrinsic": "{opcode}', library.script)


@pytest.mark.parametrize("name", KEPT_TOGETHER)
def test_dependences_keep_loops_together(name):
    build_and_compare(KEPT_TOGETHER[name], "float32", threads=2)


@pytest.mark.parametrize("name", ["plain", "a bias, and an epilogue in steps"])
def test_the_sums_stay_in_registers(name):
    assert re.search(r'acc = T.alloc_buffer\(.*scope="register"', build_and_compare(TENSORIZED[name], "int8").script)


def test_it_gives_the_code_of_the_tensor_expression():
    a, b, k = te.placeholder((9, 19), "int8"), te.placeholder((19, 19), "int8"), te.reduce_axis(19)
    c = te.compute((9, 19), lambda i, j: te.sum(a[i, k].astype("int32") * b[k, j], k))
    formula, loops = (
        edgec.build(te.create_prim_func([a, b, c]), "cortex-a76"),
        build_and_compare(TENSORIZED["plain"], "int8"),
    )
    assert (loops.code_bytes, loops.workspace_bytes) == (formula.code_bytes, formula.workspace_bytes)


def test_a_variable_does_not_grow_beyond_the_parameters():
    @T.prim_func
    def forces(X: T.Buffer((200, 3), "float32"), Y: T.Buffer((200,), "float32")):
        for i in range(200):
            total = 0.0
            for j in range(200):
                product = 0.0
                for k in range(3):
                    product += X[i, k] * X[j, k]
                total += abs(product)
            Y[i] = total

    library = edgec.build(forces, "cortex-a76")
    x = np.random.default_rng(0).integers(-9, 9, (200, 3)).astype("float32")
    np.testing.assert_array_equal(library.run(x)[0], abs(x @ x.T).sum(axis=1))
    assert library.workspace_bytes < 4 * x.nbytes
