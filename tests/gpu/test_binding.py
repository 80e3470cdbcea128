"""Schedules of a user's own: bound loops, shared memory, barriers, and what is refused."""

import re
from dataclasses import replace

import numpy as np
import pytest

import edgec
from edgec import script as T
from edgec import te
from edgec.devices.emulator import Emulator
from edgec.devices.faults import CodeFault
from edgec.errors import ScheduleError, UsageError
from tests.support.gpu import GPU, built, small


def matmul(m=21, n=19, k=27, dtype="float32", total="float32"):
    A, B, r = (
        te.placeholder((m, k), dtype, name="A"),
        te.placeholder((n, k), dtype, name="B"),
        te.reduce_axis(k, name="k"),
    )
    C = te.compute((m, n), lambda i, j: te.sum(A[i, r].astype(total) * B[j, r].astype(total), axis=r), name="C")
    return edgec.Schedule(te.create_prim_func([A, B, C]))


def tiled(sch, bind_first=True, together=True, stages=1):
    """As TVM's tutorials do it."""
    local = sch.cache_write("C", 0, "local")
    i, j, k = sch.get_loops("C")
    (bi, ti, ii), (bj, tj, jj), (k0, k1) = (
        sch.split(i, [None, 4, 2]),
        sch.split(j, [None, 8, 2]),
        sch.split(k, [None, 8]),
    )
    sch.reorder(bi, bj, ti, tj, k0, k1, ii, jj)
    sch.reverse_compute_at(local, tj)
    axes = {bi: "blockIdx.y", bj: "blockIdx.x", ti: "threadIdx.y", tj: "threadIdx.x"}
    for loop, axis in axes.items() if bind_first else ():
        sch.bind(loop, axis)
    for name in "AB":
        copy = sch.cache_read("C", name, "shared")
        sch.compute_at(copy, k0)
        if together:
            _, y, x, lanes = sch.split(sch.fuse(*sch.get_loops(copy)[-2:]), [None, 4, 8, 4])
            sch.bind(y, "threadIdx.y")
            sch.bind(x, "threadIdx.x")
            sch.vectorize(lanes)
    for loop, axis in () if bind_first else axes.items():
        sch.bind(loop, axis)
    sch.decompose_reduction("C", k0)
    sch.pipeline(k0, stages)
    return sch


def assert_right(library, dtype="float32"):
    a, b = (small(port.shape, dtype, seed) for seed, port in enumerate(library.binary.entries[0].ports[:2]))
    np.testing.assert_array_equal(library.run(a, b)[0], a.astype(float) @ b.T.astype(float))


@pytest.mark.parametrize(
    ("k", "options"),
    [(27, {}), (27, {"together": False}), (27, {"bind_first": False, "together": False}), (40, {"stages": 3})],
)
def test_threads_share_tiles(k, options):
    library = built(tiled(matmul(k=k), **options))
    assert ("cp.async.cg" in library.assembly) == (k == 40)
    assert_right(library)


def test_a_bound_schedule_also_runs_on_a_cpu():
    assert_right(edgec.build(tiled(matmul()), "cortex-a53"))


@pytest.mark.parametrize("scope", ["global", "shared"])
def test_tensorize_by_hand(scope):
    sch = matmul(32, 16, 64, "int8", "int32")
    out = sch.cache_write("C", 0, "fragment")
    i0, j0, k0, i1, _, _ = sch.tile(sch.get_loops("C"), [16, 8, 32])
    sch.reverse_compute_at(out, j0)
    sch.decompose_reduction("C", k0)
    sch.bind(i0, "blockIdx.x")
    sch.bind(j0, "threadIdx.y")
    if scope == "shared":
        sch.compute_at(sch.cache_read("C", "A", scope), k0)
    sch.tensorize(i1, "mma_s8")
    library = built(sch)
    assert ("ldmatrix" in library.assembly) == (scope == "shared")
    assert_right(library, "int8")


def with_ptx(library, change):
    gpu = replace(library.binary.gpu, modules=tuple(map(change, library.binary.gpu.modules)))
    assert gpu != library.binary.gpu
    binary = replace(library.binary, gpu=gpu)
    inputs = [small(port.shape, "float32") for port in binary.entries[0].ports[:2]]
    return Emulator(GPU).run(binary, inputs)[0], library.run(*inputs)[0]


def test_the_emulator_needs_every_barrier_and_every_wait():
    library = edgec.build(tiled(matmul(k=40)), GPU)
    barriers = list(re.finditer(r"bar\.sync\s+0;", library.binary.gpu.modules[0]))
    assert len(barriers) >= 2
    for barrier in barriers[:2]:
        with pytest.raises(CodeFault, match="in a race"):
            with_ptx(library, lambda ptx, at=barrier: ptx[: at.start()] + ptx[at.end() :])
    assert not np.array_equal(*with_ptx(library, lambda ptx: re.sub(r"cp\.async\.wait_group\s+0;", "", ptx)))


@pytest.mark.parametrize(("shift", "problem"), [(4000, "outside it"), (2, "no multiple of 4")])
def test_the_emulator_refuses_a_bad_address(shift, problem):
    with pytest.raises(CodeFault, match=f"writes byte .* of .*{problem}"):
        with_ptx(
            edgec.build(matmul().program, GPU), lambda ptx: re.sub(r"(st\.global\S*\s+\[%\w+)", rf"\1+{shift}", ptx)
        )


def test_races_are_refused():
    sch = matmul()
    with pytest.raises(ScheduleError, match=r"C\[0, 0\] is written .* The loop is a reduction"):
        sch.bind(sch.get_loops("C")[2], "threadIdx.x")
    with pytest.raises(ScheduleError, match="the threads would race"):
        edgec.build(tiled(matmul(), bind_first=False), GPU)


@pytest.mark.parametrize(
    ("shape", "axes", "message"),
    [
        ((64, 32), ("threadIdx.y", "threadIdx.x"), "2,048 threads in a block, and sm_87 allows 1,024"),
        ((65, 2), ("threadIdx.z", None), "65 iterations on threadIdx.z"),
        ((70000, 2), ("blockIdx.y", None), "70,000 iterations on blockIdx.y"),
        ((4, 4), (None, "blockIdx.x"), "must be outermost"),
        ((4, 4), ("threadIdx.x", "blockIdx.x"), "must be outermost"),
        ((4, 4), ("vthread.x", None), "The axes are blockIdx.x"),
    ],
)
def test_a_launch_that_the_device_cannot_make_is_refused(shape, axes, message):
    sch = matmul(*shape)
    with pytest.raises(ScheduleError, match=message):
        for loop, axis in zip(sch.get_loops("C"), axes, strict=False):
            if axis:
                sch.bind(loop, axis)
        edgec.build(sch, GPU)


def test_shared_memory_is_limited_and_lasts_for_one_block():
    sch = matmul(4, 128, 128)
    i = sch.get_loops("C")[0]
    sch.bind(i, "blockIdx.x")
    copy = sch.cache_read("C", "B", "shared")
    with pytest.raises(ScheduleError, match="lasts for one block"):
        edgec.build(sch, GPU)
    sch.compute_at(copy, i)
    with pytest.raises(ScheduleError, match="65,536 bytes of shared memory"):
        edgec.build(sch, GPU)


def test_what_a_gpu_lacks_is_said(tmp_path):
    program = matmul().program
    n = te.var("n")
    A = te.placeholder((n,), "float32", name="A")
    for attempt, message in (
        (lambda: edgec.build(te.create_prim_func([A, te.compute((n,), lambda i: A[i] + 1)]), GPU), "Fix the shapes"),
        (lambda: edgec.build(program, GPU, threads=2), "is a GPU"),
        (lambda: edgec.build(program, "cortex-a76", host="x86_64"), "is a CPU"),
        (lambda: edgec.build(program, "sm_75"), "sm_80, .* or a later one"),
        (lambda: edgec.build(program, GPU).export(tmp_path, report=True), "has no example"),
        (lambda: edgec.tune(program, GPU, records=tmp_path / "records.jsonl"), "cannot tune for a GPU"),
    ):
        with pytest.raises(UsageError, match=message):
            attempt()


@pytest.mark.parametrize(("name", "written"), [("sm_80", "sm_80"), ("sm_120", "sm_90")])
def test_other_gpus_work_alike(name, written):
    assert f".target {written}" in edgec.build(matmul().program, name).assembly


def test_threads_meet_in_shared_memory_between_their_loops():
    @T.prim_func
    def reverse(A: T.Buffer((3, 40), "int32"), B: T.Buffer((3, 40), "int32")):
        for b in T.parallel(3, annotations={"thread": "blockIdx.x"}):
            S = T.alloc_buffer((40,), "int32", scope="shared")
            for t in T.parallel(40, annotations={"thread": "threadIdx.x"}):
                S[t] = A[b, t]
            B[b, 39] = S[0]
            for t in T.parallel(39, annotations={"thread": "threadIdx.x"}):
                B[b, t] = S[39 - t]

    a = small((3, 40), "int32")
    np.testing.assert_array_equal(built(reverse).run(a)[0], a[:, ::-1])
