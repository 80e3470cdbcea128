"""An emulator that reads what each layer wrote, before the next one can overwrite it."""

from __future__ import annotations

from collections.abc import Sequence

import unicorn

from edgec.devices.emulator import Emulator
from edgec.devices.gpu.session import Reader
from edgec.devices.invocation import Invocation, Outcome, next_layer
from edgec.devices.machine import Machine
from edgec.ir.binary import Entry
from edgec.ir.calls import Address
from edgec.target import Target


class TappedEmulator(Emulator):
    """`taps` gives places and sizes for each layer. After a call of `NAME_run`, `tapped` holds their bytes."""

    def __init__(self, target: Target, entry: Entry) -> None:
        super().__init__(target)
        self._entry = entry
        self.taps: Sequence[Sequence[tuple[Address, int]]] = ()
        self.tapped: list[list[bytearray]] = []

    def after_layer(self, index: int, read: Reader) -> None:
        self.tapped[index:] = [[bytearray(read(at, size)) for at, size in self.taps[index]]]

    def execute(self, invocation: Invocation) -> Outcome:
        if invocation.symbol.removesuffix("_indirect") != f"{self._entry.name}_run":
            return super().execute(invocation)
        machine = Machine(self.target, invocation, self.time_limit)
        positions = {argument.name: index for index, argument in enumerate(invocation.arguments)}
        starts, layer = [invocation.image.address_of(each.symbol) for each in self._entry.layers], -1
        self.tapped = [[] for _ in starts]

        def read_last_layer(_: object = None, address: int | None = None, *__: object) -> None:
            nonlocal layer
            if layer >= 0:
                self.tapped[layer] = [
                    machine.read(at.port if at.base == "port" else positions[f"the {at.base}"], int(at.offset), size)
                    for at, size in self.taps[layer]
                ]
            layer = layer if address is None else next_layer(starts, layer, address)

        for address in set(starts):
            machine.cpu.hook_add(unicorn.UC_HOOK_CODE, read_last_layer, begin=address, end=address)
        outcome = machine.run()
        read_last_layer()
        return outcome
