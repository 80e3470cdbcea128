"""Parallel kernels give the serial result under QEMU, on the pthread pool and with their tasks run backwards."""

import runpy

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.ir.interpreter import interpret
from tests.support.firmware import emulate, link_c
from tests.support.needs import CHECKOUT

POOL = CHECKOUT / "runtime_c/pool"

MAIN = """
#include <stdio.h>
#include <string.h>
#include "edgec_pool.h"
#include "k.h"

static _Alignas(64) char memory[PORTS][LARGEST], workspace[K_PARALLEL_WORKSPACE_BYTES + K_WORKSPACE_BYTES + 1];
static int most_tasks;

static void backwards(void *pool, void (*task)(void *, int), void *arg, int count) {
    (void)pool;
    if (count > most_tasks) most_tasks = count;
    while (count--) task(arg, count);
}

int main(int argc, char **argv) {
    FILE *in = fopen(argv[1], "rb"), *out = fopen(argv[2], "wb");
    edgec_pool *pool = edgec_pool_create(4);
    if (argc != 3 || !in || !out || !pool) return 1;
    for (int run = 0; run < RUNS; run++) {
        rewind(in);
        if (fread(memory, sizeof memory, 1, in) != 1) return 2;
        memset(workspace, 0x5b + run, sizeof workspace);
        if (run == 0 ? k_run(ARGUMENTS, workspace)
                     : k_run_parallel(ARGUMENTS, workspace, run == 1 ? backwards : edgec_pool_parallel_for, pool))
            return 3;
        fwrite(memory, sizeof memory, 1, out);
    }
    edgec_pool_destroy(pool);
    printf("%d", most_tasks);
    return fclose(out);
}
"""
RUNS = 6  # serial, backwards, and the rest on the pool


def wavefront():
    @T.prim_func
    def relax(A: T.Buffer((23, 31), "int32")):
        for i in range(1, 23):
            for j in range(1, 31):
                A[i, j] = A[i - 1, j] + A[i, j - 1]

    schedule = edgec.Schedule(relax)
    i, wave = schedule.skew(*schedule.get_loops("A"), factor=1)
    schedule.reorder(wave, i)
    schedule.parallel(i)
    return schedule


def private_scratch():
    """Each task has a buffer of its own, too large for registers."""
    x, k = te.placeholder((13, 3000), "int32", "X"), te.reduce_axis(3000)
    squares = te.compute(x.shape, lambda i, j: x[i, j] * x[i, j], "squares")
    y = te.compute(13, lambda i: te.sum(squares[i, k] * squares[i, 2999 - k], k), "Y")
    schedule = edgec.Schedule(te.create_prim_func([x, y]))
    row, _ = schedule.get_loops("Y")
    schedule.compute_at("squares", row)
    schedule.parallel(row)
    return schedule


def automatic_matmul():
    a, b, k = te.placeholder((67, 131), "int8", "A"), te.placeholder((131, 97), "int8", "B"), te.reduce_axis(131)
    c = te.compute((67, 97), lambda i, j: te.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), k), "C")
    return te.create_prim_func([a, b, c])


def lstm():
    return runpy.run_path(str(CHECKOUT / "examples/kernels/lstm_wavefront.py"))["schedule"]


@pytest.mark.parametrize("make", [wavefront, private_scratch, automatic_matmul, lstm])
def test_every_way_of_running_gives_the_serial_result(make, tmp_path):
    kernel = make()
    program = kernel.original if isinstance(kernel, edgec.Schedule) else kernel
    edgec.build(kernel, target="cortex-a76", name="k", threads=4).export(tmp_path)
    rng, ports = np.random.default_rng(0), program.params
    arrays = {p.name: rng.normal(0, 0.5 if p.dtype == "float32" else 20, p.shape).astype(p.dtype) for p in ports}
    largest = max(port.size for port in ports) * 4
    (tmp_path / "in").write_bytes(b"".join(array.tobytes().ljust(largest, b"\0") for array in arrays.values()))
    arguments = ",".join(f"(void *)memory[{n}]" for n in range(len(ports)))
    defines = [f"-DPORTS={len(ports)}", f"-DLARGEST={largest}", f"-DRUNS={RUNS}", f"-DARGUMENTS={arguments}"]

    executable = link_c(tmp_path, MAIN, *defines, f"-I{POOL}", POOL / "edgec_pool.c", "-pthread")
    assert 1 < int(emulate(executable, tmp_path / "in", tmp_path / "out")) <= 4

    serial, *others = np.fromfile(tmp_path / "out", "uint8").reshape(RUNS, len(ports), largest)
    assert all((other == serial).all() for other in others)
    for name, expected in interpret(program, arrays).items():
        got = serial[list(arrays).index(name), : expected.nbytes].view(expected.dtype)
        np.testing.assert_allclose(got, expected.ravel(), rtol=0, atol=1e-5)
