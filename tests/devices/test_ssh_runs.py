"""Trials over real SSH servers. Every test also checks, as it ends, that no runner stays behind."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from edgec.devices.connect import open_device, open_pool
from edgec.devices.faults import BoardLost, CodeFault
from edgec.devices.runner_device import RunnerDevice
from edgec.errors import DeviceError, UsageError
from tests.support.c_binary import INPUT, SQUARES, squares, unary
from tests.support.ssh_server import wait_until


def works(device):
    return np.array_equal(device.run(squares(), [INPUT])[0], SQUARES)


def fake_program(server, name, script):
    (server.folder / "bin").mkdir(exist_ok=True)
    (server.folder / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    (server.folder / "bin" / name).chmod(0o755)
    server.profile.write_text(f"PATH={server.folder}/bin:$PATH")


def test_outputs_are_exact_and_timings_are_marked_as_emulated(server):
    with open_device(server.board()) as device:
        assert device.target.name == "cortex-a76"
        measurement = device.measure(squares(), [INPUT])
    assert np.array_equal(measurement.outputs[0], SQUARES)
    assert measurement.emulated and not measurement.estimated
    assert measurement.total.seconds > 0 and measurement.total.samples == 3


def test_the_next_trial_works_after_each_kind_of_fault(server):
    faults = [
        ("b[0] = a[64]", "crash", r"crashed on \w+: k_run\+0x\w+ touched byte 256 of a"),
        ("for (;;)", "hang", "did not return within 0.3 s"),
        ('__asm__(".inst 0x4e809400")', "illegal", r"illegal instruction \(0x4e809400\).*cortex-a53 does not have it"),
    ]
    with open_device(server.board("cortex-a53")) as device:
        for body, kind, message in faults:
            device.time_limit = 0.3 if kind == "hang" else 60
            with pytest.raises(CodeFault, match=message) as raised:
                device.run(unary(body), [INPUT])
            assert raised.value.kind == kind
            device.time_limit = 60
            assert works(device)
        assert len(server.runners()) == 1


def test_the_runner_is_uploaded_once_into_a_private_folder(server):
    folder = server.folder / "it's $(touch bad) `touch bad` here"
    stamps = []
    for _ in range(2):
        open_device(server.board(folder=str(folder))).close()
        (runner,) = (folder / "edgec").iterdir()
        stamps.append((runner.stat().st_ino, runner.stat().st_mtime_ns))
    assert stamps[0] == stamps[1]
    assert (folder / "edgec").stat().st_mode & 0o777 == 0o700
    assert [path.name for path in server.home.iterdir()] == [".ssh"]


def test_a_runner_that_was_cut_short_is_replaced(dropbear):
    open_device(dropbear.board()).close()
    (runner,) = (dropbear.home / ".cache/edgec").iterdir()
    runner.write_bytes(runner.read_bytes()[:100])
    with open_device(dropbear.board()) as device:
        assert works(device)


def test_launcher_words_reach_the_board_unchanged(dropbear):
    word = "a 'b' \"c\" $HOME; `d` \\"
    fake_program(dropbear, "note", 'printf %s "$1" > noted; shift; exec "$@"')
    open_device(dropbear.board(launcher=("note", word, *dropbear.board().ssh.launcher))).close()
    assert (dropbear.home / "noted").read_text() == word


def test_a_greeting_is_reported_and_skipped(server):
    server.profile.write_text("echo Welcome aboard; head -c 3000000 /dev/zero >&2")
    with pytest.warns(UserWarning, match="prints a greeting .'Welcome aboard'"):
        device = open_device(server.board())
    with device:
        assert works(device)


@pytest.mark.parametrize(
    ("program", "script", "settings", "message"),
    [
        ("cat", "exec /bin/cat > /dev/full", {}, "full or read-only.*No space left"),
        ("chmod", "true", {}, "mounted noexec.*folder ="),
        ("uname", "echo armv7l", {"launcher": ("false",)}, r"32-bit kernel \(armv7l\).*arm_64bit=1"),
        ("true", "", {"launcher": ("qemu-none",)}, "launcher `qemu-none` did not start.*not found"),
        ("true", "", {"folder": "/dev/null"}, "cannot make /dev/null/edgec on dropbear a private folder"),
    ],
)
def test_a_board_that_cannot_run_the_runner_says_why(dropbear, program, script, settings, message):
    fake_program(dropbear, program, script)
    with pytest.raises(DeviceError, match=message):
        open_device(dropbear.board(**settings))
    dropbear.profile.write_text("")
    with open_device(dropbear.board()) as device:
        assert works(device)


def test_code_for_a_missing_feature_is_refused_before_it_is_sent(dropbear):
    with open_device(dropbear.board("cortex-a72"), "cortex-a76") as device:
        dropbear.stop()
        with pytest.raises(DeviceError, match=r"needs dotprod, which dropbear lacks. Compile it for cortex-a72"):
            device.run(replace(squares(), features=frozenset({"neon", "dotprod"})), [INPUT])


def waits_for(path):
    """A kernel that spins until a file exists (faccessat), so that a test can act in mid-trial."""
    return unary(
        f'while (absent("{path}")); for (int i = 0; i < 64; i++) b[i] = -a[i]',
        """static long absent(const char *path) {
            register long x0 __asm__("x0") = 0, x1 __asm__("x1") = (long)path, x2 __asm__("x2") = 0;
            register long x8 __asm__("x8") = 48;
            __asm__ volatile("svc 0" : "+r"(x0) : "r"(x1), "r"(x2), "r"(x8) : "memory");
            return x0;
        }""",
    )


def test_a_trial_is_repeated_when_the_server_is_killed_and_comes_back(server, tmp_path):
    binary = waits_for(tmp_path / "go")
    with open_device(server.board()) as device, ThreadPoolExecutor() as thread:
        device.reconnect_pauses = [0.1] * 300
        with pytest.warns(UserWarning, match="reconnected, and repeated the trial"):
            trial = thread.submit(device.run, binary, [INPUT])
            wait_until(lambda: len(server.runners()) == 2)
            server.stop()
            wait_until(lambda: not server.runners())
            (tmp_path / "go").touch()
            server.start()
            assert np.array_equal(trial.result()[0], -INPUT)


def test_a_board_that_stays_down_is_reported_and_works_once_it_is_back(server):
    with open_device(server.board()) as device:
        device.reconnect_pauses = [0]
        server.stop()
        with pytest.raises(BoardLost, match="cannot reach it again: no SSH server answers"):
            works(device)
        server.start()
        assert works(device)


def test_a_pool_finishes_the_work_of_a_board_that_dies(start_server, monkeypatch):
    monkeypatch.setattr(RunnerDevice, "reconnect_pauses", [0])
    doomed, sound, absent = start_server("dropbear"), start_server("sshd"), start_server("dropbear")
    absent.stop()
    died = threading.Event()

    def work(device):
        if device.name == "dropbear":
            doomed.stop()
            died.set()
        died.wait()
        return device.name, works(device)

    with open_pool([doomed.board(), sound.board(), absent.board()]) as pool:
        assert [job.result() for job in [pool.submit(work) for _ in range(4)]] == [("sshd", True)] * 4
        assert [reason.split()[0] for reason in pool.lost] == ["cannot", "lost"]


def test_a_hot_board_is_waited_for(server, tmp_path):
    sensor = tmp_path / "temp"
    sensor.write_text("85000\n")
    with open_device(server.board(timing={"sensor": str(sensor), "max_celsius": 80, "cool_seconds": 0.1})) as device:
        with pytest.warns(UserWarning, match=r"is hot \(85 C"), pytest.raises(BoardLost, match="heat sink"):
            device.measure(squares())
        sensor.write_text("60000\n")
        assert device.measure(squares()).total.repeats == 0


def test_the_clock_is_read_with_each_sample(dropbear, tmp_path):
    (tmp_path / "clock").write_text("2400000\n")
    with open_device(dropbear.board(timing={"clock": str(tmp_path / "clock")})) as device:
        assert device.measure(squares()).total.clock_hz == 2_400_000_000


@pytest.mark.parametrize(
    ("timing", "message"), [({"cpus": (1023,)}, "has no core 1023"), ({"sensor": "/none"}, "holds no temperature")]
)
def test_timing_settings_that_do_not_fit_the_board_are_refused(dropbear, timing, message):
    with pytest.raises(UsageError, match=message):
        open_device(dropbear.board(timing=timing))
