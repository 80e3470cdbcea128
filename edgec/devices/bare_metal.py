"""A board with no operating system: the start-up code of `runtime_c/` under `qemu-system-aarch64`."""

from __future__ import annotations

import struct
import subprocess
import tempfile
from pathlib import Path

from edgec.devices.emulator import Emulator
from edgec.devices.faults import CodeFault
from edgec.devices.invocation import DIRT, Invocation, Outcome
from edgec.devices.loader import align_up
from edgec.devices.measurement import Cost
from edgec.devices.programs import program
from edgec.devices.qemu_user import find_qemu
from edgec.errors import DeviceError
from edgec.ir.binary import Entry

_RAM, _RAM_BYTES = 0x4000_0000, 3 << 30
_CALL = 0x4800_0000  # as in monitor.c
_MARGIN = 4096  # all RAM is mapped, so a stray write is found by the mark that it leaves here
_ENDING = struct.Struct("<i4xQQQ")
_UNDEFINED, _DATA_ABORT = 0x00, 0x25  # exception classes


class BareMetal(Emulator):
    """Results come from QEMU's virt machine, which boots for each call. Costs are the built-in estimate."""

    def execute(self, invocation: Invocation) -> Outcome:
        image = invocation.image
        base = align_up(image.segments[-1].address + len(image.segments[-1].content), _MARGIN)
        memory, regions, starts = bytearray(), [], []
        for argument in invocation.arguments:
            span = align_up(argument.size, _MARGIN)
            regions.append(range(base + len(memory), base + len(memory) + span + 2 * _MARGIN))
            offset = _MARGIN + argument.offset_in(span, invocation.fence)
            starts.append(regions[-1].start + offset)
            memory += (bytes([DIRT]) * offset + (argument.content or b"")).ljust(len(regions[-1]), bytes([DIRT]))
        if base + len(memory) > _RAM + _RAM_BYTES:
            raise DeviceError(f"the library and its buffers do not fit in the RAM of {self.name}.")
        arguments = starts + [0, 0] * bool(invocation.task_order)
        call = [image.address_of(invocation.symbol), base, len(memory), bool(invocation.task_order), len(arguments)]
        blobs = {segment.address: segment.content for segment in image.segments}
        blobs |= {base: bytes(memory), _CALL: struct.pack(f"<{5 + len(arguments)}Q", *call, *arguments)}

        written = self._boot(invocation, blobs, base + len(memory))
        status, syndrome, pc, address = _ENDING.unpack_from(written)
        if syndrome >> 26 == _UNDEFINED and syndrome:
            raise CodeFault(invocation.illegal_instruction(pc, self.target.name), "illegal")
        if syndrome:
            bad_access = syndrome >> 26 == _DATA_ABORT
            deed = f"touched {invocation.describe_access(address, starts)}" if bad_access else "trapped"
            raise CodeFault(f"{invocation.symbol} crashed on {self.name}: {image.describe(pc)} {deed}.")
        after = memoryview(written)[_ENDING.size :]
        return Outcome(status, invocation.collect(lambda at, size: bytes(after[at - base :][:size]), regions, starts))

    def cost(self, invocation: Invocation, entry: Entry, layers: bool) -> tuple[Outcome, Cost, tuple[Cost, ...]]:
        return self.execute(invocation), *super().cost(invocation, entry, layers)[1:]

    def _boot(self, invocation: Invocation, blobs: dict[int, bytes], end: int) -> bytes:
        command = [
            find_qemu("qemu-system-aarch64", "qemu-system-arm"),
            "-M",
            "virt",
            "-cpu",
            self.target.tables["qemu"],
        ]
        command += ["-m", f"{align_up(end - _RAM, 1 << 20) >> 20}M", "-nodefaults", "-display", "none"]
        command += ["-semihosting", "-kernel", "monitor"]
        with tempfile.TemporaryDirectory(prefix="edgec-") as folder:
            Path(folder, "monitor").write_bytes(program("monitor"))
            for address, content in blobs.items():
                Path(folder, f"{address:x}").write_bytes(content)
                command += ["-device", f"loader,file={address:x},addr={address:#x},force-raw=on"]
            try:
                done = subprocess.run(
                    command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=self.time_limit
                )
            except subprocess.TimeoutExpired:
                raise CodeFault(invocation.hang(self.time_limit), "hang") from None
            if done.returncode or not Path(folder, "out").is_file():
                raise DeviceError(f"QEMU failed: {done.stderr.decode(errors='replace').strip()}")
            return Path(folder, "out").read_bytes()
