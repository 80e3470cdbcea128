"""Kernels as TVM's tutorials and its printer spell them mean what edgec's own spellings do."""

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.ir.interpreter import interpret


def test_a_kernel_in_tvm_script():
    @T.prim_func
    def theirs(a: T.handle, B: T.Buffer((T.int64(6), T.int64(5)), "int8"), c: T.handle) -> None:
        T.func_attr({"global_symbol": "main", "tir.noalias": T.bool(True)})
        C = T.match_buffer(c, [4, 5], dtype="int32")
        A = T.match_buffer(a, (4, 6), "int8")
        Y = T.alloc_buffer([4, 5], dtype="int32", scope="local")
        for i, j, k in T.grid(T.int64(4), T.int64(5), 6):
            with T.block("Y"):
                vi = T.axis.spatial(T.int64(4), i)
                vj, vk = T.axis.remap("SR", [j, k])
                T.reads([A[vi, vk], B[vk, vj]])
                T.writes([Y[vi, vj]])
                with T.init():
                    Y[vi, vj] = T.min_value("int32")
                Y[vi, vj] = T.max(Y[vi, vj], T.Cast("int32", A[vi, vk]) * T.Cast("int32", B[vk, vj]))
        for n in T.serial(0, 20):
            C[T.floordiv(n, 5), T.floormod(n, 5)] = T.Select(n < 3, Y[T.int64(0), n % 5], T.max_value("int8"))

    @T.prim_func
    def ours(A: T.Buffer((4, 6), "int8"), B: T.Buffer((6, 5), "int8"), C: T.Buffer((4, 5), "int32")):
        Y = T.alloc_buffer((4, 5), "int32")
        for i, j, k in T.grid(4, 5, 6):
            with T.block("Y"):
                vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                T.reads(A[vi, vk], B[vk, vj])
                T.writes(Y[vi, vj])
                with T.init():
                    Y[vi, vj] = -(2**31)
                Y[vi, vj] = max(Y[vi, vj], T.int32(A[vi, vk]) * B[vk, vj])
        for n in range(20):
            C[n // 5, n % 5] = Y[0, n % 5] if n < 3 else T.int8(127)

    assert T.to_script(theirs) == T.to_script(ours).replace("ours", "theirs")


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("pass", "a needs a type"),
        ("A = T.match_buffer(a, 4)\n B = T.match_buffer(a, 4)", r"<source>:3: "),
        ("A = T.match_buffer(a, 4)\n B = T.match_buffer(A[0:2], 2)", "index the buffer"),
        ("A = T.match_buffer(a, 4, strides=[2, 1])", "strides"),
    ],
)
def test_a_handle_is_matched_once_to_a_dense_buffer(body, reason):
    with pytest.raises(edgec.ProgramError, match=reason):
        T.from_source(f"def f(a: T.handle):\n {body}")


def test_a_root_block_need_not_declare_what_it_touches():
    @T.prim_func
    def product(A: T.Buffer((4, 8), "float32"), B: T.Buffer((8, 8), "float32"), C: T.Buffer((4, 8), "float32")):
        with T.block("root"):
            T.reads()
            T.writes()
            for i, j, k in T.grid(4, 8, 8):
                with T.block("C"):
                    vi, vj, vk = T.axis.remap("SSR", [i, j, k])
                    with T.init():
                        C[vi, vj] = T.float32(0)
                    C[vi, vj] = C[vi, vj] + A[vi, vk] * B[vk, vj]

    library = edgec.build(product, "cortex-a53")
    assert "fmla" in library.assembly and library.check()


def test_tensor_expressions():
    x = te.placeholder((2, 3), name="X")
    y = te.compute(
        (6,),
        lambda n: te.min(te.rsqrt(x[te.indexdiv(n, 3), te.indexmod(n, 3)]), te.max_value("float16")),
        name="Y",
        tag="elemwise",
    )
    values = np.arange(6, dtype="float32").reshape(2, 3)
    result = interpret(te.create_prim_func([x, y]), {"X": values})["Y"]
    np.testing.assert_array_equal(result, [65504, *(1 / np.sqrt(values.ravel()[1:]))])
