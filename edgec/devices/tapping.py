"""An emulator that reads what each layer wrote, before the next one can overwrite it."""

from __future__ import annotations

from collections.abc import Sequence

import unicorn

from edgec.devices.emulator import Emulator
from edgec.devices.invocation import Invocation, Outcome
from edgec.devices.machine import Machine
from edgec.ir.binary import Entry
from edgec.ir.calls import Address
from edgec.target import Target


class TappedEmulator(Emulator):
    """`taps` gives places and sizes for each layer. After a call of `NAME_run`, `tapped` holds their bytes."""

    def __init__(self, target: Target, entry: Entry, taps: Sequence[Sequence[tuple[Address, int]]]) -> None:
        super().__init__(target)
        self._entry, self._taps = entry, taps
        self.tapped: list[list[bytearray]] = []

    def execute(self, invocation: Invocation) -> Outcome:
        if invocation.symbol != f"{self._entry.name}_run":
            return super().execute(invocation)
        machine = Machine(self.target, invocation, self.time_limit)
        positions = {argument.name: index for index, argument in enumerate(invocation.arguments)}
        pending = iter([[], *self._taps])  # the first layer follows none
        tapped = []

        def read_last_layer(*_: object) -> None:
            tapped.append(
                [
                    machine.read(at.port if at.base == "port" else positions[f"the {at.base}"], int(at.offset), size)
                    for at, size in next(pending, ())
                ]
            )

        for address in {invocation.image.address_of(layer.symbol) for layer in self._entry.layers}:
            machine.cpu.hook_add(unicorn.UC_HOOK_CODE, read_last_layer, begin=address, end=address)
        outcome = machine.run()
        read_last_layer()
        self.tapped = tapped[1:]
        return outcome
