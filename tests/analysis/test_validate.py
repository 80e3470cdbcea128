"""What validation accepts, and what it says about the rest."""

import re
from dataclasses import replace

import pytest

from edgec.analysis.regions import box, instance_uses
from edgec.analysis.validate import validate
from edgec.errors import ProgramError
from edgec.ir.expr import Buffer, Const, Var
from edgec.ir.stmt import Block, Loop, PrimFunc, Seq, Store
from edgec.ir.visit import blocks
from tests.support.schedules import kernel_program, matmul, stencil

LOCAL = "L = T.alloc_buffer((8,), 'int32')\n"


def in_block(loops, *lines):
    return "\n".join([f"for {loops}:", " with T.block('X'):", *(f"  {line}" for line in lines)])


def summing(loops, reducing):
    axes = ["vi = T.axis.spatial(8, i)", f"vk = T.axis.reduce(8, {reducing})"]
    return in_block(loops, *axes, "with T.init():", " C[vi] = 0", "C[vi] = C[vi] + M[vi, vk]")


def declaring(*regions):
    return in_block("i in range(7)", "v = T.axis.spatial(7, i)", *regions, "B[v] = A[v] + A[v + 1]")


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(9):\n if i < 8:\n  B[i] = 1",
        "for i in range(8):\n if i == 7:\n  B[i] = 1\n else:\n  B[i] = A[i + 1]",
        "for i in range(8):\n B[i] = 0 if i < 1 or i > 6 else A[i - 1] + A[i + 1]",
        "for i in range(8):\n for j in range(i + 1):\n  B[i - j] += A[j]",
        "for i in range(8):\n B[i] = A[A[i]]",
        "for i in range(8):\n for k in range(A[i], B[i]):\n  C[i] += M[i, k]",
        "for i in range(8):\n B[i] = A[i ^ 5]",
        "for i, j in T.grid(8, 8):\n if i * j < 8:\n  B[i * j] = 1",
        LOCAL + "L[0] = 1\nfor i in range(1, 8):\n L[i] = L[i - 1] * 2\n B[i] = L[i]",
        LOCAL + "for i in range(8):\n L[A[i]] = i\nB[0] = L[3]",
        "for i in T.parallel(8):\n " + LOCAL + " L[0] = A[i]\n B[i] = L[0]",
        "for i in T.vectorized(4):\n A[2 * i] = A[2 * i + 1]",
        declaring("T.reads(A[v : v + 2])", "T.writes(B[v])"),
        declaring("T.reads(A[v], A[v + 1])"),
        summing("i, k in T.grid(8, 8)", "k"),
        summing("t, i, k in T.grid(2, 8, 8)", "k"),
    ],
)
def test_accepted(body):
    program = kernel_program(body)
    assert validate(program) is None


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for i in range(8):\n B[i] = A[i + 1]", "in kernel, block B reads A[8] at (i=7), outside its shape (8,)."),
        ("for i in range(8):\n M[0, i - 1] = 1", "block M writes M[0, -1] at (i=0)"),
        ("for i in range(8):\n B[i] = A[i + 2] if i < 7 else 0", "reads A[8] at (i=6)"),
        ("for i in range(8):\n if A[i] > 0:\n  B[i + 1] = 1", "writes B[8] at (i=7)"),
        ("for i in range(8):\n for k in range(A[i + 1]):\n  C[i] += 1", "a loop bound or a condition reads A[8]"),
        ("for i in range(8):\n B[i] = M[A[i], i + 1]", "reads M[?, 8]"),
        ("for i in range(4):\n B[i * i] = 1", "writes B[9] at (i=3)"),
        ("for i in range(8):\n B[i] = A[i ^ 8]", "at (i=0), outside its shape"),
        (in_block("i in range(8)", "v = T.axis.spatial(4, i)", "B[v] = 1"), "binds v to 4 at (i=4)"),
        (summing("i, k in T.grid(8, 8)", "7 - k"), "make that the first step"),
        (summing("i, k in T.grid(8, 7)", "k + 1"), "C[0] is read by block X at (i=0, k=0) before anything"),
        (summing("i, k in T.grid(8, 8)", "(k + 1) // 2"), "would take that term twice"),
        (LOCAL + "B[0] = L[0]", "Fill L first"),
        (LOCAL + "for i in range(7):\n L[i] = 1\nfor i in range(8):\n B[i] = L[i]", "L[7] is read by block B at (i=7)"),
        (LOCAL + "for i in range(8):\n L[i] = 1\n B[i] = L[7 - i]", "L[7] is read by block B at (i=0)"),
        (LOCAL + "for i in range(8):\n L[i] += 1", "L[0] is read by block L at (i=0)"),
        ("for t in range(2):\n " + LOCAL + " if t == 0:\n  L[0] = 1\n B[t] = L[0]", "at (t=1)"),
        (declaring("T.reads(A[v])"), "reads A[1] at (i=0), which its T.reads leaves out"),
        (declaring("T.writes(C[v])"), "writes B[0] at (i=0), which its T.writes leaves out"),
        ("for i in T.parallel(7):\n A[i + 1] = A[i]", "loop i cannot be parallel: A[1] is written at (i=0) and read"),
        ("for i in T.vectorized(8):\n A[0] += B[i]", "loop i cannot be vectorized"),
    ],
)
def test_refused(body, message):
    program = kernel_program(body)
    with pytest.raises(ProgramError, match=re.escape(message)):
        validate(program)


OUT, INDEX = Buffer("B", (4,), "int32"), Var("i")
STORE = Store(OUT, (Const(0),), Const(1))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (STORE, "outside every block"),
        (Seq((Block("X", (), STORE), Block("X", (), STORE))), "two blocks are named X"),
        (Loop(INDEX, Const(0), Const(2), Block("X", (), replace(STORE, value=INDEX))), "block X uses i"),
        (Loop(INDEX, Const(0), Const(2), Loop(INDEX, Const(0), Const(2), Block("X", (), STORE))), "share the variable"),
        (Block("X", (), replace(STORE, buffer=replace(OUT, name="L"))), "neither a parameter nor allocated"),
        (Block("X", (), replace(STORE, indices=())), "gives 0 indices to B"),
        (Block("X", (), replace(STORE, value=Const(1, "int8"))), "has type int8, and must be int32"),
    ],
)
def test_a_tree_built_by_a_pass_must_keep_the_rules(body, message):
    with pytest.raises(ProgramError, match=message):
        validate(PrimFunc("kernel", (OUT,), body))


def test_tensor_expressions_need_no_isl(monkeypatch):
    monkeypatch.setattr("edgec.analysis.exact.Nest", None)
    for schedule in (matmul(5, 6, 7), stencil(9, reach=3, stride=2, padding=1)):
        assert validate(schedule.program) is None


def test_regions_are_worked_out_from_the_body():
    (block,) = blocks(kernel_program(declaring()).body)
    (uses, context), v = instance_uses(block), block.iterators[0].var
    boxes = {(buffer.name, own[0][1].writes): box(own, context) for buffer, own in uses.items()}
    assert boxes == {("A", False): [(v, v + 1)], ("B", True): [(v, v)]}
