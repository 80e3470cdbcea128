"""Everyday slips that must cost the user neither a file nor a wrong figure."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from edgec.driver.arrays import shape_cure
from tests.support.command import edgec
from tests.support.firmware import call
from tests.support.needs import need_tool

A76 = ("--target", "cortex-a76")
SOME_ROWS = """from edgec import script as T

# r\xe9sum\xe9
@T.prim_func
def rows(m: T.Buffer((), "int32"), A: T.Buffer((32, 8), "float32"), C: T.Buffer((32,), "float32")):
    for i in range(m[()]):
        C[i] = 0
        for k in range(8):
            C[i] += A[i, k] * A[i, k]
"""


@pytest.fixture(autouse=True)
def kernel_and_inputs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("k.py").write_text(SOME_ROWS, "utf-8")
    np.savez("in.npz", A=np.ones((32, 8), "float32"), m=np.int32(32), C=np.zeros(32, "float32"))


@pytest.mark.parametrize("words", ["bench", "tune --records r.jsonl --trials 0 --jobs 1"])
def test_a_loop_whose_bound_is_data_is_timed_only_on_given_inputs(words):
    command = (*words.split(), "k.py", *A76, "--json")
    assert re.search("bound from m.*--input", edgec(*command, status=2).stderr)
    result = json.loads(edgec(*command, "--input", "in.npz").stdout)
    total = result["entries"][0]["total"] if words == "bench" else {"value": result["cost"]}
    assert total["value"] > 32 and (total.get("share_of_peak") or 0) <= 1


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
def test_a_kernel_file_in_any_usual_encoding_runs(encoding):
    Path("k.py").write_text(SOME_ROWS, encoding, newline="\r\n")
    result = json.loads(edgec("run", "k.py", *A76, "-i", "in.npz", "-o", "y.npz", "--json", "--no-cache").stdout)
    assert result["outputs"] == [{"name": "C", "dtype": "float32", "shape": [32]}]
    assert (np.load(result["file"])["C"] == 8).all()


@pytest.mark.parametrize("output", ["in.npz", "./link.npz"])
def test_run_keeps_its_own_input(output):
    Path("link.npz").symlink_to("in.npz")
    assert "holds the inputs" in edgec("run", "k.py", *A76, "-i", "in.npz", "-o", output, status=2).stderr
    assert np.load("in.npz")["m"] == 32


@pytest.mark.parametrize(
    ("given", "wanted", "right"),
    [
        ((1, 8, 8, 3), (1, 3, 8, 8), lambda x: x.transpose(0, 3, 1, 2)),
        ((1, 3, 8, 8), (1, 8, 8, 3), lambda x: x.transpose(0, 2, 3, 1)),
        ((6, 8, 3), (1, 3, 6, 8), lambda x: x.transpose(2, 0, 1)[None]),
        ((1, 1, 4, 5), (5, 4), lambda x: x[0, 0].T),
    ],
)
def test_the_advice_for_another_layout_gives_the_right_array(given, wanted, right):
    array = np.arange(np.prod(given)).reshape(given)
    advised = eval(shape_cure(given, wanted).partition(": use ")[2], {"array": array})
    np.testing.assert_array_equal(advised, right(array), strict=True)


def test_names_that_differ_in_case_have_their_own_include_guards():
    names = ("net", "Net", "NET")
    for number, name in enumerate(names):
        edgec("compile", "k.py", *A76, "--name", name, "-o", number)
    lines = [f'#include "{number}/{name}.h"\nint (*use{number})() = {name}_run;' for number, name in enumerate(names)]
    Path("all.c").write_text("\n".join(lines))
    call(need_tool("gcc"), "-std=c99", "-Werror", "-fsyntax-only", "all.c")


def test_the_emulator_says_when_memory_runs_out():
    script = """
import resource, numpy, psutil, edgec
from edgec import te
from edgec.devices import emulator
x = te.placeholder((4,), "int32")
y = te.compute((200_000_000,), lambda i: x[0] + i)
library = edgec.build(te.create_prim_func([x, y]), "cortex-a76")
session = emulator.Emulator("cortex-a76").load(library.binary)
for spare in (50, 500):
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (spare << 20), -1))
    try:
        session.run([numpy.zeros(4, "int32")])
    except edgec.DeviceError as error:
        print(error)"""
    assert call(sys.executable, "-c", script).count("the emulator ran out of memory") == 2
