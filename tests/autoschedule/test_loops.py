"""Ordinary loops get vectors, threads and fused stages by default, and keep their results."""

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.autoschedule.decisions import Decider
from edgec.autoschedule.inlining import inline_stages
from edgec.autoschedule.sketch import auto_schedule
from edgec.codegen.kernel import lower
from edgec.ir.visit import loads
from edgec.schedule.schedule import Schedule
from edgec.target import load_target
from tests.support import random_loops
from tests.support.command import edgec as command
from tests.support.schedules import assert_compiles_to_same_results, assert_same_results

TYPES = {"U": "uint8", "V": "uint8", "S": "int8", "W": "int32", "X": "int32", "F": "float32", "G": "float32"}
EACH, STAGE = "for i in range(100):\n ", 't = T.alloc_buffer(100, "int32")\n'

# A body, and the instructions that it should come to on a Cortex-A76.
LOOPS = {
    "both sides of a branch": (EACH + "if U[i] > 4:\n  V[i] = 255\n else:\n  V[i] = U[i] // 2", "cmhi"),
    "a store under a branch": (EACH + "if F[i] > 0:\n  G[i] = F[i] * 2\n  W[i] = 1", "fcmgt"),
    "a variable that changes": (EACH + "x = W[i]\n if x < 0:\n  x = -x * 3\n X[i] = x + 1", "cmlt"),
    "bounds from data": ("for i in range(W[0] & 1, U[0]):\n G[i] += F[0] * F[i]", "fmla"),
    "a sum under a condition": ("s = 0\n" + EACH + "if U[i] > 3:\n  s += W[i]\nX[0] = s", "addp"),
    "a sum of byte products": ("s = 0\n" + EACH + "s += T.int32(S[i]) * S[i + 100]\nX[0] = s", "sdot"),
    "a maximum": ("m = F[0]\n" + EACH + "m = max(m, F[i])\nG[0] = m", "fmaxp"),
    "a minimum by a branch": ("m = F[0]\n" + EACH + "if F[i] < m:\n  m = F[i]\nG[0] = m", "fcmgt"),
    "a mean of bytes": (EACH + "s = 0\n for k in range(5):\n  s += U[i + k]\n V[i] = T.uint8(s // 5)", "umull"),
    "a division by a constant": (EACH + "X[i] = W[i] // 7 + W[i] % 3", "umull"),
    "an arg-max": ("m = F[0]\nat = 0\n" + EACH + "if F[i] > m:\n  m = F[i]\n  at = i\nX[0] = at", "fcmgt"),
    "a prefix sum": ("s = 0\n" + EACH + "s += W[i]\n X[i] = s", "dup"),
    "a prefix sum in memory": (EACH + "X[i + 1] = X[i] + W[i]", "dup"),
    "a prefix sum of a stage": (STAGE + "s = 0\n" + EACH + "t[i] = W[i] * 3\n s += t[i]\n X[i] = s", "ext"),
    "channels taken apart": (EACH + "V[i] = U[3 * i] + U[3 * i + 2]", "ld3"),
    "channels put together": (EACH + "V[3 * i] = U[i]\n V[3 * i + 1] = U[i] >> 1\n V[3 * i + 2] = 9", "st3"),
    "a small table": (EACH + "G[i] = F[U[i] & 15]", "tbl"),
    "an average": (EACH + "V[i] = T.uint8((T.int32(U[i]) + U[i + 1] + 1) >> 1)", "urhadd"),
    "a difference": (EACH + "V[i] = T.uint8(abs(T.int32(U[i]) - U[i + 1]))", "uabd"),
    "a saturating sum": (EACH + "V[i] = T.uint8(min(T.int32(U[i]) + U[i + 1], 255))", "uqadd"),
    "a narrow sum": (EACH + "V[i] = T.uint8((T.int32(U[i]) + 2 * U[i + 1] + U[i + 2]) >> 2)", "shrn"),
    "recurrences side by side": ("for c in range(8):\n for t in range(9):\n  G[8 * t + c + 8] -= G[8 * t + c]", "fsub"),
    "a recurrence beside other work": (EACH + "X[i + 1] = X[i] * 3 + 1\n G[i] = T.sqrt(T.abs(F[i]))", "fsqrt"),
}  # fmt: skip


def program(body, size=300):
    header = ", ".join(f"{name}: T.Buffer({size}, {dtype!r})" for name, dtype in TYPES.items())
    return T.from_source(f"def kernel({header}):\n " + body.replace("\n", "\n "))


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_runs_in_vectors(name):
    body, opcode = LOOPS[name]
    schedule = edgec.auto_schedule(program(body), "cortex-a76")
    lines = [line.split() for line in edgec.build(schedule, "cortex-a76").assembly.splitlines()]
    assert any(words[:1] == [opcode] and words[1][0] in "v{" for words in lines)
    assert_same_results(schedule)
    assert_compiles_to_same_results(schedule)


@pytest.mark.parametrize("seed", range(24))
def test_random_loops(seed):
    random_loops.check(seed)


@pytest.mark.slow
@pytest.mark.parametrize("first", range(0, 10_000, 100))
def test_many_random_loops(first):
    for seed in range(first, first + 100):
        random_loops.check(seed)


@pytest.mark.parametrize(
    "body",
    [
        "for i in range(100000):\n if U[i] > 4:\n  V[i] = 255",
        "for i in range(W[0]):\n G[i] += F[i]",
        "for r in range(1000):\n s = T.float32(0)\n for p in range(W[r], W[r + 1]):\n  s += F[X[p]]\n G[r] = s",
        "s = T.float32(0)\nfor i in range(100000):\n s += F[i]\nG[0] = s",
    ],
)
def test_long_loops_use_the_threads(body):
    assert "T.parallel" in edgec.build(program(body, 100000), "cortex-a76", threads=4).script


def corners(height, width):
    image = te.placeholder((height + 2, width + 2), "int32")
    down = te.compute((height + 1, width + 2), lambda y, x: image[y + 1, x] * 3 - image[y, x])
    squares = [te.compute(down.shape, lambda y, x, n=n: down[y, x] * (down[y, x] + n)) for n in (1, 2)]
    result = te.compute((height, width), lambda y, x: sum(s[y + a, x + 2 * a] for s in squares for a in (0, 1)))
    return te.create_prim_func([image, result])


def attention(heads, tokens, depth):
    q, k, v = (te.placeholder((heads, tokens, depth), "float32", name) for name in "qkv")
    d, j, m, n = (te.reduce_axis(extent) for extent in (depth, tokens, tokens, tokens))
    scores = te.compute((heads, tokens, tokens), lambda h, a, b: te.sum(q[h, a, d] * k[h, b, d], axis=d))
    top = te.compute((heads, tokens), lambda h, a: te.max(scores[h, a, j], axis=j))
    powers = te.compute(scores.shape, lambda h, a, b: te.exp(scores[h, a, b] - top[h, a]))
    total = te.compute(top.shape, lambda h, a: te.sum(powers[h, a, m], axis=m))
    shares = te.compute(scores.shape, lambda h, a, b: powers[h, a, b] / total[h, a])
    result = te.compute(q.shape, lambda h, a, c: te.sum(shares[h, a, n] * v[h, n, c], axis=n))
    return te.create_prim_func([q, k, v, result])


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("pipeline", [corners(61, 203), attention(2, 100, 12)], ids=["stencils", "attention"])
def test_stages_of_a_pipeline_never_exist_whole(pipeline, threads):
    library = edgec.build(pipeline, "cortex-a53", threads=threads)
    library.check()
    assert library.workspace_bytes < 61 * 203 * 4 and ("T.parallel" in library.script) == (threads > 1)


def test_a_search_cannot_inline_a_chain_of_stages_without_end():
    def mixed(x, n):
        return lambda i: x[i] * x[(i + n) % 64] + x[i // 2] - x[63 - i]

    stages = [te.placeholder(64, name="x")]
    for bit in range(6):
        stages.append(te.compute(64, mixed(stages[-1], 1 << bit)))
    sch = Schedule(te.create_prim_func([stages[0], stages[-1]]))
    inline_stages(sch, Decider(load_target("cortex-a76"), 1, lambda name, candidates, default: candidates.index(True)))
    assert 1 < len(sch.get_blocks()) < 6
    assert max(len(loads(sch.get(block).body.value)) for block in sch.get_blocks()) <= 64


def test_attention_at_full_size_needs_a_tile_of_scores():
    target = load_target("cortex-a76")
    assert lower(auto_schedule(attention(8, 512, 64), target).program, target, "k").scratch_bytes <= 1 << 20


def test_the_rest_of_a_schedule_can_be_left_to_the_rules():
    schedule = edgec.Schedule(program(EACH + "V[i] = U[i] + 1\n" + EACH + "G[i] = F[i] * 2"))
    schedule.unroll(schedule.split(schedule.get_loops("V")[0], [None, 2])[1])
    finished = edgec.auto_schedule(schedule, "cortex-a76")
    assert [finished.get(finished.get_loops(name)[-1]).kind for name in "VG"] == ["unrolled", "vectorized"]
    assert schedule.get(schedule.get_loops("G")[0]).kind == "serial"
    assert_compiles_to_same_results(finished)


@pytest.mark.parametrize("body", ["X[i + 1] = X[i] * 3", "X[0] = X[0] * W[i]", "X[0] += W[i]\n W[i + 1] = X[0]"])
def test_only_what_lanes_can_carry_is_vectorized_as_a_reduction(body):
    schedule = edgec.Schedule(program(EACH + body))
    with pytest.raises(edgec.ScheduleError, match="cannot vectorize loop i"):
        schedule.vectorize_reduction(schedule.get_loops("X")[0])


def test_a_vectorized_loop_that_cannot_be_says_why():
    body = "for i in T.vectorized(8):\n for k in range(U[i] & 3):\n  X[i] += k"
    with pytest.warns(UserWarning, match="the bounds of loop k differ between lanes"):
        edgec.build(program(body), "cortex-a76")


def test_bench_says_why_a_loop_stayed_scalar(tmp_path):
    text = 'from edgec import script as T\n@T.prim_func\ndef f(X: T.Buffer(99, "int32")):\n'
    (tmp_path / "f.py").write_text(text + " for i in range(98):\n  X[i + 1] = X[i] * X[i]\n")
    said = command("bench", tmp_path / "f.py", "--target", "cortex-a53").stdout
    assert "loop i of X is scalar: X[1] is written at (i=0) and read at (i=1)" in said


@pytest.mark.parametrize("place", [0, 37, 99])
def test_a_bad_index_is_reported_although_tables_and_bounds_are_checked_once(place):
    library = edgec.build(program("for i in range(X[0], X[1]):\n G[i] = F[W[i]]", 100), "cortex-a76")
    given = {name: np.arange(100).astype(dtype) for name, dtype in TYPES.items() if name != "G"}

    def run(start, stop):
        given["X"][:2] = start, stop
        return library.run(*given.values())[0]

    np.testing.assert_array_equal(run(3, 100)[3:], np.arange(3, 100))
    given["W"][place] = 100
    np.testing.assert_array_equal(run(1, 30)[1:30], np.arange(1, 30))  # the bad entry is not used
    for ends in ((0, 100), (-1, 3), (100, 101)):
        with pytest.raises(edgec.EdgecError, match="index"):
            run(*ends)
