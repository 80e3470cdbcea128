"""`--shared` under glibc's loader, and `--wheel` in Debian's arm64 Python."""

import os
import pickle
import zipfile

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.devices.loader import _erratum_padding
from edgec.package.shared import write_shared
from tests.support.c_binary import c_binary
from tests.support.command import edgec as command
from tests.support.firmware import call
from tests.support.needs import need_arm64_python, need_tool
from tests.support.onnx_models import OnnxNet
from tests.support.samples import digits_model, scaled
from tests.support.tflite_models import TfliteNet

SYSROOT = "/usr/aarch64-linux-gnu"
n, pitch = te.var("n", max=100), te.var("pitch")


@T.prim_func
def saxpy(alpha: T.float32, x: T.Buffer((n,), "float32"), y: T.Buffer((n,), "float32")):
    for i in range(n):
        y[i] += alpha * x[i]


def kernels():
    rows = te.placeholder((n, 5), "uint8", name="rows", strides=(pitch, 1))
    table, index = te.placeholder((3,), "int32", name="table"), te.placeholder((2,), "int32", name="index")
    big, k = te.placeholder((192, 192), "float32", name="big"), te.reduce_axis((0, 192))
    return {
        "saxpy": saxpy,
        "halve": te.create_prim_func([rows, te.compute((n // 2, 5), lambda i, j: rows[2 * i, j] + 1)]),
        "pick": te.create_prim_func([table, index, te.compute((2,), lambda i: table[index[i]])]),
        "square": te.create_prim_func([big, te.compute((192, 192), lambda i, j: te.sum(big[i, k] * big[k, j], k))]),
    }


def running_sum(folder):
    net = TfliteNet()
    handle, old = net.tensor("resource"), net.tensor("float32", shape=(3,))
    net.add("VAR_HANDLE", [], [handle], "VarHandle", sharedName="sum")
    net.add("READ_VARIABLE", [handle], [old])
    net.add("ADD", [net.input((3,), "float32"), old], [new := net.output("float32", shape=(3,))], "Add")
    net.add("ASSIGN_VARIABLE", [handle, new], [])
    (folder / "total.tflite").write_bytes(net.content())
    return folder / "total.tflite"


ON_THE_BOARD = """
import pickle, sys, threading, time
import numpy as np
import digits, dsp, sparse, total

def refusal(*arrays, **how):
    try:
        model.run(*arrays, **how)
    except Exception as error:
        return f"{type(error).__name__}: {error}"

pixels, found = np.load("digits.npy"), {}
model = digits.Model()
found["target"], found["scores"] = model.target, model.run(np.repeat(pixels, 2, axis=1)[:, ::2])[0].tolist()
found["refusals"] = [refusal(), refusal(pixels.astype("float32")), refusal(pixels[0])]
first, second, one = total.Model(), total.Model(), np.ones(3, "float32")
found["sums"] = [each.run(one)[0].tolist()[0] for each in (first, first, second)]
first.reset()
found["sums"].append(first.run(one)[0].tolist()[0])
found["nonzero"] = [each.tolist() for each in sparse.Model().run(np.float32([[0, 2, 0], [3, 0, 0]]))]
model, x = dsp.Model(), np.arange(7, dtype="float32")
found["saxpy"] = [each.tolist() for each in (*model.run(0.5, x, x, entry="saxpy"), x)]
found["halve"] = model.run(np.arange(40, dtype="uint8").reshape(5, 8)[:, :5], entry="halve")[0].tolist()
found["refusals"] += [
    refusal(1, *[np.ones(101, "float32")] * 2, entry="saxpy"),
    refusal(1, x, x[1:], entry="saxpy"),
    refusal(np.zeros(3, "int32"), np.int32([0, 3]), entry="pick"),
    refusal(x),
]
big, ticks = np.ones((192, 192), "float32"), 0
sys.setswitchinterval(1000)  # so that this thread runs again only if the call lets go of the GIL
worker = threading.Thread(target=lambda: found.update(square=np.unique(model.run(big, entry="square")).tolist()))
worker.start()
while worker.is_alive():
    ticks += model._lock.locked()
    time.sleep(0.001)
found["ticks"] = ticks
pickle.dump(found, open("found.pickle", "wb"))
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    need_arm64_python()
    folder = tmp_path_factory.mktemp("wheels")
    cores = [word for core in ("a76", "a72", "a53") for word in ("--target", f"cortex-{core}")]
    command("compile", digits_model(folder), *cores, "--wheel", "-o", folder / "out")
    command("compile", folder / "digits.tflite", *cores[:2], "--wheel", "--name", "only", "-o", folder / "out")
    edgec.compile(running_sum(folder), "cortex-a53").export(folder / "out", wheel=True)
    net = OnnxNet(folder)
    edgec.compile(net.save(net("NonZero", net.input(2, 3))), "cortex-a53", name="sparse").export(
        folder / "out", wheel=True
    )
    edgec.build(kernels(), "cortex-a72", name="dsp", threads=2).export(folder / "out", wheel=True)
    return folder


def on_board(folder, cpu, *words):
    environment = {"PYTHONPATH": str(folder / "site"), "HOME": str(folder), "PATH": os.environ["PATH"]}
    return call(*need_arm64_python(cpu), *words, cwd=folder, env=environment | {"OPENBLAS_NUM_THREADS": "1"})


@pytest.fixture(scope="module")
def installed(built):
    pip = ("-m", "pip", "install", "--no-index", "--no-deps", "--no-compile", "--target", "site")
    on_board(built, "cortex-a76", *pip, *(built / "out").glob("*.whl"))
    return built


def test_the_wheel_works_as_the_library_does(installed):
    on_board(installed, "cortex-a76", "-c", ON_THE_BOARD)
    found = pickle.loads((installed / "found.pickle").read_bytes())
    (scores,) = edgec.compile(installed / "digits.tflite", "cortex-a76").run(np.load(installed / "digits.npy"))
    assert (found["target"], found["scores"], found["sums"]) == ("cortex-a76", scores.tolist(), [1, 2, 1, 1])
    assert found["saxpy"] == [[1.5 * i for i in range(7)], list(range(7))]
    assert found["halve"] == [[1, 2, 3, 4, 5], [17, 18, 19, 20, 21]]
    assert found["nonzero"] == [[[0, 1], [1, 0]]]
    assert found["square"] == [192] and found["ticks"] > 0
    said = ["takes 1 arrays", "must be int8", "shape (1, 64)", "for 0 to 100", "not (6,)", "outside its", "dsp_saxpy"]
    assert all(words in refusal for words, refusal in zip(said, found["refusals"], strict=True)), found["refusals"]


@pytest.mark.parametrize("cpu", ["cortex-a72", "cortex-a53"])
def test_each_core_gets_its_own_library_or_the_reason_why_not(installed, cpu):
    script = """
import numpy, digits, only
model = digits.Model()
print(model.target, model.run(numpy.load("digits.npy"))[0].argmax())
try:
    only.Model()
except only.UnsupportedCPU as error:
    print(error)"""
    chosen, refusal = on_board(installed, cpu, "-c", script).splitlines()
    assert chosen == f"{cpu} 2" and "compiled for cortex-a76 and needs dotprod, which this CPU lacks" in refusal


def test_a_new_build_replaces_the_old_wheel_and_is_reproducible(tmp_path):
    contents = []
    for factor in (3, 4, 3):
        edgec.build(scaled(factor), "cortex-a53", name="My_net").export(tmp_path, shared=True, wheel=True)
        (wheel,) = tmp_path.glob("*.whl")
        contents.append((wheel.name, wheel.read_bytes(), (tmp_path / "libMy_net.so").read_bytes()))
    assert contents[0] == contents[2] and contents[0][0] != contents[1][0]
    assert zipfile.ZipFile(wheel).read("My_net/cortex-a53.so") == contents[2][2]
    with pytest.raises(edgec.UsageError, match="could not import a wheel named json"):
        edgec.build(scaled(), "cortex-a53", name="json").export(tmp_path, wheel=True)
    words = ("compile", "k.py", "--target", "cortex-a53", "--target", "cortex-a72", "-o", tmp_path)
    assert "Add --wheel" in command(*words, status=2).stderr


UNWINDING = """
#include <execinfo.h>
#include <stdio.h>
#include "dsp.h"
static float big[192 * 192], result[192 * 192];
static _Alignas(64) char workspace[DSP_SQUARE_PARALLEL_WORKSPACE_BYTES + 1];
static void parallel_for(void *pool, void (*task)(void *, int), void *arg, int count) {
    void *frames[32];
    backtrace_symbols_fd(frames, backtrace(frames, 32), 1);
    for (int i = 0; i < count && !pool; i++) task(arg, i);
}
int main(void) { return dsp_square_run_parallel(big, result, workspace, parallel_for, 0); }
"""


def test_a_c_program_links_with_the_shared_library_and_unwinds_through_it(tmp_path):
    gcc, qemu = need_tool("aarch64-linux-gnu-gcc"), need_tool("qemu-aarch64")
    edgec.compile(digits_model(tmp_path), "cortex-a76").export(tmp_path, shared=True, self_test=True)
    edgec.build(kernels(), "cortex-a76", name="dsp", threads=2).export(tmp_path, shared=True)
    (tmp_path / "main.c").write_text(UNWINDING)
    said = ""
    for source, name in (("digits_selftest.c", "digits"), ("main.c", "dsp")):
        (tmp_path / f"lib{name}.a").unlink()
        call(gcc, source, "-L.", f"-l{name}", "-rdynamic", "-Wl,-rpath,$ORIGIN,--fatal-warnings", cwd=tmp_path)
        said += call(qemu, "-L", SYSROOT, "-cpu", "max", "./a.out", cwd=tmp_path)
        described = call(need_tool("aarch64-linux-gnu-readelf"), "-aW", f"lib{name}.so", cwd=tmp_path)
        assert "BTI, PAC" in described and "arning" not in described
    assert "self-test passed" in said and said.index("(dsp_square_run_parallel+") < said.index("(main+")


def test_a_users_object_may_reach_its_data_through_a_slot(tmp_path):
    sources = ["extern const int T[]; int k_run(int i) { return T[i]; }", "const int T[] = {5, 6, 7};"]
    (tmp_path / "libk.so").write_bytes(write_shared(c_binary(sources, [], flags=["-fPIC"])))
    (tmp_path / "main.c").write_text("int k_run(int); int main(void) { return k_run(2) != 7; }")
    call(need_tool("aarch64-linux-gnu-gcc"), "main.c", "libk.so", "-Wl,-rpath,$ORIGIN", cwd=tmp_path)
    call(need_tool("qemu-aarch64"), "-L", SYSROOT, "./a.out", cwd=tmp_path)


def test_no_adrp_before_a_load_ends_a_page():
    adrp, load, add = 0x90000000, 0xF9400001, 0x91000000
    for offset in range(4060, 4100, 4):
        padding = _erratum_padding(np.uint32([add, adrp, load, adrp, load]).view("u1").data, offset, 4)
        assert all((offset + padding + place) % 4096 < 4088 for place in (4, 12))
        assert not _erratum_padding(np.uint32([adrp, add]).view("u1").data, offset, 4)
