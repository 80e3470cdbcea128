import os
import textwrap

from edgec import script as T
from edgec import te
from edgec.ir.visit import blocks
from tests.support.random_statements import random_program

CASES = int(os.environ.get("EDGEC_FUZZ_CASES", "300"))


def test_random_programs_parse_back_equal_and_keep_their_names():
    for seed in range(CASES):
        program = random_program(seed)
        text = T.to_script(program)
        parsed = T.from_source(text)
        assert T.structurally_equal(parsed, program), f"seed {seed}\n{text}"
        assert [buffer.name for buffer in parsed.params] == [buffer.name for buffer in program.params]
        assert [block.name for block in blocks(parsed.body)] == [block.name for block in blocks(program.body)]


def test_a_scheduled_program_prints_as_it_was_written():
    text = textwrap.dedent("""\
        @T.prim_func
        def rows(A: T.Buffer((7, 9), "int8", scope="constant", bounds=(-127, 127)), B: T.Buffer((7,), "int32")):
            for i0 in T.parallel(2, annotations={"note": "x"}):
                sums = T.alloc_buffer((7,), "int32", scope="register")
                for i1, k in T.grid(4, 9):
                    with T.block("sums"):
                        vi = T.axis.spatial(7, i0 * 4 + i1)
                        vk = T.axis.reduce(9, k)
                        T.where(i0 * 4 + i1 < 7)
                        T.reads(A[vi, vk], sums[vi:vi + 2])
                        with T.init():
                            sums[vi] = 0
                        sums[vi] = sums[vi] + A[vi, vk].astype("int32")
                for i in T.vectorized(i0 * 4, T.min(i0 * 4 + 4, 7)):
                    with T.block("B"):
                        vi = T.axis.spatial(7, i)
                        B[vi] = -(sums[vi] - (3 - vi)) >> 2
    """)
    assert T.to_script(T.from_source(text)) == text


def test_shared_subexpressions_print_once():
    x = te.placeholder(4)
    program = te.create_prim_func([x, te.compute(4, lambda i: te.erf(te.tanh(te.exp(te.log(x[i] ** x[0])))))])
    text = T.to_script(program)
    assert len(text) < 10_000
    assert T.structurally_equal(T.from_source(text), program)
