"""Exported libraries, linked as a firmware build links them and run under QEMU."""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import edgec
from edgec import script as T
from edgec.package.manifest import digest, read_entry
from tests.support.firmware import STRICT, call, emulate, link_c
from tests.support.needs import CHECKOUT, need_shared, need_tool
from tests.support.samples import digits_model, matmul, scaled

EXAMPLE = CHECKOUT / "examples/cmake"


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("digits")
    library = edgec.compile(digits_model(folder), target="cortex-a76")
    library.export(folder / "out", example=True, self_test=True)
    return folder / "out"


@pytest.fixture
def out(exported, tmp_path):
    """A copy, which also shows that the folder may move."""
    return shutil.copytree(exported, tmp_path / "moved out")


def test_cmake_finds_the_package_for_c_and_cpp(out, tmp_path):
    cmake, build = need_tool("cmake"), tmp_path / "build"
    need_tool("aarch64-linux-gnu-g++")
    call(cmake, "-S", EXAMPLE, "-B", build, "--toolchain", "aarch64.cmake", f"-DCMAKE_PREFIX_PATH={out}")
    call(cmake, "--build", build)
    assert emulate(build / "classify").startswith("7, with probability")
    assert emulate(build / "classify_cpp").startswith("0, with probability")


@pytest.mark.parametrize("mode", ["-static", "-static-pie"])
def test_clang_and_lld_link_it_with_the_flags_of_pkg_config(out, tmp_path, mode):
    clang, lld = need_tool("clang", "clang-22"), need_tool("ld.lld", "ld.lld-22")
    flags = shlex.split(call(need_tool("pkg-config"), "--cflags", "--libs", "digits", env={"PKG_CONFIG_PATH": out}))
    linking = [f"--ld-path={lld}", "-Wl,--gc-sections,--fatal-warnings", "-fPIE", mode]
    call(clang, "--target=aarch64-linux-gnu", *STRICT, *linking, EXAMPLE / "classify.c", *flags, "-o", tmp_path / "app")
    assert emulate(tmp_path / "app").startswith("7, with probability")


def test_it_links_into_a_shared_object_with_no_executable_stack(out):
    flags = ["-shared", "-nostdlib", "-Wl,-z,text,-z,defs,--fatal-warnings,--whole-archive"]
    call(need_tool("aarch64-linux-gnu-gcc"), *flags, out / "libdigits.a", "-o", out / "digits.so")
    with (out / "digits.so").open("rb") as stream:
        assert [segment["p_flags"] & 1 for segment in ELFFile(stream).iter_segments("PT_GNU_STACK")] == [0]


def test_each_function_has_a_section_and_a_readable_name_and_leaves_x18_alone(out):
    listing = call(need_tool("aarch64-linux-gnu-objdump"), "-d", out / "libdigits.a")
    functions = re.findall(r"^0+ <(\w+)>:", listing, re.MULTILINE)
    assert functions == re.findall(r"^\w+ <(\w+)>:", listing, re.MULTILINE)
    assert functions == re.findall(r"Disassembly of section \.text\.(\w+):", listing)
    assert {"digits_run", "digits_k0_fully_connected"} <= set(functions)
    assert not re.search(r"\b[wx]18\b", listing)


def test_gc_sections_drops_the_kernel_that_is_not_called(tmp_path):
    edgec.build({"used": scaled(), "unused": matmul()[0]}, target="cortex-a76", name="two").export(tmp_path)
    source = '#include "two.h"\nint32_t x[37], y[37];\nint main(void) { return two_used_run(x, y, 0); }\n'
    symbols = call("aarch64-linux-gnu-nm", link_c(tmp_path, source, "-Wl,--gc-sections"))
    assert "two_used_run" in symbols and "two_unused" not in symbols


def test_the_example_runs_and_refuses_a_cpu_that_is_too_old(out):
    program = link_c(out, out / "digits_example/main.c", "-std=c99")
    scores = [float(word) for word in emulate(program).removeprefix("digits output0:").split()]
    assert len(scores) == 10 and sum(scores) == pytest.approx(1, abs=0.03)
    assert emulate(program, cpu="cortex-a72", status=1) == ""


def test_the_self_test_passes_needs_no_libc_and_notices_other_weights(out, tmp_path):
    source = out / "digits_selftest.c"
    assert "passed" in emulate(link_c(out, source, "-std=c99"))
    bare = ["-O2", "-ffreestanding", "-nostdlib", "-static", "-Wl,-e,digits_selftest"]
    call("aarch64-linux-gnu-gcc", *STRICT, *bare, source, out / "libdigits.a", "-o", tmp_path / "bare")

    program, _, b, _ = matmul()
    edgec.build(program, "cortex-a76", constants={"B": b}).export(tmp_path / "first", self_test=True)
    edgec.build(program, "cortex-a76", constants={"B": b[::-1]}).export(tmp_path / "second")
    source = Path(shutil.copy(tmp_path / "first/main_selftest.c", tmp_path / "second"))
    assert "FAILED" in emulate(link_c(tmp_path / "second", source), status=1)


def test_the_programs_suit_every_type_and_several_kernels(tmp_path):
    kernels = {dtype: scaled(dtype=dtype) for dtype in ("uint8", "int64", "float16", "float32", "float64")}
    edgec.build(kernels, "cortex-a76", name="all").export(tmp_path, example=True, self_test=True)
    assert "passed" in emulate(link_c(tmp_path, tmp_path / "all_selftest.c"))
    assert len(emulate(link_c(tmp_path, tmp_path / "all_example/main.c")).splitlines()) == len(kernels)


@T.prim_func
def lower_triangle(X: T.Buffer((5, 5), "int32"), Y: T.Buffer((5, 5), "int32")):
    for i in range(5):
        for j in range(i + 1):
            Y[i, j] = X[i, j]


def test_an_output_that_is_only_partly_written_passes_every_check(tmp_path):
    library, ones = edgec.build(lower_triangle, "cortex-a76", name="part"), np.ones((5, 5), "int32")
    np.testing.assert_array_equal(library.run(ones)[0], np.tril(ones))
    assert "exactly equal" in library.check()
    library.export(tmp_path, self_test=True)
    assert "passed" in emulate(link_c(tmp_path, tmp_path / "part_selftest.c"))


def test_the_programs_reset_a_models_state(tmp_path):
    model = need_shared("models/trained_lstm_int8.tflite")
    edgec.compile(model, "cortex-a76", name="lstm").export(tmp_path, example=True, self_test=True)
    assert "passed" in emulate(link_c(tmp_path, tmp_path / "lstm_selftest.c"))
    assert "lstm output0:" in emulate(link_c(tmp_path, tmp_path / "lstm_example/main.c"))


def test_two_libraries_share_a_workspace_and_two_threads_a_library(out):
    edgec.compile(digits_model(out), target="cortex-a53", name="second").export(out)
    source = """
        #include <pthread.h>
        #include <string.h>
        #include "digits.h"
        #include "second.h"
        static int8_t images[2][64], alone[2][10];
        static void *work(void *which) {
            _Alignas(64) char workspace[DIGITS_WORKSPACE_BYTES + SECOND_WORKSPACE_BYTES];
            for (int call = 0; call < 300; call++) {
                int8_t scores[10];
                if ((call % 2 ? digits_run : second_run)(images[!!which], scores, workspace)) return work;
                if (memcmp(scores, alone[!!which], 10)) return work;
            }
            return 0;
        }
        int main(void) {
            static _Alignas(64) char workspace[DIGITS_WORKSPACE_BYTES];
            for (int i = 0; i < 64; i++) images[0][i] = i % 8 == 4 ? 127 : -128, images[1][i] = i < 16 ? 127 : -128;
            for (int i = 0; i < 2; i++) digits_run(images[i], alone[i], workspace);
            pthread_t thread;
            void *failed;
            if (!memcmp(alone[0], alone[1], 10) || pthread_create(&thread, 0, work, images)) return 2;
            return work(0) || pthread_join(thread, &failed) || failed;
        }"""
    emulate(link_c(out, source, "-pthread", "-Wno-pedantic"))


PAINTER = r"""
    #include <stdio.h>
    #include <string.h>
    #include "net.h"
    int call_on(void *top, void *function, void **arguments);
    __asm__(".text; call_on: stp x29, x30, [sp, -16]!; mov x29, sp; mov sp, x0; mov x9, x1; mov x10, x2\n"
            "ldp x0, x1, [x10]; ldp x2, x3, [x10, 16]; ldp x4, x5, [x10, 32]; blr x9\n"
            "mov sp, x29; ldp x29, x30, [sp], 16; ret");
    static _Alignas(64) unsigned char stack[1 << 16], memory[6][1 << 18];
    int main(void) {
        void *arguments[] = {memory[0], memory[1], memory[2], memory[3], memory[4], memory[5]};
        size_t untouched = sizeof stack;
        for (int paint = 0x55; paint <= 0xaa; paint += 0x55) {
            memset(stack, paint, sizeof stack);
            if (call_on(stack + sizeof stack, net_run, arguments)) return 1;
            for (size_t i = 0; i < untouched; i++) if (stack[i] != paint) untouched = i;
        }
        printf("%zu %d", sizeof stack - untouched, NET_STACK_BYTES);
    }"""


@T.prim_func
def spilling(X: T.Buffer((50, 150), "float32"), Y: T.Buffer((150,), "float32")):
    sums = T.alloc_buffer((150,), "float32", scope="register")  # more than there are registers
    for i in T.unroll(150):
        sums[i] = X[0, i]
    for k in range(50):
        for i in T.unroll(150):
            sums[i] = sums[i] * X[k, i]
    for i in T.unroll(150):
        Y[i] = sums[i]


@pytest.mark.parametrize("subject", ["digits", "spilling", "kws_ref_model.tflite", "mnist-8.onnx"])
def test_the_stated_stack_covers_a_painted_one(tmp_path, subject):
    if subject == "spilling":
        library = edgec.build(edgec.Schedule(spilling), "cortex-a53", name="net")
    else:
        model = digits_model(tmp_path) if subject == "digits" else need_shared(f"models/{subject}")
        library = edgec.compile(model, "cortex-a76", name="net")
    library.export(tmp_path)
    used, stated = map(int, emulate(link_c(tmp_path, PAINTER, "-Wno-pedantic")).split())
    assert 0 < used <= stated <= 2 * used + 64
    assert subject != "spilling" or used > 400


def test_the_manifest_keeps_its_first_version_and_lists_every_file(out):
    manifest = json.loads((out / "digits.json").read_text())
    others = [path for path in out.rglob("*") if path.is_file() and path.name != "digits.json"]
    assert manifest["files"] == {str(path.relative_to(out)): digest(path.read_bytes()) for path in others}

    first = json.loads(Path(__file__).with_name("manifest_v1.json").read_text())
    assert manifest["version"] == first["version"] and first.keys() <= manifest.keys()
    (entry,), (first_entry,) = manifest["entries"], first["entries"]
    assert first_entry.keys() <= entry.keys()
    for part in ("ports", "layers"):
        assert first_entry[part][0].keys() <= entry[part][0].keys()
    assert read_entry(first_entry).ports[0] == read_entry(entry).ports[0]
