"""Makes the launches that a library's own launcher would."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, Protocol

from numpy.typing import NDArray

from edgec.devices.arguments import port_arguments
from edgec.devices.device import Arrays, Device, Session
from edgec.devices.invocation import Argument, Outcome
from edgec.devices.measurement import Measurement
from edgec.errors import UsageError
from edgec.ir.binary import ALIGNMENT, Binary, Entry
from edgec.ir.calls import Address
from edgec.ir.gpu import Launch

Reader = Callable[[Address, int], bytes]


class Gpu(Protocol):
    def allocate(self, name: str, size: int, content: bytes | None, is_writable: bool) -> int: ...
    def write(self, address: int, content: bytes) -> None: ...
    def read(self, address: int, size: int) -> bytes: ...
    def launch(self, ptx: str, launch: Launch, arguments: Sequence[int]) -> None: ...


class GpuSession(Session):
    """`open_gpu` gives a GPU with nothing allocated. `after_layer` may read what each layer has written."""

    def __init__(
        self,
        device: Device,
        binary: Binary,
        entry: Entry,
        open_gpu: Callable[[], AbstractContextManager[Gpu]],
        after_layer: Callable[[int, Reader], None],
    ) -> None:
        assert binary.gpu
        self.device, self.entry, self.state = device, entry, None
        self._code, self._own = binary.gpu, binary.gpu.entries[binary.entries.index(entry)]
        self._open_gpu, self._after_layer = open_gpu, after_layer

    def run(self, inputs: Arrays, *, parallel: bool = False, zeroed: bool = False, **_: Any) -> list[NDArray[Any]]:
        if parallel:
            raise UsageError(f"{self.entry.name} is for a GPU, and has no parallel entry. Leave that out.")
        (entry, inputs), code, own = self._sized(inputs), self._code, self._own
        state = self.state or code.constants[own.initial_state : own.initial_state + entry.state_bytes]
        given = [
            *port_arguments(entry, inputs, zeroed),
            Argument("the state", len(state), ALIGNMENT, state, "result"),
            Argument("the workspace", entry.workspace_bytes, ALIGNMENT, access="scratch"),
            Argument("the constants", len(code.constants), ALIGNMENT, code.constants),
        ]
        with self._open_gpu() as gpu:
            starts = [gpu.allocate(each.name, each.size, each.content, each.access != "read") for each in given]

            def address(at: Address | int) -> int:
                if isinstance(at, int):
                    return starts[-1] + at
                return starts[{"port": at.port, "state": -3, "workspace": -2}[at.base]] + int(at.offset)

            if own.status is not None:
                gpu.write(starts[-2] + own.status, bytes(4))
            for index, layer in enumerate(own.layers):
                for launch in layer.launches:
                    gpu.launch(code.modules[layer.module], launch, list(map(address, layer.arguments)))
                self._after_layer(index, lambda at, size: gpu.read(address(at), size))
            status = 0 if own.status is None else int.from_bytes(gpu.read(starts[-2] + own.status, 4), "little")
            results = [
                gpu.read(at, each.size) for at, each in zip(starts, given, strict=True) if each.access == "result"
            ]
        outputs = self._outputs(entry, Outcome(status, tuple(results)))
        self.state = results[-1]
        return outputs

    def measure(self, inputs: Arrays | None = None, **_: Any) -> Measurement:
        raise UsageError(
            f"edgec cannot time or estimate code for {self.device.target.name}. "
            f"Export the library, and time {self.entry.name}_graph on the GPU."
        )
