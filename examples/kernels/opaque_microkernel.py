"""A product of 13 x 10 x 7 on a 4 x 4 microkernel that edgec knows only by its operands' shapes."""

import numpy as np

import edgec
from edgec import te

M, N, K = 13, 10, 7

# c[i, j] += a[i] * b[j]. After the pointers comes the row stride of each operand that has rows. A function in an
# object file is registered in the same way, with object_file= in place of llvm_ir=.
OUTER_PRODUCT = """
define void @outer_4x4(ptr %a, ptr %b, ptr %c, i64 %c_stride) {
entry:
  %right = load <4 x float>, ptr %b, align 4
  br label %row
row:
  %i = phi i64 [0, %entry], [%next, %row]
  %a_i = getelementptr float, ptr %a, i64 %i
  %left = load <1 x float>, ptr %a_i, align 4
  %lefts = shufflevector <1 x float> %left, <1 x float> poison, <4 x i32> zeroinitializer
  %offset = mul i64 %i, %c_stride
  %c_i = getelementptr float, ptr %c, i64 %offset
  %old = load <4 x float>, ptr %c_i, align 4
  %product = fmul <4 x float> %lefts, %right
  %new = fadd <4 x float> %old, %product
  store <4 x float> %new, ptr %c_i, align 4
  %next = add i64 %i, 1
  %done = icmp eq i64 %next, 4
  br i1 %done, label %exit, label %row
exit:
  ret void
}
"""
edgec.register_intrinsic(
    "outer_4x4",
    operands=[((4,), "float32", "read"), ((4,), "float32", "read"), ((4, 4), "float32", "update")],
    llvm_ir=OUTER_PRODUCT,
)

A = te.placeholder((K, M), "float32", name="A")
B = te.placeholder((K, N), "float32", name="B")
k = te.reduce_axis((0, K), name="k")
C = te.compute((M, N), lambda i, j: te.sum(A[k, i] * B[k, j], axis=k), name="C")

schedule = edgec.Schedule(te.create_prim_func([A, B, C]))
rows, columns, depth = schedule.get_loops("C")
schedule.decompose_reduction("C", rows)
i0, i1 = schedule.split(rows, [None, 4])
j0, j1 = schedule.split(columns, [None, 4])
schedule.reorder(i0, j0, depth, i1, j1)
schedule.tensorize(i1, "outer_4x4")  # whole tiles call the microkernel; those that the edge cuts run the loops

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal(A.shape, "float32"), rng.standard_normal(B.shape, "float32")
    library = edgec.build(schedule, target="cortex-a72")
    (c,) = library.run(a, b)

    np.testing.assert_allclose(c, a.T @ b, atol=1e-5)
    print("the microkernel's product equals NumPy's")
