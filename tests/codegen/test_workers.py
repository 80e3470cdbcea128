"""Nothing that LLVM does ends the process that asked."""

import pytest

from edgec.codegen import workers
from edgec.codegen.workers import compile_assembly, compile_object
from edgec.errors import CompileError
from edgec.target import load_target

DOT = """
declare <4 x i32> @llvm.aarch64.neon.sdot.v4i32.v16i8(<4 x i32>, <16 x i8>, <16 x i8>)
define <4 x i32> @f(<4 x i32> %c, <16 x i8> %a, <16 x i8> %b) {
  %sum = call <4 x i32> @llvm.aarch64.neon.sdot.v4i32.v16i8(<4 x i32> %c, <16 x i8> %a, <16 x i8> %b)
  ret <4 x i32> %sum
}
"""
A53, A76 = load_target("cortex-a53"), load_target("cortex-a76")


def test_an_abort_becomes_an_error_and_the_next_compile_works():
    with pytest.raises(CompileError, match=r"LLVM stopped.*Cannot select"):
        compile_object(DOT, A53)
    assert "sdot" in compile_assembly(DOT, A76)


@pytest.mark.parametrize("text", ["not LLVM", "define i32 @f() {\n  ret i64 0\n}"])
def test_malformed_ir_is_an_error(text):
    with pytest.raises(CompileError, match="LLVM rejected"):
        compile_object(text, A76)


def test_a_worker_that_died_while_idle_is_replaced():
    expected = compile_object(DOT, A76)
    for worker in workers._idle:
        worker._process.kill()
        worker._process.wait()
    assert compile_object(DOT, A76) == expected
