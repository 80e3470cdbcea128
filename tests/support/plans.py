"""Runs a graph's plan: as AArch64 code, or with the interpreter in the place of each kernel."""

from itertools import combinations
from types import SimpleNamespace

import numpy as np

from edgec.devices.emulator import Emulator
from edgec.driver.options import Options
from edgec.driver.pipeline import compile_graph
from edgec.ir.interpreter import interpret
from edgec.ir.stmt import PrimFunc
from edgec.plan.entry import plan_entry
from edgec.plan.partition import partition
from edgec.target import load_target


def compiled(graph, target="cortex-a76", **options):
    """The graph's own code, loaded into the emulator."""
    binary = compile_graph(graph, Options("net", load_target(target), **options)).binary
    return Emulator(target).load(binary)


class PlannedModel:
    """Dirties the workspace before each call, and each kernel's scratch memory as it runs."""

    def __init__(self, graph, target="cortex-a76", scratch_bytes=0):
        self.part = partition(graph, load_target(target))
        self.kernels = [
            SimpleNamespace(
                symbol=f"net_k{index}",
                scratch_bytes=scratch_bytes * (index % 3),
                parallel_scratch_bytes=scratch_bytes * 4,
                instruction="scalar",
            )
            for index in range(len(self.part.workloads))
        ]
        plan = plan_entry(self.part, "net", self.kernels, [False] * len(self.kernels), 4)
        self.entry, self.calls = plan.entry, plan.calls
        self.state = np.frombuffer(plan.initial_state + bytes(plan.zero_bytes), np.uint8).copy()

    @property
    def layers(self):
        return [layer.operators for layer in self.entry.layers]

    def run(self, inputs, parallel=False):
        ports = [np.full(port.nbytes, 0x5A, np.uint8) for port in self.entry.ports]
        for port, array in zip(ports, inputs, strict=False):
            port[:] = np.frombuffer(array.tobytes(), np.uint8)
            port.flags.writeable = False
        size = self.entry.parallel_workspace_bytes if parallel else self.entry.workspace_bytes
        workspace = np.full(size, 0xA5, np.uint8)
        for call in self.calls:
            self._call(call, {"workspace": workspace, "state": self.state}, ports, parallel)
        outputs = list(zip(ports, self.entry.ports, strict=True))[len(inputs) :]
        return [memory.view(port.dtype).reshape(port.shape) for memory, port in outputs]

    def _call(self, call, bases, ports, parallel):
        program, kernel = self.part.workloads[call.kernel].program, self.kernels[call.kernel]
        params = [param for param in program.params if param.scope != "constant"]
        memory = {}
        for param, address in zip(params, call.arguments, strict=True):
            base = ports[address.port] if address.base == "port" else bases[address.base]
            memory[param.name] = base[address.offset : address.offset + param.nbytes]
        start, size = (
            (call.parallel_scratch, kernel.parallel_scratch_bytes) if parallel else (call.scratch, kernel.scratch_bytes)
        )
        scratch = bases["workspace"][start : start + size]
        assert scratch.size == size and start % 64 == 0
        scratch[:] = 0xC3
        arrays = {p.name: memory[p.name].view(p.dtype).reshape(p.shape).copy() for p in params}
        written = interpret(PrimFunc(program.name, program.params, program.body, call.constants), arrays)
        memory["the scratch"] = scratch
        for a, b in combinations(memory, 2):
            if {a, b} & {*written, "the scratch"}:
                assert not np.shares_memory(memory[a], memory[b]), f"{a} overlaps {b}"
        for name, array in written.items():
            memory[name][:] = np.frombuffer(array.tobytes(), np.uint8)
