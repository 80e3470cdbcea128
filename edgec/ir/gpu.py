"""How a program speaks of a GPU's threads, and what a library for one launches."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import astuple, dataclass, field
from typing import Any, NamedTuple

from edgec.ir.calls import Address
from edgec.ir.stmt import Loop, Stmt

# Annotations. None of them changes what a program computes.
THREAD = "thread"  # of a parallel loop: the axis that it is bound to
STAGES = "pipeline_stages"  # of a loop: how many iterations' shared buffers exist at once
SWIZZLE = "swizzle"  # of a block: the shared buffer that it writes is permuted

BLOCK_AXES = ("blockIdx.x", "blockIdx.y", "blockIdx.z")
THREAD_AXES = ("threadIdx.x", "threadIdx.y", "threadIdx.z")
WARP = 32
CHUNK_BYTES = 16  # of an asynchronous copy, and of a row of `ldmatrix`


def axis_of(stmt: Stmt) -> str | None:
    axis = stmt.annotations.get(THREAD) if isinstance(stmt, Loop) and stmt.kind == "parallel" else None
    return str(axis) if axis in (*BLOCK_AXES, *THREAD_AXES) else None


class Launch(NamedTuple):
    symbol: str
    grid: tuple[int, ...]
    block: tuple[int, ...]


class GpuLayer(NamedTuple):
    """Launches of one module's functions. Each takes `arguments`, in which an int is an offset into the constants."""

    module: int
    launches: tuple[Launch, ...]
    arguments: tuple[Address | int, ...]


class GpuEntry(NamedTuple):
    layers: tuple[GpuLayer, ...]
    status: int | None  # the offset in the workspace of the word that a bad index sets, if there can be one
    initial_state: int  # its offset in the constants


@dataclass(frozen=True)
class GpuCode:
    """What the launcher in a library's objects gives to the driver."""

    host: str
    modules: tuple[str, ...] = field(repr=False)  # PTX
    constants: bytes = field(repr=False)
    entries: tuple[GpuEntry, ...]

    def facts(self) -> list[Any]:
        """All but the constants, for JSON."""

        def plain(layer: GpuLayer) -> tuple[Any, ...]:
            return *layer[:2], [at if isinstance(at, int) else astuple(at) for at in layer.arguments]

        return [self.host, self.modules, [(list(map(plain, entry.layers)), *entry[1:]) for entry in self.entries]]

    @staticmethod
    def of(facts: Sequence[Any], constants: bytes) -> GpuCode:
        def layer(module: int, launches: Any, arguments: Any) -> GpuLayer:
            own = tuple(Launch(symbol, tuple(grid), tuple(block)) for symbol, grid, block in launches)
            return GpuLayer(module, own, tuple(at if isinstance(at, int) else Address(*at) for at in arguments))

        entries = (GpuEntry(tuple(layer(*each) for each in layers), *rest) for layers, *rest in facts[2])
        return GpuCode(facts[0], tuple(facts[1]), constants, tuple(entries))

    @property
    def functions(self) -> list[tuple[int, str]]:
        layers = (layer for entry in self.entries for layer in entry.layers)
        return list(dict.fromkeys((layer.module, each.symbol) for layer in layers for each in layer.launches))

    @property
    def context_slots(self) -> int:
        """Pointers: to the constants, to each module, and to each function."""
        return 1 + len(self.modules) + len(self.functions)
