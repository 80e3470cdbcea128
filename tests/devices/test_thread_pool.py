"""The pthread pool of runtime_c/."""

import subprocess

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec.devices.emulator import Emulator
from tests.support.needs import CHECKOUT, need_tool

POOL = CHECKOUT / "runtime_c/pool"
FLAGS = ["-std=c99", "-O2", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{POOL}", POOL / "edgec_pool.c"]

STRESS = """
#include <assert.h>
#include <pthread.h>
#include "edgec_pool.h"

static void task(void *counts, int index) { ((int *)counts)[index]++; }

static void *caller(void *pool) {
    for (int round = 0; round < 2000; round++) {
        int counts[9] = {0}, count = round % 9;
        edgec_pool_parallel_for(pool, task, counts, count);
        for (int index = 0; index < 9; index++) assert(counts[index] == (index < count));
    }
    return 0;
}

int main(void) {
    assert(!edgec_pool_create(0));
    for (int threads = 0; threads <= 4; threads++) {
        edgec_pool *pool = edgec_pool_create(threads);
        pthread_t other;
        pthread_create(&other, 0, caller, pool);
        caller(pool);
        pthread_join(other, 0);
        edgec_pool_destroy(pool);
    }
}
"""


@pytest.mark.parametrize("spins", [0, 1000])
def test_each_task_runs_once_with_two_callers(tmp_path, spins):
    (tmp_path / "main.c").write_text(STRESS)
    command = [need_tool("cc"), *FLAGS, f"-DEDGEC_POOL_SPINS={spins}", "-fsanitize=address,undefined", "main.c"]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], timeout=120).returncode == 0


@T.prim_func
def relax(A: T.Buffer((48, 48), "int32")):
    for i in range(1, 48):
        for j in range(1, 48):
            A[i, j] = A[i - 1, j] + A[i, j - 1]


WAVEFRONT = """
#include <stdio.h>
#include "edgec_pool.h"
#include "k.h"

int main(void) {
    static int32_t grid[48 * 48];
    static _Alignas(64) char workspace[K_PARALLEL_WORKSPACE_BYTES + 1];
    edgec_pool *pool = edgec_pool_create(4);
    if (!fread(grid, sizeof grid, 1, stdin) || k_run_parallel(grid, workspace, edgec_pool_parallel_for, pool)) return 1;
    edgec_pool_destroy(pool);
    return !fwrite(grid, sizeof grid, 1, stdout);
}
"""


def test_a_wavefront_gives_the_serial_result_on_the_pool_and_in_reverse(tmp_path):
    schedule = edgec.Schedule(relax)
    i, wave = schedule.skew(*schedule.get_loops(schedule.get_block("A")), factor=1)
    schedule.reorder(wave, i)
    schedule.parallel(i)
    library = edgec.build(schedule, target="cortex-a53", name="k", threads=4)
    library.export(tmp_path)
    grid = np.random.default_rng(0).integers(-9, 9, (48, 48), "int32")
    expected = grid.copy()
    for row in range(1, 48):
        expected[row, 1:] = np.cumsum(np.r_[expected[row, 0], expected[row - 1, 1:]], dtype="int32")[1:]

    (tmp_path / "main.c").write_text(WAVEFRONT)
    subprocess.run(
        [need_tool("aarch64-linux-gnu-gcc"), *FLAGS, "-static", "main.c", "libk.a"], cwd=tmp_path, check=True
    )
    command = [need_tool("qemu-aarch64"), "-cpu", "cortex-a53", tmp_path / "a.out"]
    assert subprocess.check_output(command, input=grid.tobytes(), timeout=120) == expected.tobytes()
    assert np.array_equal(Emulator("cortex-a53").load(library.binary).run([grid], task_order=[3, 2, 1, 0])[0], expected)
