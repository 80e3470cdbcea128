"""Users' intrinsics, with semantics or opaque, in LLVM IR or in an object file."""

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.intrinsics.registry import registered_intrinsics, set_registered_intrinsics
from edgec.intrinsics.routines import read_object
from edgec.target import load_target
from tests.support.firmware import call
from tests.support.needs import need_tool
from tests.support.schedules import kernel, matmul

# `marked` adds 1000 too much to each element, which shows the tiles that it ran on.
SOURCE = """
#include <stdint.h>
#define PRODUCT(name, extra) \\
    void name(const int32_t *a, const int32_t *b, int32_t *c, int64_t a_row, int64_t b_row, int64_t c_row) { \\
        for (int i = 0; i < 2; i++) \\
            for (int j = 0; j < 4; j++) { \\
                int32_t sum = extra; \\
                for (int k = 0; k < 3; k++) sum += a[i * a_row + k] * b[k * b_row + j]; \\
                c[i * c_row + j] += sum; \\
            } \\
    }
PRODUCT(product, 0)
PRODUCT(marked, 1000)
"""
OPERANDS = [((2, 3), "int32", "read"), ((3, 4), "int32", "read"), ((2, 4), "int32", "update")]
DOUBLE = """
define void @double(ptr %x, ptr %y) {
  %old = load <4 x i32>, ptr %x, align 4
  %new = add <4 x i32> %old, %old
  store <4 x i32> %new, ptr %y, align 4
  ret void
}
"""


@T.prim_func
def product(a: T.Buffer((2, 3), "int32"), b: T.Buffer((3, 4), "int32"), c: T.Buffer((2, 4), "int32")):
    for i, j, k in T.grid(2, 4, 3):
        c[i, j] += a[i, k] * b[k, j]


@pytest.fixture(autouse=True)
def own_registry():
    before = registered_intrinsics()
    set_registered_intrinsics([])
    yield
    set_registered_intrinsics(before)


def compile_c(path, source):
    call(need_tool("aarch64-linux-gnu-gcc"), "-O1", "-fPIC", "-ffixed-x18", "-xc", "-c", "-", "-o", path, input=source)
    return path


@pytest.fixture(scope="module")
def object_file(tmp_path_factory):
    return compile_c(tmp_path_factory.mktemp("routines") / "routines.o", SOURCE)


def product_in_llvm(symbol, extra):
    lines = [f"define void @{symbol}(ptr %a, ptr %b, ptr %c, i64 %a_row, i64 %b_row, i64 %c_row) {{"]
    for name, rows in (("a", 2), ("b", 3), ("c", 2)):
        for row in range(rows):
            lines += [
                f"%{name}_at{row} = mul i64 %{name}_row, {row}",
                f"%{name}{row} = getelementptr i32, ptr %{name}, i64 %{name}_at{row}",
                f"%{name}_v{row} = load <{3 if name == 'a' else 4} x i32>, ptr %{name}{row}, align 4",
            ]
    for i in range(2):
        lines.append(f"%sum{i}0 = add <4 x i32> %c_v{i}, splat (i32 {extra})")
        for k in range(3):
            lines += [
                f"%left{i}{k} = shufflevector <3 x i32> %a_v{i}, <3 x i32> poison, <4 x i32> splat (i32 {k})",
                f"%term{i}{k} = mul <4 x i32> %left{i}{k}, %b_v{k}",
                f"%sum{i}{k + 1} = add <4 x i32> %sum{i}{k}, %term{i}{k}",
            ]
        lines.append(f"store <4 x i32> %sum{i}3, ptr %c{i}, align 4")
    return "\n".join([*lines, "ret void", "}"])


@pytest.fixture(params=["llvm_ir", "object_file"])
def marked(request):
    """The arguments that give register_intrinsic the function `marked`."""
    if request.param == "llvm_ir":
        return {"llvm_ir": product_in_llvm("marked", 1000)}
    return {"object_file": request.getfixturevalue("object_file")}


def marks(kernel, **options):
    """How often the marked function added to each element of a matrix product."""
    program = kernel.original if isinstance(kernel, edgec.Schedule) else kernel
    a, b = (np.random.default_rng(0).integers(-9, 9, each.shape, "int32") for each in program.params[:2])
    (c,) = edgec.build(kernel, "cortex-a53", **options).run(a, b, parallel="threads" in options)
    count, error = np.divmod(c - a @ b, 1000)
    assert not error.any()
    return count


@pytest.mark.parametrize("declared", [{"semantics": product}, {"operands": OPERANDS}], ids=["semantics", "opaque"])
@pytest.mark.parametrize("tail", ["guard", "peel", "pad"])
def test_tails(marked, declared, tail):
    edgec.register_intrinsic("marked", **declared, **marked)
    schedule = matmul(5, 11, 7)
    if tail == "pad":
        schedule.pad_einsum("C", [2, 4, 3])
    loops, inner = schedule.get_loops("C"), []
    schedule.decompose_reduction("C", loops[0])
    for size in (2, 4, 3):
        loop = schedule.get_loops("C")[2 * len(inner)]
        outer, tile = schedule.split(loop, [None, size], "peel" if tail == "peel" else "guard")
        if inner and tail == "peel":
            for shared in reversed(inner):
                schedule.distribute(shared)
        schedule.reorder(outer, *inner, tile)
        inner.append(tile)
    schedule.tensorize(inner[0], "marked")
    whole = np.full((5, 11), 3) if tail == "pad" else np.pad(np.full((4, 8), 2), [(0, 1), (0, 3)])
    np.testing.assert_array_equal(marks(schedule), whole)


def test_a_tile_that_is_wider_than_the_matrix_runs_the_loops(marked):
    edgec.register_intrinsic("marked", product, **marked)
    schedule = matmul(3, 3, 6)
    schedule.auto_tensorize("C", "marked")
    assert not marks(schedule).any()


def test_the_matcher_finds_an_intrinsic_with_semantics(marked):
    edgec.register_intrinsic("marked", product, **marked)
    assert (marks(matmul(4, 8, 9).program) == 3).all()


def test_a_product_too_small_for_the_routine_keeps_the_built_in_instruction():
    semantics = matmul(16, 16, 16, "float32").program
    text = "define void @large(ptr %a, ptr %b, ptr %c, i64 %x, i64 %y, i64 %z) { ret void }"
    edgec.register_intrinsic("large", semantics, llvm_ir=text)
    assert "fmla" in edgec.build(matmul(4, 8, 4, "float32").program, "cortex-a53").assembly


def test_llvm_ir_may_come_from_clang():
    flags = ["--target=aarch64-linux-gnu", "-O1", "-ffreestanding", "-ffixed-x18", "-S", "-emit-llvm"]
    text = call(need_tool("clang"), *flags, "-xc", "-", "-o", "-", input=SOURCE)
    edgec.register_intrinsic("marked", product, llvm_ir=text)
    assert (marks(matmul(4, 8, 6).program) == 2).all()


def test_the_matcher_stages_operands_and_results_that_lie_otherwise(object_file):
    edgec.register_intrinsic("product", product, object_file=object_file)
    a, b, k = te.placeholder((7, 2, 5), "int32"), te.placeholder((9, 7), "int32"), te.reduce_axis(7)
    x, y = (np.random.default_rng(0).integers(-9, 9, each.shape, "int32") for each in (a, b))
    c = te.compute((9, 5, 2), lambda j, i, n: te.sum(b[j, k] * (a[k, n, i] + 1), k))
    library = edgec.build(te.create_prim_func([a, b, c]), "cortex-a53", constants={b.name + "_1": y})
    assert "product" in library.assembly
    np.testing.assert_array_equal(library.run(x)[0], np.einsum("jk,kni->jin", y, x + 1))


def test_a_routine_works_on_cached_tiles_and_in_threads(marked):
    edgec.register_intrinsic("marked", operands=OPERANDS, **marked)
    schedule = matmul(6, 8, 6)
    i, j, k = schedule.get_loops("C")
    i0, j0, k0, i1, _, _ = schedule.tile([i, j, k], [2, 4, 3])
    schedule.reverse_compute_at(schedule.cache_write("C", 0, "register"), j0)
    schedule.compute_at(schedule.cache_read("C", "A", "register"), k0)
    schedule.compute_at(schedule.cache_read("C", "B", "local"), j0)
    schedule.decompose_reduction("C", k0)
    schedule.parallel(i0)
    schedule.tensorize(i1, "marked")
    assert (marks(schedule, threads=2) == 2).all()


def test_an_object_keeps_its_symbols_and_llvm_ir_adds_none(marked, tmp_path):
    edgec.register_intrinsic("mine", product, symbol="marked", **marked)
    edgec.build({"one": matmul(2, 4, 3).program, "two": matmul(4, 4, 3).program}, "cortex-a53", name="k").export(
        tmp_path
    )
    listed = call(need_tool("aarch64-linux-gnu-nm"), "-g", "--defined-only", "-j", tmp_path / "libk.a").split()
    foreign = sorted(name for name in listed if not name.startswith("k_"))
    assert foreign == (["marked", "product"] if "object_file" in marked else [])


GUARDS = ["i == 1", "j == k", "k == 0 and j < 3", "j <= i", "k != 1", "A[k] > 0", "A[0] > 0"]


@pytest.mark.parametrize("guard", GUARDS)
def test_a_guard_inside_the_tile_is_not_lost(guard):
    edgec.register_intrinsic("product", product, llvm_ir=product_in_llvm("product", 0))
    schedule = kernel(f"for i, j, k in T.grid(2, 4, 3):\n if {guard}:\n  N[i, j] += M[i, k] * M[k + 4, j]")
    schedule.tensorize(schedule.get_loops("N")[0], "product")
    assert "exactly equal" in edgec.build(schedule, "cortex-a53").check()


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("N[i, j] += M[i, k] + M[k + 4, j]", "not this expression"),
        ("N[i, j] += M[i, k] * M[j, k]", "M is not laid out as its operand b"),
        ("N[i, j] += (M[i, k] + 1) * M[k, j]", "not a plain load"),
        ("C[i + j] += M[i, k] * M[k + 4, j]", "same element of C"),
    ],
)
def test_a_nest_that_differs_from_the_semantics_is_refused(body, reason):
    edgec.register_intrinsic("product", product, llvm_ir=product_in_llvm("product", 0))
    schedule = kernel(f"for i, j, k in T.grid(2, 4, 3):\n {body}")
    with pytest.raises(edgec.ScheduleError, match=reason):
        schedule.tensorize(schedule.get_loops(body[0])[0], "product")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("for i in range(8):\n B[i] = A[i] * 2", r"it takes int32\[4\], and the loops touch int32\[8\]"),
        ("for i in range(4):\n B[i] = M[i, 0] * 2", "stride of 8"),
        ("for i in range(4):\n B[i] = A[i] + C[i]", "only reads 1, but the loops write 1 and only read 2"),
        ("for i in range(4):\n B[i] += A[i]", 'declare "update"'),
    ],
)
def test_a_nest_that_differs_from_the_opaque_operands_is_refused(body, reason):
    edgec.register_intrinsic("double", operands=[((4,), "int32", "read"), ((4,), "int32", "write")], llvm_ir=DOUBLE)
    schedule = kernel(body)
    with pytest.raises(edgec.ScheduleError, match=reason):
        schedule.tensorize(schedule.get_loops("B")[0], "double")
    with pytest.raises(edgec.ScheduleError, match="is opaque"):
        schedule.auto_tensorize("B", "double")


@pytest.mark.parametrize(
    "body",
    [
        "sum = 0\n for _ in range(2):\n  sum += A[i + 1]\n B[i] = sum",
        "if A[i] > 0:\n  B[i] = A[i] * 2\n else:\n  B[i] = A[i] + A[i]",
    ],
)
def test_an_opaque_nest_may_have_variables_and_branches_of_its_own(body):
    edgec.register_intrinsic("double", operands=[((4,), "int32", "read"), ((4,), "int32", "write")], llvm_ir=DOUBLE)
    schedule = kernel(f"for i in range(4):\n {body}")
    schedule.tensorize(schedule.get_loops("B")[0], "double")
    library = edgec.build(schedule, "cortex-a53")
    assert "@double" in library.llvm_ir and "exactly equal" in library.check()


def test_an_opaque_routine_takes_an_init_only_with_the_whole_sum(marked):
    edgec.register_intrinsic("marked", operands=OPERANDS, **marked)
    schedule = matmul(2, 4, 6)
    *_, i1, _, _ = schedule.tile(schedule.get_loops("C"), [2, 4, 3])
    with pytest.raises(edgec.ScheduleError, match="decompose_reduction"):
        schedule.tensorize(i1, "marked")


def semantics(body, more=""):
    return T.from_source(f'def f(x: T.Buffer(4, "int32"), y: T.Buffer(4, "int32"){more}):\n {body}')


LOOP = "for i in range(4):\n  "
TWICE = semantics(LOOP + "y[i] = x[i] * 2")


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ({"name": "sdot", "symbol": "double"}, "built-in"),
        ({"name": "two words"}, "C identifiers"),
        ({"name": TWICE}, "C identifiers"),
        ({"operands": OPERANDS}, "one of semantics and operands"),
        ({"llvm_ir": None}, "one of llvm_ir and object_file"),
        ({"llvm_ir": None, "object_file": "absent.o"}, "cannot read absent.o"),
        ({"llvm_ir": None, "object_file": __file__}, "not an AArch64 object"),
        ({"llvm_ir": DOUBLE.encode()}, "must be text"),
        ({"symbol": "other"}, r"define void @other\(ptr, ptr\)"),
        ({"semantics": product}, r"define void @double\(ptr, ptr, ptr, i64, i64, i64\)"),
        ({"features": "dotprod"}, "a list"),
        ({"semantics": lambda x: x}, "must be a program"),
        ({"semantics": None, "operands": [((4,), "int32")]}, "must be like"),
        ({"semantics": None, "operands": [((4,), "int", "read")]}, "must be like"),
        ({"semantics": None, "operands": [((0.5,), "int32", "write")]}, "must be like"),
        ({"semantics": None, "operands": [((4,), "int32", "read")] * 2}, "writes nothing"),
        ({"semantics": semantics(LOOP + "y[i] = x[i]\n  y[i] *= 2")}, "one statement"),
        ({"semantics": semantics(LOOP + "with T.block():\n   T.where(i < 3)\n   y[i] = x[i]")}, "one statement"),
        ({"semantics": semantics(LOOP + "y[i] = x[i] + x[3 - i]")}, "one place"),
        ({"semantics": semantics(LOOP + "y[i] = x[i] + y[0]")}, "one place"),
        ({"semantics": semantics(LOOP + "y[i] = x[i]", ', z: T.Buffer(4, "int32")')}, "does not use z"),
    ],
)
def test_a_bad_registration_is_refused(arguments, reason):
    with pytest.raises(edgec.EdgecError, match=reason):
        edgec.register_intrinsic(**{"name": "double", "semantics": TWICE, "llvm_ir": DOUBLE, **arguments})
    assert not registered_intrinsics()


def test_an_object_that_lacks_the_function_is_refused(object_file):
    with pytest.raises(edgec.UsageError, match=r"does not define absent\. It defines marked, product"):
        edgec.register_intrinsic("absent", product, object_file=object_file)


def test_an_object_that_needs_libc_is_refused(tmp_path):
    source = "int rand(void); void product(int *a, int *b, int *c) { *c = rand(); }"
    edgec.register_intrinsic("product", product, object_file=compile_c(tmp_path / "impure.o", source))
    with pytest.raises(edgec.UsageError, match="needs rand, which the archive does not define"):
        edgec.build(matmul(2, 4, 3).program, "cortex-a53")


def test_an_object_with_a_damaged_table_of_sections_links_or_is_refused(object_file, tmp_path):
    whole, rng, refusals = object_file.read_bytes(), np.random.default_rng(0), 0
    table = int.from_bytes(whole[40:48], "little")
    for place in [*range(40, 48), *range(58, 64), *rng.choice(range(table, len(whole)), 150)]:
        (path := tmp_path / "damaged.o").write_bytes(whole[:place] + b"\xff" + whole[place + 1 :])
        try:
            content = read_object("product", path, "product")
        except edgec.UsageError:
            refusals += 1
        else:
            assert load_target("cortex-a53").isa.frame_bytes(content) >= 0
    assert 0 < refusals < 150
