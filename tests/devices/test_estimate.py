import random

import numpy as np
import pytest

from edgec.devices.emulator import Emulator
from edgec.devices.estimate.costs import operation_of
from edgec.devices.estimate.decode import FLAGS, SP, VECTOR, decode
from edgec.devices.estimate.pipeline import empty_pipeline
from edgec.devices.estimate.walker import Walker
from edgec.devices.loader import load_image
from edgec.ir.binary import Layer
from edgec.target import load_target, target_names
from tests.support.c_binary import c_binary, c_object, unary

ARCH = ".arch armv8.6-a+fp16"


def assemble(lines):
    code = load_image([c_object(f'__asm__("{ARCH}; {"; ".join(lines)}");')]).code.content
    return np.frombuffer(code, "<u4").tolist()


def cycles_for_each_turn(core, lines):
    source = f'__asm__("{ARCH}; .global k_run; k_run: mov x9, 1000; 1: {"; ".join(lines)};'
    source += 'subs x9, x9, 1; b.ne 1b; mov x0, 0; ret");'
    return Emulator(core).measure(c_binary(source, [("a", (64,), "int8", "update")])).total.cycles / 1000


def independent(form, count=16):
    return [form.format(16 + n) for n in range(count)]


SDOT, FMLA, SMLAL = "sdot v{}.4s, v0.16b, v1.4b[1]", "fmla v{}.4s, v0.4s, v1.s[1]", "smlal v{}.4s, v0.4h, v1.4h"


@pytest.mark.parametrize(
    ("core", "lines", "expected"),
    [
        ("cortex-a76", independent(SDOT), 8),
        ("cortex-a76", independent(FMLA), 8),
        ("cortex-a76", independent(SMLAL), 16),
        ("cortex-a76", [FMLA.format(16)] * 16, 64),  # one chain
        ("cortex-a76", independent(SDOT) + ["ldr q2, [x0]"] * 4, 8),  # loads hide
        ("cortex-a76", independent(SDOT) + ["str q2, [x0]"] * 4, 12),  # spills do not
        ("cortex-a72", independent(FMLA), 16),
        ("cortex-a72", [SMLAL.format(16)] * 16, 16),  # the accumulator is forwarded
        ("cortex-a55", independent(SDOT), 17),
        ("cortex-a55", [x for dot in independent(SDOT) for x in (dot, "ldr d2, [x0]")], 17),
        ("cortex-a53", [x for mla in independent(SMLAL) for x in (mla, "ldr d2, [x0]")], 33),
        ("cortex-a510", independent("smmla v{}.4s, v0.16b, v1.16b"), 16),
    ],
)
def test_loops_cost_what_the_cores_pipes_allow(core, lines, expected):
    assert cycles_for_each_turn(core, lines) == pytest.approx(expected, rel=0.07)


def test_instructions_decode_to_their_kind_and_registers():
    cases = {
        "subs x1, x2, x3, lsl 9": "alu_shifted x1 flags < x2 x3",
        "add sp, sp, 16": "alu sp < sp",
        "csel w1, w2, wzr, eq": "alu x1 < x2 flags",
        "madd x1, x2, x3, x4": "multiply_64 x1 < x2 x3 x4",
        "ldrsb w1, [x2, x3]": "load x1 < x2 x3",
        "ldp q1, q2, [x3], 32": "load_vector_pair v1 v2 x3 < x3",
        "stur q1, [sp, -1]": "store_vector_unscaled < sp v1",
        "ld1 {v1.s}[1], [x2]": "load_vector_lane v1 < x2 v1",
        "ld2 {v31.8b, v0.8b}, [x2], x3": "load_vector_interleaved v31 v0 x2 < x2 x3",
        "prfm pldl1keep, [x2]": "load < x2",
        "smlal2 v1.4s, v2.8h, v3.h[7]": "long_multiply_add v1 < v2 v3 v1",
        "sdot v1.4s, v2.16b, v19.4b[3]": "dot v1 < v2 v19 v1",
        "fmla v1.8h, v2.8h, v3.8h": "float_multiply_add v1 < v2 v3 v1",
        "sqrdmulh v1.4s, v2.4s, v3.4s": "vector_multiply v1 < v2 v3",
        "sqshrn2 v1.16b, v2.8h, 3": "narrow_saturate v1 < v2 v1",
        "sadalp v1.4s, v2.8h": "pairwise_accumulate v1 < v2 v1",
        "uzp1 v1.8h, v2.8h, v3.8h": "zip v1 < v2 v3",
        "tbx v1.16b, {v2.16b, v3.16b}, v4.16b": "table v1 < v2 v3 v4 v1",
        "movi v1.2d, 0": "immediate v1 <",
        "addv s1, v2.4s": "reduce v1 < v2",
        "dup v1.4s, w2": "from_general v1 < x2",
        "fcvtzs w1, s2": "convert_general x1 < v2",
        "fcmp s1, s2": "float_move flags < v1 v2",
        "fdiv v1.4s, v2.4s, v3.4s": "float_divide v1 < v2 v3",
    }

    def names(*registers):
        special = {SP: "sp", FLAGS: "flags"}
        return [special.get(r) or (f"v{r - VECTOR}" if r >= VECTOR else f"x{r}") for r in registers if r is not None]

    def describe(i):
        return " ".join([i.kind, *names(*i.writes, i.writeback), "<", *names(*i.reads, i.accumulator)])

    assert dict(zip(cases, (describe(decode(word)) for word in assemble(cases)), strict=True)) == cases


@pytest.mark.parametrize("name", target_names())
def test_every_core_prices_any_word(name):
    core, words = load_target(name).model, random.Random(0)
    lacks = {"dot": "dotprod", "matrix_multiply": "i8mm"}
    sample = [words.getrandbits(32) for _ in range(8000)]
    sample = [word for word in sample if lacks.get(decode(word).kind, "neon") in load_target(name).features]
    assert empty_pipeline(core).run([operation_of(core, word) for word in sample]) >= len(sample) / core.width


@pytest.mark.parametrize("name", ["cortex-a53", "cortex-a76"])
@pytest.mark.parametrize("branches_on_data", [False, True])
def test_the_walker_agrees_with_simulating_everything(name, branches_on_data):
    core, choice = load_target(name).model, random.Random(0)
    words = assemble([*independent("ldr q{}, [x0]", 5), *independent(FMLA, 6), *independent("str q{}, [x1], 16", 6)])
    blocks = [words[:5], words[5:11], words[11:]]
    runs = [(0, 1), (1, 9), (2, 1)] * 200
    if branches_on_data:
        runs = [(choice.randrange(3), 1) for _ in range(4000)]
    walker, whole = Walker(core, blocks.__getitem__), empty_pipeline(core)
    exact = whole.run([operation_of(core, word) for block, repeats in runs for word in blocks[block] * repeats])
    assert sum(walker.walk(*run) for run in runs) == pytest.approx(exact, rel=0.08 if branches_on_data else 0.02)


LAYERS = """
__attribute__((noipa)) int walk(volatile char *w, int bytes) {
    for (int i = 0; i < bytes; i += 64) w[i]++;
    return 0;
}
static void task(void *w, int index) { walk(w, 6400 * (index + 1)); }
int k_run_parallel(int *a, int *b, void *w, void (*parallel_for)(void *, void (*)(void *, int), void *, int), void *p) {
    parallel_for(p, task, w, 4);
    return 0;
}"""


def test_layers_and_cache_misses_are_counted_apart():
    sizes = (1 << 20, 1 << 17, 1 << 12, 1 << 12)
    layers = tuple(Layer("", (), "walk", 0, "int8", "scalar") for _ in sizes)
    binary = unary("".join(f"walk(w, {size});" for size in sizes), LAYERS, workspace_bytes=1 << 20, layers=layers)
    measurement = Emulator("cortex-a53").measure(binary)
    beyond_l2, within_l2, evicted, within_l1 = measurement.layers
    assert beyond_l2.l2_misses == pytest.approx((1 << 14) - (1 << 11), rel=0.01)  # the rest stayed from the last call
    assert within_l2.l1d_misses == pytest.approx(1 << 11, rel=0.01)
    assert evicted.l1d_misses == 64 and within_l1.l1d_misses <= 1
    assert beyond_l2.cycles == pytest.approx(8 * within_l2.cycles, rel=0.01)
    assert measurement.value == sum(layer.cycles + layer.cache_cycles for layer in measurement.layers)
    assert measurement == Emulator("cortex-a53").measure(binary)


def test_a_parallel_loop_costs_its_longest_task():
    binary = unary("walk(w, 25600)", LAYERS, workspace_bytes=25600, parallel_workspace_bytes=25600, threads=4)
    longest = Emulator("cortex-a53").load(binary).measure(parallel=False).total
    parallel, shared = (Emulator("cortex-a53", cores=cores).measure(binary).total for cores in (4, 1))
    assert parallel.cycles == pytest.approx(longest.cycles + 600, rel=0.03)
    assert shared.cycles == pytest.approx(2.5 * longest.cycles + 600, rel=0.03)
