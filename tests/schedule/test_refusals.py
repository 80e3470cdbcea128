"""Each refusal names its cause, and leaves the schedule as it was."""

import re
from dataclasses import replace

import pytest

from edgec import te
from edgec.errors import ScheduleError
from edgec.ir.stmt import Seq
from edgec.schedule.schedule import Schedule
from tests.support.schedules import kernel, matmul, stencil

LOCAL = "L = T.alloc_buffer((8,), 'int32')\n"
FILL = LOCAL + "for i in range(8):\n L[i] = A[i] * 2\n"
USE = "for j in range(8):\n C[j] = L[j] + 1\n"
CLEAR_A = "for k in range(8):\n A[k] = 0\n"
SUM = (
    "  with T.block('C'):\n   vi = T.axis.spatial(8, i)\n   vk = T.axis.reduce(8, k)\n"
    "   with T.init():\n    C[vi] = {}\n   C[vi] = C[vi] + M[vi, vk]\n"
)
KERNELS = {
    "diagonal": "for i in range(7):\n for j in range(1, 8):\n  M[i + 1, j - 1] = M[i, j] + 1",
    "cube": "for t in range(2):\n for i in range(7):\n  for j in range(1, 8):\n   M[i + 1, j - 1] = M[i, j] * 3",
    "prefix": "for i in range(1, 8):\n A[i] = A[i - 1] * 3",
    "in_place": "for i in range(8):\n A[i] = A[i] * 3",
    "scatter": "for i in range(8):\n B[A[i] % 8] = i",
    "triangle": "for i in range(8):\n for j in range(i):\n  M[i, j] = 1",
    "ragged": "for i in range(8):\n for j in range(A[i] % 8):\n  M[i, j] = 1",
    "uncounted": "for i in range(A[0]):\n for j in range(8):\n  B[j] = B[j] * 3 + i",
    "unsteady": "for i in range(A[0] % 8):\n A[i] = 1\n B[i] = 2",
    "imperfect": "for i in range(8):\n B[i] = 0\n for j in range(8):\n  M[i, j] = 1",
    "ahead": "for i in range(8):\n B[i] = A[i]\nfor j in range(7):\n C[j] = B[j + 1]",
    "ragged_pair": "for i in range(7):\n for j in range(A[i + 1] % 8):\n  M[i, j] = 1\n"
    "for i in range(8):\n for j in range(8):\n  N[i, j] = 1",
    "cycle": "for i in range(1, 8):\n B[i] = C[i - 1]\n C[i] = B[i] * 2",
    "two_steps": LOCAL + "for i in range(8):\n L[i] = 0\nL[3] = 1\n" + USE,
    "overwritten": FILL + CLEAR_A + USE,
    "two_readers": FILL + USE + "for k in range(8):\n B[k] = L[7 - k]",
    "old_values": FILL + "B[0] = C[3]\n" + USE,
    "reversed": LOCAL + "for i in range(8):\n L[7 - i] = A[i]\n" + USE,
    "selected": LOCAL + "for i in range(4):\n L[i] = A[i]\nfor j in range(8):\n C[j] = L[j] if j < 4 else 0",
    "conditional": FILL + "for j in range(8):\n if B[j] > 0:\n  C[j] = L[j]",
    "carried": (
        LOCAL + "for t in range(3):\n for i in range(8):\n  if t == 0:\n"
        "   L[i] = A[i]\n for j in range(8):\n  M[t, j] = L[j]\n A[0] = t"
    ),
    "late_input": FILL + "for k in range(8):\n B[k] = 1\nfor j in range(8):\n C[j] = L[j] + B[j]",
    "repeated": FILL + "for t, j in T.grid(2, 8):\n with T.block('C'):\n  v = T.axis.spatial(8, j)\n"
    "  C[v] = C[v] + L[v]",
    "dead": "for i in range(8):\n B[i] = 1\nfor j in range(8):\n " + LOCAL + " L[j] = B[j]",
    "two_stores": LOCAL
    + "for i in range(8):\n with T.block('L'):\n  v = T.axis.spatial(8, i)\n  L[v] = 1\n  B[v] = 2\n"
    + USE,
    "late_init": "for i in range(8):\n B[i] = i\n for k in range(8):\n" + SUM.format("B[vi]"),
    "sparse_init": "for i in range(8):\n for k in range(A[i] % 8):\n" + SUM.format("0"),
    "restarted": "for t in range(2):\n for i, k in T.grid(8, 8):\n" + SUM.format("0"),
    "changing": "for t in range(6):\n L = T.alloc_buffer((8,), 'int32')\n"
    " for i in range(t, t + 3):\n  L[i] = A[i] + t\n C[t] = L[t] + L[t + 2]",
}


def build(name):
    if name == "matmul":
        return matmul(6, 5, 7)
    if name == "stencil":
        return stencil(10, reach=3)
    if name == "float":
        return kernel(
            "for i, j in T.grid(8, 8):\n with T.block('A'):\n  vi = T.axis.spatial(8, i)\n"
            "  vj = T.axis.spatial(8, j)\n  A[0] = A[0] + M[vi, vj]",
            "float32",
        )
    if name in ("max", "prod"):
        x, k = te.placeholder((3, 7), "int32", name="X"), te.reduce_axis(7, "k")
        return Schedule(
            te.create_prim_func([x, te.compute((3,), lambda i: getattr(te, name)(x[i, k], axis=k), name="C")])
        )
    return kernel(KERNELS[name])


# The program; the steps, in which `M(1)` is the second loop of block M; and what the last step must say.
REFUSALS = [
    (
        "diagonal",
        "s.reorder(M(1), M(0))",
        "cannot swap loops i and j: M[1, 1] is written at (i=0, j=2) and read at (i=1, j=1), "
        "and the new order would read it first. Skewing j by i makes the swap legal.",
    ),
    ("cube", "s.reorder(M(2), M(0), M(1))", "cannot put the loops in the order j, t, i: M["),
    ("float", "s.reorder(A(1), A(0))", "A[0] is written at (i=0, j=1)"),
    ("prod", "a, b = s.split(C(1), [None, 2]); s.reorder(b, a)", "cannot swap loops k_0 and k_1"),
    ("diagonal", "s.reorder(M(0), M(0))", "a loop is given twice"),
    ("diagonal", "s.reorder()", "needs at least one loop"),
    ("ahead", "s.reorder(B(0), C(0))", "not nested in one another"),
    ("imperfect", "s.reorder(M(1), M(0))", "block B lies between them"),
    ("ragged", "s.reorder(M(1), M(0))", "in loop j, on data"),
    ("prefix", "s.parallel(A(0))", "A[1] is written at (i=1) and read at (i=2)"),
    ("scatter", "s.vectorize(B(0))", "B[?] may be written at (i=0) and written at (i=1)"),
    ("matmul", "s.vectorize(C(2))", "rfactor makes its iterations independent"),
    ("matmul", "s.vectorize(C(0)); s.parallel(C(1))", "vectorized loop i would hold parallel loop j"),
    ("diagonal", "i, w = s.skew(M(0), M(1)); s.parallel(w); s.reorder(w, i); s.parallel(i)", "M[1, 1] is written"),
    ("ragged", "s.unroll(M(1))", "bounds depend on data"),
    ("matmul", "s.split(C(0), [None, None])", "one may be None"),
    ("matmul", "s.split(C(0), [None, 0])", "must be an integer from 1"),
    ("matmul", "s.split(C(0), [None, 2.5])", "not 2.5"),
    ("matmul", "s.split(C(0), [2, 2])", "cover 4 of the 6 iterations"),
    ("matmul", "s.split(C(0), [2**20, 2**20])", "too large"),
    ("matmul", "s.split(C(0), [None, 4], 'pad')", '"guard", "peel" or "overlap"'),
    ("matmul", "s.split(C(0), [None, 8], 'overlap')", "cannot overlap in loop i"),
    ("matmul", "s.split(C(2), [None, 4], 'overlap')", "its iterations cannot be repeated"),
    ("in_place", "s.split(A(0), [None, 3], 'overlap')", "updates A in place, and would do so twice"),
    ("matmul", "s.unroll(C(0)); s.split(C(0), [None, 2])", "which is unrolled"),
    ("matmul", "i = C(0); s.split(i, [None, 2]); s.unroll(i)", "a primitive may have replaced it"),
    ("triangle", "s.split(M(1), [2, None])", "the first factor of its split must be None"),
    ("unsteady", "s.split(A(0), [None, 2])", "its bounds read A"),
    ("matmul", "s.tile([C(0)], [2, 2])", "one size for each"),
    ("diagonal", "s.tile([M(0), M(1)], [2, 2])", "the new order would read it first"),
    ("matmul", "s.fuse(C(1), C(0))", "these nest as i, j"),
    ("triangle", "s.fuse(M(0), M(1))", "its extent is 0 or varies"),
    ("matmul", "s.split(C(0), [2**16, 1]); s.split(C(2), [2**16, 1]); s.fuse(C(0), C(1), C(2))", "too many iterations"),
    ("matmul", "s.skew(C(1), C(0))", "Give the outer loop first"),
    ("uncounted", "s.skew(B(0), B(1), 1, rectangular=True)", "bounds of loop i depend on data"),
    ("ragged", "s.skew(M(0), M(1), 1, rectangular=True)", "cannot be made rectangular"),
    ("matmul", "s.loop_partition(C(0), [4, 4])", "more than the 6 iterations"),
    ("matmul", "s.loop_partition(C(0), [])", "a list of extents"),
    (
        "ahead",
        "s.merge(B(0), C(0))",
        "B[1] is written by block B at (i=1) and read by block C at (j=0), "
        "and the new order would read it first. Shifting the later loop by 1 makes the merge legal.",
    ),
    ("ahead", "s.merge(B(0))", "two or more different loops"),
    ("matmul", "s.merge(C(0), C(1))", "To join nested loops, use fuse"),
    ("ragged_pair", "s.merge(M(1), N(1))", "Merge the outer loops only"),
    ("cycle", "s.distribute(B(0))", "C[1] is written by block C at (i=1) and read by block B at (i=2)"),
    ("prefix", "s.distribute(A(0))", "must hold a block to cut at"),
    ("unsteady", "s.distribute(A(0))", "both parts would evaluate reads A"),
    ("matmul", "s.compute_inline('C')", "is a reduction"),
    ("stencil", "s.compute_inline('C')", "C is a parameter"),
    ("prefix", "s.compute_inline('A')", "which it also writes"),
    ("two_stores", "s.compute_inline('L')", "more than a single store"),
    ("two_steps", "s.compute_inline('L')", "also writes L"),
    ("reversed", "s.compute_inline('L')", "must be its iterators"),
    ("overwritten", "s.compute_inline('L')", "block A writes A between"),
    ("carried", "s.compute_inline('L')", "may carry values"),
    ("stencil", "s.reverse_compute_inline('B')", "reads no intermediate buffer"),
    ("stencil", "s.reverse_compute_inline('C')", "must read one element of B"),
    ("selected", "s.reverse_compute_inline('C')", "under no condition"),
    ("two_readers", "s.reverse_compute_inline('C')", "block B also reads L"),
    ("old_values", "s.reverse_compute_inline('C')", "reads the old values of C"),
    ("conditional", "s.reverse_compute_inline('C')", "depends on data"),
    ("ahead", "s.compute_at('B', C(0))", "B is a parameter"),
    ("two_readers", "s.compute_at('L', C(0))", "block B reads its result outside that loop"),
    ("overwritten", "s.compute_at('L', C(0))", "block A writes A between"),
    ("two_steps", "s.compute_at('L', C(0))", "also writes L"),
    ("carried", "s.compute_at('L', M(1))", "may carry values"),
    (
        "stencil",
        "s.split(B(0), [None, 4], 'overlap'); s.compute_at('B', C(0))",
        "do not simply run through its iterators",
    ),
    ("stencil", "s.blockize(B(0)); s.compute_at('B', C(0))", "inside different blocks"),
    ("stencil", "c = s.cache_read('B', 0); s.compute_at(c, B(0)); s.compute_at('B', C(0))", "Place consumers before"),
    ("dead", "s.reverse_compute_at('L', B(0))", "does not exist at the new place"),
    ("stencil", "s.reverse_compute_at('B', C(0))", "use compute_at"),
    ("matmul", "s.reverse_compute_at(s.cache_write('C', 0), C(2))", "it would run too early"),
    (
        "late_input",
        "s.reverse_compute_at('C', L(0))",
        "B[0] is written by block B at (k=0) and read by block C at (j=0)",
    ),
    ("repeated", "s.reverse_compute_at('C', L(0))", "more than once"),
    ("selected", "s.reverse_compute_at('C', L(0))", "does not tell which of its instances"),
    ("stencil", "s.parallel(B(0)); s.reverse_compute_at('C', B(0))", "parallel loop i would depend on one another"),
    ("stencil", "s.rolling_buffer('B', 0)", "Use compute_at first"),
    ("stencil", "s.compute_at('B', C(0)); s.parallel(C(0)); s.rolling_buffer('B', 0)", "would depend on one another"),
    (
        "matmul",
        "c = s.cache_read('C', 0); s.compute_at(c, C(0)); s.rolling_buffer(c, 0)",
        "windows of one size that overlap",
    ),
    ("changing", "s.rolling_buffer('L', 0)", "may differ between iterations of loop t"),
    ("prefix", "s.cache_read('A', 0)", "Use cache_write"),
    ("matmul", "s.cache_write('C', 'A')", "does not write A"),
    ("matmul", "s.cache_read('C', 2)", "among those it reads: 0 is A, 1 is B"),
    ("matmul", "s.cache_read('C', 'Z')", "It uses: A, B, C"),
    ("matmul", "s.cache_read('C', 0, 'texture')", "not 'texture'"),
    ("matmul", "s.set_scope('C', 0, 'register')", "C is a parameter"),
    ("stencil", "s.decompose_reduction('B', B(0))", "has no init"),
    (
        "matmul",
        "s.cache_read('C', 0); s.decompose_reduction('C', s.get_loops('A_global')[0])",
        "not one of the block's loops",
    ),
    ("matmul", "s.reorder(C(2), C(0)); s.decompose_reduction('C', C(1))", "reducing loop k is outside it"),
    ("late_init", "s.decompose_reduction('C', C(0))", "B[0] is written by block B at (i=0) and read by block C"),
    ("sparse_init", "s.decompose_reduction('C', C(0))", "whether the init runs depends on data"),
    ("restarted", "s.decompose_reduction('C', C(0))", "does not run exactly once"),
    ("matmul", "s.rfactor(C(0))", "spatial already"),
    ("prod", "s.rfactor(C(1))", "not a sum, a min or a max"),
    ("float", "s.rfactor(A(0))", "A float sum must be declared"),
    ("imperfect", "s.rfactor(B(0))", "must hold one block"),
    ("sparse_init", "s.rfactor(C(1))", "must have constant bounds"),
    ("restarted", "s.rfactor(C(2))", "not the first step of these loops"),
    ("matmul", "a, b = s.split(C(2), [None, 2]); s.fuse(C(1), a); s.rfactor(b)", "both reduce and choose the element"),
    ("stencil", "s.transform_layout('C', 0, lambda i: (i // 2,))", "may send (i0=0) and (i0=1) to the same place"),
    ("stencil", "s.transform_layout('C', 0, lambda i: (i - 1,))", "an index of -1"),
    ("stencil", "s.transform_layout('C', 0, lambda i, j: (j, i))", "a function of 1 indices"),
    ("stencil", "s.transform_layout('C', 0, lambda i: ('i',))", "by +, -, *, // and %"),
    ("stencil", "s.transform_layout('C', 0, lambda i: (i * 2**20, i * 2**20))", "too large"),
    ("stencil", "s.transform_layout('C', 0, lambda i: (i + 1,), pad_value=0.5)", "can hold"),
    ("diagonal", "s.transform_block_layout('M', lambda i, j: (j, i))", "can run in any order"),
    ("matmul", "s.transform_block_layout('C', lambda i, j, k: (i, j * 7 + k))", "keep reducing iterators apart"),
    ("matmul", "s.transform_block_layout('C', lambda i, j, k: (i + j, i + j * 2, k))", "splits, fusions, shifts"),
    ("matmul", "s.storage_align(s.cache_read('C', 0), 0, 1, 8)", "along its last axis"),
    ("matmul", "s.pad_einsum('C', [4, 4])", "each of the 3 iterators"),
    ("matmul", "s.split(C(0), [None, 2]); s.pad_einsum('C', [4, 4, 4])", "Pad before splitting"),
    ("stencil", "s.pad_einsum('C', [3])", "bare iterators"),
    ("max", "s.pad_einsum('C', [1, 4])", "zeros in the operands must add nothing"),
    ("matmul", "s.annotate('C', 'intrinsic', 'sdot_lane')", "is set by tensorize"),
    ("matmul", "s.annotate(C(0), 'prefetch.0', 'far')", "is set by prefetch"),
    ("matmul", "s.annotate('C', 'hot', [1])", "a number, a bool or text"),
    ("matmul", "s.unannotate('C', 'hot')", "no annotation 'hot'"),
    ("stencil", "s.prefetch('B', 0, C(0))", "not around a read of it"),
    ("matmul", "s.sample_categorical([])", "one or more candidates"),
    ("matmul", "s.sample_categorical([1, 2], [0, 0])", "some a positive one"),
    ("matmul", "s.sample_perfect_tile(C(0), 2, decision=[4, 2])", "not 2 factors of 6"),
    ("triangle", "s.sample_perfect_tile(M(1), 2)", "extent is 0 or varies"),
    ("stencil", "s.sample_compute_location('B', decision=5)", "not among the legal places"),
    ("matmul", "s.apply_pass(lambda program: None)", "must return a program"),
    ("matmul", "s.apply_pass(lambda program: replace(program, params=()))", "changed the parameters"),
    ("matmul", "s.apply_pass(lambda program: replace(program, body=Seq(())))", "changed C[0, 0] on a random input"),
    ("stencil", "s.apply_pass(lambda program: replace(program, body=program.body.body))", "made an invalid program"),
    ("matmul", "s.sample_categorical([1, 2], 1)", "give each candidate a weight"),
    ("matmul", "s.sample_perfect_tile(C(0), 2, decision=3)", "not 2 factors of 6"),
    ("matmul", "s.auto_tensorize('C', None)", "the name of an intrinsic"),
    ("matmul", "s.reindex('C', 0, occurrence='first')", "must be an integer"),
    ("matmul", "s.prefetch('C', 0, 'C')", "expected a loop"),
    ("matmul", "s.transform_layout('C', 0, lambda i, k: (i * 1.5, k))", "an index map returns"),
    ("matmul", "s.transform_layout('C', 0, lambda i, k: (max(i, k), k))", "an index map returns"),
    ("matmul", "s.blockize(C(1)); s.decompose_reduction('C_o', C(0))", "not one of the block's loops"),
    ("matmul", "s.get_block('D')", "The blocks are: C"),
    ("matmul", "s.unroll('C')", "expected a loop"),
    ("matmul", "s.compute_inline(C(0))", "expected a block"),
]


@pytest.mark.parametrize(
    ("program", "steps", "message"), REFUSALS, ids=[f"{name}: {steps}" for name, steps, _ in REFUSALS]
)
def test_refusal(program, steps, message):
    schedule = build(program)
    scope = {name: lambda depth, name=name: schedule.get_loops(name)[depth] for name in "ABCLMN"}
    scope |= {"s": schedule, "replace": replace, "Seq": Seq}
    setup, _, last = steps.rpartition("; ")
    exec(setup, scope)
    method, arguments = last.split("(", 1)
    positional, named = eval(f"(lambda *args, **kwargs: (args, kwargs))({arguments}", scope)
    before = schedule.program, schedule.trace
    with pytest.raises(ScheduleError, match=re.escape(message)):
        eval(method, scope)(*positional, **named)
    assert (schedule.program, schedule.trace) == before


def test_a_tensorized_block_is_closed():
    schedule = matmul(4, 8, 4, "float32")
    schedule.cache_write("C", 0)
    schedule.auto_tensorize("C", "fmla_lane")
    with pytest.raises(ScheduleError, match="belongs to its intrinsic"):
        schedule.unroll(schedule.get_loops("C")[0])
    with pytest.raises(ScheduleError, match="Tensorize last"):
        schedule.storage_align("C_o", "C_global", 0, 16)


def test_a_schedule_needs_a_program():
    with pytest.raises(ScheduleError, match="create_prim_func"):
        Schedule(te.placeholder((3,), "int8"))
