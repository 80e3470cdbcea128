"""One invocation laid out in unicorn's memory, and held to the calling convention."""

from __future__ import annotations

import mmap
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Literal

import unicorn
from unicorn import arm64_const as arm
from unicorn.unicorn_py3.unicorn import Uc, UcError

from edgec.devices import i8mm
from edgec.devices.faults import CodeFault
from edgec.devices.invocation import DIRT, Invocation, Outcome
from edgec.devices.loader import IMAGE_BASE, align_up
from edgec.errors import DeviceError
from edgec.target import Target

Event = Literal["fork", "task", "join"]  # a parallel_for begins, one of its tasks has ended, it ends

_PAGE = 4096
_TRANSLATION_BYTES = 128 << 20  # for unicorn's own code, of which it would take 1 GiB
_GAP = 1 << 20  # unmapped, between any two buffers
_STUBS = IMAGE_BASE - (64 << 20)
_RETURN = _STUBS - _GAP  # a page of breakpoints, at which the host takes over
_PARALLEL_FOR = _RETURN + 4
_BUFFERS = 1 << 32
_BREAKPOINT = 0xD4200000
_UNDEFINED_INSTRUCTION = 1  # QEMU's number for the exception
_READ, _WRITE, _EXECUTE = unicorn.UC_PROT_READ, unicorn.UC_PROT_READ | unicorn.UC_PROT_WRITE, unicorn.UC_PROT_EXEC
_PROTECTION = {"execute": _READ | _EXECUTE, "read": _READ, "write": _WRITE}
_ARGUMENT_REGISTERS = [getattr(arm, f"UC_ARM64_REG_X{n}") for n in range(8)]
_PRESERVED = {
    name: getattr(arm, f"UC_ARM64_REG_{name.upper()}")
    for name in [*(f"x{n}" for n in range(18, 30)), *(f"d{n}" for n in range(8, 16))]
}


class Machine:
    def __init__(self, target: Target, invocation: Invocation, time_limit: float) -> None:
        self._target = target
        self._invocation = invocation
        self._time_limit = time_limit
        self._free = _BUFFERS
        self._fault: CodeFault | None = None
        self._stopped = False
        try:
            mmap.mmap(-1, 2 * _TRANSLATION_BYTES, mmap.MAP_PRIVATE).close()  # without it, unicorn ends the process
        except OSError:
            raise _no_memory() from None
        self.cpu = Uc(unicorn.UC_ARCH_ARM64, unicorn.UC_MODE_ARM)
        self.cpu.ctl_set_tcg_buffer_size(_TRANSLATION_BYTES)
        # Of unicorn's models, only MAX has anything beyond Armv8.0.
        self.cpu.ctl_set_cpu_model(arm.UC_CPU_ARM64_A72 if target.features <= {"neon"} else arm.UC_CPU_ARM64_MAX)
        self.cpu.reg_write(arm.UC_ARM64_REG_CPACR_EL1, 3 << 20)
        self.cpu.hook_add(unicorn.UC_HOOK_INTR, self._on_exception)
        self.cpu.hook_add(unicorn.UC_HOOK_MEM_INVALID, self._on_bad_access)
        self._place(_RETURN, _BREAKPOINT.to_bytes(4, "little") * 2, _PROTECTION["execute"])
        stack_bytes = align_up(invocation.stack_bytes, 16)
        for segment in invocation.image.segments:
            content = segment.content
            if segment.access == "execute" and "i8mm" in target.features:
                content, stubs = i8mm.substitute(content, segment.address, _STUBS)
                self._place(_STUBS, stubs, _PROTECTION["execute"])
                stack_bytes += i8mm.STACK_BYTES * bool(stubs)
            self._place(segment.address, content, _PROTECTION[segment.access])

        self._regions = [
            self._reserve(align_up(argument.size, argument.alignment), _READ if argument.access == "read" else _WRITE)
            for argument in invocation.arguments
        ]
        self._starts = [
            region.start + argument.offset_in(len(region), invocation.fence)
            for argument, region in zip(invocation.arguments, self._regions, strict=True)
        ]
        # The stack is exactly as deep as the header says. Each task has another.
        spilled = 8 * (len(self._starts) + 2)
        self._stacks = [self._reserve(stack_bytes + spilled, _WRITE).start for _ in range(2)]
        self._stack_bytes = stack_bytes

    def run(self, observe: Callable[[Event], None] = lambda _: None) -> Outcome:
        """Fills the buffers and makes the call. It can be made again."""
        invocation = self._invocation
        for argument, region, start in zip(invocation.arguments, self._regions, self._starts, strict=True):
            if region:
                self.cpu.mem_write(region.start, bytes([DIRT]) * len(region))
            if argument.content:
                self.cpu.mem_write(start, argument.content)
        arguments = self._starts + [_PARALLEL_FOR, 0] * bool(invocation.task_order)
        function = invocation.image.address_of(invocation.symbol)
        # On another thread, so that this one can take Ctrl-C and keep the time.
        with ThreadPoolExecutor(1) as thread:
            call = thread.submit(self._call, function, arguments, self._stacks[0], observe)
            try:
                finished = wait([call], self._time_limit).done
            finally:
                while not call.done():
                    self._stopped = True
                    self.cpu.emu_stop()
                    time.sleep(0.001)
        if not finished:
            raise CodeFault(invocation.hang(self._time_limit), "hang")
        status = call.result()
        results = invocation.collect(lambda at, size: bytes(self.cpu.mem_read(at, size)), self._regions, self._starts)
        return Outcome(status, results)

    def read(self, argument: int, offset: int, size: int) -> bytearray:
        return self.cpu.mem_read(self._starts[argument] + offset, size) if size else bytearray()

    def _map(self, address: int, size: int, protection: int) -> None:
        try:
            self.cpu.mem_map(address, size, protection)
        except UcError as error:
            if error.errno != unicorn.UC_ERR_NOMEM:
                raise
            raise _no_memory() from None

    def _place(self, address: int, content: bytes, protection: int) -> None:
        if content:
            self._map(address, align_up(len(content), _PAGE), protection)
            self.cpu.mem_write(address, content)

    def _reserve(self, size: int, protection: int) -> range:
        region = range(self._free, self._free + align_up(size, _PAGE))
        if region:
            self._map(region.start, len(region), protection)
        self._free = region.stop + _GAP
        return region

    def _call(self, function: int, arguments: Sequence[int], stack: int, observe: Callable[[Event], None]) -> int:
        cpu = self.cpu
        top = stack + self._stack_bytes
        for register, value in zip(_ARGUMENT_REGISTERS, arguments, strict=False):
            cpu.reg_write(register, value)
        if spilled := arguments[len(_ARGUMENT_REGISTERS) :]:
            cpu.mem_write(top, b"".join(value.to_bytes(8, "little") for value in spilled))
        for register in _PRESERVED.values():
            cpu.reg_write(register, _marker(register))
        cpu.reg_write(arm.UC_ARM64_REG_SP, top)
        cpu.reg_write(arm.UC_ARM64_REG_LR, _RETURN)
        while self._resume(function) == _PARALLEL_FOR:
            function = self._parallel_for(observe)
        for name, register in _PRESERVED.items():
            if cpu.reg_read(register) != _marker(register):
                raise CodeFault(f"{self._invocation.symbol} changed {name}, which a function must leave as it was.")
        return (int(cpu.reg_read(arm.UC_ARM64_REG_W0)) ^ 1 << 31) - (1 << 31)

    def _resume(self, address: int) -> int:
        """Runs up to a breakpoint of ours, and says which."""
        try:
            if not self._stopped:
                self.cpu.emu_start(address, 0)
        except UcError as error:
            self._fault = self._fault or CodeFault(f"{self._invocation.symbol} crashed: {error}.")
        if self._fault:
            raise self._fault
        reached = int(self.cpu.reg_read(arm.UC_ARM64_REG_PC))
        if self._stopped or reached not in (_RETURN, _PARALLEL_FOR):
            raise CodeFault(f"{self._invocation.symbol} crashed: it jumped to {reached:#x}.")
        return reached

    def _parallel_for(self, observe: Callable[[Event], None]) -> int:
        """Runs the tasks one after another, and returns the address to go on from."""
        _, task, argument, count = (self.cpu.reg_read(register) for register in _ARGUMENT_REGISTERS[:4])
        count &= 0xFFFFFFFF
        order = self._invocation.task_order
        if count > len(order):
            raise CodeFault(f"{self._invocation.symbol} asked for {count} tasks, but has {len(order)} threads.")
        caller = self.cpu.context_save()
        observe("fork")
        for index in order:
            if index < count:
                self._call(task, [argument, index], self._stacks[1], observe)
                observe("task")
        observe("join")
        self.cpu.context_restore(caller)
        return int(self.cpu.reg_read(arm.UC_ARM64_REG_LR))

    def _on_exception(self, cpu: Uc, number: int, _: object) -> None:
        address = cpu.reg_read(arm.UC_ARM64_REG_PC)
        if number == _UNDEFINED_INSTRUCTION:
            self._fault = CodeFault(self._invocation.illegal_instruction(address, self._target.name), "illegal")
        elif address not in (_RETURN, _PARALLEL_FOR):
            place = self._invocation.image.describe(address)
            self._fault = CodeFault(f"{self._invocation.symbol} crashed: it trapped at {place}.")
        cpu.emu_stop()

    def _on_bad_access(self, cpu: Uc, kind: int, address: int, *_: object) -> bool:
        invocation = self._invocation
        function = invocation.image.function_at(cpu.reg_read(arm.UC_ARM64_REG_PC))
        if kind in (unicorn.UC_MEM_FETCH_UNMAPPED, unicorn.UC_MEM_FETCH_PROT):
            deed = f"jumped to {address:#x}, where there is no code"
        elif any(0 < stack - address <= _GAP // 2 for stack in self._stacks):
            deed = f"went deeper than the {invocation.stack_bytes} bytes of stack that the library declares"
        else:
            verb = "wrote" if kind in (unicorn.UC_MEM_WRITE_UNMAPPED, unicorn.UC_MEM_WRITE_PROT) else "read"
            deed = f"{verb} {invocation.describe_access(address, self._starts)}"
        self._fault = self._fault or CodeFault(
            f"{invocation.symbol} crashed: {function[1] if function else 'it'} {deed}."
        )
        return False


def _no_memory() -> DeviceError:
    return DeviceError("the emulator ran out of memory. Give the model smaller inputs, or use a larger machine.")


def _marker(register: int) -> int:
    return 0x5EED_0000_0000_0000 | register
