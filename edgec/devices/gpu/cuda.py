"""This machine's own GPU, through `cuda-bindings`."""

from __future__ import annotations

import ctypes
import importlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

from edgec.devices.device import Session
from edgec.devices.emulator import Emulator
from edgec.devices.gpu.session import GpuSession
from edgec.errors import DeviceError
from edgec.ir.binary import Binary, Entry
from edgec.ir.gpu import Launch
from edgec.target import Target


@cache
def _driver() -> Any:
    """None without the extra, a driver or a GPU."""
    try:
        driver = importlib.import_module("cuda.bindings.driver")
        return None if driver.cuInit(0)[0] else driver
    except (ImportError, RuntimeError):
        return None


def _call(name: str, *arguments: Any) -> Any:
    status, *results = getattr(_driver(), name)(*arguments)
    if status:
        raise DeviceError(f"the CUDA driver failed in {name} with {status.name}. `--check` runs the code without it.")
    return results[0] if results else None


def open_gpu(target: Target) -> Emulator:
    """The first GPU, if it can run the target's code, and otherwise the emulator."""
    if _driver():
        device, kinds = _call("cuDeviceGet", 0), _driver().CUdevice_attribute
        names = (f"CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_{part}" for part in ("MAJOR", "MINOR"))
        major, minor = (_call("cuDeviceGetAttribute", getattr(kinds, name), device) for name in names)
        if 10 * major + minor >= int(target.llvm_name.removeprefix("sm_")):
            return _LocalGpu(target, name=f"this machine's sm_{major}{minor}")
    return Emulator(target)


class _LocalGpu(Emulator):
    emulated = estimates = False

    def session(self, binary: Binary, entry: Entry) -> Session:
        return GpuSession(self, binary, entry, _borrowed, self.after_layer)


@contextmanager
def _borrowed() -> Iterator[_Context]:
    """Gives everything back. After a fault those calls fail too, and the fault is what is reported."""
    with ExitStack() as undo:
        context = _call("cuDevicePrimaryCtxRetain", device := _call("cuDeviceGet", 0))
        undo.callback(_driver().cuDevicePrimaryCtxRelease, device)
        _call("cuCtxPushCurrent", context)
        undo.callback(_driver().cuCtxPopCurrent)
        yield _Context(undo)


class _Context:
    """Everything goes through the default stream, so a read waits for the launches before it."""

    def __init__(self, undo: ExitStack) -> None:
        self._undo, self._modules = undo, dict[str, Any]()

    def allocate(self, name: str, size: int, content: bytes | None, is_writable: bool) -> int:
        address = int(_call("cuMemAlloc", max(size, 1)))
        self._undo.callback(_driver().cuMemFree, address)
        self.write(address, content or b"")
        return address

    def write(self, address: int, content: bytes) -> None:
        if content:
            _call("cuMemcpyHtoD", address, content, len(content))

    def read(self, address: int, size: int) -> bytes:
        if content := bytearray(size):
            _call("cuMemcpyDtoH", content, address, size)
        return bytes(content)

    def launch(self, ptx: str, launch: Launch, arguments: Sequence[int]) -> None:
        if ptx not in self._modules:
            self._modules[ptx] = _call("cuModuleLoadData", ptx.encode() + b"\0")
            self._undo.callback(_driver().cuModuleUnload, self._modules[ptx])
        function = _call("cuModuleGetFunction", self._modules[ptx], launch.symbol.encode())
        parameters = tuple(arguments), (ctypes.c_void_p,) * len(arguments)
        _call("cuLaunchKernel", function, *launch.grid, *launch.block, 0, 0, parameters, 0)
