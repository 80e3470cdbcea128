"""Nothing that LLVM does ends the process that asked."""

import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psutil
import pytest

from edgec.codegen.workers import compile_assembly, compile_object
from edgec.errors import CompileError
from edgec.target import load_target
from edgec.workers import SHARED, Pool

DOT = """
declare <4 x i32> @llvm.aarch64.neon.sdot.v4i32.v16i8(<4 x i32>, <16 x i8>, <16 x i8>)
define <4 x i32> @f(<4 x i32> %c, <16 x i8> %a, <16 x i8> %b) {
  %sum = call <4 x i32> @llvm.aarch64.neon.sdot.v4i32.v16i8(<4 x i32> %c, <16 x i8> %a, <16 x i8> %b)
  ret <4 x i32> %sum
}
"""
A53, A76 = load_target("cortex-a53"), load_target("cortex-a76")


def test_an_abort_becomes_an_error_and_the_next_compile_works():
    with pytest.raises(CompileError, match=r"status -6.*Cannot select"):
        compile_object(DOT, A53)
    assert "sdot" in compile_assembly(DOT, A76)


@pytest.mark.parametrize("text", ["not LLVM", "define i32 @f() {\n  ret i64 0\n}"])
def test_malformed_ir_is_an_error(text):
    with pytest.raises(CompileError, match="LLVM rejected"):
        compile_object(text, A76)


def test_a_worker_that_died_while_idle_is_replaced():
    expected = compile_object(DOT, A76)
    for worker in SHARED._idle:
        worker.process.kill()
        worker.process.wait()
    assert compile_object(DOT, A76) == expected


def test_a_busy_worker_ends_with_its_killed_parent():
    script = "import os, time; from edgec.workers import SHARED as s; print(s.run(os.getpid)); s.run(time.sleep, 600)"
    with subprocess.Popen([sys.executable, "-uc", script], stdout=subprocess.PIPE) as parent:
        worker = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
    with suppress(psutil.NoSuchProcess):
        while worker.status() != psutil.STATUS_ZOMBIE:
            assert time.time() < worker.create_time() + 120
            time.sleep(0.02)


def test_urgent_jobs_go_first_and_each_kind_keeps_its_order():
    with closing(Pool(1)) as pool, ThreadPoolExecutor(8) as threads:
        jobs = []
        with pool._slots.taken(is_urgent=False):
            for place in range(8):
                jobs.append(threads.submit(pool.run, time.monotonic_ns, is_urgent=bool(place % 2)))
                while len(pool._slots.waiting) < len(jobs):
                    time.sleep(0.001)
        began = [job.result() for job in (*jobs[1::2], *jobs[::2])]
    assert began == sorted(began)
