"""Random loop programs in the dialect, scheduled by the rules, against the interpreter.

python -m tests.support.random_loops FIRST STOP runs those seeds.
"""

import random
import sys

import numpy as np

from edgec import script as T
from edgec.analysis.validate import validate
from edgec.autoschedule.sketch import auto_schedule
from edgec.devices.emulator import Emulator
from edgec.ir.interpreter import interpret
from edgec.target import load_target
from tests.support.schedules import link_program

CORES = ("cortex-a76", "cortex-a72", "cortex-a53")
INPUTS = {"U": "uint8", "S": "int8", "H": "int16", "W": "int32"}


class Writer:
    """Floats hold small whole numbers, so that they are exact in any order."""

    def __init__(self, rng):
        self.rng, self.pick = rng, rng.choice
        self.rows, self.columns = self.pick([1, 2, 3, 5, 8]), self.pick([1, 3, 4, 7, 8, 16, 19, 32, 37, 70])
        self.names, self.sources = [], list(INPUTS)

    def index(self, var, extent, source):
        options = [var, var, var, var, f"{extent - 1} - {var}", f"{var} // 2", f"{var} % 3 % {extent}", "0"]
        options += [f"min({var} + {self.pick([1, 2])}, {extent - 1})", f"max({var} - {self.pick([1, 2])}, 0)"]
        if source in INPUTS and var == "j":
            options += [f"j + {self.pick([1, 2])}", f"{self.pick([2, 3, 4])} * j + {self.pick([0, 1])}"]
            options += ["T.int32(U[i, j] & 3)", "P[j]"]
        return self.pick(options)

    def value(self, depth=2):
        if depth == 0 or self.rng.random() < 0.15:
            source = self.pick(self.sources)
            load = f"T.int32({source}[{self.index('i', self.rows, source)}, {self.index('j', self.columns, source)}])"
            return self.pick([load] * 6 + ["j", *self.names])
        a, b, n = self.value(depth - 1), self.value(depth - 1), self.pick([1, 2, 3, 4, 7, 100, 255, 300])
        return self.pick(
            [
                *(f"({a} {op} {b})" for op in "++--**&|^"),
                *(f"({a} {op} {n})" for op in ("+", "-", "*", "&", "//", "%")),
                f"({a} * {n} + {b} * {n} - {self.value(0)})",
                f"({a} {self.pick(['>>', '<<'])} {n % 9})",
                f"(({a} + {b} + {n % 2}) >> 1)",
                f"abs({a} - {b})",
                f"{self.pick(['min', 'max'])}({a}, {b})",
                f"T.int32(T.uint8(min(max({a} {self.pick('+-')} {b}, 0), 255)))",
                f"T.int32(T.sat_cast(({a} + 8 - {b}) >> 4, {self.pick(['int8', 'uint8', 'int16'])!r}))",
                f"T.int32(T.{self.pick(['int8', 'uint8', 'int16', 'uint16'])}({a}))",
                f"({a} if {self.test(depth - 1)} else {b})",
            ]
        )

    def test(self, depth=1):
        on_data = f"{self.value(depth)} {self.pick(['<', '>=', '!='])} {self.pick(['3', '100', self.value(0)])}"
        return self.pick([on_data, on_data, on_data, "j > 1", "j % 2 == 0", f"j >= i and {on_data}"])

    def statement(self):
        """The lines before the inner loop, in it, and after it."""
        value, name = self.value(), f"v{self.rng.randrange(1000)}"
        kind = self.pick(["store", "branch", "local", "pixel", "sum", "float", "scan", "search", "carry", "scatter"])
        if kind == "store":
            return [], [self.pick([f"A[i, j] = {value}", f"B[i, j] = T.uint8({value})", f"A[i, j] += {value}"])], []
        if kind == "branch":
            other = self.pick([[], ["else:", f" A[i, j] = {self.value(1)}"], ["else:", " B[i, j] = 7"]])
            return [], [f"if {self.test()}:", f" A[i, j] = {value}", *other], []
        if kind == "local":
            lines = [f"{name} = {value}", f"if {self.test()}:", f" {name} = {self.value(1)}"]
            self.names.append(name)
            return [], lines, []
        if kind == "pixel":
            ways = self.pick([2, 3, 4])
            return [], [f"C[i, {ways} * j + {way}] = T.uint8({self.value(1)})" for way in range(ways)], []
        if kind in ("sum", "float"):
            name += "_float" * (kind == "float")  # names may recur, but a local has one type
            join = self.pick([f"{name} + {value}", f"{name} - {value}", f"max({name}, {value})"])
            join = f"{name} + T.float32({value} & 7) * T.float32(S[i, j])" if kind == "float" else join
            lines = self.pick([[f"{name} = {join}"], [f"if {self.test()}:", f" {name} = {join}"]])
            return [f"{name} = T.{'float32' if kind == 'float' else 'int32'}(1)"], lines, [f"R[i] += T.int32({name})"]
        if kind == "scan":
            join = self.pick([f"{name} + {value}", f"min({name}, {value})"])
            if self.rng.random() < 0.3:
                return [], [f"A[i, j + 1] = A[i, j] + {value}"], []
            return [f"{name} = T.int32(5)"], [f"{name} = {join}", f"A[i, j] = {name}"], [f"R[i] = {name}"]
        if kind == "search":
            lines = [f"if {value} {self.pick('<>')} {name}:", f" {name} = {value}", f" {name}_at = j"]
            return [f"{name} = T.int32(9)", f"{name}_at = T.int32(-1)"], lines, [f"R[i] = {name} * 100 + {name}_at"]
        if kind == "carry":
            return (
                [],
                [self.pick([f"A[i + 1, j + 1] = A[i, j + 1] * 3 + A[i + 1, j] * {value}", f"R[0] += {value}"])],
                [],
            )
        return [], [self.pick([f"A[i, P[j]] += {value}", f"A[0, j] += {value}", f"A[0, j // 2] += {value}"])], []

    def nest(self):
        self.names = []
        bounds = self.pick([f"{self.columns}"] * 5 + ["n[()]", "P[i], n[()]", f"min(i + 1, {self.columns})"])
        parts = [self.statement() for _ in range(self.pick([1, 1, 2, 3]))]
        before, inside, after = ([line for part in parts for line in part[place]] for place in range(3))
        inside += ["A[i, j] = " + self.names[-1]] if self.names else []
        rows = [*before, f"for j in range({bounds}):", *(f" {line}" for line in inside), *after]
        return [f"for i in range({self.rows}):", *(f" {line}" for line in rows)]

    def source(self):
        wide, lines = (self.rows + 1, 4 * self.columns + 8), []
        for stage in ("E", "F")[: self.pick([0, 0, 1, 2])]:
            lines += [f'{stage} = T.alloc_buffer({self.rows, self.columns}, "int32")']
            lines += [f"for i, j in T.grid({self.rows}, {self.columns}):", f" {stage}[i, j] = {self.value()}"]
            self.sources += [stage] * 4
        for _ in range(self.pick([1, 1, 2])):
            lines += self.nest()
        buffers = {**INPUTS, "A": "int32", "B": "uint8", "C": "uint8"}
        header = [f"{name}: T.Buffer({wide}, {dtype!r})" for name, dtype in buffers.items()]
        header += [f'{name}: T.Buffer(({self.columns + 8},), "int32")' for name in "PR"] + ['n: T.Buffer((), "int32")']
        return "\n".join([f"def kernel({', '.join(header)}):", *(f" {line}" for line in lines)])


def check(seed):
    """Odd seeds take their decisions at random, as the tuner may."""
    rng, numbers = random.Random(seed), np.random.default_rng(seed)
    writer = Writer(rng)
    source, target, threads = writer.source(), load_target(rng.choice(CORES)), rng.choice([1, 1, 3])
    program = T.from_source(source)
    validate(program)

    def choose(name, candidates, default):
        return rng.randrange(len(candidates)) if rng.random() < 0.5 else default

    arrays = {b.name: numbers.integers(*b.dtype.limits, b.shape, b.dtype, endpoint=True) for b in program.params}
    arrays |= {name: numbers.integers(0, writer.columns + 1, arrays[name].shape, "int32") for name in "Pn"}
    try:
        scheduled = auto_schedule(program, target, threads, choose if seed % 2 else None).program
        binary = link_program(scheduled, target, "kernel", threads)
        ports, expected = binary.entries[0].ports, arrays | interpret(program, arrays)
        # What a program leaves alone in a buffer that it only writes is undefined.
        others = interpret(program, arrays | {p.name: ~arrays[p.name] for p in ports if p.access == "write"})
        outputs = Emulator(target.name).run(binary, [arrays[port.name] for port in ports if port.access != "write"])
        for port, actual in zip([port for port in ports if port.access != "read"], outputs, strict=True):
            is_set = expected[port.name] == others[port.name]
            np.testing.assert_array_equal(actual[is_set], expected[port.name][is_set], err_msg=port.name)
    except Exception as error:
        error.add_note(f"seed {seed} on {target.name}:\n{source}")
        raise


if __name__ == "__main__":
    for each in range(*map(int, sys.argv[1:])):
        check(each)
