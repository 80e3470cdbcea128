"""`edgec.build` and what it returns."""

import re

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.devices import comparison
from edgec.driver import model_check
from tests.support.needs import CHECKOUT
from tests.support.samples import digits_model, matmul, scaled

X = np.arange(37, dtype="int32")


@T.prim_func
def prefix_sums(A: T.Buffer((37,), "int32")):
    for i in range(1, 37):
        A[i] = A[i - 1] + A[i]


@pytest.mark.parametrize("target", ["cortex-a76", "cortex-a53"])
@pytest.mark.parametrize("least", [-128, -127])
def test_constants_leave_the_signature_and_keep_the_result(target, least):
    program, a, b, _ = matmul()
    a[0], b[:, 0] = -128, least
    b = np.maximum(b, least)
    library = edgec.build(program, target=target, name="mm", constants={"B": b})
    np.testing.assert_array_equal(library.run(a)[0], a.astype("int32") @ b)
    assert "int mm_run(const int8_t *a, int32_t *c, void *workspace);" in library.header
    assert ("bounds=(-127, 127)" in library.script) == (least == -127)
    assert ("sdot" in library.assembly) == (target == "cortex-a76")
    assert "exactly equal" in library.check()


def test_a_schedule_is_built_as_it_stands_even_with_constants():
    program, a, b, product = matmul()
    schedule = edgec.Schedule(program)
    i, j, _ = schedule.get_loops(schedule.get_block("C"))
    schedule.reorder(j, i)
    library = edgec.build(schedule, target="cortex-a76", constants={"B": b})
    np.testing.assert_array_equal(library.run(a)[0], product)
    assert "sdot" not in library.llvm_ir


def test_a_buffer_that_is_updated_comes_back_as_a_copy():
    given = X.copy()
    library = edgec.build(prefix_sums, board="rpi4")
    np.testing.assert_array_equal(library.run(given)[0], np.cumsum(X))
    np.testing.assert_array_equal(given, X)
    assert (library.name, library.target) == ("prefix_sums", "cortex-a72")


def test_several_kernels_share_an_archive():
    library = edgec.build([scaled(), prefix_sums], target="cortex-a53", name="dsp")
    np.testing.assert_array_equal(library.run(X, entry="scale")[0], X * 3)
    np.testing.assert_array_equal(library.run(X, entry="dsp_prefix_sums")[0], np.cumsum(X))
    assert "int dsp_scale_run(" in library.header and "#define DSP_WORKSPACE_BYTES" in library.header
    assert "on 4 random inputs" in library.check()


def test_a_library_runs_on_a_board_that_has_its_features():
    program, a, b, product = matmul()
    with edgec.build(program, target="cortex-a76", threads=2) as library:
        np.testing.assert_array_equal(library.run(a, b, board="rpi5", parallel=True)[0], product)
        with pytest.raises(edgec.EdgecError, match="needs dotprod"):
            library.run(a, b, board="rpi4")


MISTAKES = {
    "say where the code will run": {"target": None},
    "Did you mean cortex-a76": {"target": "a76"},
    "such as 'my_net'": {"name": "my net"},
    "threads must be a whole number": {"threads": 0},
    "constants names 'X', which is no parameter. Did you mean x": {"constants": {"X": X}},
    r"must be int32 of shape \(37,\), not float64": {"constants": {"x": X * 1.0}},
    "writes y, so it cannot be constant": {"constants": {"y": X}},
    "constants must be a dict": {"constants": [X]},
    "does not exist": {"records": "absent.jsonl"},
    "records must be a path": {"records": 3},
    "a board is a profile's name": {"board": 3},
    "not a str.*edgec.compile": {"kernel": "model.tflite"},
    "not a Tensor.*create_prim_func": {"kernel": [te.placeholder((1,))]},
    "two kernels are named 'scale'": {"kernel": [scaled(), scaled()]},
    "distinct macros": {"kernel": {"a": scaled(), "A": scaled()}},
    "no kernel to build": {"kernel": []},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_its_cure(message):
    with pytest.raises(edgec.UsageError, match=message):
        edgec.build(**{"kernel": scaled(), "target": "cortex-a76", **MISTAKES[message]})


def test_an_access_outside_a_buffer_is_refused():
    x = te.placeholder((8,), "int32", name="x")
    with pytest.raises(edgec.ProgramError, match="x"):
        edgec.build(te.create_prim_func([x, te.compute((8,), lambda i: x[i + 1])]), target="cortex-a76")


@pytest.mark.parametrize(("dtype", "error"), [("int32", 1), ("int8", 1), ("float32", 0.02), ("float32", np.nan)])
def test_the_check_notices_one_wrong_element(monkeypatch, dtype, error):
    def interpret_wrongly(program, arrays, interpret=comparison.interpret):
        results = interpret(program, arrays)
        results["y"][36] += error
        return results

    monkeypatch.setattr(comparison, "interpret", interpret_wrongly)
    with pytest.raises(edgec.CompileError, match=r"'y' differs .* in 1 of 37 elements.*At \[36\]"):
        edgec.build(scaled(dtype=dtype), target="cortex-a76").check()


def test_fp16_does_not_loosen_the_check_of_an_integer_model(tmp_path, monkeypatch):
    run_node = model_check.run_node
    monkeypatch.setattr(model_check, "run_node", lambda *given: [output ^ 1 for output in run_node(*given)])
    with pytest.raises(edgec.CompileError, match="by up to 1"):
        edgec.compile(digits_model(tmp_path), "cortex-a76", fp16=True).check()


def test_the_check_finds_inputs_for_a_kernel_that_takes_indices():
    table, index = te.placeholder((3,), "float32", name="table"), te.placeholder((40,), "int32", name="index")
    picked = te.compute((40,), lambda i: table[index[i]], name="picked")
    assert "exactly equal" in edgec.build(te.create_prim_func([table, index, picked]), target="cortex-a53").check()


def test_every_public_name_exists_and_every_error_is_of_one_family():
    values = [getattr(edgec, name) for name in edgec.__all__]
    assert all(issubclass(value, edgec.EdgecError) for value in values if "Error" in value.__name__)
    assert not hasattr(edgec, "biuld")


def test_the_manual_names_all_that_is_public():
    manual = set(re.findall(r"\w+", "".join(page.read_text(encoding="utf-8") for page in CHECKOUT.glob("docs/*.md"))))
    assert {name for name in (*edgec.__all__, *vars(edgec.Library)) if not name.startswith("_")} <= manual
