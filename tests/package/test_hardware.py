"""What real cores and hardened systems ask of an archive, and emulators forgive."""

import re

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.isa.neon_encodings import features_of_words
from tests.support.disassembly import allowed_words
from tests.support.firmware import call, emulate, link_c
from tests.support.needs import need_shared, need_tool
from tests.support.samples import digits_model, scaled

OPTIONAL = {"dotprod", "fullfp16", "i8mm"}


def test_features_are_read_from_instructions_as_llvm_reads_them():
    """Every value of the bits that choose a floating-point or vector operation, with a few of the registers."""
    rng = np.random.default_rng(0)
    words = rng.integers(0, 1 << 32, 40_000, np.uint32) | 0x0E000000
    words[10_000:] &= 0x7FFFFFFF
    words[30_000:] = words[30_000:] & 0xFEC1FBFF | 0x00300800 | rng.integers(0, 2, 10_000, np.uint32) << 19
    words[-2:] = 0x1EE24020, 0x0F03FE00  # fcvt s0, h1; fmov v0.4h, #1.0
    valid = allowed_words(words.tolist(), {"neon", *OPTIONAL})
    for feature in OPTIONAL:
        without = allowed_words(valid, {"neon", *OPTIONAL} - {feature})
        assert feature not in features_of_words(np.uint32(list(without)))
        assert valid - without and all(feature in features_of_words(np.uint32([word])) for word in valid - without)


@pytest.mark.parametrize(
    ("dtype", "function", "features"),
    [
        ("uint32", te.popcount, "dotprod neon"),
        ("int16", lambda x: x.astype("float16"), "fullfp16 neon"),
        ("float16", lambda x: x.astype("float32"), "neon"),
    ],
)
def test_the_guard_passes_exactly_where_the_code_runs(tmp_path, dtype, function, features):
    X = te.placeholder((64,), dtype, name="X")
    library = edgec.build(te.create_prim_func([X, te.compute((64,), lambda i: function(X[i]))]), "cortex-a76", name="f")
    library.export(tmp_path, example=True)
    assert f'F_CPU_FEATURES "{features}"' in library.header
    emulate(link_c(tmp_path, tmp_path / "f_example/main.c"), cpu="cortex-a72", status=int(features != "neon"))


@T.prim_func
def wide_sum(X: T.Buffer((50,), "int64"), Y: T.Buffer((1,), "int64")):
    for i in range(50):
        Y[0] = Y[0] * 77 + X[i]


@pytest.mark.parametrize(
    "subject", ["cortex-a53", "cortex-a72", "digits", pytest.param("vww_96_int8.tflite", marks=pytest.mark.slow)]
)
def test_ld_finds_no_erratum_and_no_unprotected_object(tmp_path, subject):
    if subject.startswith("cortex"):
        library = edgec.build(wide_sum, subject, name="net")
    else:
        model = digits_model(tmp_path) if subject == "digits" else need_shared(f"models/{subject}")
        library = edgec.compile(model, "cortex-a53", name="net", threads=2)
    library.export(tmp_path)
    flags = ["--fix-cortex-a53-835769", "-z", "force-bti", "--fatal-warnings", "-e", "net_run", "--whole-archive"]
    call(need_tool("aarch64-linux-gnu-ld"), *flags, tmp_path / "libnet.a", "-o", tmp_path / "image")
    assert "veneer" not in call("aarch64-linux-gnu-nm", tmp_path / "image")
    assert "BTI, PAC" in call("aarch64-linux-gnu-readelf", "-n", tmp_path / "image")


THROUGH_POINTERS = r"""
    #include "net.h"
    static int32_t x[37], y[37];
    static void each(void *pool, void (*task)(void *, int), void *arg, int count) {
        while (count--) task(arg, count), ++*(int *)pool;
    }
    int unguarded(void);
    __asm__(".text; unguarded: mov w0, 0; ret");
    void _start(void) {
        __typeof__(net_run_parallel) *volatile run = net_run_parallel;
        int (*volatile other)(void) = unguarded, tasks = 0;
        register long status __asm__("x0") = CONTROL ? other() : run(x, y, 0, each, &tasks) || tasks != 2;
        __asm__ volatile("mov x8, 93; svc 0" : : "r"(status));
    }"""


def parallel_library(target):
    schedule = edgec.Schedule(scaled())
    schedule.parallel(schedule.get_loops(schedule.get_block("y"))[0])
    return edgec.build(schedule, target, name="net", threads=2)


@pytest.mark.parametrize(("control", "status"), [(0, 0), (1, -4)])
def test_entries_and_tasks_have_landing_pads(tmp_path, control, status):
    parallel_library("cortex-a510").export(tmp_path)
    flags = ["-nostdlib", "-mbranch-protection=standard", f"-DCONTROL={control}", "-Wno-pedantic"]
    emulate(link_c(tmp_path, THROUGH_POINTERS, *flags), cpu="max", status=status)


def test_a_backtrace_passes_through_a_kernel(tmp_path):
    parallel_library("cortex-a76").export(tmp_path)
    source = r"""
        #include <execinfo.h>
        #include <stdio.h>
        #include "net.h"
        static int32_t x[37], y[37];
        static void trace(void *pool, void (*task)(void *, int), void *arg, int count) {
            void *frames[16];
            for (int i = 0, depth = backtrace(frames, 16); i < depth; i++) printf("%p\n", frames[i]);
        }
        int main(void) { return !!net_run_parallel(x, y, 0, trace, 0); }"""
    program = link_c(tmp_path, source, "-Wno-unused-parameter")
    names = call("aarch64-linux-gnu-addr2line", "-fe", program, *emulate(program, cpu="max").split())
    assert re.findall(r"^\w+$", names, re.MULTILINE)[:4] == ["trace", "net_kernel", "net_run_parallel", "main"]
