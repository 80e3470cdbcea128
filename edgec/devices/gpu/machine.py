"""Runs PTX on the host. Thousands of threads take each instruction together, as one operation of NumPy's.

Threads that part at a branch run as separate groups, the one that is furthest behind first, and join again where they
meet. A group waits at a barrier, or at an instruction of a whole warp, until no other can move.
"""

from __future__ import annotations

import math
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from edgec.devices.faults import CodeFault
from edgec.devices.gpu.arithmetic import TYPES, meaning, multiply_tiles
from edgec.devices.gpu.memory import BLOCK_BITS, SEVERAL, THREAD_BITS, Space
from edgec.devices.gpu.parsing import Routine, Step, parse, ranks
from edgec.devices.invocation import DIRT
from edgec.ir.gpu import WARP, Launch

_THREADS_AT_ONCE, _LOCAL_BYTES_AT_ONCE = 8192, 1 << 26
_WINDOWS = {"global": 0, "const": 0, "shared": 1 << 44, "local": 2 << 44}  # of generic addresses
_TOGETHER = ("bar", "barrier", "ldmatrix", "mma")
_U32, _I64 = TYPES["u32"], TYPES["s64"]


class EmulatedGpu:
    """`counts` holds how many warps ran each kind of instruction, and under "bank conflicts" those of `ldmatrix`."""

    def __init__(self, time_limit: float = math.inf) -> None:
        self.memory, self.counts, self._time_limit = Space(watched_bytes=1), Counter[str](), time_limit
        self._tables: dict[tuple[str, str], int] = {}
        self.allocate, self.read, self.write = self.memory.allocate, self.memory.read, self.memory.write

    def launch(self, ptx: str, launch: Launch, arguments: Sequence[int]) -> None:
        routine, deadline = parse(ptx)[launch.symbol], time.monotonic() + self._time_limit
        if len(arguments) != len(routine.parameters) or routine.block not in (None, tuple(launch.block)):
            raise CodeFault(f"{launch.symbol} was launched with other arguments or threads than it takes.")
        symbols, local = dict(zip(routine.parameters, arguments, strict=True)), 1
        for name, (space, _, content) in routine.variables.items():
            local += len(content) * (space == "local")
            if not _WINDOWS[space]:
                if (ptx, name) not in self._tables:
                    self._tables[ptx, name] = self.allocate(name, len(content), content, False)
                symbols[name] = self._tables[ptx, name]
        self.memory.begin_launch()
        step = max(1, min(_THREADS_AT_ONCE, _LOCAL_BYTES_AT_ONCE // local) // math.prod(launch.block))
        for first in range(0, count := math.prod(launch.grid), step):
            threads = _Threads(self, routine, launch, range(first, min(first + step, count)), symbols)
            try:
                with np.errstate(all="ignore"):
                    threads.run(deadline)
            except CodeFault as fault:
                raise CodeFault(f"{launch.symbol} {fault}, at `{threads.step}`.", fault.kind) from None


class _Threads:
    def __init__(self, gpu: EmulatedGpu, routine: Routine, launch: Launch, blocks: range, symbols: dict[str, int]):
        self.routine, self.symbols, self.counts = routine, dict(symbols), gpu.counts
        self.per_block = math.prod(launch.block)
        self.count = len(blocks) * self.per_block
        self.everyone = np.arange(self.count)
        self.block, thread = np.divmod(self.everyone, self.per_block)
        self.stamps = (self.block + blocks.start + 1) << THREAD_BITS | thread
        self.registers: dict[str, Any] = {}
        for name, number, shape in (("tid", thread, launch.block), ("ctaid", self.block + blocks.start, launch.grid)):
            for axis, values in zip("xyz", np.unravel_index(number, shape, order="F"), strict=True):
                self.registers[f"%{name}.{axis}"] = values.astype(_U32)
        self.spaces = {"global": gpu.memory, "shared": Space(len(blocks), 16), "local": Space(self.count)}
        for name, (space, alignment, content) in routine.variables.items():
            if _WINDOWS[space]:
                self.symbols[name] = self.spaces[space].allocate(name, len(content), alignment=alignment)
        self.spaces["shared"].begin_launch()
        self.commits = np.zeros(self.count, np.int64)
        self.copies: list[tuple[Any, Any, Any, Any]] = []  # in flight: threads, their groups, addresses and bytes
        self.active: Any = self.everyone
        self.step: Step | None = None

    def run(self, deadline: float) -> None:
        steps, rank, stops = self.routine.steps, ranks(self.routine), set(self.routine.labels.values())
        groups: dict[int, Any] = {0: self.everyone}

        def go(at: int, threads: Any) -> None:
            if len(threads) and at < len(steps):
                groups[at] = np.union1d(groups[at], threads) if at in groups else threads

        while groups:
            at = min(groups, key=lambda at: (steps[at].name.startswith("bar"), steps[at].name in _TOGETHER, rank[at]))
            group = groups.pop(at)
            if time.monotonic() > deadline:
                raise CodeFault("did not end within the time limit", "hang")
            while True:
                self.step = step = steps[at]
                self.active, at = group, at + 1
                if step.guard:
                    chosen = self.get(step.guard.lstrip("!"), TYPES["pred"]) ^ step.guard.startswith("!")
                    self.active = group[chosen]
                if step.name in ("bra", "ret", "exit"):
                    go(self.routine.labels[step.operands[0]] if step.name == "bra" else len(steps), self.active)
                    go(at, group[~chosen] if step.guard else group[:0])
                    break
                if len(self.active):
                    self.counts[step.name] += -(-len(self.active) // WARP)
                    getattr(self, f"_{step.name}", self._compute)(step)
                if at == len(steps) or (groups and (at in stops or steps[at].name in _TOGETHER)):
                    go(at, group)
                    break

    def get(self, operand: str, dtype: np.dtype[Any]) -> Any:
        raw = dtype if dtype.kind == "b" else np.dtype(f"u{dtype.itemsize}")
        if operand in self.registers:
            values = self.registers[operand]
            values = values if len(self.active) == self.count else values[self.active]
            return values.astype(raw, copy=False).view(dtype)
        if operand.startswith("%"):
            number = int.from_bytes([DIRT] * 8)  # a register that nothing has set may hold anything
        elif operand in self.symbols:
            number = self.symbols[operand]
        else:
            number = int(operand[2:], 16) if operand[:2].lower() in ("0f", "0d") else int(operand.rstrip("U"), 0)
        return np.full(len(self.active), number % (1 << 8 * dtype.itemsize), raw).view(dtype)

    def set(self, name: str, values: Any) -> None:
        if name == "_":
            return
        bits = self.routine.registers.get(name) or self.routine.registers[name.rstrip("0123456789")]
        values = values.view(f"u{values.itemsize}") if values.dtype.kind == "f" else values
        values = values.astype(TYPES["pred" if bits == 1 else f"u{bits}"])
        if len(self.active) == self.count:
            self.registers[name] = values
        else:
            self.registers.setdefault(name, np.zeros(self.count, values.dtype))[self.active] = values

    def _rows(self, operand: str, dtype: np.dtype[Any]) -> Any:
        return np.stack([self.get(each, dtype) for each in _members(operand)], axis=1)

    def _set_rows(self, operand: str, rows: Any) -> None:
        for name, values in zip(_members(operand), rows.T, strict=True):
            self.set(name, np.ascontiguousarray(values))

    def _compute(self, step: Step) -> None:
        if (found := meaning(step.name, step.modifiers)) is None:
            raise CodeFault("has an instruction that the emulator does not know", "illegal")
        types = (found.types[min(at, len(found.types) - 1)] for at in range(len(step.operands) - 1))
        self.set(step.operands[0], found.compute(*map(self.get, step.operands[1:], types)))

    def _mov(self, step: Step) -> None:
        (result, source), dtype = step.operands, TYPES[step.modifiers[-1]]
        part = np.dtype(f"u{dtype.itemsize // max(len(_members(each)) for each in step.operands)}")
        if result.startswith("{"):
            self._set_rows(result, self._rows(source, dtype).view(part))
        else:
            self.set(result, self._rows(source, part).view(dtype)[:, 0] if "{" in source else self.get(source, dtype))

    def _cvta(self, step: Step) -> None:
        window = _WINDOWS[step.modifiers[-2]]
        self.set(step.operands[0], self.get(step.operands[1], _I64) + (-window if "to" in step.modifiers else window))

    def _address(self, operand: str) -> Any:
        base, _, offset = operand.strip("[]").partition("+")
        return self.get(base, _I64) + int(offset or 0)

    def _parts(self, step: Step, operand: str) -> list[tuple[Space, Any, Any, Any]]:
        """For each memory that the threads reach: it, which of them do, their addresses, and which copy is theirs."""
        addresses, named = self._address(operand), next((each for each in step.modifiers if each in _WINDOWS), None)
        addresses, parts = addresses + _WINDOWS[named or "global"], []
        windows = np.clip(addresses >> 44, 0, 2)
        for name, space in self.spaces.items():
            if (chosen := windows == _WINDOWS[name] >> 44).any():
                copies = {"global": 0, "shared": self.block[self.active[chosen]], "local": self.active[chosen]}[name]
                parts.append((space, chosen, addresses[chosen] - _WINDOWS[name], copies))
        return parts

    def _ld(self, step: Step) -> None:
        (result, place), dtype = step.operands, TYPES[step.modifiers[-1]]
        if "param" in step.modifiers:
            return self.set(result, self._address(place))
        rows = np.empty((len(self.active), dtype.itemsize * len(_members(result))), np.uint8)
        for space, chosen, addresses, copies in self._parts(step, place):
            rows[chosen] = space.load(addresses, copies, rows.shape[1], self.stamps[self.active[chosen]])
        self._set_rows(result, rows.view(dtype))

    def _st(self, step: Step) -> None:
        rows = self._rows(step.operands[1], TYPES[step.modifiers[-1]]).view(np.uint8)
        for space, chosen, addresses, copies in self._parts(step, step.operands[0]):
            space.store(addresses, copies, rows[chosen], self.stamps[self.active[chosen]], "volatile" in step.modifiers)

    def _cp(self, step: Step) -> None:
        """Until a copy has been waited for, its place holds dirt."""
        shared, active = self.spaces["shared"], self.active
        if "commit_group" in step.modifiers:
            self.commits[active] += 1
        elif "wait_group" in step.modifiers:
            awaited, flying, self.copies = np.zeros(self.count, np.int64), self.copies, []
            awaited[active] = self.commits[active] - int(step.operands[0])
            for copy in flying:
                threads, _, addresses, rows = (each[copy[1] < awaited[copy[0]]] for each in copy)
                shared.store(addresses, self.block[threads], rows, self.stamps[threads])
                if (left := copy[1] >= awaited[copy[0]]).any():
                    self.copies.append((copy[0][left], copy[1][left], copy[2][left], copy[3][left]))
        else:
            destination, source = map(self._address, step.operands[:2])
            rows = self.spaces["global"].load(source, 0, int(step.operands[2]), self.stamps[active])
            shared.store(destination, self.block[active], np.full_like(rows, DIRT), self.stamps[active])
            self.copies.append((active, self.commits[active], destination, rows))

    def _require_whole(self, size: int, what: str) -> None:
        if self.per_block % size or not np.isin(np.bincount(self.active // size), (0, size)).all():
            raise CodeFault(f"has only a part of a {what} where all its threads must be", "hang")

    def _bar(self, step: Step) -> None:
        self._require_whole(self.per_block, "block")
        self.stamps[self.active] += 1 << THREAD_BITS + BLOCK_BITS

    _barrier = _bar

    def _ldmatrix(self, step: Step) -> None:
        """Lanes 8m to 8m + 7 name the rows of matrix m. Lane 4g + t then takes word t of row g of each."""
        self._require_whole(WARP, "warp")
        count = len(_members(step.operands[0]))
        naming = np.arange(len(self.active)) % WARP < 8 * count
        threads, addresses = self.active[naming], self._address(step.operands[1])[naming]
        rows = self.spaces["shared"].load(addresses, self.block[threads], 16, self.stamps[threads] | SEVERAL)
        self._set_rows(step.operands[0], rows.view(_U32).reshape(-1, count, WARP).transpose(0, 2, 1).reshape(-1, count))
        banks = np.sort(addresses.reshape(-1, 8) // 16 % 8)
        self.counts["bank conflicts"] += int((np.diff(banks) == 0).sum())

    def _mma(self, step: Step) -> None:
        self._require_whole(WARP, "warp")
        operands = (self._rows(each, _U32) for each in step.operands[1:])
        self._set_rows(step.operands[0], multiply_tiles(step.modifiers, *operands))


def _members(operand: str) -> list[str]:
    return operand.strip("{}").replace(",", " ").split()
