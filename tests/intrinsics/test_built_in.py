"""Each built-in intrinsic gives its opcode, and NumPy's result when the AArch64 code runs."""

import re
from typing import NamedTuple

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.intrinsics.neon import built_in
from tests.support.needs import need_tool


class Case(NamedTuple):
    opcodes: str  # patterns, apart by spaces
    a: str
    b: str
    total: str = "int32"
    core: str = "cortex-a76"


NARROW = {"s8": "int8", "u8": "uint8", "s16": "int16"}
# A matrix product shares one factor among the lanes. In the other kind of sum, each lane has both to itself.
PRODUCTS = {
    "sdot_lane": Case("sdot", "int8", "int8"),
    "udot_lane": Case("udot", "uint8", "uint8"),
    "udot_lane_u32": Case("udot", "uint8", "uint8", "uint32"),
    "usdot_lane": Case("usdot|sudot", "uint8", "int8", core="cortex-a510"),
    "smmla": Case("smmla", "int8", "int8", core="cortex-a510"),
    "smull_sadalp_lane": Case("smull smlal sadalp", "int8", "int8", core="cortex-a53"),
    "smull_sadalp_lane_a": Case("smull smlal sadalp", "int8", "int8", core="cortex-a53"),
    "smlal_lane": Case("smlal", "int8", "int8", core="cortex-a53"),
    **{
        f"smlal_lane_{a}_{b}": Case("[su]mlal", NARROW[a], NARROW[b], core="cortex-a53")
        for a in NARROW
        for b in NARROW
        if (a, b) != ("s8", "s8")
    },
    "fmla_lane": Case(r"fmla\t.*4s", "float32", "float32", "float32", "cortex-a53"),
    "fmla_lane_f16": Case(r"fmla\t.*8h", "float16", "float16", "float16"),
    "cnt_lane": Case("cnt uadalp", "uint8", "uint8", core="cortex-a53"),
}
LANE_WISE = {name.replace("_lane", ""): case for name, case in PRODUCTS.items() if not re.match("smmla|smull", name)}
LANE_WISE["smull_saddw"] = Case("smull smlal saddw", "int8", "int8", core="cortex-a53")
CASES = PRODUCTS | LANE_WISE


def operand(rng, shape, dtype, bounds=None):
    """Whole numbers, so that float sums are exact. Integers take their extremes often."""
    low, high = bounds or ((-6, 6) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max))
    return np.choose(rng.integers(0, 3, shape), [low, high, rng.integers(low, high + 1, shape)]).astype(dtype)


def contraction(name, rows, columns, depth):
    """A schedule on the intrinsic, its inputs, and NumPy's result."""
    case, rng = CASES[name], np.random.default_rng(0)
    bounds = (-127, 127) if name.startswith("smull") else None
    a_bounds, bounds = (bounds, None) if name.endswith("_a") else (None, bounds)
    a = operand(rng, (rows, depth, columns if name in LANE_WISE else 1), case.a, a_bounds)
    b = operand(rng, (depth, columns), case.b, bounds)
    x, w = te.placeholder(a.shape, case.a, "X", a_bounds), te.placeholder(b.shape, case.b, "W", bounds)
    k = te.reduce_axis(depth)

    def element(i, j):
        left, right = x[i, k, j if name in LANE_WISE else 0], w[k, j]
        if name.startswith("cnt"):
            return te.sum(te.popcount(left & right).astype("int32"), k)
        return te.sum(left.astype(case.total) * right.astype(case.total), k)

    schedule = edgec.Schedule(te.create_prim_func([x, w, te.compute((rows, columns), element, "C")]))
    schedule.auto_tensorize("C", name)
    terms = np.bitwise_count(a & b) if name.startswith("cnt") else a.astype(case.total) * b.astype(case.total)
    return schedule, (a, b), terms.sum(axis=1, dtype=case.total)


def test_every_built_in_intrinsic_has_a_case():
    assert sorted(CASES) == sorted(intrinsic.name for intrinsic in built_in())


@pytest.mark.parametrize("name", CASES)
def test_opcode_and_result_with_whole_tiles_and_cut_ones(name):
    schedule, inputs, expected = contraction(name, 3, 19, 19)
    library = edgec.build(schedule, CASES[name].core)
    for opcode in CASES[name].opcodes.split():
        assert re.search(rf"\t(?:{opcode})\b", library.assembly), opcode
    np.testing.assert_array_equal(library.run(*inputs)[0], expected)


@pytest.mark.parametrize("name", ["smmla", "usdot", "usdot_lane"])
def test_qemu_agrees_on_the_instructions_that_the_emulator_fills_in(name, tmp_path):
    need_tool("qemu-aarch64")
    board = tmp_path / "max.toml"  # this core's description asks QEMU for -cpu max
    board.write_text('target = "cortex-a510"\nemulator = "qemu-user"\n')
    schedule, inputs, expected = contraction(name, 5, 7, 19)
    with edgec.build(schedule, "cortex-a510") as library:
        np.testing.assert_array_equal(library.run(*inputs, board=board)[0], expected)


@pytest.mark.parametrize("name", ["sdot_lane", "fmla_lane"])
@pytest.mark.parametrize("tail", ["guard", "peel", "pad"])
def test_tails(name, tail):
    case, rng = CASES[name], np.random.default_rng(1)
    a, b = operand(rng, (3, 11), case.a), operand(rng, (11, 7), case.b)
    x, w, k = te.placeholder(a.shape, case.a, "X"), te.placeholder(b.shape, case.b, "W"), te.reduce_axis(11)
    c = te.compute((3, 7), lambda i, j: te.sum(x[i, k].astype(case.total) * w[k, j].astype(case.total), k), "C")
    schedule = edgec.Schedule(te.create_prim_func([x, w, c]))
    if tail == "pad":
        schedule.pad_einsum("C", [1, 4, 4])
    i, j, k = schedule.get_loops("C")
    schedule.decompose_reduction("C", i)
    how = "peel" if tail == "peel" else "guard"
    (j0, j1), (k0, k1) = schedule.split(j, [None, 4], how), schedule.split(k, [None, 4])
    schedule.reorder(j0, k0, *([j1, k1] if name == "sdot_lane" else [k1, j1]))
    schedule.reindex("C", ("read", 2))
    schedule.tensorize(j1, name)
    library = edgec.build(schedule, case.core)
    assert re.search(case.opcodes, library.assembly)
    np.testing.assert_array_equal(library.run(a, b)[0], a.astype(case.total) @ b)
    library.check()  # with the buffers fenced


def nest(body, total="int32", factors="int8"):
    shapes = {"A": ((16, 16), factors), "B": ((16, 16), factors), "C": ((16, 16), total)}
    header = ", ".join(f"{name}: T.Buffer({shape}, {dtype!r})" for name, (shape, dtype) in shapes.items())
    return T.from_source(f"def kernel({header}):\n " + body.replace("\n", "\n "))


DOT = "for i, k in T.grid(4, 4):\n "
MATRIX = "for j, i, k in T.grid(2, 2, 8):\n "
MISFITS = [
    ("sdot_lane", "for i, k in T.grid(4, 8):\n C[0, i] += T.int32(A[0, k]) * B[i, k]", "extents"),
    ("sdot_lane", DOT + "C[0, i] -= T.int32(A[0, k]) * B[i, k]", "not this expression"),
    ("sdot_lane", DOT + "C[0, i] += A[0, k] * B[i, k]", "not this expression"),
    ("sdot_lane", DOT + "C[0, i] = C[1, i] + T.int32(A[0, k]) * B[i, k]", "not this expression"),
    ("sdot_lane", DOT + "C[0, i] += T.int32(T.int8(C[0, k])) * B[i, k]", "not this expression"),
    ("sdot_lane", DOT + "C[0, i] += T.int32(A[i, k]) * B[i, k]", "vary along other loops"),
    ("sdot_lane", DOT + "C[0, k] += T.int32(A[0, k]) * B[i, k]", "vary along other loops"),
    ("udot_lane", DOT + "C[0, i] += T.int32(A[0, k]) * B[i, k]", "not this expression"),
    ("smull_saddw", "for k, i in T.grid(2, 8):\n C[0, i] += T.int32(A[k, i]) * B[k, i]", "not this expression"),
    ("smmla", MATRIX + "C[0, i + j] += T.int32(A[j, k]) * B[i, k]", "same element of C"),
    ("sdot_lane", DOT + "C[0, i // 2] += T.int32(A[0, k]) * B[i, k]", "same element of C"),
    ("sdot_lane", DOT + "C[0, A[1, i] % 4] += T.int32(A[0, k]) * B[i, k]", "same element of C"),
    ("sdot_lane", DOT + "C[C[0, 0] % 2, i] += T.int32(A[0, k]) * B[i, k]", "reads C"),
    ("sdot_lane", DOT + "if C[0, 0] < 5:\n  C[0, i] += T.int32(A[0, k]) * B[i, k]", "reads C"),
]


@pytest.mark.parametrize(("name", "body", "reason"), MISFITS)
def test_a_nest_that_is_not_the_instruction_is_refused(name, body, reason):
    schedule = edgec.Schedule(nest(body))
    with pytest.raises(edgec.ScheduleError, match=reason):
        schedule.tensorize(schedule.get_loops("C")[0], name)
    assert schedule.program is schedule.original


def annotated(name, body, core="cortex-a510"):
    inside = body.replace("\n", "\n ")
    return edgec.build(nest(f'with T.block("claim"):\n T.block_attr({{"intrinsic": "{name}"}})\n {inside}'), core)


@pytest.mark.parametrize(("name", "body", "reason"), [*MISFITS, ("sdto", DOT + "C[0, i] = 1", "Did you mean sdot")])
def test_an_annotation_that_lies_is_refused(name, body, reason):
    with pytest.raises(edgec.ScheduleError, match=reason):
        annotated(name, body)


@pytest.mark.parametrize("guard", ["True", "k <= i", "i == k", "k != 2", "A[1, 0] > 0", "A[i, k] > 0"])
def test_an_annotation_that_is_true_holds_under_any_guard_and_stride(guard):
    library = annotated("sdot_lane", f"{DOT}if {guard}:\n  C[2 * i, 3] += T.int32(A[k, 0]) * B[k, 9 - i]")
    assert "exactly equal" in library.check()


def test_results_that_meet_only_in_some_tiles_are_still_right():
    claim = 'with T.block("claim"):\n T.block_attr({"intrinsic": "sdot_lane"})\n '
    body = claim + DOT + " C[0, (i + tile) // 3] += T.int32(A[0, k]) * B[i, k]"
    library = edgec.build(nest("for tile in T.unroll(3):\n " + body.replace("\n", "\n ")), "cortex-a76")
    assert "exactly equal" in library.check()


def test_an_operand_in_memory_must_be_contiguous():
    schedule = edgec.Schedule(nest(DOT + "C[0, i] += T.int32(A[0, k]) * B[k, i]"))
    with pytest.raises(edgec.ScheduleError, match=r"B must be contiguous along loop k, .* 16; stage it with reindex"):
        schedule.tensorize(schedule.get_loops("C")[0], "sdot_lane")


def test_a_core_without_the_feature_is_refused():
    schedule, _, _ = contraction("sdot_lane", 1, 4, 4)
    with pytest.raises(edgec.ScheduleError, match="needs the CPU feature dotprod, which cortex-a72 lacks"):
        edgec.build(schedule, "cortex-a72")
    halves = edgec.Schedule(nest(DOT + "C[0, i] += A[0, k] * B[k, i]", "float16", "float16"))
    assert "needs fullfp16, which cortex-a72 lacks" in halves.why_not_tensorized("C", "cortex-a72")
    assert halves.why_not_tensorized("C", "cortex-a76") is None
