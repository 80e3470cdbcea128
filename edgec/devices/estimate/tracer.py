"""Records the blocks that unicorn executes, and passes its accesses through a model of two caches."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np
import unicorn
from unicorn.unicorn_py3.unicorn import Uc, UcError, uclib

from edgec.core_model import LINE_BYTES
from edgec.errors import DeviceError
from edgec.target import Target

Runs = list[list[int]]  # rows of: block (address << 16 | bytes), repeats, L1 misses so far, L2 misses so far

_CAPACITY = 1 << 14
_Drain = ctypes.CFUNCTYPE(None)
_compiling = threading.Lock()


class _Cache(ctypes.Structure):
    _fields_ = [("lines", ctypes.c_void_p), *((name, ctypes.c_int64) for name in ("sets", "ways", "misses"))]


class _Trace(ctypes.Structure):
    _fields_ = [
        ("runs", ctypes.c_void_p),
        ("length", ctypes.c_int64),
        ("capacity", ctypes.c_int64),
        ("drain", _Drain),
        ("l1", _Cache),
        ("l2", _Cache),
    ]


@cache
def _hooks() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    text = Path(__file__).with_name("hooks.ll").read_text(encoding="utf-8")
    engine = llvm.create_mcjit_compiler(
        llvm.parse_assembly(text), llvm.Target.from_default_triple().create_target_machine()
    )
    engine.finalize_object()
    return engine


class Tracer:
    """Hands `consume` the blocks that run in `code`, in batches."""

    def __init__(self, cpu: Uc, code: range, target: Target) -> None:
        self.consume: Callable[[Runs], None] | None = None
        self._cpu = cpu
        self._error: BaseException | None = None
        self._runs = np.zeros((_CAPACITY + 1, 4), np.int64)
        levels = target.model.l1, target.model.l2
        self._lines = {level: np.zeros(level.nbytes // LINE_BYTES, np.int64) for level in levels}
        caches = (_Cache(tags.ctypes.data, len(tags) // level.ways, level.ways) for level, tags in self._lines.items())
        self._trace = _Trace(self._runs.ctypes.data, 0, _CAPACITY, _Drain(self._drain_from_hook), *caches)
        self._add_hook(unicorn.UC_HOOK_BLOCK, "on_block", code.start, code.stop - 1)
        self._add_hook(unicorn.UC_HOOK_MEM_READ | unicorn.UC_HOOK_MEM_WRITE, "on_access", 1, 0)

    @property
    def misses(self) -> tuple[int, int]:
        return self._trace.l1.misses, self._trace.l2.misses

    def drain(self) -> None:
        if self._error:
            raise self._error
        length, self._trace.length = self._trace.length, 0
        if self.consume:
            self.consume(self._runs[1 : length + 1].tolist())

    def _drain_from_hook(self) -> None:
        try:
            self.drain()
        except BaseException as error:  # it cannot pass through unicorn; the next drain raises it
            self._error, self._trace.length = error, 0

    def _add_hook(self, kind: int, name: str, first: int, last: int) -> None:
        with _compiling:
            function = _hooks().get_function_address(name)
        # unicorn's own `hook_add` takes only Python functions.
        handle, data = ctypes.c_size_t(), ctypes.c_void_p(ctypes.addressof(self._trace))
        bounds = ctypes.c_uint64(first), ctypes.c_uint64(last)
        if status := uclib.uc_hook_add(self._cpu._uch, ctypes.byref(handle), kind, function, data, *bounds):
            raise DeviceError(f"the emulator cannot trace the code: {UcError(status)}.")
