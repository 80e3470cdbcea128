"""The archive, linked with a driver that prints its calls. Those are then made on the emulated GPU."""

import subprocess
from pathlib import Path

import numpy as np
import pytest

import edgec
from edgec import te
from edgec.devices.gpu.machine import EmulatedGpu
from edgec.ir.gpu import Launch
from tests.support.gpu import GPU, small
from tests.support.needs import need_shared, need_tool

W, TABLE = small((9, 40), "int8"), small((4,), "int32")


def linked(library, folder):
    library.export(folder)
    compiler, source = need_tool(f"{library.binary.gpu.host}-linux-gnu-gcc"), Path(__file__).with_name("mock_driver.c")
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-static", "-I."]
    subprocess.run([compiler, *flags, source, "libnet.a", "-o", "main"], cwd=folder, check=True)
    runner = [need_tool("qemu-aarch64")] if library.binary.gpu.host == "aarch64" else []

    def run(failing, addresses=(0, 0, 0, 0)):
        done = subprocess.run(
            [*runner, folder / "main", *map(str, (failing, *addresses))], capture_output=True, check=True
        )
        return [line.split() for line in done.stdout.decode().splitlines()]

    return run


@pytest.fixture(scope="module", params=["aarch64", "x86_64"])
def program(request, tmp_path_factory):
    X, weights, k = te.placeholder((5, 40), "int8", name="X"), te.constant(W, "W"), te.reduce_axis(40, name="k")
    sums = te.compute((5, 9), lambda i, j: te.sum(X[i, k].astype("int32") * weights[j, k].astype("int32"), axis=k))
    table = te.constant(TABLE, "table")
    Y = te.compute((5, 9), lambda i, j: sums[4 - i, j] + sums[i, j] + table[te.abs(X[i, j].astype("int32")) // 32])
    library = edgec.build(te.create_prim_func([X, Y]), GPU, name="net", host=request.param)
    return library, linked(library, tmp_path_factory.mktemp(request.param))


def test_the_launcher_computes_the_result_as_one_graph(program):
    (library, run), gpu, x = program, EmulatedGpu(), np.maximum(small((5, 40), "int8"), -127)
    sizes = {"constants": len(library.binary.gpu.constants), "X": x.nbytes, "Y": 180, "work": library.workspace_bytes}
    at = {name: gpu.allocate(name, size) for name, size in sizes.items()}
    gpu.write(at["X"], x.tobytes())
    calls = run(0, at.values())
    order = "load function function copy begin set launch launch end instantiate destroy unload status"
    assert [call[0] for call in calls] == order.split()
    assert calls[-1] == ["status", "0", "6"]
    ptx = bytes.fromhex(calls[0][1]).decode()
    for name, stream, *rest in calls[3:9]:
        assert stream == "77"
        if name in ("copy", "set"):
            gpu.write(
                int(rest[0]), bytes.fromhex(rest[1]) if name == "copy" else bytes([int(rest[1])]) * 4 * int(rest[2])
            )
        elif name == "launch":
            numbers = tuple(map(int, rest[1:]))
            gpu.launch(ptx, Launch(rest[0], numbers[:3], numbers[3:6]), numbers[6:])
    sums = x.astype(np.int32) @ W.T.astype(np.int32)
    expected = sums[::-1] + sums + TABLE[np.abs(x[:, :9]) // 32]
    np.testing.assert_array_equal(np.frombuffer(gpu.read(at["Y"], 180), np.int32).reshape(5, 9), expected)
    assert gpu.read(at["work"] + library.binary.gpu.entries[0].status, 4) == bytes(4)


def test_any_error_of_the_driver_is_the_status_and_leaks_nothing(program):
    _, run = program
    for failing in range(1, 13):
        calls = run(failing)
        names = [call[0] for call in calls]
        assert calls[-1][:2] == ["status", "700"]
        assert set(names[failing:]) <= {"end", "destroy", "unload", "status"}
        assert names.count("unload") == (failing > 1)
        assert names.count("end") == names.count("destroy") == (failing > 5)


@pytest.mark.slow
def test_a_model_with_state(tmp_path):
    library = edgec.compile(need_shared("models/trained_lstm_int8.tflite"), GPU, name="net", host="x86_64")
    assert "exactly equal" in library.check()
    calls, size = (
        linked(library, tmp_path)(0, (1 << 30, 2 << 30, 3 << 30, 4 << 30)),
        library.binary.entries[0].state_bytes,
    )
    (reset,) = (call for call in calls if call[:3] == ["copy", "77", "4096"])
    assert bytes.fromhex(reset[3]) == library.binary.gpu.constants[library.binary.gpu.entries[0].initial_state :][:size]
    assert any("4096" in call[9:] for call in calls if call[0] == "launch")
