"""Prints what a trial over SSH costs beyond the kernel's own run time, and what many trials leave behind.

The board is a server on loopback that starts the runner under qemu-aarch64. Each trial sends new code and new inputs.
It needs what the tests need, and is run from the checkout's root: python -m benchmarks.trials
"""

import argparse
import gc
import itertools
import os
import statistics
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import psutil

from edgec.devices.connect import open_device
from tests.support.c_binary import INPUT, unary
from tests.support.ssh_server import SshServer

MARK = 0x12345678
WARM_UP = 500  # trials, in which the runner's store of blobs and Python's allocator fill


def holdings(process: psutil.Process) -> str:
    gc.collect()
    memory = process.memory_info()
    counts = f"{process.num_fds()} files, {process.num_threads()} threads, {len(process.children())} children"
    return f"{memory.rss >> 10:,} KiB resident, {memory.vms >> 10:,} KiB mapped, {counts}"


def cpu_seconds(processes: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:4]) for process in processes)  # with the children that have ended


def run_trials(server: SshServer, trials: int) -> None:
    word = '__asm__(".text; .balign 4; mark: .word %d"); extern const int mark __attribute__((visibility("hidden")));'
    template = unary("for (int i = 0; i < 64; i++) b[i] = a[i] + mark", word % MARK)
    (code,) = template.objects
    seconds = []
    with open_device(server.board(timing={"min_seconds": 0})) as device:
        (runner,) = server.runners()
        processes = [psutil.Process(), runner, *itertools.takewhile(lambda p: p.pid != os.getpid(), runner.parents())]
        cpu = -cpu_seconds(processes)
        for trial in range(1, trials + 1):
            content = code.content.replace(MARK.to_bytes(4, "little"), trial.to_bytes(4, "little"))
            binary = replace(template, objects=(replace(code, content=content),))
            start = time.perf_counter()
            measurement = device.measure(binary, [INPUT + trial])
            seconds.append(time.perf_counter() - start)
            assert (measurement.outputs[0] == INPUT + 2 * trial).all()
            if trial in (WARM_UP, trials):
                print(f"  after {trial:,}: host {holdings(psutil.Process())}; runner {holdings(runner)}")
        cpu += cpu_seconds(processes)
        assert server.runners() == [runner], "the connection was opened again"
    slow = statistics.quantiles(seconds, n=20)[-1]
    print(f"  a whole trial: median {statistics.median(seconds) * 1e3:.1f} ms, 95% under {slow * 1e3:.1f} ms")
    print(f"  CPU time of the host, the server and the runner together: {cpu / trials * 1e3:.1f} ms a trial")
    print(f"  runners left: {len(server.runners())}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5000)
    trials = parser.parse_args().trials
    for kind in ("sshd", "dropbear"):
        print(kind)
        with tempfile.TemporaryDirectory() as folder:
            server = SshServer(kind, Path(folder))
            try:
                run_trials(server, trials)
            finally:
                server.stop()


if __name__ == "__main__":
    main()
