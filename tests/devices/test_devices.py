"""What every kind of device must do alike."""

import numpy as np
import pytest

from edgec.devices.connect import open_device
from edgec.devices.emulator import Emulator
from edgec.devices.faults import CodeFault
from edgec.errors import UsageError
from tests.support.c_binary import INPUT, SQUARES, c_binary, squares, unary
from tests.support.needs import need_tool


@pytest.fixture(scope="module", params=["rpi5", "qemu-user", "qemu-system"])
def device(request):
    if tool := {"qemu-user": "qemu-aarch64", "qemu-system": "qemu-system-aarch64"}.get(request.param):
        need_tool(tool)
    with open_device(request.param) as device:
        yield device


def test_a_cost_without_hardware_is_the_estimate(device):
    measurement = device.measure(squares(), [INPUT])
    assert np.array_equal(measurement.outputs[0], SQUARES)
    assert measurement.emulated and measurement.estimated and measurement.unit == "cycles"
    assert measurement.total == Emulator("cortex-a76").measure(squares(), [INPUT]).total


def test_many_ports_of_odd_sizes_and_an_update(device):
    ports = [(f"p{n}", (n,), "int8", "read") for n in range(11)] + [("sum", (), "int64", "update")]
    parameters = "".join(f"signed char *p{n}, " for n in range(11))
    terms = " + ".join(f"p{n}[{n - 1}]" for n in range(1, 11))
    binary = c_binary(f"int k_run({parameters}long *sum) {{ *sum += {terms}; return 0; }}", ports)
    arrays = [np.full(n, n, "int8") for n in range(11)]
    assert device.run(binary, [*arrays, np.array(1000)]) == [1055]


def test_the_workspace_is_aligned_and_dirty(device):
    (result,) = device.run(unary("b[0] = (long)w % 64; b[1] = w[0] && w[99]", workspace_bytes=100), [INPUT])
    assert result[:2].tolist() == [0, 1]


def test_what_is_not_written_is_dirt_unless_zeros_are_asked_for(device):
    session = device.load(unary("b[0] = 5"))
    assert session.run([INPUT])[0].all()
    assert session.run([INPUT], zeroed=True)[0].tolist() == [5] + [0] * 63


def test_state_lasts_until_it_is_reset(device):
    source = """void k_reset(int *state) { *state = 100; }
    int k_run(int *x, int *y, void *w, int *state) { *y = *state += *x; return 0; }"""
    ports = [("x", (), "int32", "read"), ("y", (), "int32", "write")]
    session, one = device.load(c_binary(source, ports, state_bytes=4)), [np.int32(1)]
    assert [session.run(one), session.measure(one).outputs, session.run(one)] == [[101], [102], [102]]
    session.reset()
    assert session.run(one) == [101]


PARALLEL = """
static void task(void *b, int index) { ((int *)b)[index] = __atomic_add_fetch((int *)b + 63, 1, __ATOMIC_RELAXED); }
int k_run_parallel(int *a, int *b, void *w, void (*parallel_for)(void *, void (*)(void *, int), void *, int), void *p) {
    b[63] = 0;
    for (int round = 0; round < 10; round++) parallel_for(p, task, b, 3);
    return 0;
}"""


def test_each_task_runs_once(device):
    (result,) = device.load(unary("", PARALLEL, threads=4, flags=["-mno-outline-atomics"])).run([INPUT], parallel=True)
    assert sorted(result[:3]) == [28, 29, 30] and result[63] == 30


def test_the_emulator_runs_tasks_in_the_chosen_order():
    session = Emulator("cortex-a53").load(unary("", PARALLEL, threads=4, flags=["-mno-outline-atomics"]))
    assert session.run([INPUT], task_order=[3, 2, 0, 1])[0][:3].tolist() == [29, 30, 28]
    with pytest.raises(UsageError, match="each number from 0 to 3"):
        session.run([INPUT], task_order=[0, 1])


@pytest.mark.parametrize(
    ("body", "fence", "kind", "message"),
    [
        ("b[64] = 1", "end", "crash", "byte 256 of b, which has only 256"),
        ("b[-1] = 1", "start", "crash", "4 bytes before the start of b"),
        ("__builtin_trap()", "end", "crash", "trapped"),
        ('__asm__(".inst 0x4e80a400")', "end", "illegal", r"\(0x4e80a400\) at k_run\+0x0: cortex-a76 does not have"),
        ("return 1", "end", "status", "an index that came from the data"),
    ],
)
def test_faults(device, body, fence, kind, message):
    with pytest.raises(CodeFault, match=message) as raised:
        device.load(unary(body)).run([INPUT], fence=fence)
    assert raised.value.kind == kind


def test_a_hang(device, monkeypatch):
    monkeypatch.setattr(device, "time_limit", 0.2)
    with pytest.raises(CodeFault, match=r"did not return within 0\.2 s"):
        device.run(unary("for (;;)"), [INPUT])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("b[0] = a[64]", "read byte 256 of a"),
        ("a[1] = 0", "wrote byte 4 of a, which it may only read"),
        ("b[-1] = 1", "wrote 4 bytes before the start of b"),
        ("volatile char deep[2000]; deep[0] = 1", "deeper than the 1024 bytes of stack"),
        ('__asm__("mov x18, 0")', "changed x18"),
        ('__asm__(".inst 0x4e809400")', "cortex-a72 does not have it"),
        ("((void (*)(void))0)()", "jumped to 0x0"),
    ],
)
def test_the_emulator_holds_code_to_the_contract(body, message):
    with pytest.raises(CodeFault, match=message):
        Emulator("cortex-a72").run(unary(body), [INPUT])


@pytest.mark.parametrize(
    ("inputs", "message"),
    [([], "takes 1 arrays"), ([INPUT[:3]], r"a must be int32 of shape \(64,\)"), ([INPUT * 1.0], "not float64")],
)
def test_wrong_inputs(inputs, message):
    with pytest.raises(UsageError, match=message):
        Emulator("cortex-a53").run(squares(), inputs)


def test_the_emulated_i8mm_instructions_equal_qemus():
    need_tool("qemu-aarch64")
    random = np.random.default_rng(0)
    forms = [f"{name} v{{}}.4s, v{{}}.16b, v{{}}.16b" for name in ("smmla", "ummla", "usmmla", "usdot")]
    forms += ["usdot v{}.2s, v{}.8b, v{}.8b", "usdot v{}.2s, v{}.8b, v{}.4b[3]"]
    forms += [f"{name} v{{}}.4s, v{{}}.16b, v{{}}.4b[{lane}]" for name in ("usdot", "sudot") for lane in range(4)]
    lines = [form.format(*random.choice([0, 1, 2, 3, 28, 29, 30, 31], 3)) for form in forms * 8]
    low, high = "{v0.4s-v3.4s}", "{v28.4s-v31.4s}"
    steps = [
        f"ld1 {low}, [x0], 64; ld1 {high}, [x0], 64; {x}; st1 {low}, [x1], 64; st1 {high}, [x1], 64" for x in lines
    ]
    source = f'__asm__(".arch armv8.6-a; .global k_run; k_run: {"; ".join(steps)}; mov x0, 0; ret");'
    shape = (len(lines), 128)
    binary = c_binary(source, [("a", shape, "int8", "read"), ("b", shape, "int8", "write")])
    inputs = [random.integers(-128, 128, shape, "int8")]
    with open_device("qemu-user", "cortex-a510") as qemu:
        assert np.array_equal(Emulator("cortex-a510").run(binary, inputs), qemu.run(binary, inputs))


def test_start_up_maps_ram_as_normal_memory_and_the_rest_as_device():
    """QEMU would let unaligned accesses pass with the MMU off, so this asks the MMU itself."""
    need_tool("qemu-system-aarch64")
    ask = (
        'long p; __asm__ volatile("at s1e1r, %1; isb; mrs %0, par_el1" : "=r"(p) : "r"(address)); return p >> 56 & 255'
    )
    control = 'long c; __asm__("mrs %0, sctlr_el1" : "=r"(c)); b[2] = c & 0x1007'
    binary = unary(f"b[0] = kind((long)a); b[1] = kind(0x9000000); {control}", f"int kind(long address) {{ {ask}; }}")
    assert open_device("qemu-system").run(binary, [INPUT])[0][:3].tolist() == [0xFF, 0x04, 0x1005]
