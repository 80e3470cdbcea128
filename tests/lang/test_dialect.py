from __future__ import annotations

import os
import subprocess
import sys
import textwrap

import numpy as np
import pytest

from edgec import script as T
from edgec.analysis.validate import validate
from edgec.errors import ProgramError
from edgec.ir.interpreter import interpret
from edgec.ir.visit import blocks
from tests.support.needs import need_module
from tests.support.python_kernels import BODIES, HEADER, kernel_text


@pytest.mark.parametrize("name", BODIES)
def test_kernels_compute_what_python_does(name):
    body = textwrap.dedent(BODIES[name])
    program = T.from_source(kernel_text(body))
    validate(program)
    assert T.structurally_equal(T.from_source(T.to_script(program)), program)
    for seed in range(5):
        arrays = dict(zip("AB", np.random.default_rng(seed).integers(-9, 9, (2, 8), "int32"), strict=True))
        got = interpret(program, arrays)
        exec(body, dict(arrays))
        for written, array in got.items():
            np.testing.assert_array_equal(array, arrays[written])


def test_a_bare_statement_is_a_block_named_after_its_buffer():
    @T.prim_func
    def f(A: T.Buffer((4, 4)), S: T.Buffer(4)):
        for i in range(1, 4):
            S[i] = 0
            for k in range(i):
                S[i] += A[i, k]
        with T.block("A"):
            S[0] = 1
        A[0, 0] = 1

    assert [(b.name, [(it.start, it.stop, it.kind) for it in b.iterators]) for b in blocks(f.body)] == [
        ("S", [(1, 4, "spatial")]),
        ("S_1", [(1, 4, "spatial"), (0, 3, "reduce")]),
        ("A", []),
        ("A_1", []),
    ]


def test_nested_blocks_take_in_the_outer_variables_that_they_use():
    @T.prim_func
    def f(A: T.Buffer((4, 6), "int32"), S: T.Buffer(4, "int32")):
        for i, k0 in T.grid(4, 2):
            with T.block("outer"):
                vk = T.axis.reduce(2, k0)
                T.reads(A[i, vk * 3 : vk * 3 + 3], S[i])
                with T.init():
                    S[i] = 100
                for k1 in range(3):
                    with T.block("inner"):
                        column = T.axis.reduce(6, vk * 3 + k1)
                        T.where(column < 5)
                        S[i] += A[i, column]

    validate(f)
    a = np.arange(24, dtype="int32").reshape(4, 6)
    np.testing.assert_array_equal(interpret(f, {"A": a})["S"], a[:, :5].sum(1) + 100)


@pytest.mark.parametrize("negate", [False, True])
def test_surrounding_names_are_constants(negate):
    size, squares = np.int64(5), np.arange(5, dtype="int16") ** 2

    def halve(x):
        return x >> 1

    @T.prim_func
    def f(A: T.Buffer((size,), "int16")):
        sign = 1
        if negate:
            sign = -1
        for i in range(A.shape[0]):
            A[i] = halve(squares[i] + squares[4]) * sign

    assert list(f.constants) == ["squares"] and len(blocks(f.body)) == 1
    np.testing.assert_array_equal(interpret(f, {})["A"], (squares + 16) // 2 * (-1 if negate else 1))


def test_an_error_shows_its_line():
    with pytest.raises(ProgramError) as caught:

        @T.prim_func
        def f(A: T.Buffer(4, "int8")):
            for i in range(4):
                A[i] = 2 * (A[i] + 300)

    where, line, underline = str(caught.value).splitlines()
    assert where.startswith(f"{__file__}:{caught.tb.tb_lineno + 3}: 300 does not fit int8")
    assert line[underline.index("^") : len(underline)] == "A[i] + 300"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("A[0] = 1.5", "A holds int32"),
        ("A[0] = B[0] * 0.5", r'astype\("int32"\)'),
        ("A[0:2] = 1", "one element at a time"),
        ("A[0] = B", "Index it"),
        ("A[0] = n", "n is not defined"),
        ("A[0] == 1", "no effect"),
        ("A = 1", "cannot be assigned"),
        ("C = A", "one name"),
        ("while True: pass", "never ends"),
        ("return A", "returns nothing"),
        ("if A[0]: pass", "must be a bool"),
        ("if A: pass", "one bool"),
        ("if A[0] > 0: x = 1\nA[0] = x", "give it a value before"),
        ("for i in A: pass", "runs over range"),
        ("for i in T.grid(2, 2): pass", "each of its 2 loops"),
        ("for i in range(4): i = 2", "cannot be assigned"),
        ("for i in range(0, 4, A[0]): pass", "step"),
        ("for i in range(A[0], 8, 2): A[0] = 1", "overwrites what its bounds"),
        ("X = T.alloc_buffer((A[0],))", "known at compile time"),
        ("X = T.alloc_buffer(4, T.Buffer)", "not an element type"),
        ("x: T.int8 = A[0]", "expected int8 but got int32"),
        ("vi = T.axis.spatial(4, 0)", "belongs at the start"),
        ('with T.block("b"):\n    A[0] = 1\n    T.where(True)', "belongs at the start"),
        ('with T.block("b"): pass\nwith T.block("b"): pass', "in use already"),
        ('with T.block("b"): v = T.axis.remap("S", [3])', "plain loop variables"),
        ("A[0] = [x for x in B]", "kind of expression"),
        ("A[0] = 9 ** 9 ** 9", "too large"),
        ("A[0] = (1", "not valid Python"),
    ],
)
def test_mistakes_name_their_line_and_cure(body, message):
    with pytest.raises(ProgramError, match=rf"^k\.py:{2 + body.count(chr(10))}: .*{message}"):
        T.from_source(kernel_text(body), filename="k.py")


@pytest.mark.parametrize(
    "text",
    [
        "open({path!r}, 'w')",
        "x = open({path!r}, 'w')",
        "import pathlib\nx = pathlib.Path({path!r}).touch()",
        HEADER + "    A[0] = open({path!r}, 'w')",
        HEADER + "    A[0] = T.exp.__globals__",
        HEADER + "    A[0] = A.buffer",
        HEADER + "    A[0] = T.Value",
    ],
)
def test_from_source_runs_nothing(text, tmp_path):
    with pytest.raises(ProgramError):
        T.from_source(text.format(path=str(tmp_path / "made")))
    assert not list(tmp_path.iterdir())


def test_from_source_takes_a_whole_file():
    text = """
        import edgec.script as S
        M, N = 2, 3
        @S.prim_func
        def first(A: S.Buffer((M, N))): pass
        N = N * 2
        def second(A: S.Buffer((M, N))): pass
    """
    assert [T.from_source(text, name).params[0].shape for name in ("first", "second")] == [(2, 3), (2, 6)]
    with pytest.raises(ProgramError, match="defines first, second"):
        T.from_source(text)


FILELESS = """from edgec import script as T
@T.prim_func
def fill(A: T.Buffer(4, "int32")):
    for i in range(4):
        A[i] = T.max(i, 7)

print(T.to_script(fill))
"""


def test_a_function_defined_by_exec(capsys):
    lookalike = FILELESS.replace("7", "8")
    for text in (FILELESS, lookalike):
        exec(text, {})
    first, second = capsys.readouterr().out.split("@T.prim_func")[1:]
    assert "T.max(vi, 7)" in first and "T.max(vi, 8)" in second


def test_a_function_defined_on_the_command_line_or_standard_input(tmp_path):
    def python(*arguments, **streams):
        return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **streams)

    (tmp_path / "script").write_text(FILELESS)
    with (tmp_path / "script").open() as script:
        assert "T.max(vi, 7)" in python("-", stdin=script).stdout
    assert "T.max(vi, 7)" in python("-c", FILELESS).stdout
    assert "pass its text to T.from_source" in python("-", input=FILELESS).stderr


def test_a_function_typed_at_the_prompt(tmp_path):
    need_module("readline")
    keyboard, terminal = os.openpty()
    with subprocess.Popen(
        [sys.executable, "-q"],
        stdin=terminal,
        stdout=terminal,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "HOME": str(tmp_path), "TERM": "dumb"},
    ) as python:
        typed = FILELESS.replace("print(T.to_script(fill))", f"open('{tmp_path}/out', 'w').write(T.to_script(fill))")
        os.write(keyboard, f"{typed}exit()\n".encode())
        try:
            python.wait(120)
        finally:
            python.kill()
            os.close(keyboard)
            os.close(terminal)
    assert "T.max(vi, 7)" in (tmp_path / "out").read_text()


@pytest.mark.parametrize(
    ("first", "dtype", "kept"),
    [
        ("0", "int8", "int32"),
        ("0", "int64", "int64"),
        ("0", "float16", "float16"),
        ("0", "float32", "float32"),
        ("0.0", "float16", "float32"),
        ("0.1", "float64", "float64"),
    ],
)
def test_a_variable_that_starts_as_a_number_takes_the_type_that_it_needs(first, dtype, kept):
    header = f"def f(A: T.Buffer(4, {dtype!r}), B: T.Buffer((), {kept!r})):\n"
    rest = "\n for i in range(4):\n  total += A[i]\n B[()] = total"
    plain, typed = (T.from_source(f"{header} total{note} = {first}{rest}") for note in ("", f": T.{kept}"))
    assert T.structurally_equal(plain, typed)


@pytest.mark.parametrize("after", ["for i in range(4):\n  x += A[i]", "for i in range(4):\n  x += 1\n x = x + A[0]"])
def test_a_variable_with_a_type_keeps_it(after):
    with pytest.raises(ProgramError, match=r"x holds int32: .* Or start it as `x: T.float32 = ...`"):
        T.from_source(f'def f(A: T.Buffer(4, "float32")):\n x: T.int32 = 0\n {after}')
