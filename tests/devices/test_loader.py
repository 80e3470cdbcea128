import numpy as np
import pytest

from edgec.devices.emulator import Emulator
from edgec.devices.loader import load_image
from edgec.errors import DeviceError
from edgec.ir.binary import ObjectFile
from tests.support.c_binary import c_binary, c_object

USER = """
extern const char c; extern const short h; extern const int w; extern const long x;
extern const int q __attribute__((vector_size(16)));
extern int (*const functions[])(int), counter;
int twice(int);
int k_run(long *out) {
    out[0] = c, out[1] = h, out[2] = w, out[3] = x, out[4] = twice(21), out[5] = functions[1](3), out[6] = ++counter;
    __builtin_memcpy(out + 7, &q, 16);
    return 0;
}"""
DEFINER = """
const char padding[5000] = {1}, c = 1; const short h = 2; const int w = 3; const long x = 4;
const int q __attribute__((vector_size(16))) = {7, 0, 8, 0};
int counter;
int twice(int n) { return 2 * n; }
int (*const functions[])(int) = {0, twice};"""


@pytest.mark.parametrize(
    "flags", ["-fno-pic", "-fPIC", "-fno-pic -mcmodel=tiny", "-fPIC -mcmodel=tiny", "-fno-pic -mcmodel=large"]
)
def test_references_between_objects_in_each_code_model(flags):
    binary = c_binary([USER, DEFINER], [("out", (9,), "int64", "write")], flags=flags.split())
    assert Emulator("cortex-a53").run(binary, [])[0].tolist() == [1, 2, 3, 4, 42, 6, 1, 7, 8]


def test_relocations_that_only_assembly_shows():
    first = """__asm__(".global k_run, back; k_run: adrp x1, v; ldr q0, [x1, :lo12:v]; str q0, [x0];"
        "movz x2, :abs_g1:v; movk x2, :abs_g0_nc:v; ldr x3, [x2]; str x3, [x0, 16];"
        "adr x1, offset; ldrsw x2, [x1]; ldr x3, [x1, x2]; str x3, [x0, 24];"
        "cbz xzr, away; brk 0; back: mov x0, 0; ret; offset: .word v + 8 - .");"""
    second = (
        """__asm__(".global away, v; away: tbz xzr, 0, back; .section .rodata; .skip 48; .balign 16; v: .quad 5, 6");"""
    )
    binary = c_binary([first, second], [("out", (4,), "int64", "write")])
    assert np.array_equal(Emulator("cortex-a53").run(binary, [])[0], [5, 6, 5, 6])


def test_what_cannot_be_loaded_is_named():
    sound = c_object("int f(void) { return 1; }")
    cases = [
        ([c_object("float expf(float); float f(float x) { return expf(x); }")], "refers to expf, which nothing"),
        ([sound, sound], "f is defined twice"),
        ([c_object("__thread int t; int f(void) { return t; }")], "relocation type .* is not supported"),
        ([ObjectFile("x.o", b"text")], "x.o is not a sound ELF object"),
        ([ObjectFile("x.o", sound.content[:200])], "x.o is not a sound ELF object"),
        ([ObjectFile("x.o", sound.content[:18] + b"\x3e" + sound.content[19:])], "not a relocatable AArch64 object"),
    ]
    for files, message in cases:
        with pytest.raises(DeviceError, match=message):
            load_image(files)
